//! Turns what was noted during a call into a change: looks at what the call left, and lists the differences.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::change::{Change, Entry, Header, LIST_FILE, Summary};
use super::contents::{Contents, MAX_PACKED};
use super::state::{State, Stored, digest, nanoseconds};
use crate::regenerable::Regenerable;
use crate::sys::{self, Identity, Kind};

/// What a running call has touched so far: its header, then an entry a line. A later line for the
/// same path replaces an earlier one. It is locked while the call runs.
pub const LOG_FILE: &str = "log.jsonl";

/// How often a running call sets the time of its log. After a kill, that tells its changes from later ones.
pub const HEARTBEAT: Duration = Duration::from_millis(50);

/// How long a change is kept open for another program that has not made it yet.
const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// How long a guarded agent takes to make a change that it announced, when no prompt intervenes. If
/// it never confirms the change, what was modified after this time may be a person's work.
const PROMPTLY: Duration = Duration::from_secs(3);

/// The most that the file system's clock, which may be a server's, is assumed to be ahead of this
/// machine's.
const CLOCK_LEAD: Duration = Duration::from_millis(250);

/// New text files up to this size are kept too, so that a diff outlasts later edits...
const MAX_KEPT_TEXT: u64 = 256 << 10;
/// ...until the pack has this size.
const MAX_PACK_FOR_TEXT: u64 = 4 << 20;

pub fn now() -> i64 {
    since_1970(SystemTime::now())
}

fn since_1970(time: SystemTime) -> i64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Fills in what is at each path now, and drops the paths that are as they were.
///
/// `killed` is the time until which the call is known to have run, if it did not end normally.
pub fn compare(
    mut entries: Vec<Entry>,
    workspace: &Path,
    mut contents: Option<&mut Contents>,
    killed: Option<i64>,
) -> Vec<Entry> {
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    on_every_core(&mut entries, |entry| look_again(entry, killed));
    // A new path is classified only now, because a tool marks its folder after making it.
    let mut regenerable = Regenerable::default();
    for entry in &mut entries {
        if let (None, Some(after)) = (&entry.before, &entry.after) {
            entry.regenerable =
                regenerable.depth_of(&entry.path, after.kind == Kind::Dir, workspace);
        }
    }
    let moved = trace_moves(&mut entries);
    if let Some(contents) = contents.as_deref_mut() {
        let (dir, contents) = (contents.dir.clone(), Mutex::new(contents));
        on_every_core(&mut entries, |entry| {
            // A file that was only moved is recognised by its inode, and needs no digest.
            let is_moved = (entry.after.as_ref()).is_some_and(|it| moved.contains(&it.inode));
            take_digests(entry, &dir, &contents, is_moved);
        });
    }
    let unchanged: Vec<_> = entries.extract_if(.., |it| is_unchanged(it)).collect();
    // With no entries left, the caller removes the whole folder.
    if let Some(contents) = contents.filter(|_| !entries.is_empty()) {
        // Two hard links share what was saved, so a changed entry may still need it.
        let is_needed = |stored: &Option<Stored>| {
            let mut befores = entries.iter().filter_map(|entry| entry.before.as_ref());
            befores.any(|before| before.stored == *stored)
        };
        for before in unchanged.into_iter().filter_map(|entry| entry.before) {
            if matches!(before.stored, Some(Stored::File(_))) && !is_needed(&before.stored) {
                contents.discard(before.stored);
            }
        }
    }
    entries
}

/// Finds where each old content is that was never copied because its inode stayed whole. Returns
/// the inodes that were found.
fn trace_moves(entries: &mut [Entry]) -> FxHashSet<Identity> {
    let (mut new_paths, mut saved) = (FxHashMap::default(), FxHashMap::default());
    for entry in &*entries {
        let before = entry.before.as_ref();
        if let Some(after) = &entry.after
            && before.is_none_or(|before| before.inode != after.inode)
        {
            new_paths.insert(after.inode, entry.path.clone());
        }
        if let Some(before) = before
            && matches!(before.stored, Some(Stored::Pack(_) | Stored::File(_)))
        {
            let copy = (before.stored.clone(), before.digest.clone());
            saved.insert((before.inode, before.modified), copy);
        }
    }
    let mut found = FxHashSet::default();
    for entry in entries {
        let is_uncopied = |it: &&mut State| matches!(it.stored, Some(Stored::Moved(_)));
        let Some(before) = entry.before.as_mut().filter(is_uncopied) else {
            continue;
        };
        let path = match &entry.after {
            Some(after) if after.inode == before.inode => Some(&entry.path),
            _ => new_paths.get(&before.inode),
        };
        before.stored = path.cloned().map(Stored::Moved);
        if path.is_some() {
            found.insert(before.inode);
        } else if let Some(copy) = saved.get(&(before.inode, before.modified)) {
            // The inode is gone, but was saved through another hard link before this one was touched.
            (before.stored, before.digest) = copy.clone();
        }
    }
    found
}

