//! Reads JSON Lines as people save them: with a byte order mark, CRLF or blank lines.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::ToolUse;
use crate::json::{self, Excess};

/// The longest line, in bytes. A `Write` of a large file is one line.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// What is wrong with one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LineError {
    /// It is too long to be read.
    #[error("longer than the limit of {} MiB", MAX_LINE_BYTES >> 20)]
    TooLong,
    /// It is past one of the limits on JSON.
    #[error(transparent)]
    Excess(#[from] Excess),
    /// It does not start a JSON object.
    #[error("expected one JSON object on each line")]
    NotAnObject,
    /// It ends before its object does.
    #[error("{0}; each JSON object must be on one line")]
    CutShort(String),
    /// It is not JSON, or not a message.
    #[error("{0}")]
    Invalid(String),
}

impl LineError {
    /// Whether the line was left unread for its size, and not for a mistake in it.
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooLong | Self::Excess(_))
    }
}

/// One line that is not blank.
#[derive(Debug)]
#[non_exhaustive]
pub struct Line<T> {
    /// Counted from 1.
    pub number: usize,
    /// Its message, or what is wrong with it.
    pub message: Result<T, LineError>,
    /// The call that a bad line seems to be, so that it can be answered and logged. It must not be run.
    pub unread_call: Option<ToolUse>,
}

/// The lines of `input`. A bad line does not end them; a failure to read does.
pub fn read_lines<T: DeserializeOwned>(
    input: impl Read,
) -> impl Iterator<Item = io::Result<Line<T>>> {
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    let mut input = BufReader::with_capacity(64 << 10, decoded);
    let mut number = 0;
    std::iter::from_fn(move || next(&mut input, &mut number).transpose())
}

fn next<T: DeserializeOwned>(
    input: &mut impl BufRead,
    number: &mut usize,
) -> io::Result<Option<Line<T>>> {
    let mut bytes = Vec::new();
    while bytes.trim_ascii().is_empty() {
        bytes.clear();
        *number += 1;
        let mut bounded = input.take(MAX_LINE_BYTES + 1);
        if bounded.read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
    }
    let message = if bytes.len() as u64 > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
        input.skip_until(b'\n')?;
        Err(LineError::TooLong)
    } else {
        parse(&bytes)
    };
    Ok(Some(Line {
        number: *number,
        unread_call: message.is_err().then(|| call_in(&bytes)).flatten(),
        message,
    }))
}

fn call_in(line: &[u8]) -> Option<ToolUse> {
    let outline = json::outline(line);
    let text = |member| outline.get(member).and_then(Value::as_str);
    let name = match text("type") {
        None | Some("tool_use" | "stream_tool_use") => text("name").unwrap_or_default(),
        Some("run") => "Bash",
        Some(_) => return None,
    };
    let input = outline.get("input").cloned().unwrap_or_default();
    Some(ToolUse::new(text("id")?, name, input))
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, LineError> {
    // Concatenated files may each start with a byte order mark.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let line = line.trim_ascii_end();
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(LineError::NotAnObject);
    }
    json::check(line)?;
    serde_json::from_slice(line).map_err(|error| {
        let cause = error
            .to_string()
            .replace(" at line 1 column ", " at column ");
        let cause = crate::head(&cause, 300).to_owned();
        match error.is_eof() {
            true => LineError::CutShort(cause),
            false => LineError::Invalid(cause),
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn messages(bytes: &[u8]) -> Vec<(usize, Result<Value, String>)> {
        let lines = read_lines(bytes).map(Result::unwrap);
        lines
            .map(|line| (line.number, line.message.map_err(|it| it.to_string())))
            .collect()
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let clean = "{\"a\":\"é\"}\n\n{}\n";
        let expected = vec![(1, Ok(json!({"a": "é"}))), (3, Ok(json!({})))];
        let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            clean.as_bytes(),
            clean.trim_end().as_bytes(),
            windows.as_bytes(),
            &wide,
        ] {
            assert_eq!(messages(saved), expected);
        }
    }

    #[test]
    fn a_bad_line_names_its_cause_and_the_next_is_read() {
        let lines = messages(b"{\n[1]\n{\"a\":\"\xe9\"}\n{}");
        let causes: Vec<_> = lines.iter().filter_map(|(_, m)| m.clone().err()).collect();
        assert!(causes[0].contains("must be on one line"), "{causes:?}");
        assert!(causes[1].contains("one JSON object"), "{causes:?}");
        assert!(causes[2].contains("unicode"), "{causes:?}");
        assert_eq!(lines[3], (4, Ok(json!({}))));
    }

    #[test]
    fn a_line_past_the_limit_is_skipped_whole() {
        let long = br#"{"id":"1","name":"Write","input":{"content":""#
            .chain(io::repeat(b'x').take(MAX_LINE_BYTES))
            .chain(&b"\n{}\n"[..]);
        let lines: Vec<Line<Value>> = read_lines(long).map(Result::unwrap).collect();
        assert_eq!(lines[0].message, Err(LineError::TooLong));
        assert_eq!(lines[0].unread_call.as_ref().unwrap().id, "1");
        assert_eq!((lines[1].number, lines.len()), (2, 2));
    }
}
