//! The differences between two texts.

use std::path::Path;
use std::time::Duration;

use encoding_rs::UTF_8;
use similar::TextDiff;
use toolgate_sandboxes::fs::{Held, Shape};

use crate::text::visible;

/// After this long a diff settles for being right without being the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// The hunks of a unified diff, without the lines that name the files.
pub(crate) fn hunks(old: &[u8], new: &[u8]) -> String {
    // Where both sides are CRLF, showing that on every line would only hide the change.
    let [old, new] = [old, new].map(|content| UTF_8.decode(content).0);
    let [old, new] = match old.contains("\r\n") == new.contains("\r\n") {
        true => [old, new].map(|text| text.replace("\r\n", "\n").into()),
        false => [old, new],
    };
    // A lone carriage return ends no line, for git or for an editor.
    let [old, new] = [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIME)
        .newline_terminated(true)
        .diff_slices(&old, &new);
    diff.unified_diff().to_string()
}

/// All that accepting these changes would do, as a diff. The text is the call's, so it is not yet safe for a terminal.
pub fn held_diff(all: &[Held], workspace: &Path) -> String {
    let mut text = String::new();
    for Held {
        path,
        before,
        after,
        ..
    } in all
    {
        let name = path
            .strip_prefix(workspace)
            .unwrap_or(path)
            .display()
            .to_string();
        let name = visible(&name);
        let [(old_kind, old), (new_kind, new)] = [before, after].map(|shape| match shape {
            // Read as it will be run, whatever a byte order mark claims.
            Some(Shape::File(bytes, mode)) => (
                format!("a file, mode {mode:o}"),
                String::from_utf8_lossy(bytes),
            ),
            Some(Shape::Symlink(target)) => (
                format!("a link to {}", visible(&target.to_string_lossy())),
                "".into(),
            ),
            Some(Shape::Hidden) => ("a secret, not shown".to_owned(), "".into()),
            Some(Shape::Dir) => ("a folder".to_owned(), "".into()),
            None => ("nothing".to_owned(), "".into()),
        });
        let hunks = hunks(old.as_bytes(), new.as_bytes());
        text += &match old_kind == new_kind {
            true if hunks.is_empty() => {
                format!("--- {name}\n+++ {name} (differs in bytes that are not text)\n")
            }
            true => format!("--- {name}\n+++ {name}\n{hunks}"),
            false => format!("--- {name} ({old_kind})\n+++ {name} ({new_kind})\n{hunks}"),
        };
    }
    text
}
