//! `Edit`: one exact replacement in a file, or all of them.

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_sandboxes::secrets::is_dummy;

use super::change::{After, Before, Change};
use super::encoding::Text;
use super::replace::Replacement;
use super::{MAX_WHOLE_BYTES, check_file_path};
use crate::text::count;
use crate::tool::{About, ToolError, bail};

/// The most line numbers that a message lists.
const LISTED_LINES: usize = 10;

const DESCRIPTION: &str = "\
Replaces exact text in a file, and leaves every other byte as it is.

Prefer it to Write and to sed for changing a file that exists.
- `old_string` must match exactly, indentation included, and only once: add the lines around it, or set `replace_all`.
- Leave out the line numbers and tabs that Read puts before each line.
- Write plain newlines: a file with CRLF line endings matches them, and keeps its own.
- In an env file, a dummy that you leave under its key keeps its real value. The user must accept the change.
- If the file has changed since you read it, the call is refused: read it again. Your own edits need no new Read.";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Edit {
    /// The file: an absolute path, or one relative to the working directory.
    file_path: String,
    /// The text to replace.
    old_string: String,
    /// The text to put in its place.
    new_string: String,
    /// Replace every occurrence.
    replace_all: Option<bool>,
}

impl Change for Edit {
    fn about() -> About {
        About::new("Edit", DESCRIPTION)
    }

    fn validate(&self) -> Result<(), ToolError> {
        if self.old_string == self.new_string {
            bail!("`old_string` and `new_string` are the same, so nothing would change");
        }
        check_file_path(&self.file_path)
    }

    fn apply(&self, name: &str, before: &Before) -> Result<After, ToolError> {
        let text = match before {
            Before::Content(content) => Text::of(content)?,
            Before::Nothing if self.old_string.is_empty() => Text::of(b"")?,
            Before::Nothing => bail!("{name} does not exist. To make it, use Write."),
            Before::TooLarge => return Err(too_large(name)),
        };
        if !self.new_string.is_ascii() && text.is_foreign() {
            bail!(
                "{name} is not UTF-8, so `new_string` would be garbled in it. Keep to ASCII, or convert the file with iconv."
            );
        }
        let (body, report) = if !self.old_string.is_empty() {
            self.replace(name, &text.body)?
        } else if text.body.is_empty() {
            (self.new_string.clone().into(), format!("Wrote {name}."))
        } else {
            bail!("`old_string` is empty, and {name} is not. Give the text to replace.");
        };
        let content = text.with_body(body);
        Ok(After { content, report })
    }
}

impl Edit {
    fn replace(&self, name: &str, body: &[u8]) -> Result<(Vec<u8>, String), ToolError> {
        let replacement = Replacement::new(body, &self.old_string, &self.new_string);
        let matches = replacement.count();
        if matches == 0 {
            let advice = self.advice(&replacement);
            bail!("`old_string` was not found in {name}. {advice}");
        }
        let lines = listed(replacement.lines());
        if self.replace_all != Some(true) && replacement.is_ambiguous() {
            bail!(
                "`old_string` occurs {} times in {name}, at {lines}. Add the text around the one that you mean, \
                 or set `replace_all`.",
                matches.max(2)
            );
        }
        let growth = self.new_string.len().saturating_sub(self.old_string.len());
        if (body.len() + matches.saturating_mul(growth)) as u64 > MAX_WHOLE_BYTES {
            return Err(too_large(name));
        }
        let replaced = count(matches, "occurrence");
        let report = format!("Edited {name}: replaced {replaced}, at {lines}.");
        Ok((replacement.apply(), report))
    }

    /// The likeliest reason why nothing matched.
    fn advice(&self, replacement: &Replacement<'_>) -> String {
        let is_numbered = |line: &str| {
            let number = line.split_once('\t').map(|(number, _)| number.trim());
            number.is_some_and(|number| number.parse::<u64>().is_ok())
        };
        if let Some(line) = replacement.near_miss() {
            format!(
                "Line {line} starts the same text with other spacing: copy it from there exactly."
            )
        } else if self.old_string.lines().all(is_numbered) {
            "Leave out the line numbers and tabs that Read adds.".to_owned()
        } else if is_dummy(self.old_string.as_bytes()) {
            "It has a dummy, which stands for a credential: match only the text around that."
                .to_owned()
        } else if self.old_string.contains('\u{fffd}') {
            "`\u{fffd}` stands for bytes that are not UTF-8: match only the text around it."
                .to_owned()
        } else {
            "Read the file, and copy the text exactly.".to_owned()
        }
    }
}

fn too_large(name: &str) -> ToolError {
    let most = MAX_WHOLE_BYTES >> 20;
    ToolError::new(format!(
        "Edit works on files of up to {most} MiB, before and after. Change {name} in Bash, with sed or the like."
    ))
}

/// `line 3`, or `lines 3, 8`.
fn listed(mut lines: impl Iterator<Item = usize>) -> String {
    let numbers = lines.by_ref().take(LISTED_LINES).map(|n| n.to_string());
    let mut numbers: Vec<_> = numbers.collect();
    numbers.dedup();
    let more = lines.next().map_or("", |_| ", …");
    let noun = if numbers.len() == 1 { "line" } else { "lines" };
    format!("{noun} {}{more}", numbers.join(", "))
}
