//! Cuts the changes of a call that runs for long, such as a wrapped agent, into steps that can be undone alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nix::unistd::{Pid, getpid};

use super::sandbox::Sandbox;
use crate::journal::{AskUnsaved, Label, Outcome};

impl Sandbox {
    /// Whether [`Sandbox::checkpoint`] would end a change now.
    ///
    /// The journal hears of a file when it is opened, not when it is written. So a change stays open
    /// for as long as one of the call's `processes` could still write to one of its files.
    pub fn can_checkpoint(&self, processes: &[Pid]) -> bool {
        // The engine counts too: it holds each new descriptor until the supervisor has handed it
        // over.
        let mut writers = std::iter::once(getpid()).chain(processes.iter().copied());
        !self.journal.is_empty()
            && !writers.any(|pid| being_written(pid).any(|path| self.journal.has(&path)))
    }

    /// Ends the change so far under `label`, if that can be done. The next is described by `next`.
    pub fn checkpoint(
        &self,
        processes: impl FnOnce() -> Vec<Pid>,
        label: Label,
        next: (Label, Option<AskUnsaved>),
    ) -> Outcome {
        let end = || {
            if !self.can_checkpoint(&processes()) {
                return Ok(Outcome::default());
            }
            self.journal.describe(label, None);
            let outcome = self.journal.finish(&[]);
            self.journal.describe(next.0, next.1);
            Ok(outcome)
        };
        // If the lock cannot be taken, the change stays open and ends with the call.
        self.change(None, end).unwrap_or_default()
    }
}

/// The files that a process has open for writing, or has mapped so that its writes reach them.
fn being_written(pid: Pid) -> impl Iterator<Item = PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter();
    let is_writable = |link: &fs::DirEntry| {
        (link.metadata()).is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
    };
    let open = descriptors.flatten().flatten().filter(is_writable);
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let shared = |line: &str| {
        let is_shared = line.split(' ').nth(1)?.ends_with('s');
        is_shared.then_some(PathBuf::from(line.get(line.find('/')?..)?))
    };
    let mapped: Vec<_> = (String::from_utf8_lossy(&maps).lines().filter_map(shared)).collect();
    open.flat_map(|link| fs::read_link(link.path()))
        .chain(mapped)
}