fn is_unchanged(entry: &Entry) -> bool {
    match (&entry.before, &entry.after) {
        (None, None) => !entry.uncertain,
        (Some(before), Some(after)) => {
            before.inode == after.inode
                && before.is_like(after)
                && before.owner == after.owner
                && (before.kind == Kind::Dir
                    || (before.modified, before.changed) == (after.modified, after.changed))
        }
        _ => false,
    }
}

/// Runs `work` on each entry, in parallel. The call's processes have ended, so every core is free
/// while its caller waits.
fn on_every_core(entries: &mut [Entry], work: impl Fn(&mut Entry) + Sync) {
    const BATCH: usize = 64;
    let batches = entries.len() / BATCH;
    let left = Mutex::new(entries.chunks_mut(BATCH));
    let drain = || {
        std::iter::from_fn(|| left.lock().next())
            .flatten()
            .for_each(&work)
    };
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for _ in 1..if batches > 1 { batches.min(cores()) } else { 1 } {
            // If a thread cannot be spawned, the others take its batches.
            let _ = std::thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}

/// Sets an entry's `after`, and marks it as uncertain if the call may not have caused that state.
fn look_again(entry: &mut Entry, killed: Option<i64>) {
    let (found, restored) = (
        State::look(&entry.path),
        entry.after.take().and_then(|known| known.restored),
    );
    // What cannot be looked at is never taken for the call's doing.
    entry.uncertain = found.is_err();
    if let Ok(Some((after, stat))) = found {
        let changed = nanoseconds(stat.st_ctime, stat.st_ctime_nsec);
        // A command can keep writing through a descriptor, but can create a file only through the
        // supervisor. So a file that was born after the call's last operation on its path is
        // another program's.
        let is_anothers = entry.last_touched.take().is_some_and(|touched| {
            let last = touched + CLOCK_LEAD;
            changed > since_1970(last) && sys::birth(&entry.path).is_some_and(|born| born > last)
        });
        entry.uncertain =
            after.kind != Kind::Dir && (is_anothers || killed.is_some_and(|at| changed > at));
        entry.after = Some(State { restored, ..after });
    }
}

/// Hashes both sides of an entry, and keeps small new text for diffs. A file that cannot be read
/// gets no digest, and is recognised by its size and time.
fn take_digests(entry: &mut Entry, dir: &Path, contents: &Mutex<&mut Contents>, is_moved: bool) {
    if let (None, Some(before)) = (entry.regenerable, &mut entry.before)
        && let Some(Stored::File(name)) = before.stored.clone()
        // A large removed file gets no digest, or `rm -r` would take as long as reading the tree.
        && (entry.after.is_some() || before.size <= MAX_PACKED)
    {
        let _ = before.read(&dir.join(name), MAX_KEPT_TEXT);
    }
    let is_digested = entry
        .before
        .as_ref()
        .is_some_and(|before| before.digest.is_some());
    if let Some(after) = entry
        .after
        .as_mut()
        .filter(|_| is_digested || !(is_moved || entry.regenerable.is_some()))
        && let Ok(Some(content)) = after.read(&entry.path, MAX_KEPT_TEXT)
        && entry.regenerable.is_none()
        && contents.lock().packed() < MAX_PACK_FOR_TEXT
        && !content.contains(&0)
        && entry
            .before
            .as_ref()
            .is_none_or(|before| before.digest != after.digest)
    {
        after.stored = contents.lock().pack(&content).ok();
    }
}

/// Writes a change's list and header, and moves its folder from among the running ones to `home`.
pub fn publish(
    header: Header,
    entries: &[Entry],
    contents: &Contents,
    home: &Path,
    killed: Option<i64>,
) -> io::Result<Change> {
    let mut list = Vec::new();
    for entry in entries {
        serde_json::to_writer(&mut list, entry)?;
        list.push(b'\n');
    }
    let olds = entries.iter().filter_map(|entry| entry.before.as_ref());
    let whole = olds.filter(|before| matches!(before.stored, Some(Stored::File(_))));
    let summary = Summary {
        ended: killed.map_or_else(now, |at| at.min(now())),
        paths: entries.len(),
        unsaved: unsaved(entries).count(),
        // A small file still takes a block.
        bytes: whole
            .map(|before| before.size.next_multiple_of(4096))
            .sum::<u64>()
            + contents.packed()
            + list.len() as u64,
        digest: digest(&list),
        interrupted: killed.is_some(),
        pruned: false,
    };
    let mut change = Change {
        header,
        summary,
        undone_by: None,
        dir: contents.dir.clone(),
    };
    fs::write(change.dir.join(LIST_FILE), list)?;
    change.write()?;
    let done = home.join(change.id());
    fs::rename(&change.dir, &done)?;
    let _ = fs::remove_file(done.join(LOG_FILE));
    change.dir = done;
    Ok(change)
}

/// The paths that cannot be put back, but for those that a tool can make again.
pub fn unsaved(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    entries
        .iter()
        .filter(|entry| entry.is_unsaved() && entry.regenerable.is_none())
}

/// What the log of a call holds. A last line that was cut short is left out: its operation never began.
pub fn read_log(log: &File) -> Option<(Header, Vec<Entry>)> {
    let mut lines = BufReader::new(log).split(b'\n').map_while(Result::ok);
    let header = serde_json::from_slice(&lines.next()?).ok()?;
    let entries = lines.filter_map(|line| serde_json::from_slice::<Entry>(&line).ok());
    let latest: BTreeMap<PathBuf, Entry> =
        entries.map(|entry| (entry.path.clone(), entry)).collect();
    Some((header, latest.into_values().collect()))
}

/// Completes the change in `dir`, whose call is no longer running. The caller holds the lock on its `log`.
///
/// `is_confirmed` if the other program that was to make it has said just now that it is done.
pub fn recover(
    (dir, log): (&Path, &File),
    (header, entries): (Header, Vec<Entry>),
    home: &Path,
    limit: u64,
    is_confirmed: bool,
) -> io::Result<Option<Change>> {
    let beat = log.metadata()?;
    let after_beat =
        |time: Duration| nanoseconds(beat.mtime(), beat.mtime_nsec()) + time.as_nanos() as i64;
    let killed = (!header.label.is_outside).then(|| after_beat(HEARTBEAT * 3 / 2));
    let is_in_doubt = header.label.is_outside && !is_confirmed;
    let until = killed.or(is_in_doubt.then(|| after_beat(PROMPTLY)));
    let mut contents = Contents::new(dir.to_owned(), limit);
    let mut entries = compare(entries, &header.workspace, Some(&mut contents), until);
    // The other program may still be waiting for its user's answer.
    if entries.is_empty() && is_in_doubt && now() < after_beat(MAX_WAIT) {
        return Ok(None);
    }
    if is_in_doubt {
        drop_superseded(&mut entries, &header, home)?;
    }
    match entries.is_empty() {
        true => sys::remove_tree(dir).and(Ok(None)),
        false => publish(header, &entries, &contents, home, killed).map(Some),
    }
}

/// Drops the paths that a later call found as this one did: its user said no, and it never wrote them.
fn drop_superseded(entries: &mut Vec<Entry>, header: &Header, home: &Path) -> io::Result<()> {
    let is_recent = |dir: &PathBuf| {
        dir.metadata()
            .is_ok_and(|it| nanoseconds(it.mtime(), it.mtime_nsec()) >= header.started)
    };
    let recent = sys::list(home)?
        .into_iter()
        .map(|it| home.join(it.name))
        .filter(is_recent);
    let later = recent
        .filter_map(|dir| Change::read(&dir).ok())
        .filter(|change| change.header.started > header.started);
    for theirs in later.flat_map(|change| change.entries().unwrap_or_default()) {
        entries.retain(|ours| ours.path != theirs.path);
    }
    Ok(())
}
