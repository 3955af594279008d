//! Between a file's bytes and its text. A byte order mark decides the encoding; with none it is UTF-8.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

use crate::tool::ToolError;

/// A file's text, without its byte order mark. Bytes that are not valid UTF-8 pass through.
pub(crate) fn decoded(file: impl Read) -> impl Read {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.utf8_passthru(true).strip_bom(true).build(file)
}

/// `text` with each CRLF as LF, which is how a model is shown it.
pub(crate) fn without_cr(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut kept, mut from) = (Vec::new(), 0);
    for at in memmem::find_iter(text, b"\r\n") {
        kept.extend_from_slice(text.get(from..at).unwrap_or_default());
        from = at + 1;
    }
    if from == 0 {
        return text.into();
    }
    kept.extend_from_slice(text.split_at(from).1);
    kept.into()
}

/// `text` with each bare LF as CRLF.
pub(super) fn with_cr(text: &[u8]) -> Vec<u8> {
    let text = without_cr(text);
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').collect();
    lines.join(&b"\r\n"[..])
}

/// A whole file as text that turns back into the very same bytes.
pub(super) struct Text<'a> {
    /// UTF-8, or whatever bytes a file with no mark has.
    pub(super) body: Cow<'a, [u8]>,
    mark: &'a [u8],
    encoding: &'static Encoding,
}

impl<'a> Text<'a> {
    pub(super) fn of(file: &'a [u8]) -> Result<Self, ToolError> {
        let (encoding, mark_len) = Encoding::for_bom(file).unwrap_or((UTF_8, 0));
        let (mark, rest) = file.split_at(mark_len);
        let body = if encoding == UTF_8 {
            rest.into()
        } else {
            let text = encoding.decode_without_bom_handling_and_without_replacement(rest);
            let broken =
                || ToolError::new("The file is marked as UTF-16, and is not valid UTF-16.");
            text.ok_or_else(broken)?.into_owned().into_bytes().into()
        };
        Ok(Self {
            body,
            mark,
            encoding,
        })
    }

    /// A file with the same mark and encoding, and another body.
    pub(super) fn with_body(&self, body: Vec<u8>) -> Vec<u8> {
        if self.mark.is_empty() {
            return body;
        } else if self.encoding == UTF_8 {
            return [self.mark, &body].concat();
        }
        let order = match self.encoding == UTF_16BE {
            true => u16::to_be_bytes,
            false => u16::to_le_bytes,
        };
        let text = String::from_utf8_lossy(&body);
        let units = text.encode_utf16().flat_map(order);
        self.mark.iter().copied().chain(units).collect()
    }

    /// Whether it has line ends, and every one is CRLF.
    pub(super) fn is_crlf(&self) -> bool {
        let ends = memchr::memchr_iter(b'\n', &self.body).count();
        ends > 0 && ends == memmem::find_iter(&self.body, b"\r\n").count()
    }

    /// Whether some of its bytes are not UTF-8, and so were shown as `�`.
    pub(super) fn has_stray_bytes(&self) -> bool {
        str::from_utf8(&self.body).is_err()
    }

    /// Whether it seems to be in an encoding such as Latin-1, so that inserted UTF-8 would be garbled.
    pub(super) fn is_foreign(&self) -> bool {
        self.has_stray_bytes() && self.body.utf8_chunks().all(|part| part.valid().is_ascii())
    }
}
