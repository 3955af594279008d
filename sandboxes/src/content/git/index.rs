//! git's index, as far as it says what is staged. A command can write it, so it is hostile input.

/// Times, device and inode come before an entry's mode, and owner and size after it.
const MODE_AT: usize = 24;
const ID_AT: usize = 40;
/// Where the flags are, in a repository that names objects by SHA-1.
const FLAGS_AT: usize = 60;
const HAS_MORE_FLAGS: u8 = 0x40;

/// Each entry's mode, object, flags and path, without the file status that git caches beside them.
/// `None` if `index` is not an index of version 2 or 3 that is whole in itself.
pub fn staged(index: &[u8]) -> Option<Vec<u8>> {
    let ([0, 0, 0, 2 | 3], rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()? else {
        return None;
    };
    let (count, mut rest) = rest.split_first_chunk()?;
    let mut staged = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let name_at = FLAGS_AT
            + if rest.get(FLAGS_AT)? & HAS_MORE_FLAGS == 0 {
                2
            } else {
                4
            };
        let end = name_at + memchr::memchr(0, rest.get(name_at..)?)?;
        staged.extend(
            rest.get(MODE_AT..MODE_AT + 4)?
                .iter()
                .chain(rest.get(ID_AT..=end)?),
        );
        rest = rest.get((end + 1).next_multiple_of(8)..)?;
    }
    // A split index keeps most of its entries in another file.
    (!rest.starts_with(b"link")).then_some(staged)
}
