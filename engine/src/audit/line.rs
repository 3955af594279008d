//! One line of the log, as bytes.
//!
//! ```text
//! {"v":2,"seq":7,…,"prev":"<64 hex>","seal":"<128 hex>","hash":"<64 hex>"}
//! └──────── the seal signs this ────┘
//! └──────── the hash covers this ──────────────────────┘
//! ```
//!
//! The chain's fields stand at fixed distances from the two ends, so it is checked without
//! parsing JSON, and there is no canonical form to get wrong: the bytes on disk are what is hashed.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::seal::SigningKey;

/// The version of the format, in every record's `v`.
pub(super) const VERSION: u64 = 2;
/// The formats that are read. Each adds to the one before, so one chain may hold several.
pub(super) const KNOWN: RangeInclusive<u64> = 1..=VERSION;
/// The longest line that is written or read.
pub(super) const MAX_LINE: usize = 32 << 20;

/// A SHA-256 digest in lower-case hexadecimal, as it stands in a line.
type Hash = [u8; 64];

/// A point in the chain: a record's number and hash. Displays as `7:3f9a…`.
///
/// It commits to every record up to that one, so a copy kept elsewhere exposes any later change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head {
    seq: u64,
    hash: Hash,
}

/// Text that is not a [`Head`].
#[derive(Debug, thiserror::Error)]
#[error("expected a record's number, a colon and 64 hexadecimal digits, as `audit head` prints")]
pub struct HeadError;

impl Head {
    /// What the first record follows.
    pub const START: Self = Self {
        seq: 0,
        hash: [b'0'; 64],
    };

    /// The record's number, counted from 1.
    pub fn seq(&self) -> u64 {
        self.seq
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash.escape_ascii())
    }
}

impl fmt::Debug for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Head {
    type Err = HeadError;

    fn from_str(text: &str) -> Result<Self, HeadError> {
        let text = text.trim().to_ascii_lowercase();
        let (seq, hash) = text.split_once(':').ok_or(HeadError)?;
        let hash = Hash::try_from(hash.as_bytes()).map_err(|_| HeadError)?;
        match seq.parse() {
            Ok(seq) if hash.iter().all(u8::is_ascii_hexdigit) => Ok(Self { seq, hash }),
            _ => Err(HeadError),
        }
    }
}

/// The position in the chain that a record claims.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub head: Head,
    /// The record that it follows.
    pub prev: Head,
    /// Whether the record is a [`Mark`]. Only a mark has `digest` as its last member before `prev`.
    pub is_mark: bool,
}

/// A line in the shape of a record, taken apart. What it claims is not yet checked.
pub(super) struct Framed<'a> {
    pub link: Link,
    /// The signed bytes and their signature.
    pub seal: Option<(&'a [u8], &'a [u8; 128])>,
    hashed: &'a [u8],
}

impl<'a> Framed<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (_, rest) = version(line).filter(|(version, _)| KNOWN.contains(version))?;
        let (seq, _) = number(rest.strip_prefix(b",\"seq\":")?)?;
        let (hashed, hash) = last_field(line.strip_suffix(b"}")?, "hash")?;
        let seal = last_field(hashed, "seal");
        let (members, prev) = last_field(seal.map_or(hashed, |(signed, _)| signed), "prev")?;
        let link = Link {
            head: Head { seq, hash: *hash },
            prev: Head {
                seq: seq.checked_sub(1)?,
                hash: *prev,
            },
            is_mark: last_field::<64>(members, "digest").is_some(),
        };
        Some(Self { link, seal, hashed })
    }

    /// Whether the line matches its own hash.
    pub fn is_intact(&self) -> bool {
        hash(self.hashed) == self.link.head.hash
    }
}

/// Adds to `out` the line that follows `prev` and holds the members of `fields`, a struct.
pub(super) fn write(
    out: &mut Vec<u8>,
    prev: Head,
    fields: &impl Serialize,
    key: Option<&SigningKey>,
) -> serde_json::Result<Head> {
    #[derive(Serialize)]
    struct Numbered<'a, T> {
        v: u64,
        seq: u64,
        #[serde(flatten)]
        fields: &'a T,
    }

    let seq = prev.seq.saturating_add(1);
    let mut line = Vec::with_capacity(1024);
    let v = VERSION;
    serde_json::to_writer(&mut line, &Numbered { v, seq, fields })?;
    // Drops the closing brace, so that the chain's fields can be appended.
    line.pop();
    push_field(&mut line, "prev", &prev.hash);
    if let Some(key) = key {
        let seal = key.seal(&line);
        push_field(&mut line, "seal", seal.as_bytes());
    }
    let hash = hash(&line);
    push_field(&mut line, "hash", &hash);
    out.append(&mut line);
    out.extend(b"}\n");
    Ok(Head { seq, hash })
}

/// The format that a line says it has, and the rest of the line.
pub(super) fn version(line: &[u8]) -> Option<(u64, &[u8])> {
    number(line.strip_prefix(b"{\"v\":")?).filter(|(_, rest)| rest.starts_with(b",\"seq\":"))
}

/// A line without what an editor or a checkout on Windows adds: its ending and a byte order mark.
pub(super) fn trim(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    if line.trim_ascii().is_empty() {
        return &[];
    }
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Whether an interrupted write could have left this: the start of a JSON object, or, after a
/// power cut, the zeros that some filesystems show for blocks that never reached the disk.
pub(super) fn is_cut_short(line: &[u8]) -> bool {
    let ends_early =
        |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_eof());
    match line {
        [.., 0] => true,
        // The parser calls a number cut after `-` or `.` a syntax error, so retry with a digit added.
        [b'{', ..] => ends_early(line) || ends_early(&[line, b"0"].concat()),
        _ => false,
    }
}

/// The record that accounts for torn lines just before it, and pins their bytes.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename = "torn")]
pub(super) struct Mark {
    bytes: u64,
    digest: String,
}

/// A running length and digest of torn lines, from which their [`Mark`] is made.
#[derive(Debug, Default)]
pub(super) struct TornLines {
    bytes: u64,
    digest: Sha256,
}

impl TornLines {
    pub fn add(&mut self, line: &[u8]) {
        self.bytes += line.len() as u64;
        self.digest.update(line);
    }

    pub fn mark(self) -> Mark {
        Mark {
            bytes: self.bytes,
            digest: format!("{:x}", self.digest.finalize()),
        }
    }
}

fn hash(bytes: &[u8]) -> Hash {
    let mut text = [0; 64];
    // Cannot fail: 32 bytes are 64 digits.
    let _ = hex::encode_to_slice(Sha256::digest(bytes), &mut text);
    text
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
}

fn push_field(line: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [b",\"", name.as_bytes(), b"\":\"", value, b"\""] {
        line.extend(part);
    }
}

/// Undoes [`push_field`] for a value of `N` hexadecimal digits.
fn last_field<'a, const N: usize>(line: &'a [u8], name: &str) -> Option<(&'a [u8], &'a [u8; N])> {
    let (rest, value) = line.strip_suffix(b"\"")?.split_last_chunk()?;
    let rest = rest
        .strip_suffix(b"\":\"")?
        .strip_suffix(name.as_bytes())?
        .strip_suffix(b",\"")?;
    value
        .iter()
        .fold(true, |all, b| all & b.is_ascii_hexdigit())
        .then_some((rest, value))
}
