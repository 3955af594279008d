//! Verifies a whole log: its chain, and the saved heads and public key that the caller supplies.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use super::line::Framed;
use super::tail::{self, Tail};
use super::{Damage, Entry, Head, PublicKey, ReadError, Reader};
use crate::system::if_present;

/// What is known about a log from outside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected {
    /// A record that the log must hold. It may have grown since.
    pub head: Option<Head>,
    /// A record that is trusted: those up to it may be absent or unsealed.
    pub from: Option<Head>,
    /// The key that every record must be sealed with.
    pub key: Option<PublicKey>,
}

/// A log in which nothing is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    /// How many records were read.
    pub records: u64,
    /// How many of them mark torn lines.
    pub marks: u64,
    /// The last one.
    pub head: Head,
}

/// Checks every record, and stops at the first that is wrong. `progress` is told now and then how
/// many bytes have been read.
pub fn verify(
    reader: &mut Reader,
    expected: &Expected,
    mut progress: impl FnMut(u64),
) -> Result<Verified, ReadError> {
    let mut verified = Verified {
        records: 0,
        marks: 0,
        head: Head::START,
    };
    while let Some(entry) = reader.next_entry()? {
        expected
            .check(&entry, verified.records == 0)
            .map_err(|cause| entry.damaged(cause))?;
        verified.records += 1;
        verified.marks += u64::from(entry.is_mark);
        verified.head = entry.head;
        if verified.records.is_multiple_of(4096) {
            progress(reader.progress().0);
        }
    }
    let last = verified.head.seq();
    match expected.saved().map(|head| head.seq()).max() {
        _ if verified.records == 0 => Err(reader.no_records()),
        Some(saved) if saved > last => Err(reader.damaged(Damage::LostEnd { last, saved })),
        _ => Ok(verified),
    }
}

impl Expected {
    fn saved(&self) -> impl Iterator<Item = Head> {
        self.head.into_iter().chain(self.from)
    }

    fn check(&self, entry: &Entry<'_>, is_first: bool) -> Result<(), Damage> {
        let (seq, trusted) = (entry.head.seq(), self.from.map_or(0, |from| from.seq()));
        if is_first {
            // The log must reach back to the trusted record and to the saved head, or they cannot be checked.
            let earliest = self.head.map_or(trusted, |head| head.seq().min(trusted));
            if entry.prev.seq() > earliest {
                return Err(Damage::LostBeginning(seq));
            }
            if entry.prev.seq() == 0 && entry.prev != Head::START {
                return Err(Damage::Unlinked(seq));
            }
        }
        for found in [entry.prev, entry.head] {
            let contradicts = |saved: Head| saved.seq() == found.seq() && saved != found;
            if self.saved().any(contradicts) {
                return Err(Damage::Rewritten(found.seq()));
            }
        }
        let Some(key) = self.key.filter(|_| seq > trusted) else {
            return Ok(());
        };
        match Framed::parse(entry.text).and_then(|record| record.seal) {
            Some((signed, seal)) if key.accepts(signed, seal) => Ok(()),
            Some(_) => Err(Damage::BadSeal(seq)),
            None => Err(Damage::Unsealed(seq)),
        }
    }
}

/// The last record of a log, found without reading the rest of it or checking the chain.
pub fn head(log: &Path) -> Result<Head, ReadError> {
    let find = || {
        if let Some(file) = if_present(File::open(log))?
            && let Some(head) = Tail::read(&file, file.metadata()?.len())?.head
        {
            return Ok(Some(head));
        }
        tail::rotated_head(log)
    };
    match find() {
        Ok(Some(head)) => Ok(head),
        // Read the whole log, so that the error names the line and the cause.
        _ => Ok(verify(&mut Reader::open(log)?, &Expected::default(), |_| ())?.head),
    }
}

/// Puts `bytes` through everything that reads a log, and returns the number of sound records and
/// of faults. Made for fuzzers: whatever the bytes, it neither panics nor touches a file.
pub fn inspect(bytes: &[u8]) -> (u64, u64) {
    let open = || Reader::from_stream("input", Cursor::new(bytes.to_vec()));
    let _ = Tail::find(bytes, true);
    let _ = verify(&mut open(), &Expected::default(), |_| ());
    let (mut reader, mut records, mut faults) = (open(), 0, 0);
    loop {
        match reader
            .next_entry()
            .and_then(|entry| entry.map(|entry| entry.record()).transpose())
        {
            Ok(Some(_)) => records += 1,
            Ok(None) => return (records, faults),
            Err(_) => faults += 1,
        }
    }
}
