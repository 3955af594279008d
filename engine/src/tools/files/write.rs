//! `Write`: a file's whole content.

use schemars::JsonSchema;
use serde::Deserialize;

use super::change::{After, Before, Change};
use super::encoding::{Text, with_cr};
use super::{MAX_WHOLE_BYTES, check_file_path};
use crate::text::count;
use crate::tool::{About, ToolError, bail};

const DESCRIPTION: &str = "\
Writes a whole file, making the folders above it. A file that exists is replaced.

Use it for new files and complete rewrites. To change part of a file use Edit, which cannot lose the rest.
- Read a file before you replace it. If it has changed since you read it, the call is refused: read it again.
- A file that exists keeps its mode, links, byte order mark and CRLF line endings, so write plain newlines.
- A change to a protected file, such as .env or a git hook, is made only if the user accepts it.
- No final newline is added.";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Write {
    /// The file: an absolute path, or one relative to the working directory.
    file_path: String,
    /// All that the file is to hold.
    content: String,
}

impl Change for Write {
    fn about() -> About {
        About::new("Write", DESCRIPTION)
    }

    fn validate(&self) -> Result<(), ToolError> {
        if self.content.len() as u64 > MAX_WHOLE_BYTES / 2 {
            let most = MAX_WHOLE_BYTES >> 21;
            bail!("`content` is over {most} MiB");
        }
        check_file_path(&self.file_path)
    }

    fn apply(&self, name: &str, before: &Before) -> Result<After, ToolError> {
        let lines = count(self.content.lines().count(), "line");
        let (verb, old) = match before {
            Before::Nothing => ("Created", None),
            Before::Content(content) => ("Replaced", Text::of(content).ok()),
            Before::TooLarge => ("Replaced", None),
        };
        let mut report = format!("{verb} {name} ({lines}).");
        let mut content = self.content.as_bytes().to_vec();
        let Some(old) = old else {
            return Ok(After { content, report });
        };
        if self.content.contains('\u{fffd}') && old.has_stray_bytes() {
            bail!(
                "{name} is not all UTF-8, and writing `\u{fffd}` back would lose the bytes that it stands for. \
                 Use Edit on the text around them."
            );
        }
        // `Read` hides carriage returns and byte order marks from the model, so they are put back here.
        if old.is_crlf() && !self.content.contains('\r') {
            content = with_cr(&content);
            report += " It keeps its CRLF line endings.";
        }
        if !self.content.starts_with('\u{feff}') {
            content = old.with_body(content);
        }
        Ok(After { content, report })
    }
}
