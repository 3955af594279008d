//! A thread that no sandbox confines.
//!
//! A supervisor's thread is held to its call's grant. Yet what protects a path in the workspace may
//! be said outside it, as by a hook that is a symlink into the home. This thread reads such files.
//! What it reads is only searched for paths, and never reaches a command.
//! It also starts the threads on which a supervisor has git asked, in a sandbox of its own.

use std::io;
use std::path::Path;
use std::sync::{OnceLock, mpsc};

use nix::errno::Errno;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: OnceLock<mpsc::Sender<Job>> = OnceLock::new();

/// Starts it, unless it runs already. The calling thread must not be confined.
pub fn start() -> io::Result<()> {
    if JOBS.get().is_none() {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("unconfined".into());
        thread.spawn(move || queue.into_iter().for_each(|job| job()))?;
        JOBS.get_or_init(|| jobs);
    }
    Ok(())
}

/// Looks at `path` from this thread and, if that is denied, from the unconfined one.
pub fn look<T: Send + 'static>(path: &Path, look: fn(&Path) -> nix::Result<T>) -> nix::Result<T> {
    match (look(path), JOBS.get()) {
        (Err(Errno::EACCES), Some(jobs)) => {
            let ((reply, answer), path) = (mpsc::channel(), path.to_owned());
            let _ = jobs.send(Box::new(move || drop(reply.send(look(&path)))));
            answer.recv().unwrap_or(Err(Errno::EIO))
        }
        (outcome, _) => outcome,
    }
}

/// Runs `work` on a new thread that is not confined, and waits for it.
pub fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (reply, answer) = mpsc::channel();
    let spawn = move || drop(std::thread::Builder::new().spawn(move || reply.send(work()).is_ok()));
    // No thread is confined before that one has started.
    match JOBS.get() {
        Some(jobs) => jobs.send(Box::new(spawn)).ok()?,
        None => spawn(),
    }
    answer.recv().ok()
}
