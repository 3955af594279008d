//! The current list of sessions. A thread waits on inotify, and rescans the records when one changes.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::sync::watch;
use toolgate_agent::background::{Record, Sessions};
use toolgate_agent::{Archive, StoreError};
use toolgate_engine::setup::{Dirs, make_private_dir};

use crate::{Devices, Error};

/// The least time between two scans, so that a burst of writes causes only one.
const PAUSE: Duration = Duration::from_millis(15);
/// inotify reports a file's closing just before the kernel drops its lock, so a scan can take a dead daemon or
/// share for alive. A second scan follows after this many milliseconds.
const RESCAN_MS: u16 = 500;

/// A session, and the folder that it is in.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub sessions: Sessions,
    pub record: Record,
    /// The transcript, or a command's output. A job that only sends approval requests has neither.
    pub history: Option<PathBuf>,
}

/// The sessions, or why they cannot be listed. Receivers wake whenever a session, its history or a device
/// changes, even if the list is the same.
pub(crate) type Board = watch::Receiver<Result<Arc<[Listed]>, String>>;

struct Watcher {
    dirs: Dirs,
    inotify: Inotify,
}

/// Watches until the returned pipe is dropped.
pub(crate) fn watch(dirs: &Dirs) -> Result<(Board, PipeWriter), Error> {
    let start = || {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let watcher = Watcher {
            dirs: dirs.clone(),
            inotify,
        };
        let (sender, board) = watch::channel(Ok(watcher.scan()?));
        let (ended, end) = io::pipe()?;
        std::thread::Builder::new().spawn(move || watcher.run(&sender, &ended))?;
        Ok((board, end))
    };
    start().map_err(Error::io("watching the sessions"))
}

impl Watcher {
    fn run(&self, board: &watch::Sender<Result<Arc<[Listed]>, String>>, ended: &PipeReader) {
        let mut timeout = PollTimeout::NONE;
        loop {
            let sources = [self.inotify.as_fd(), ended.as_fd()];
            let mut sources = sources.map(|it| PollFd::new(it, PollFlags::POLLIN));
            let timed_out = poll(&mut sources, timeout) == Ok(0);
            if sources[1].any() == Some(true) {
                return;
            }
            let mut seen = AddWatchFlags::empty();
            while let Ok(events) = self.inotify.read_events() {
                seen.extend(events.iter().map(|event| event.mask));
            }
            if seen.contains(AddWatchFlags::IN_CLOSE_WRITE) {
                timeout = RESCAN_MS.into();
            } else if timed_out {
                timeout = PollTimeout::NONE;
            }
            // Records are replaced, never written to. Only histories and drafts grow.
            if seen == AddWatchFlags::IN_MODIFY {
                board.send_modify(|_| {});
            } else {
                let listed = self.scan().map_err(|error| error.to_string());
                if listed.is_err() {
                    timeout = RESCAN_MS.into();
                }
                drop(board.send_replace(listed));
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Lists the sessions. Each folder is watched before it is read, so that no change is missed. A damaged
    /// record is skipped, and left for `toolgate agents` to report.
    fn scan(&self) -> io::Result<Arc<[Listed]>> {
        let (background, archive) = (Sessions::new(&self.dirs), Archive::new(&self.dirs));
        for (folder, depth) in [
            (background.root(), 2),
            (&Sessions::shares_folder(&self.dirs), 3),
            (archive.folder(), 0),
            (&Devices::new(&self.dirs).folder(), 0),
        ] {
            make_private_dir(folder)?;
            self.watch(folder, depth)?;
        }
        let mut all = Vec::new();
        let shares = Sessions::of_shares(&self.dirs).map_err(io::Error::other)?;
        for sessions in shares.into_iter().chain([background]) {
            let (records, _): (_, Vec<StoreError>) = sessions.list().map_err(io::Error::other)?;
            for record in records {
                let history = match &record.command {
                    Some(_) => Some(sessions.output(&record.id)),
                    None if record.session_id.is_empty() => None,
                    None => Some(archive.transcript(&record.session_id)),
                };
                if let Some(folder) = history.as_deref().and_then(Path::parent) {
                    self.watch(folder, 0)?;
                }
                let sessions = sessions.clone();
                all.push(Listed {
                    sessions,
                    record,
                    history,
                });
            }
        }
        Ok(all.into())
    }

    /// Watches a folder, if it is there, and those down to `depth` levels below it.
    fn watch(&self, folder: &Path, depth: u8) -> io::Result<()> {
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_MODIFY
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ONLYDIR;
        match self.inotify.add_watch(folder, events) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(()),
            Err(Errno::ENOSPC) => {
                return Err(io::Error::other("fs.inotify.max_user_watches is too low"));
            }
            watched => watched?,
        };
        let Some(depth) = depth.checked_sub(1) else {
            return Ok(());
        };
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        entries.try_for_each(|entry| self.watch(&entry.path(), depth))
    }
}
