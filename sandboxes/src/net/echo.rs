//! Finds a value in a server's answer, however the server has escaped it.
//!
//! Encoders agree to leave ASCII letters and digits alone, and differ on every other character. So
//! each of those may have any of its spellings, and so may each sign in that spelling, as when JSON
//! is put inside JSON. Only the whole value is looked for: a part may be public, as an account's id
//! or a JWT's header is, or short enough to be guessed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use memchr::memmem::Finder;

#[rustfmt::skip]
const NAMED: [(&[u8], &str); 6] = [
    (b"&", "&amp;"), (b"<", "&lt;"), (b">", "&gt;"), (b"\"", "&quot;"), (b"'", "&apos;"), (b" ", "+"),
];

/// The ways to write a run of letters and digits, or one other character, the longest first.
type Spellings = Arc<[Vec<u8>]>;
/// The same, each cut into parts that may have been escaped again.
type Piece = Arc<[Vec<Spellings>]>;

/// A value that a server may send back. It has no `Debug`, so it cannot be logged.
pub(super) struct Echo {
    pub real: Vec<u8>,
    dummy: Vec<u8>,
    pieces: Vec<Piece>,
    /// Finds its longest run of letters and digits, which is the same in every spelling.
    anchor: Finder<'static>,
    /// The most that can come before that run.
    lead: usize,
    /// The bytes that its spellings start with.
    starts: BTreeSet<u8>,
    /// Those that its spellings are made of.
    bytes: BTreeSet<u8>,
    /// The length of its longest spelling.
    pub longest: usize,
}

impl Echo {
    pub fn new(real: &[u8], dummy: &[u8]) -> Self {
        // A command chooses the user in a Basic login, and so how many pieces there are.
        let (mut parts, mut known) = (HashMap::<Vec<u8>, Spellings>::new(), HashMap::new());
        let mut spell_part = |part: &[u8]| {
            let entry = parts.entry(part.into());
            Arc::clone(entry.or_insert_with(|| spellings(part).into()))
        };
        let mut spell = |piece| -> Piece {
            let once = spellings(piece).into_iter();
            once.map(|it| cut(&it).map(&mut spell_part).collect())
                .collect()
        };
        let spelled = |piece| Arc::clone(known.entry(piece).or_insert_with(|| spell(piece)));
        let pieces: Vec<_> = cut(real).map(spelled).collect();

        let (mut anchor, mut lead, mut longest) = (&[][..], 0, 0);
        for (text, piece) in cut(real).zip(&pieces) {
            if text.len() > anchor.len() && text.iter().all(u8::is_ascii_alphanumeric) {
                (anchor, lead) = (text, longest);
            }
            let length = |parts: &Vec<Spellings>| -> usize {
                parts.iter().filter_map(|it| it.first()).map(Vec::len).sum()
            };
            longest += piece.iter().map(length).max().unwrap_or(0);
        }
        let first = pieces.iter().take(1).flat_map(|it| it.iter());
        let first = first.filter_map(|it| it.first()).flat_map(|it| it.iter());
        Self {
            real: real.into(),
            dummy: dummy.into(),
            anchor: Finder::new(anchor).into_owned(),
            lead,
            starts: first.filter_map(|it| it.first().copied()).collect(),
            bytes: parts.values().flat_map(|it| it.concat()).collect(),
            longest,
            pieces,
        }
    }

    /// Whether a byte is a letter or a digit, or else in some spelling.
    pub fn may_hold(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || self.bytes.contains(&byte)
    }

    /// Overwrites each spelling in `text` with the dummy, padded to the same length.
    pub fn replace(&self, text: &mut [u8]) {
        let mut done = 0;
        while let Some(at) = text.get(done..).and_then(|rest| self.anchor.find(rest)) {
            let mut starts = done + at.saturating_sub(self.lead)..=done + at;
            let found = starts.find_map(|it| Some(it..it + self.length_at(text.get(it..)?)?));
            done = found.as_ref().map_or(done + at + 1, |it| it.end);
            if let Some(found) = found.and_then(|it| text.get_mut(it)) {
                self.overwrite(found);
            }
        }
    }

    /// The length of the longest spelling that `text` starts with.
    fn length_at(&self, text: &[u8]) -> Option<usize> {
        self.starts.get(text.first()?)?;
        let rests = after_all(&self.pieces, text, |parts, rest| {
            after_all(parts, rest, |spelling, rest| {
                rest.strip_prefix(&spelling[..])
            })
        });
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

/// What may be left of `text` after one choice from each of `steps`, the shortest first. There can
/// be several, since `%` and `\` both stand for themselves and start escapes.
fn after_all<'t, Choice, Rests: IntoIterator<Item = &'t [u8]>>(
    steps: &[Arc<[Choice]>],
    text: &'t [u8],
    after: impl Fn(&Choice, &'t [u8]) -> Rests,
) -> Vec<&'t [u8]> {
    let (mut rests, after) = (vec![text], &after);
    for choices in steps {
        let after_any = |rest| choices.iter().flat_map(move |it| after(it, rest));
        rests = rests.into_iter().flat_map(after_any).collect();
        rests.sort_by_key(|rest| rest.len());
        rests.dedup_by_key(|rest| rest.len());
        if rests.is_empty() {
            break;
        }
    }
    rests
}

/// Cuts text into runs of letters and digits, and single other characters.
fn cut(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|a, b| match a.is_ascii() {
        true => a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric(),
        false => matches!(b, 0x80..0xc0),
    })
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
