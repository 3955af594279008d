//! Lists the paths in git's index. A command can write the index, so it is only a source of hints.

/// What precedes an entry's object id: times, device, inode, mode, owner and size.
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;
const LENGTH_MASK: u16 = 0xfff;

/// The paths in `index` for which `is_wanted` holds; none if it cannot be read.
pub(super) fn paths(index: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    // The index does not say whether its ids are SHA-1 or SHA-256. With the wrong one, lengths disagree.
    [20, 32]
        .into_iter()
        .find_map(|id_bytes| read(index, id_bytes, &is_wanted))
        .unwrap_or_default()
}

fn read(index: &[u8], id_bytes: usize, is_wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<Vec<u8>>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let is_compressed = u32::from_be_bytes(*version) == 4;
    let (mut path, mut wanted) = (Vec::new(), Vec::new());
    for _ in 0..u32::from_be_bytes(*count) {
        let (flags, mut name) = rest.get(STAT_BYTES + id_bytes..)?.split_first_chunk()?;
        let flags = u16::from_be_bytes(*flags);
        name = name.get(if flags & EXTENDED_FLAG == 0 { 0 } else { 2 }..)?;
        // Version 4 says how much of the previous path to drop, and gives only the new ending.
        let dropped = if is_compressed {
            number(&mut name)?
        } else {
            path.len()
        };
        let (ending, after) = name.split_at(memchr::memchr(0, name)?);
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend(ending);
        if path.len() != usize::from(flags & LENGTH_MASK) {
            return None;
        }
        wanted.extend(is_wanted(&path).then(|| path.clone()));
        let length = rest.len() - after.len() + 1;
        rest = rest.get(
            if is_compressed {
                length
            } else {
                length.next_multiple_of(8)
            }..,
        )?;
    }
    Some(wanted)
}

/// git's variable-length number. Two bytes are enough for any path.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    let first = usize::from(*bytes.split_off_first()?);
    match first {
        ..0x80 => Some(first),
        _ => Some((first - 0x7f) << 7 | usize::from(*bytes.split_off_first()?)),
    }
}
