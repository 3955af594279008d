//! Replaces known credentials with their dummies in output that goes to a model.
//!
//! This is against accidents, such as `git log -p` over a committed `.env`. A command can encode
//! whatever it holds.

mod known;
mod replace;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolgate_policy::Grant;

pub(crate) use self::known::KnownCredentials;
use self::replace::Replacer;

/// How long a call that keeps printing goes before it looks at the env files again.
const REFRESH_AFTER: Duration = Duration::from_secs(1);

/// How far past a cut a credential is looked for.
const MARGIN: usize = 4096;

const NOTE: &str = "A credential in this output was replaced by a dummy. Do not write the dummy back in its place.";

/// One call's redaction. It does no work until there is output.
pub(crate) struct Redactor {
    known: Arc<KnownCredentials>,
    grant: Arc<Grant>,
    current: Mutex<Option<(Instant, Arc<Replacer>)>>,
    has_replaced: AtomicBool,
}

impl Redactor {
    pub(crate) fn new(known: &Arc<KnownCredentials>, grant: &Arc<Grant>) -> Self {
        Self {
            known: Arc::clone(known),
            grant: Arc::clone(grant),
            current: Mutex::default(),
            has_replaced: AtomicBool::new(false),
        }
    }

    /// Redacts a whole text.
    pub(crate) fn text(&self, text: &mut String) {
        if text.is_empty() {
            return;
        }
        let mut bytes = std::mem::take(text).into_bytes();
        self.piece(&mut bytes, true);
        *text = String::from_utf8(bytes)
            .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into());
    }

    /// Redacts a piece of a stream, and returns how much of it is settled. The rest could be the
    /// start of a credential, and must be offered again with what follows it.
    pub(crate) fn piece(&self, bytes: &mut [u8], is_last: bool) -> usize {
        if bytes.is_empty() {
            return 0;
        }
        let (settled, has_replaced) = self.replacer().replace(bytes, is_last);
        self.has_replaced.fetch_or(has_replaced, Ordering::Relaxed);
        settled
    }

    /// A part of `text`, redacted before it is cut out, since the cut could split a credential.
    pub(crate) fn part(&self, text: &[u8], range: Range<usize>) -> Vec<u8> {
        let start = range.start.saturating_sub(MARGIN);
        let wider = text.get(start..text.len().min(range.end + MARGIN));
        let mut part = wider.unwrap_or_default().to_vec();
        self.piece(&mut part, true);
        part.truncate(range.end - start);
        part.split_off(part.len().min(range.start - start))
    }

    /// Whether saving `new` over `old` would put a dummy in the place of its credential.
    pub(crate) fn is_written_back(&self, old: &[u8], new: &[u8]) -> bool {
        self.replacer().is_written_back(old, new)
    }

    /// Redacts the notes of a result, and adds one if anything in the call's output was replaced.
    pub(crate) fn notes(&self, notes: &mut Vec<String>) {
        notes.iter_mut().for_each(|note| self.text(note));
        if self.has_replaced.load(Ordering::Relaxed) {
            notes.push(NOTE.to_owned());
        }
    }

    fn replacer(&self) -> Arc<Replacer> {
        let mut current = self.current.lock();
        current.take_if(|(made, _)| made.elapsed() > REFRESH_AFTER);
        let fresh = || (Instant::now(), self.known.replacer(&self.grant));
        Arc::clone(&current.get_or_insert_with(fresh).1)
    }
}
