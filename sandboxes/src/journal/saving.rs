//! Saves the old state of each path that a call touches, before it is touched.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use nix::errno::Errno;

use super::change::Entry;
use super::recording::{Journal, Recording, write_line};
use super::state::{State, Stored};
use crate::observer::{Fate, Observer, Touch};
use crate::sys::Kind;

impl Journal {
    /// Notes one touch, and saves the content that it puts at risk.
    fn note(
        &self,
        recording: &mut Recording,
        Touch {
            path, is_guarded, ..
        }: &Touch,
        fate: Fate,
    ) -> io::Result<()> {
        let is_first = !recording.by_path.contains_key(path.as_os_str());
        let is_at_risk = matches!(fate, Fate::Overwritten | Fate::Unlinked);
        let needs_look = fate != Fate::Absent
            && (is_first || (is_at_risk && !recording.unsaved_inodes.is_empty()));
        let found = match needs_look {
            true => State::look(path).inspect_err(|_| recording.has_gap |= is_at_risk)?,
            false => None,
        };
        let mut changed = Vec::new();
        if is_first {
            let at = recording.entries.len();
            let before = found.as_ref().map(|(state, _)| State {
                stored: Some(Stored::Moved(path.clone())),
                ..state.clone()
            });
            if let Some(before) = &before {
                recording
                    .unsaved_inodes
                    .entry(before.inode)
                    .or_default()
                    .push(at);
            }
            // A new path is classified when the call ends.
            let regenerable = before.as_ref().and_then(|before| {
                recording.regenerable.depth_of(
                    path,
                    before.kind == Kind::Dir,
                    &self.grant.places.workspace,
                )
            });
            recording.entries.push(Entry {
                path: path.clone(),
                before,
                after: None,
                guarded: *is_guarded,
                regenerable,
                uncertain: false,
                last_touched: None,
            });
            recording.by_path.insert(path.into(), at);
            changed.push(at);
        }
        let mut saved = Ok(());
        if let Some((state, stat)) = found.filter(|_| is_at_risk)
            && let Some(holders) = recording.unsaved_inodes.remove(&state.inode)
        {
            let is_last_name = fate == Fate::Unlinked && stat.st_nlink == 1;
            saved = self.save(
                recording,
                path,
                state,
                &holders,
                fate == Fate::Unlinked,
                is_last_name,
            );
            changed = holders;
        }
        if !self.keeps_contents(recording) || changed.is_empty() {
            return saved;
        }
        let log = self.folder(recording).map(|it| Arc::clone(&it.log));
        let mut entries = changed.iter().filter_map(|at| recording.entries.get(*at));
        let logged = log.and_then(|log| entries.try_for_each(|entry| write_line(&log, entry)));
        logged.and(saved)
    }

    /// Saves the file at `path` as the old content of `holders`: the entries whose paths had its
    /// inode when the call began.
    fn save(
        &self,
        recording: &mut Recording,
        path: &Path,
        mut state: State,
        holders: &[usize],
        is_unlinked: bool,
        is_last_name: bool,
    ) -> io::Result<()> {
        let is_regenerable = holders.iter().all(|at| {
            recording
                .entries
                .get(*at)
                .is_some_and(|entry| entry.regenerable.is_some())
        });
        let depth = holders
            .first()
            .and_then(|at| recording.entries.get(*at)?.regenerable);
        let is_made_by_tool =
            depth.is_some_and(|depth| recording.regenerable.has_made(path, depth));
        let mut is_linked = false;
        let mut keep = || -> io::Result<Option<Stored>> {
            if state.kind != Kind::File || !self.keeps_contents(recording) {
                return Ok(None);
            }
            let contents = &mut self.folder(recording)?.contents;
            // A hard link is enough for a file that loses its last name. It also does for a
            // package's file, whose other links are in a package manager's store.
            if (is_last_name || (is_unlinked && is_regenerable))
                && let Ok(stored) = contents.link(path, is_regenerable)
            {
                is_linked = true;
                return Ok(Some(stored));
            }
            match is_regenerable {
                // A tool can make these again, so failing to save one is no loss. Tools replace
                // their files, though: one that is written in place may have been moved in, and a
                // copy is tried.
                true if is_made_by_tool && is_unlinked => Ok(None),
                true if is_made_by_tool => Ok(contents.copy(path, &mut state).ok()),
                _ => contents.copy(path, &mut state).map(Some),
            }
        };
        let kept = keep();
        for at in holders {
            if let Some(entry) = recording.entries.get_mut(*at)
                && let Some(before) = &mut entry.before
            {
                before.stored = kept.as_ref().ok().cloned().flatten();
                (before.size, before.digest, before.staged) =
                    (state.size, state.digest.clone(), state.staged.clone());
                // An error means that no tool made this file, so its loss must be reported.
                entry.regenerable.take_if(|_| kept.is_err());
            }
        }
        if is_linked || kept.is_err() || state.kind != Kind::File {
            recording.linked.push((state.inode, holders.to_vec()));
        }
        kept.map(drop)
    }

    /// Undoes the saving for an operation that failed. Its files still have their names and can
    /// still change, so a hard link no longer preserves them.
    fn roll_back(recording: &mut Recording) {
        for (inode, holders) in std::mem::take(&mut recording.linked) {
            for at in &holders {
                let Some(entry) = recording.entries.get_mut(*at) else {
                    continue;
                };
                let stored = entry
                    .before
                    .as_mut()
                    .and_then(|before| before.stored.replace(Stored::Moved(entry.path.clone())));
                if let Some(folder) = &recording.folder {
                    folder.contents.discard(stored);
                    let _ = write_line(&folder.log, entry);
                }
            }
            recording.unsaved_inodes.insert(inode, holders);
        }
    }
}

impl Observer for Journal {
    fn before(&self, touches: &[Touch]) -> io::Result<()> {
        let recording = &mut *self.recording.lock();
        // Files in a folder such as `node_modules` may be removed unsaved, so a file that is moved
        // into one is saved now.
        let workspace = &self.grant.places.workspace;
        let is_regenerable = |recording: &mut Recording, touch: &Touch| {
            (recording.regenerable)
                .depth_of(&touch.path, false, workspace)
                .is_some()
        };
        let is_moving_in = touches.iter().any(|touch| touch.fate == Fate::Kept)
            && (touches.iter()).any(|to| to.fate != Fate::Kept && is_regenerable(recording, to));
        for touch in touches {
            let fate = match touch.fate {
                Fate::Kept if is_moving_in && !is_regenerable(recording, touch) => {
                    Fate::Overwritten
                }
                fate => fate,
            };
            let Err(error) = self.note(recording, touch, fate) else {
                continue;
            };
            let ask = || {
                let may_go_on = self
                    .ask
                    .lock()
                    .clone()
                    .is_none_or(|ask| ask(&touch.path, &error));
                (
                    format!("{} could not be saved: {error}", touch.path.display()),
                    may_go_on,
                )
            };
            if !recording.failure.get_or_insert_with(ask).1 {
                Self::roll_back(recording);
                return Err(Errno::EACCES.into());
            }
        }
        Ok(())
    }

    fn after(&self, touches: &[Touch], succeeded: bool) {
        let recording = &mut *self.recording.lock();
        if !succeeded {
            Self::roll_back(recording);
        }
        recording.linked.clear();
        let time = Some(SystemTime::now());
        for touch in touches {
            let at = recording.by_path.get(touch.path.as_os_str());
            if let Some(entry) = at.and_then(|at| recording.entries.get_mut(*at)) {
                entry.last_touched = time;
            }
        }
    }
}
