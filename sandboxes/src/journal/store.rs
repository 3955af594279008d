//! The changes of one workspace, on disk.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::change::{Change, Entry, Header, JournalError, Outcome};
use super::conclude::{self, LOG_FILE};
use super::contents::is_nearly_full;
use super::prune;
use crate::{sys, unconfined};

/// The `[journal]` table of `config.toml`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JournalSettings {
    /// Whether old states are kept; they are by default.
    pub enabled: Option<bool>,
    /// The most space that all workspaces' changes take together; 5 GiB by default.
    pub max_bytes: Option<u64>,
    /// How long a change is kept; 14 days by default.
    pub max_days: Option<u32>,
}

impl JournalSettings {
    /// These settings, with those of a layer that ranks `lower` where these have none.
    #[must_use]
    pub fn or(self, lower: Self) -> Self {
        Self {
            enabled: self.enabled.or(lower.enabled),
            max_bytes: self.max_bytes.or(lower.max_bytes),
            max_days: self.max_days.or(lower.max_days),
        }
    }
}

/// How much the store keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The most space that all workspaces' changes take together.
    pub max_bytes: u64,
    /// How long a change is kept.
    pub max_age: Duration,
    /// Whether calls' changes are being kept.
    pub is_enabled: bool,
}

/// The changes of one workspace.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) dir: PathBuf,
    /// Its bounds.
    pub bounds: Bounds,
}

/// A call's log, and the folder that it is in.
type Running = (PathBuf, File);

impl Store {
    pub(crate) fn new(dir: PathBuf, settings: &JournalSettings) -> Self {
        let bounds = Bounds {
            max_bytes: settings.max_bytes.unwrap_or(5 << 30),
            max_age: Duration::from_secs(u64::from(settings.max_days.unwrap_or(14)) * 24 * 60 * 60),
            is_enabled: settings.enabled != Some(false),
        };
        Self { dir, bounds }
    }

    /// Where running calls keep their changes. It is all of the store that a supervisor can write.
    pub(crate) fn running_dir(&self) -> PathBuf {
        self.dir.join("running")
    }

    /// Every change, oldest first, and an error for each that cannot be read.
    ///
    /// Those that were left unfinished are completed first.
    pub fn changes(&self) -> Result<(Vec<Change>, Vec<JournalError>), JournalError> {
        let mut errors = Vec::new();
        errors.extend(self.recover().err().map(JournalError::from));
        let mut changes = prune::changes_in(&self.dir, &mut errors)?;
        changes.sort_by_key(|change| change.summary.ended);
        // Newest first, so that an undo that has itself been undone marks nothing.
        let mut undone: Vec<(String, String)> = Vec::new();
        for change in changes.iter_mut().rev() {
            change.undone_by = undone
                .iter()
                .find(|(id, _)| id == change.id())
                .map(|(_, by)| by.clone());
            if change.undone_by.is_none() && !change.summary.interrupted {
                undone.extend(
                    change
                        .header
                        .label
                        .undoes
                        .iter()
                        .map(|id| (id.clone(), change.id().to_owned())),
                );
            }
        }
        Ok((changes, errors))
    }

    /// The change whose id is, or starts with, `id`.
    pub fn change(&self, id: &str) -> Result<Change, JournalError> {
        let (changes, errors) = self.changes()?;
        let mut found = changes
            .into_iter()
            .filter(|change| !id.is_empty() && change.id().starts_with(id));
        let is_about = |error: &JournalError| {
            error
                .to_string()
                .contains(&*self.dir.join(id).to_string_lossy())
        };
        match (found.next(), found.next()) {
            (Some(change), None) => Ok(change),
            (Some(_), Some(_)) => Err(JournalError::Ambiguous(id.to_owned())),
            _ => Err(errors
                .into_iter()
                .find(is_about)
                .unwrap_or_else(|| JournalError::Unknown(id.to_owned()))),
        }
    }

    /// The change with exactly this id, in whichever workspace it was made.
    pub fn in_any_workspace(&self, id: &str) -> Result<Change, JournalError> {
        let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let workspaces = prune::folders(sys::split(&self.dir).0)?;
        let mut places = workspaces.iter().map(|dir| dir.join(id));
        let dir = places.find(|dir| is_id && dir.exists());
        Change::read(&dir.ok_or_else(|| JournalError::Unknown(id.to_owned()))?)
    }

    /// What the calls that are still running have touched.
    pub fn running(&self) -> io::Result<Vec<(Header, Vec<Entry>)>> {
        let logs = self
            .logs()?
            .into_iter()
            .filter(|(_, log)| log.try_lock().is_err());
        Ok(logs
            .filter_map(|(_, log)| conclude::read_log(&log))
            .collect())
    }

    /// Completes the changes that no process is recording: toolgate was killed during the call, or
    /// it left the writing to another program, which has not said that it is done.
    pub fn recover(&self) -> io::Result<()> {
        self.close_open(|_| true, false).map(drop)
    }

