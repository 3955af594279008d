//! Finds the other names of a file that has several.
//!
//! Package managers link files from their stores into projects, so writing one in place could
//! change a file outside the sandbox. An inode does not know its names, so they are searched for.

use std::path::{Path, PathBuf};

use nix::sys::stat::FileStat;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::sys::{self, Kind};

/// The names that one call has seen inodes under. Each is checked again before it is relied on.
#[derive(Debug, Default)]
pub struct HardLinks(Mutex<Seen>);

#[derive(Debug, Default)]
struct Seen {
    names: FxHashMap<u64, Vec<PathBuf>>,
    searched: Vec<PathBuf>,
}

impl HardLinks {
    /// Notes a name that the call is giving to a file, which spares a search for it.
    pub fn note(&self, stat: &FileStat, name: &Path) {
        self.0
            .lock()
            .names
            .entry(stat.st_ino)
            .or_default()
            .push(name.to_owned());
    }

    /// The same for a file that is being moved, if it has other names.
    pub fn note_moved(&self, stat: &FileStat, name: &Path) {
        if stat.st_nlink > 1 {
            self.note(stat, name);
        }
    }

    /// Every name of the file, if all are known or lie under `root`. A call searches each root once.
    pub fn names(&self, stat: &FileStat, root: &Path) -> Option<Vec<PathBuf>> {
        let mut seen = self.0.lock();
        if seen.all_names(stat).is_none() && !seen.searched.iter().any(|searched| searched == root)
        {
            seen.search(root);
        }
        seen.all_names(stat)
    }
}

impl Seen {
    fn all_names(&self, stat: &FileStat) -> Option<Vec<PathBuf>> {
        let mut names = self.names.get(&stat.st_ino)?.clone();
        names.sort();
        names.dedup();
        names.retain(|name| {
            sys::stat(name).is_ok_and(|found| sys::identity(&found) == sys::identity(stat))
        });
        (names.len().try_into() == Ok(stat.st_nlink)).then_some(names)
    }

    /// A directory that cannot be listed is passed over: a name that is missed only costs a copy.
    fn search(&mut self, root: &Path) {
        self.searched.push(root.to_owned());
        let mut pending = vec![root.to_owned()];
        while let Some(dir) = pending.pop() {
            for entry in sys::list(&dir).unwrap_or_default() {
                match entry.kind {
                    Kind::Dir => pending.push(dir.join(entry.name)),
                    Kind::File => self
                        .names
                        .entry(entry.inode)
                        .or_default()
                        .push(dir.join(entry.name)),
                    _ => {}
                }
            }
        }
    }
}
