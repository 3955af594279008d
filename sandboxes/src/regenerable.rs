//! Folders that a tool can make again: installed packages, virtual environments and build output.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;
use rustc_hash::FxHashMap;
use toolgate_policy::grant::beneath;

use crate::protection::is_in_package;
use crate::sys;

/// The files by which tools mark such a folder.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// How soon after making a folder its tool marks it.
const MARKED_WITHIN: Duration = Duration::from_secs(2);

/// When `dir` got its marker, if that was just after it was created. A marker that a command plants later
/// does not count. The marker's ctime is used, since linking or moving an old file there keeps its birth
/// time.
pub fn marked_at(dir: &Path) -> Option<SystemTime> {
    let find = |marker| sys::stat_in(AT_FDCWD, &dir.join(marker)).ok();
    let marker = MARKERS.iter().find_map(find)?;
    let since_1970 = Duration::new(
        marker.st_ctime.try_into().ok()?,
        marker.st_ctime_nsec.try_into().ok()?,
    );
    let marked = UNIX_EPOCH + since_1970;
    let delay = marked.duration_since(sys::birth(dir)?).ok()?;
    (delay < MARKED_WITHIN).then_some(marked)
}

/// Finds the regenerable folder that holds a path, and caches the answer for each directory.
#[derive(Debug, Default)]
pub struct Regenerable(FxHashMap<OsString, Option<SystemTime>>);

impl Regenerable {
    /// How many levels above `path` the outermost regenerable folder is, among those under `workspace`.
    pub fn depth_of(&mut self, path: &Path, is_dir: bool, workspace: &Path) -> Option<usize> {
        let steps = sys::ancestors(path).enumerate().skip(usize::from(!is_dir));
        let below = steps
            .take_while(|(_, dir)| beneath(dir, workspace).is_some_and(|rest| !rest.is_empty()));
        let marked = below.filter(|(_, dir)| self.since(dir).is_some());
        marked.last().map(|(depth, _)| depth)
    }

    /// Whether the file at `path` is newer than the regenerable folder `depth` levels above it. An older
    /// file has been moved in, and the tool could not make it again.
    pub fn has_made(&mut self, path: &Path, depth: usize) -> bool {
        let since = path.ancestors().nth(depth).and_then(|dir| self.since(dir));
        since
            .zip(sys::birth(path))
            .is_some_and(|(since, born)| born >= since)
    }

    fn since(&mut self, dir: &Path) -> Option<SystemTime> {
        if let Some(known) = self.0.get(dir.as_os_str()) {
            return *known;
        }
        let name = sys::split(dir).1;
        let is_named = is_in_package(name) || name == b"__pycache__";
        let since = if is_named {
            sys::birth(dir).or(Some(UNIX_EPOCH))
        } else {
            marked_at(dir)
        };
        self.0.insert(dir.into(), since);
        since
    }
}