    /// Completes the change of a session's call, which another program has just carried out.
    pub fn complete(
        &self,
        session: &str,
        tool_use_id: &str,
    ) -> Result<Option<Outcome>, JournalError> {
        let is_meant = |Header { label, .. }: &Header| {
            label.is_outside && label.session == session && label.tool_use_id == tool_use_id
        };
        let change = match self.close_open(is_meant, true)?.into_iter().next() {
            Some(settled) => settled,
            // Another call has recovered the change since the write.
            None => prune::changes_in(&self.dir, &mut Vec::new())?
                .into_iter()
                .filter(|change| is_meant(&change.header))
                .max_by_key(|change| change.header.started),
        };
        let Some(change) = change else {
            return Ok(None);
        };
        Ok(Some(Outcome {
            paths: change.entries()?.into_iter().map(|it| it.path).collect(),
            unsaved: (change.summary.unsaved > 0).then(|| "a file could not be saved".to_owned()),
            change: Some(change),
        }))
    }

    /// Ends the `chosen` open changes, newest first, and returns what became of each.
    fn close_open(
        &self,
        chosen: impl Fn(&Header) -> bool,
        is_confirmed: bool,
    ) -> io::Result<Vec<Option<Change>>> {
        let mut open = Vec::new();
        for (dir, log) in self.logs()? {
            // Another process may have completed it between the open and the lock.
            if log.try_lock().is_ok() && dir.exists() {
                match conclude::read_log(&log) {
                    Some(noted) if chosen(&noted.0) => open.push((dir, log, noted)),
                    Some(_) => {}
                    None => sys::remove_tree(&dir)?,
                }
            }
        }
        open.sort_by_key(|(.., (header, _))| Reverse(header.started));
        // An agent with the hook in two settings files announces one write twice. Only the newest
        // is kept.
        if is_confirmed && open.len() > 1 {
            open.drain(1..)
                .try_for_each(|(dir, ..)| sys::remove_tree(&dir))?;
        }
        let end = |(dir, log, noted): (PathBuf, File, _)| {
            let limit = self.bounds.max_bytes;
            let change = conclude::recover((&dir, &log), noted, &self.dir, limit, is_confirmed)?;
            // A failure to prune does not affect this change, and the next change tries again.
            let _ = change.as_ref().map(|change| self.prune(change));
            Ok(change)
        };
        open.into_iter().map(end).collect()
    }

    /// The workspace that a session has made its changes in, if it has made any.
    pub fn workspace_of(&self, session: &str) -> io::Result<Option<PathBuf>> {
        for dir in prune::folders(sys::split(&self.dir).0)? {
            let mut changes = prune::changes_in(&dir, &mut Vec::new())?.into_iter();
            if let Some(change) = changes.find(|change| change.is_of_session(session)) {
                return Ok(Some(change.header.workspace));
            }
        }
        Ok(None)
    }

    /// Drops every change of this workspace.
    pub fn clear(&self) -> Result<(), JournalError> {
        self.recover()?;
        let running = self.running_dir();
        for dir in prune::folders(&self.dir)?
            .iter()
            .filter(|dir| **dir != running)
        {
            sys::remove_tree(dir)?;
        }
        Ok(())
    }

    fn logs(&self) -> io::Result<Vec<Running>> {
        let open = |dir: PathBuf| match File::open(dir.join(LOG_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            log => Some(log.map(|log| (dir, log))),
        };
        prune::folders(&self.running_dir())?
            .into_iter()
            .filter_map(open)
            .collect()
    }

    /// Makes a folder for a new change, with its log locked, and returns its id too.
    pub(super) fn begin(&self) -> io::Result<(String, Running)> {
        let id = format!("{:012x}", getrandom::u64().map_err(io::Error::other)? >> 16);
        let dir = self.running_dir().join(&id);
        sys::make_private_dir(&dir)?;
        // The log is locked before it gets its name, since recovery takes an unlocked log for a
        // killed call's.
        let draft = dir.join("log.new");
        let log = File::options().append(true).create_new(true).open(&draft)?;
        log.lock()?;
        fs::rename(draft, dir.join(LOG_FILE))?;
        Ok((id, (dir, log)))
    }

    /// Frees what earlier changes hold, if the disk is nearly full. A file that was removed to make
    /// room would otherwise keep its space until the call that needs it had failed.
    pub(super) fn make_room(&self) {
        let all = sys::split(&self.dir).0.to_owned();
        if is_nearly_full(&all) {
            // Landlock lets a supervisor write only `running/`, so the unconfined thread does this.
            // The next change retries a failure.
            let _ = unconfined::run(move || prune::make_room(&all));
        }
    }

    /// Keeps all workspaces' changes within the bounds, now that `latest` has been added.
    pub(super) fn prune(&self, latest: &Change) -> io::Result<()> {
        let all: &Path = sys::split(&self.dir).0;
        prune::prune(all, latest, self.bounds.max_bytes, self.bounds.max_age)
    }
}
