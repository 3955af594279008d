//! What must hold of each parser whatever bytes it is given.
//!
//! The tests try these on seeded damage to the samples in `fixtures/samples`. The fuzzers in
//! `.fuzz` start from the same samples, and look further.

#![allow(clippy::unwrap_used, reason = "a property fails by panicking")]

use toolgate_policy::grant::RequestPattern;

use crate::content::git;
use crate::journal::{self, Change, Stored};
use crate::secrets::env_file;

/// Two inputs in one, parted by a line of three dashes.
fn halves(bytes: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memmem::find(bytes, b"\n---\n").map(|at| bytes.split_at(at)) {
        Some((first, rest)) => (first, rest.split_at(5).1),
        None => (bytes, &[]),
    }
}

/// An env file, and some other text: what git has for it, or what a command has made of it.
pub fn env_file(bytes: &[u8]) {
    let (real, other) = halves(bytes);
    let stand_in = env_file::stand_in(real);
    assert_eq!(stand_in.len(), real.len());
    for credential in env_file::credentials(real) {
        assert_eq!(credential.real.len(), credential.dummy.len());
    }
    for shown in [stand_in, env_file::tracked(real, other)] {
        if let Ok(unedited) = env_file::restore(&shown, &shown, real) {
            assert_eq!(unedited.text, real);
        }
        for edited in [
            other.to_vec(),
            [other, &shown].concat(),
            [&shown, other].concat(),
        ] {
            let _ = env_file::restore(&edited, &shown, real);
        }
    }
}

/// A configuration of git's, and what a command has added to it.
pub fn git_config(bytes: &[u8]) {
    let (real, added) = halves(bytes);
    let shown = git::without_credentials(real);
    assert_eq!(shown.len(), real.len());
    let (before, after) = (git::Config::parse(real), git::Config::parse(&shown));
    if before.is_whole {
        assert!(after.is_whole);
        assert_eq!(before.settings().count(), after.settings().count());
        assert_eq!(git::with_credentials(&shown, real), real);
    }
    let edited = [added, &shown].concat();
    assert_eq!(git::with_credentials(&edited, real).len(), edited.len());
}

/// An index of git's. Taking the status of its files out changes nothing else in it.
pub fn git_index(index: &[u8]) {
    let paths = git::indexed_paths(index, |_| true);
    let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
    let staged = git::staged(index);
    if let Some(changed) = git::without_status(index.to_vec(), &paths) {
        assert_eq!(changed.len(), index.len());
        assert_eq!(git::staged(&changed), staged);
    }
}

/// A change's header, and its list. No file is read: the change is in a folder that does not exist.
pub fn journal(bytes: &[u8]) {
    let (header, list) = halves(bytes);
    let mut change = serde_json::from_slice::<Change>(header).ok();
    if let Some(change) = &mut change {
        assert_eq!(&rewritten(change), change);
        change.dir = "/dev/null".into();
    }
    for line in list.split(|byte| *byte == b'\n') {
        let Ok(entry) = serde_json::from_slice::<journal::Entry>(line) else {
            continue;
        };
        assert_eq!(rewritten(&entry), entry);
        let _ = (entry.verb(), entry.is_unsaved(), entry.regenerable_root());
        let states = entry.before.iter().chain(&entry.after);
        for state in states.filter(|it| matches!(it.stored, Some(Stored::Pack(_)))) {
            assert!(change.iter().all(|it| it.is_intact(state).is_err()));
        }
    }
}

fn rewritten<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

/// Three lines: two patterns of an `only`, and a request.
pub fn only_rules(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let [wide, narrow, request] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let (Ok(wide), Some((method, target))) = (
        RequestPattern::parse(wide),
        request.trim_end().split_once(' '),
    ) else {
        return;
    };
    assert_eq!(RequestPattern::parse(&wide.to_string()).unwrap(), wide);
    if let Ok(narrow) = RequestPattern::parse(narrow)
        && wide.includes(&narrow)
        && narrow.matches(method, target)
    {
        assert!(wide.matches(method, target));
    }
    // What is let through must not lead elsewhere once it has been decoded.
    if wide.matches(method, target) {
        let path = target.split('?').next().unwrap_or_default();
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        assert!(
            decoded
                .split(['/', '\\'])
                .all(|part| part != ".." && part != ".")
        );
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const NOISE: &[&[u8]] = &[
        b"\n",
        b"\r\n",
        b" ",
        b"\"",
        b"'",
        b"\\",
        b"=",
        b"#",
        b";",
        b"[",
        b"]",
        b"/",
        b"..",
        b"%2e",
        b"%",
        b"*",
        b"$",
        b"@",
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        b"99999999999",
        b"-",
    ];

    fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..12));
        match random.u8(..5) {
            0 => drop(bytes.drain(start..end)),
            1 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            2 => bytes[start..end]
                .iter_mut()
                .take(1)
                .for_each(|it| *it = random.u8(..)),
            _ => drop(bytes.splice(start..start, NOISE[random.usize(..NOISE.len())].to_vec())),
        }
    }

    fn holds_under_damage(name: &str, property: fn(&[u8])) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/samples");
        for sample in folder.join(name).read_dir().unwrap() {
            let sample = std::fs::read(sample.unwrap().path()).unwrap();
            let mut random = fastrand::Rng::with_seed(7);
            for round in 0..400 {
                let mut bytes = sample.clone();
                (0..round % 4).for_each(|_| damage(&mut bytes, &mut random));
                let outcome = std::panic::catch_unwind(|| property(&bytes));
                assert!(outcome.is_ok(), "{}", bytes.escape_ascii());
            }
        }
    }

    #[test]
    fn a_damaged_env_file_keeps_its_length_and_comes_back_whole() {
        holds_under_damage("env_file", env_file);
    }

    #[test]
    fn a_damaged_git_configuration_gets_its_credentials_back() {
        holds_under_damage("git_config", git_config);
    }

    #[test]
    fn a_damaged_git_index_keeps_what_is_staged() {
        holds_under_damage("git_index", git_index);
    }

    #[test]
    fn a_damaged_journal_is_read_as_it_would_be_written_or_not_at_all() {
        holds_under_damage("journal", journal);
    }

    #[test]
    fn no_damaged_request_gets_past_an_only() {
        holds_under_damage("only_rules", only_rules);
    }
}
