//! Finds a value in a server's answer, however the server has escaped it.
//!
//! Encoders agree to leave ASCII letters and digits alone, and differ on every other character. So
//! each of those may have any of its spellings. Only the whole value is looked for: a part may be
//! public, as an account's id or a JWT's header is, or short enough to be guessed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use memchr::memmem::Finder;

#[rustfmt::skip]
const NAMED: [(&[u8], &str); 6] = [
    (b"&", "&amp;"), (b"<", "&lt;"), (b">", "&gt;"), (b"\"", "&quot;"), (b"'", "&apos;"), (b" ", "+"),
];

/// A value that a server may send back. It has no `Debug`, so it cannot be logged.
pub(super) struct Echo {
    pub real: Vec<u8>,
    dummy: Vec<u8>,
    /// The spellings of each run of letters and digits, and of each other character.
    pieces: Vec<Arc<[Vec<u8>]>>,
    /// Those that its spellings are made of.
    bytes: BTreeSet<u8>,
    /// The length of its longest spelling.
    pub longest: usize,
}

impl Echo {
    pub fn new(real: &[u8], dummy: &[u8]) -> Self {
        let is_continuation = |byte: &u8| matches!(byte, 0x80..0xc0);
        let same_piece = |a: &u8, b: &u8| match a.is_ascii() {
            true => a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric(),
            false => is_continuation(b),
        };
        // A command chooses the user in a Basic login, and so how many pieces there are.
        let mut known = HashMap::<_, Arc<[_]>>::new();
        let spelled = |piece| {
            Arc::clone(
                known
                    .entry(piece)
                    .or_insert_with(|| spellings(piece).into()),
            )
        };
        let pieces: Vec<_> = real.chunk_by(same_piece).map(spelled).collect();
        Self {
            real: real.into(),
            dummy: dummy.into(),
            bytes: known.values().flat_map(|it| it.concat()).collect(),
            longest: pieces
                .iter()
                .filter_map(|it| it.first())
                .map(Vec::len)
                .sum(),
            pieces,
        }
    }

    /// Whether a byte is a letter or a digit, or else in some spelling.
    pub fn may_hold(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || self.bytes.contains(&byte)
    }

    /// Overwrites each spelling in `text` with the dummy, padded to the same length.
    pub fn replace(&self, text: &mut [u8]) {
        for start in self.pieces.iter().take(1).flat_map(|it| it.iter()) {
            let (finder, mut rest) = (Finder::new(start), &mut *text);
            while let Some(at) = finder.find(rest) {
                rest = rest.split_at_mut(at).1;
                let length = self.length_at(rest);
                let (found, after) = rest.split_at_mut(length.unwrap_or(1));
                if length.is_some() {
                    self.overwrite(found);
                }
                rest = after;
            }
        }
    }

    /// The length of the longest spelling that `text` starts with.
    fn length_at(&self, text: &[u8]) -> Option<usize> {
        // There can be several, since `%` and `\` both stand for themselves and start escapes.
        let mut rests = vec![text];
        for piece in &self.pieces {
            let after = |rest| {
                piece
                    .iter()
                    .filter_map(move |it| <[u8]>::strip_prefix(rest, &it[..]))
            };
            rests = rests.into_iter().flat_map(after).collect();
            rests.sort_by_key(|rest| rest.len());
            rests.dedup_by_key(|rest| rest.len());
            rests.first()?;
        }
        Some(text.len() - rests.first()?.len())
    }

    fn overwrite(&self, found: &mut [u8]) {
        // Where the value had to be escaped, a quote in the dummy would end the string.
        let is_escaped = found.len() != self.real.len();
        let fits = |byte: &&u8| !(is_escaped && br#""\"#.contains(byte));
        let mut dummy = self.dummy.iter().filter(fits);
        found.fill_with(|| *dummy.next().unwrap_or(&b'x'));
    }
}

/// The ways to write a piece in JSON, a URL, HTML or a string literal, the longest first.
fn spellings(piece: &[u8]) -> Vec<Vec<u8>> {
    if piece.iter().all(u8::is_ascii_alphanumeric) {
        return vec![piece.into()];
    }
    let named = NAMED.iter().filter(|(sign, _)| *sign == piece);
    let mut all: Vec<String> = named.map(|(_, name)| (*name).into()).collect();
    // Python and Node take each byte of a header for a character of its own.
    let as_latin1: String = piece.iter().copied().map(char::from).collect();
    for text in [String::from_utf8_lossy(piece).into_owned(), as_latin1] {
        let hex: [fn(u32, usize) -> String; 2] = [
            |code, width| format!("{code:0width$x}"),
            |code, width| format!("{code:0width$X}"),
        ];
        for hex in hex {
            all.extend([
                String::from_iter(
                    text.encode_utf16()
                        .map(|it| format!("\\u{}", hex(it.into(), 4))),
                ),
                text.bytes()
                    .map(|it| format!("\\x{}", hex(it.into(), 2)))
                    .collect(),
                text.bytes()
                    .map(|it| format!("%{}", hex(it.into(), 2)))
                    .collect(),
                text.chars()
                    .map(|it| format!("&#x{};", hex(it.into(), 0)))
                    .collect(),
            ]);
        }
        for width in [0, 3] {
            let decimal = |it| format!("&#{:0width$};", u32::from(it));
            all.push(text.chars().map(decimal).collect());
        }
        all.extend([format!("\\{text}"), text]);
    }
    let mut all: Vec<_> = all.into_iter().map(String::into_bytes).collect();
    all.push(piece.into());
    all.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
    all.dedup();
    all
}
