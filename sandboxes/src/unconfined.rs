//! A thread that no sandbox confines.
//!
//! Landlock holds a supervisor's thread to its call's grant. But a file outside the grant can make a path
//! in the workspace protected, as a hook does that is a symlink into the home. This thread reads such
//! files. What it reads is only searched for paths, and never reaches a command. It also spawns the
//! threads that run git for a supervisor, in a separate sandbox.

use std::io;
use std::path::Path;
use std::sync::{OnceLock, mpsc};

use nix::errno::Errno;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: OnceLock<mpsc::Sender<Job>> = OnceLock::new();

/// Starts the thread, unless it runs already. The calling thread must not be confined.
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
    // If the unconfined thread has not started, no thread is confined yet, so this one can spawn.
    match JOBS.get() {
        Some(jobs) => jobs.send(Box::new(spawn)).ok()?,
        None => spawn(),
    }
    answer.recv().ok()
}
