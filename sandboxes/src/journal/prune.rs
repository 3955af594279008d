//! Keeps the store within its bounds, oldest change first.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::change::{Change, JournalError, LIST_FILE, PACK_FILE};
use super::conclude::now;
use super::contents::{FOLDERS, is_nearly_full};
use crate::sys;

/// After a small change, the store is not looked through again this soon.
const INTERVAL: Duration = Duration::from_secs(10 * 60);
/// A change is small if its size is below `max_bytes` divided by this.
const SMALL: u64 = 1000;

/// The directories in `dir`; none if that does not exist.
pub fn folders(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match sys::list(dir) {
        Err(errno) if sys::is_absence(errno) => Vec::new(),
        entries => entries?,
    };
    let folders = entries
        .into_iter()
        .filter(|entry| entry.kind == sys::Kind::Dir);
    Ok(folders.map(|entry| dir.join(entry.name)).collect())
}

/// The finished changes in one workspace's folder.
pub fn changes_in(dir: &Path, errors: &mut Vec<JournalError>) -> io::Result<Vec<Change>> {
    let finished = folders(dir)?
        .into_iter()
        .filter(|dir| !dir.ends_with("running"));
    Ok(finished
        .filter_map(|dir| Change::read(&dir).map_err(|error| errors.push(error)).ok())
        .collect())
}

/// The finished changes of every workspace under `all`.
fn oldest_first(all: &Path) -> io::Result<Vec<Change>> {
    let mut changes = Vec::new();
    for workspace in folders(all)? {
        changes.extend(changes_in(&workspace, &mut Vec::new())?);
    }
    changes.sort_by_key(|change| change.summary.ended);
    Ok(changes)
}

/// Drops the changes under `all` that are too old, then the oldest contents until the rest fit.
/// `latest` stays whole.
pub fn prune(all: &Path, latest: &Change, max_bytes: u64, max_age: Duration) -> io::Result<()> {
    let stamp = File::options()
        .append(true)
        .create(true)
        .open(all.join("pruned"))?;
    let is_recent = stamp
        .metadata()?
        .modified()?
        .elapsed()
        .is_ok_and(|age| age < INTERVAL);
    if (is_recent && latest.summary.bytes < max_bytes / SMALL && !is_nearly_full(all))
        || stamp.try_lock().is_err()
    {
        return Ok(());
    }
    stamp.set_modified(SystemTime::now())?;
    let mut changes = oldest_first(all)?;
    // An undo that has failed for want of room will be run again, and needs what it was to put back.
    let undone = &latest.header.label.undoes;
    changes.retain(|change| change.dir != latest.dir && !undone.contains(&change.header.id));

    let oldest = now().saturating_sub(max_age.as_nanos().try_into().unwrap_or(i64::MAX));
    for change in changes.extract_if(.., |change| change.summary.ended < oldest) {
        sys::remove_tree(&change.dir)?;
    }
    let mut total = latest.summary.bytes
        + changes
            .iter()
            .map(|change| change.summary.bytes)
            .sum::<u64>();
    // What a tool can make again goes first, then other contents, and the lists last.
    let [files, regenerable] = FOLDERS;
    for dropped in [&[regenerable][..], &[files, PACK_FILE], &[""]] {
        for change in &mut changes {
            if total <= max_bytes && (dropped == [""] || !is_nearly_full(all)) {
                break;
            }
            let before = change.summary.bytes;
            drop_parts(change, dropped)?;
            total = total + change.summary.bytes - before;
        }
    }
    Ok(())
}

/// Drops the oldest contents under `all` for as long as the disk is nearly full.
pub fn make_room(all: &Path) -> io::Result<()> {
    let mut changes = oldest_first(all)?;
    let [files, regenerable] = FOLDERS;
    for dropped in [&[regenerable][..], &[files, PACK_FILE]] {
        for change in changes.iter_mut().take_while(|_| is_nearly_full(all)) {
            drop_parts(change, dropped)?;
        }
    }
    Ok(())
}

/// Removes these parts of a change's folder, where an empty name is all of it.
fn drop_parts(change: &mut Change, parts: &[&str]) -> io::Result<()> {
    let dir = change.dir.clone();
    let parts = parts
        .iter()
        .map(|part| sys::join(&dir, part.as_ref()))
        .filter(|part| part.exists());
    for part in parts {
        if part.is_dir() {
            sys::remove_tree(&part)
        } else {
            fs::remove_file(&part)
        }?;
        if part == dir {
            change.summary.bytes = 0;
            return Ok(());
        }
        let whole = sys::list(&dir.join(FOLDERS[0]))
            .unwrap_or_default()
            .into_iter();
        let left = whole
            .map(|entry| dir.join(FOLDERS[0]).join(entry.name))
            .chain([PACK_FILE, LIST_FILE].map(|name| dir.join(name)));
        change.summary.bytes = left
            .filter_map(|file| Some(file.symlink_metadata().ok()?.len()))
            .sum();
        change.summary.pruned |= !part.ends_with(FOLDERS[1]);
        change.write()?;
    }
    Ok(())
}
