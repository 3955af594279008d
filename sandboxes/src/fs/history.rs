//! What git has for tracked files. That is no secret from a command, which can read the history.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use toolgate_policy::Grant;
use toolgate_policy::grant::Base;

use crate::content::git;
use crate::options::SessionOptions;
use crate::{sys, unconfined};

/// Has git, in a sandbox with this grant, print what its index has for a real path.
pub type AskGit = fn(SessionOptions, Arc<Grant>, &Path) -> io::Result<Vec<u8>>;

/// A command can make git hang, as with a FIFO for an object. After one answer this slow, git is
/// left alone for a while, and tracked files read as untracked ones do.
const SLOW: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(60);

/// The version of an index: its inode, size and time of change.
type Version = (u64, i64, i64, i64);
type Answer = (Version, Option<Vec<u8>>);

#[derive(Debug, Default)]
pub struct History {
    pub ask: OnceLock<AskGit>,
    answers: Mutex<FxHashMap<PathBuf, Answer>>,
    paused_until: Mutex<Option<Instant>>,
}

impl History {
    /// The text that the index has for a real path, if it has any that `grant` could read there.
    pub fn committed(
        &self,
        options: &SessionOptions,
        grant: &Grant,
        path: &Path,
    ) -> Option<Vec<u8>> {
        let (ask, (index, name)) = (*self.ask.get()?, git::index_for(path)?);
        let stat = sys::stat(&index).ok()?;
        let version = (stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec);
        if let Some((known, answer)) = self.answers.lock().get(path)
            && *known == version
        {
            return answer.clone();
        }
        let start = Instant::now();
        if self.paused_until.lock().is_some_and(|end| start < end) {
            return None;
        }
        let is_tracked = sys::read(&index).map_or(true, |index| {
            !git::indexed_paths(&index.unwrap_or_default(), |known| {
                known == sys::bytes(&name)
            })
            .is_empty()
        });
        let reading = Grant::builtin(
            Base::Readonly,
            Arc::clone(&grant.places),
            Arc::clone(&grant.denials),
        );
        let (options, owned) = (options.clone(), path.to_owned());
        let answer =
            is_tracked.then(|| unconfined::run(move || ask(options, reading.into(), &owned).ok()));
        // Binary content, such as a file that git-crypt encrypted, is of no use as an env file.
        let answer = answer.flatten().flatten().filter(|text| !text.contains(&0));
        if start.elapsed() >= SLOW {
            *self.paused_until.lock() = Some(Instant::now() + PAUSE);
            answer.as_ref()?;
        }
        let known = (version, answer.clone());
        self.answers.lock().insert(path.to_owned(), known);
        answer
    }
}
