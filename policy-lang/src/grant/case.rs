//! File systems on which `Certs` and `certs` are one name.

use std::borrow::Cow;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::{beneath, bytes};

/// How names are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Case {
    /// Byte for byte.
    #[default]
    Exact,
    /// Without regard to case.
    Ignored,
}

impl Case {
    /// How the file system compares the names in `path`, which need not exist. It is
    /// [`Case::Ignored`] if any directory on the way ignores case, or if that cannot be told.
    pub fn of(path: &Path) -> Self {
        // ext4 chooses by directory, and a missing directory would inherit its parent's choice.
        let mut answers = path.ancestors().filter_map(|step| {
            let (dir, name) = (step.parent()?, step.file_name()?);
            has_other_spelling(dir, &name.to_string_lossy()).or_else(|| probe(dir))
        });
        if answers.any(|ignores| ignores) {
            Self::Ignored
        } else {
            Self::Exact
        }
    }

    /// [`beneath`], comparing names in this way.
    pub(super) fn beneath<'a>(self, path: &'a Path, root: &Path) -> Option<&'a [u8]> {
        if self == Self::Exact || bytes(root) == b"/" {
            return beneath(path, root);
        }
        let (path, root) = (bytes(path), bytes(root));
        // Fast path: most paths first differ from the root in an ASCII byte, whatever its case.
        let parting = path.iter().zip(root).find(|(ours, theirs)| ours != theirs);
        if parting.is_some_and(|(a, b)| a.is_ascii() && b.is_ascii() && !a.eq_ignore_ascii_case(b))
        {
            return None;
        }
        let (start, rest) = if path.is_ascii() && root.is_ascii() {
            path.split_at_checked(root.len())?
        } else {
            // Folding can change a name's length, so the split is by depth.
            let mut slashes = memchr::memchr_iter(b'/', path);
            let depth = memchr::memchr_iter(b'/', root).count();
            path.split_at(slashes.nth(depth).unwrap_or(path.len()))
        };
        let rest = if rest.is_empty() {
            rest
        } else {
            rest.strip_prefix(b"/")?
        };
        let folded = |name| fold(&String::from_utf8_lossy(name));
        let is_same = start.eq_ignore_ascii_case(root)
            || (!(start.is_ascii() && root.is_ascii()) && folded(start) == folded(root));
        is_same.then_some(rest)
    }
}

/// Folds case. Upper-casing first also turns `ſ` into `s`.
pub(super) fn fold(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}

/// `path`, with ASCII letters in place of the other characters that fold to them.
pub(super) fn in_ascii_letters(path: &Path) -> Cow<'_, Path> {
    let Some(text) = path.to_str().filter(|text| !text.is_ascii()) else {
        return Cow::Borrowed(path);
    };
    let respelled = text.chars().map(|c| match fold(&c.to_string()) {
        folded if !c.is_ascii() && folded.is_ascii() => folded,
        _ => c.to_string(),
    });
    Cow::Owned(PathBuf::from(respelled.collect::<String>()))
}

/// Whether `name` in `dir` is also found in the other case. `None` if it is missing or has no letters.
fn has_other_spelling(dir: &Path, name: &str) -> Option<bool> {
    let identity = |name| {
        let found = dir.join(name).symlink_metadata().ok()?;
        Some((found.dev(), found.ino()))
    };
    let spellings = [name.to_ascii_uppercase(), name.to_ascii_lowercase()];
    let other = spellings.iter().find(|other| *other != name)?;
    let own = identity(name)?;
    // FUSE may give each spelling its own inode number, so a spelling that is found but not listed counts too.
    let is_listed = || {
        fs::read_dir(dir)
            .is_ok_and(|mut all| all.any(|e| e.is_ok_and(|e| e.file_name() == **other)))
    };
    Some(identity(other).is_some_and(|found| found == own || !is_listed()))
}

/// Whether `dir` ignores case, judged by its entries; true if they do not tell. `None` if it does not exist.
fn probe(dir: &Path) -> Option<bool> {
    let mut entries = match fs::read_dir(dir) {
        Ok(entries) => entries,
        Err(_) => return dir.is_dir().then_some(true),
    };
    let answer =
        entries.find_map(|entry| has_other_spelling(dir, entry.ok()?.file_name().to_str()?));
    Some(answer.unwrap_or(true))
}
