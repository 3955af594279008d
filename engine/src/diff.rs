//! The differences between two texts.

use std::path::Path;
use std::time::Duration;

use encoding_rs::UTF_8;
use similar::TextDiff;
use toolgate_sandboxes::fs::{Held, Shape};

use crate::text::{shown_path, visible};

/// After this long, the diff stops looking for the shortest edit and returns a correct but longer one.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// The hunks of a unified diff, without the lines that name the files.
pub(crate) fn hunks(old: &[u8], new: &[u8]) -> String {
    // Where both sides are CRLF, showing that on every line would only hide the change.
    let [old, new] = [old, new].map(|content| UTF_8.decode(content).0);
    let is_crlf = |text: &str| text.matches('\n').count() == text.matches("\r\n").count();
    let [old, new] = match is_crlf(&old) && is_crlf(&new) {
        true => [old, new].map(|text| text.replace("\r\n", "\n").into()),
        false => [old, new],
    };
    exact_hunks(&old, &new)
}

fn exact_hunks(old: &str, new: &str) -> String {
    // A lone carriage return ends no line, for git or for an editor.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIME)
        .newline_terminated(true)
        .diff_slices(&old, &new);
    diff.unified_diff().to_string()
}

/// Everything that accepting these changes would do, as a diff. The text is untrusted, and not yet safe
/// for a terminal.
pub fn held_diff(all: &[Held], workspace: &Path) -> String {
    let mut text = String::new();
    for held in all {
        let name = shown_path(&held.path, workspace);
        for warning in &held.warnings {
            text += &format!("! {name} {warning}\n");
        }
        text += &shapes_diff(&name, [held.before.as_ref(), held.after.as_ref()]);
        for reached in &held.reaches {
            let name = shown_path(&reached.path, workspace) + ", which that link leads to";
            text += &shapes_diff(&name, [None, Some(&reached.shape)]);
        }
    }
    text
}

fn shapes_diff(name: &str, shapes: [Option<&Shape>; 2]) -> String {
    let [(old_kind, old), (new_kind, new)] = shapes.map(|shape| match shape {
        Some(Shape::File(bytes, mode)) => (format!("a file, mode {mode:o}"), every_byte(bytes)),
        Some(Shape::Symlink(target)) => (
            format!("a link to {}", visible(&target.to_string_lossy())),
            String::new(),
        ),
        Some(Shape::Hidden) => ("a secret, not shown".to_owned(), String::new()),
        Some(Shape::Dir) => ("a folder".to_owned(), String::new()),
        None => ("nothing".to_owned(), String::new()),
    });
    let hunks = exact_hunks(&old, &new);
    match old_kind == new_kind {
        true => format!("--- {name}\n+++ {name}\n{hunks}"),
        false => format!("--- {name} ({old_kind})\n+++ {name} ({new_kind})\n{hunks}"),
    }
}

/// `bytes` as text in which every byte shows, since even a carriage return can change what a script does.
fn every_byte(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('\r', "␍");
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
