//! The differences between two texts.

use std::time::Duration;

use encoding_rs::UTF_8;
use similar::TextDiff;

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
    let diff = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&*old, &*new);
    diff.unified_diff().to_string()
}
