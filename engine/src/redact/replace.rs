//! Finds credentials in bytes, and overwrites them with dummies of the same length.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use toolgate_sandboxes::secrets::env_file::Credential;

/// A set of credentials, none of which holds a line break.
#[derive(Default)]
pub(super) struct Replacer {
    pub(super) credentials: Vec<Credential>,
    finder: Option<AhoCorasick>,
    has_spaces: bool,
}

impl Replacer {
    pub(super) fn new(credentials: Vec<Credential>) -> Self {
        let reals = || credentials.iter().map(|it| &it.real);
        let mut builder = AhoCorasick::builder();
        // Under the hook each call builds its own, so the kind that is quick to build wins.
        builder
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA));
        Self {
            // Building fails only past billions of states, and the credentials are bounded far below that.
            finder: reals().next().and_then(|_| builder.build(reals()).ok()),
            has_spaces: reals().any(|real| real.contains(&b' ')),
            credentials,
        }
    }

    /// Whether `new` has the dummy of a credential that `old` has, and no longer that credential.
    pub(super) fn is_written_back(&self, old: &[u8], new: &[u8]) -> bool {
        let found = self.finder.iter().flat_map(|finder| finder.find_iter(old));
        let kinds: BTreeSet<_> = found.map(|it| it.pattern().as_usize()).collect();
        let has = |text: &[u8]| memchr::memmem::find(new, text).is_some();
        let mut held = kinds.into_iter().filter_map(|at| self.credentials.get(at));
        held.any(|it| has(&it.dummy) && !has(&it.real))
    }

    /// Returns how many bytes are settled, and whether any were replaced.
    pub(super) fn replace(&self, bytes: &mut [u8], is_last: bool) -> (usize, bool) {
        let Some(finder) = &self.finder else {
            return (bytes.len(), false);
        };
        // The last word waits whatever it is. If only true beginnings of a credential waited, a
        // command could learn one a byte at a time by seeing which of its guesses were held back.
        let in_word = |byte: &&u8| **byte != b'\n' && (self.has_spaces || **byte != b' ');
        let last = bytes.iter().rev().take(finder.max_pattern_len());
        let waiting = last.take_while(in_word).count();
        let mut settled = bytes.len() - if is_last { 0 } else { waiting };
        let found: Vec<_> = finder
            .find_iter(&*bytes)
            .take_while(|it| it.start() < settled)
            .collect();
        for it in &found {
            let dummy = self.credentials.get(it.pattern().as_usize());
            let place = bytes.get_mut(it.range()).into_iter().flatten();
            for (byte, dummy) in place.zip(dummy.iter().flat_map(|it| &it.dummy)) {
                *byte = *dummy;
            }
            settled = settled.max(it.end());
        }
        (settled, !found.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replacer() -> Replacer {
        let pair = |real: &str, dummy: &str| Credential {
            real: real.into(),
            dummy: dummy.into(),
        };
        Replacer::new(vec![
            pair("secret", "DUMMY1"),
            pair("secret-longer", "DUMMY2-DUMMY2"),
        ])
    }

    #[test]
    fn the_result_is_the_same_wherever_the_stream_is_cut() {
        let (text, replacer) = (
            b"a secret-longer,secretsecret-long\nsecre secret",
            replacer(),
        );
        for size in 1..=text.len() {
            let (mut out, mut pending) = (Vec::new(), Vec::new());
            for chunk in text.chunks(size).chain([&[][..]]) {
                pending.extend(chunk);
                let (settled, _) = replacer.replace(&mut pending, chunk.is_empty());
                out.extend(pending.drain(..settled));
            }
            assert_eq!(out, b"a DUMMY2-DUMMY2,DUMMY1DUMMY1-long\nsecre DUMMY1");
        }
    }

    #[test]
    fn a_right_beginning_waits_no_more_than_a_wrong_one() {
        for mut guess in [*b"a sec", *b"a xyz"] {
            assert_eq!(replacer().replace(&mut guess, false), (2, false));
        }
    }
}
