//! git's index. A command can write it, so it is hostile input.

use std::path::{Path, PathBuf};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::layout;
use crate::sys;

/// What an index starts with.
pub const INDEX_SIGNATURE: &[u8] = b"DIRC";

/// Where an entry has its mode, its size and its object id. The rest before the id is file status.
const MODE_AT: usize = 24;
const SIZE_AT: usize = 36;
const ID_AT: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;
const LENGTH_MASK: u16 = 0xfff;

/// The filter by which git takes an env file to be as the index has it, and the settings that define it.
pub const INDEX_FILTER: &str = "toolgate";
pub const INDEX_FILTER_SETTINGS: &str = concat!(
    "'filter.toolgate.clean=git cat-file blob :%f 2>/dev/null || { echo toolgate: %f ",
    "\"may hold secrets, so only the user can add it. Ignore it, or leave it out: git add -A -- :!PATH\" >&2; exit 1; }' ",
    "'filter.toolgate.smudge=cat' 'filter.toolgate.required=true'"
);

/// The filter that changes nothing, by which git reads all of a draft, and the settings that define it.
pub const DRAFT_FILTER: &str = "toolgate-draft";
pub const DRAFT_FILTER_SETTINGS: &str = "'filter.toolgate-draft.clean=cat' 'filter.toolgate-draft.smudge=cat' 'filter.toolgate-draft.required=true'";

/// The index of the checkout that a real path is in, and the path's name there.
pub fn index_for(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let mut above = path.ancestors().skip(1);
    let top = above.find(|dir| sys::pin(&dir.join(".git")).is_ok())?;
    let index = layout::git_dirs(top).ok()?.first()?.join("index");
    Some((index, path.strip_prefix(top).ok()?.to_owned()))
}

/// The paths in `index` for which `is_wanted` holds; none if it cannot be read.
pub fn indexed_paths(index: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    let found = entries(index, |_, _, path| is_wanted(path).then(|| path.to_vec()));
    found.map(|found| found.0).unwrap_or_default()
}

/// The same; `None` if `index` cannot be read, or is not whole in itself.
pub fn all_indexed_paths(index: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<Vec<u8>>> {
    whole_entries(index, |_, _, path| is_wanted(path).then(|| path.to_vec()))
}

/// Each entry's mode, object, flags and path, without the file status that git caches beside them.
/// `None` if `index` is not whole in itself.
pub fn staged(index: &[u8]) -> Option<Vec<u8>> {
    let entry = |_, head: &[u8], path: &[u8]| {
        let (mode, id_and_flags) = (head.get(MODE_AT..MODE_AT + 4)?, head.get(ID_AT..)?);
        Some([mode, id_and_flags, path, b"\0"].concat())
    };
    Some(whole_entries(index, entry)?.concat())
}

fn whole_entries<T>(
    index: &[u8],
    pick: impl Fn(usize, &[u8], &[u8]) -> Option<T>,
) -> Option<Vec<T>> {
    let (entries, _, extensions) = entries(index, pick)?;
    // A split index keeps most of its entries in another file.
    (!extensions.starts_with(b"link")).then_some(entries)
}

/// `index` with no size for these paths, which is how git itself notes that it must compare their
/// content. `None` if that changes nothing.
pub fn without_status(mut index: Vec<u8>, paths: &[&[u8]]) -> Option<Vec<u8>> {
    let has_size = |head: &[u8]| head.get(SIZE_AT..ID_AT) != Some(&[0; 4]);
    let chosen =
        |at, head: &[u8], path: &[u8]| (paths.contains(&path) && has_size(head)).then_some(at);
    let (offsets, id_bytes, _) = entries(&index, chosen).filter(|found| !found.0.is_empty())?;
    for at in offsets {
        index.get_mut(at + SIZE_AT..at + ID_AT)?.fill(0);
    }
    index.truncate(index.len().checked_sub(id_bytes)?);
    match id_bytes {
        20 => index.extend(Sha1::digest(&index)),
        _ => index.extend(Sha256::digest(&index)),
    }
    Some(index)
}

/// Parses an index. Returns what `pick` makes of each entry's offset, fixed part and path, then the
/// length of an object id, then the extensions.
fn entries<T>(
    index: &[u8],
    pick: impl Fn(usize, &[u8], &[u8]) -> Option<T>,
) -> Option<(Vec<T>, usize, &[u8])> {
    let (version, rest) = index.strip_prefix(INDEX_SIGNATURE)?.split_first_chunk()?;
    let (count, first) = rest.split_first_chunk()?;
    let is_compressed = u32::from_be_bytes(*version) == 4;
    // The index does not say whether its ids are SHA-1 or SHA-256. With the wrong one, lengths disagree.
    [20, 32].into_iter().find_map(|id_bytes| {
        let (mut rest, mut path, mut picked) = (first, Vec::new(), Vec::new());
        for _ in 0..u32::from_be_bytes(*count) {
            let flags = u16::from_be_bytes(*rest.get(ID_AT + id_bytes..)?.first_chunk()?);
            let flag_bytes = if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
            let (head, mut name) = rest.split_at_checked(ID_AT + id_bytes + flag_bytes)?;
            // Version 4 says how much of the previous path to drop, and gives only the new ending.
            let dropped = if is_compressed {
                number(&mut name)?
            } else {
                path.len()
            };
            let (ending, after) = name.split_at(memchr::memchr(0, name)?);
            path.truncate(path.len().checked_sub(dropped)?);
            path.extend(ending);
            if path.is_empty() || path.len() != usize::from(flags & LENGTH_MASK) {
                return None;
            }
            picked.extend(pick(index.len() - rest.len(), head, &path));
            let length = rest.len() - after.len() + 1;
            rest = rest.get(length.next_multiple_of(if is_compressed { 1 } else { 8 })..)?;
        }
        let extensions = rest.get(..rest.len().checked_sub(id_bytes)?)?;
        are_whole(extensions).then_some((picked, id_bytes, extensions))
    })
}

/// Whether these extensions, each a name and a length, end just where the checksum starts.
fn are_whole(mut extensions: &[u8]) -> bool {
    while let Some((&[.., a, b, c, d], rest)) = extensions.split_first_chunk::<8>()
        && let Some(after) = rest.get(u32::from_be_bytes([a, b, c, d]) as usize..)
    {
        extensions = after;
    }
    extensions.is_empty()
}

/// git's variable-length number. Two bytes are enough for any path.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    let first = usize::from(*bytes.split_off_first()?);
    match first {
        ..0x80 => Some(first),
        _ => Some((first - 0x7f) << 7 | usize::from(*bytes.split_off_first()?)),
    }
}

/// A pattern for one path from the top of a checkout. A byte that could mean something else matches any.
pub fn pattern_for(path: &[u8]) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+@,=".contains(&byte);
    let plain = |&byte: &u8| if is_plain(byte) { byte.into() } else { '?' };
    std::iter::once('/').chain(path.iter().map(plain)).collect()
}
