//! Folders that a tool can make again: installed packages, virtual environments and build output.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::sys;

/// The files by which tools mark such a folder.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// How soon after making a folder its tool marks it.
const MARKED_WITHIN: Duration = Duration::from_secs(2);

pub fn is_marker(name: &OsStr) -> bool {
    MARKERS.iter().any(|marker| name == *marker)
}

/// When `dir` was marked, if that was as it was made. A marker that a command plants later counts for nothing.
pub fn marked_at(dir: &Path) -> Option<SystemTime> {
    let marked = MARKERS
        .iter()
        .find_map(|marker| sys::birth(&dir.join(marker)))?;
    let delay = marked.duration_since(sys::birth(dir)?).ok()?;
    (delay < MARKED_WITHIN).then_some(marked)
}
