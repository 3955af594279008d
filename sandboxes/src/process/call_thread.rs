//! The thread that one call lives under.
//!
//! Confinement cannot be undone, and the reaper's life is tied to the thread that made it, so each
//! call gets a fresh thread. However that thread ends, the call's processes end with it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{Gid, Uid};
use rustix::thread::CapabilitySet;
use tokio::sync::oneshot;
use toolgate_policy::Access;

use super::control::Control;
use super::filter;
use super::kernel::Kernel;
use super::limits::{Bounds, passed_on_disk};
use super::reaper::{Exec, Reaper, Restrictions};
use super::supervisor::{CallContext, Supervisor, Turn, ready, unpinned};
use super::sys::{self, Listener};
use super::tree::SeenProcesses;
use super::{Command, End, LaunchError, Outcome, ruleset};
use crate::disk::DiskUse;

/// The capabilities that root keeps. Containers often run as root in a workspace that another user owns,
/// and the sandbox, not ownership, decides what a command reaches.
const OWNERSHIP_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER);

/// How long a pooled thread waits for a command. After a longer pause, the millisecond that it
/// would save does not matter.
const POOL_TIMEOUT: Duration = Duration::from_secs(1);

/// The confinement that a thread is built with, before it knows its command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub kernel: Kernel,
    pub roots: Vec<(PathBuf, Access)>,
    /// The device and inode of each root that commands may have made or replaced. Landlock binds a rule
    /// to an inode, so a thread that was built for other inodes cannot be used.
    pub inodes: Vec<Option<(u64, u64)>>,
    /// The engine's effective ids, which an embedding program may change between calls.
    pub user: (Uid, Gid),
}

/// Where a thread says that its command has started, or why not.
type Started = oneshot::Sender<Result<(), LaunchError>>;

/// What a thread is to run, and where it reports.
#[derive(Debug)]
pub struct Job {
    pub exec: Exec,
    pub command: Command,
    pub bounds: Bounds,
    pub context: Option<Arc<CallContext>>,
    pub started: Started,
    pub outcome: oneshot::Sender<Outcome>,
}

/// A handle on a thread that is confining itself, or waits for its command. Dropping it ends the thread.
#[derive(Debug)]
pub struct CallThread {
    jobs: mpsc::SyncSender<Job>,
    control: Arc<Control>,
    /// Settles the race between a launcher that takes a pooled thread and the thread timing out:
    /// whichever sets it first wins.
    claimed: Arc<AtomicBool>,
}

impl CallThread {
    /// Claims a pooled thread, unless it has given up.
    pub fn claim(&self) -> bool {
        !self.claimed.swap(true, SeqCst)
    }

    pub fn is_claimed(&self) -> bool {
        self.claimed.load(SeqCst)
    }

    /// Starts a thread. With no `plan`, the command will be unconfined. A thread `for_pool` exits unless
    /// it is claimed within [`POOL_TIMEOUT`].
    pub fn start(plan: Option<Plan>, for_pool: bool) -> Result<Self, LaunchError> {
        let (jobs, inbox) = mpsc::sync_channel(1);
        let handle = Self {
            jobs,
            control: Arc::default(),
            claimed: Arc::new(AtomicBool::new(!for_pool)),
        };
        let (control, claimed) = (Arc::clone(&handle.control), Arc::clone(&handle.claimed));
        let await_job = move || {
            match inbox.recv_timeout(POOL_TIMEOUT) {
                Ok(job) => Some(job),
                // A launcher has claimed the thread, so a job may still come.
                Err(_) if claimed.swap(true, SeqCst) => inbox.recv().ok(),
                Err(_) => None,
            }
        };
        let thread = thread::Builder::new().name("supervisor".into());
        thread
            .spawn(move || run_call(plan.as_ref(), await_job, &control))
            .map_err(|error| LaunchError::step("start a thread", error))?;
        Ok(handle)
    }

    /// The switch that ends its call.
    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// Hands the thread its command. If the thread has died, the job's channels close.
    pub fn run(self, job: Job) {
        let _ = self.jobs.send(job);
    }
}

/// Declares the call over when dropped, so that nobody waits on a thread that has panicked.
struct Over<'a>(&'a Control);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.set_over();
    }
}

fn run_call(plan: Option<&Plan>, await_job: impl FnOnce() -> Option<Job>, control: &Arc<Control>) {
    let _over = Over(control);
    let built = build(plan);
    let Some(job) = await_job() else { return };
    let (reaper, listener) = match built {
        Ok(built) => built,
        Err(error) => return drop(job.started.send(Err(error))),
    };
    control.attach(Arc::clone(&reaper.tree.pidfd));
    reaper.start_command(job.exec);
    let disk = job.context.as_ref().map(|it| Arc::clone(&it.sandbox.disk));
    let mut supervisor = None;
    if let (Some(listener), Some(context), Some(plan)) = (listener, job.context, plan) {
        context.sandbox.note_streams(&job.command.stdio);
        let (tree, control) = (reaper.tree.clone(), Arc::clone(control));
        let new = Supervisor::new(listener, context, plan.kernel, tree, control);
        if job.command.has_terminal {
            let [input, ..] = &job.command.stdio;
            new.adopt_terminal(input);
        }
        supervisor = Some(new);
    }
    let mut call = Call {
        reaper: &reaper,
        control,
        starting: Some((job.command.stdio, job.started)),
        bounds: job.bounds,
        disk: disk.clone(),
        watcher: None,
    };
    match &supervisor {
        Some(supervisor) => supervisor.work(|turn| call.serve(turn)),
        None => {
            if let Err(error) = call.wait() {
                control.end(End::Failed(format!("waiting for it failed: {error}")));
            }
        }
    }
    let cwd = supervisor.map(|supervisor| supervisor.finish().unwrap_or(job.command.cwd));
    call.announce_start();
    let watcher = call.watcher;
    let (end, stragglers) = reaper.finish();
    if let (Some(End::Failed(_)), Some(watcher)) = (&end, watcher) {
        // The reaper was killed, so the processes that the limits thread saw are killed from here.
        control.set_over();
        watcher.join().unwrap_or_default().kill();
    }
    if let Some(limit) = disk.and_then(|disk| passed_on_disk(disk.check_in_the_end())) {
        control.end(End::Limit(limit));
    }
    control.set_over();
    let _ = job.outcome.send(Outcome {
        end: control.reason(end),
        stragglers,
        cwd,
    });
}

fn build(plan: Option<&Plan>) -> Result<(Reaper, Option<Listener>), LaunchError> {
    // The engine's handlers must run neither in the reaper nor in tasks that this thread clones.
    SigSet::all()
        .thread_block()
        .map_err(|errno| LaunchError::step("block signals", errno))?;
    Reaper::start(plan.map(confine).transpose()?)
}

/// Confines this thread, which will act for the command, and prepares what the command adds.
fn confine(plan: &Plan) -> Result<Restrictions, LaunchError> {
    // Without new privileges, not even root regains its capabilities by running a program.
    prctl::set_no_new_privs()
        .and_then(|()| sys::keep_only_capabilities(OWNERSHIP_CAPABILITIES))
        .map_err(|errno| LaunchError::step("drop privileges", errno))?;
    let ruleset = match plan.kernel.landlock {
        Some(abi) => ruleset::enter(abi, &plan.roots)
            .and_then(|()| ruleset::inner_layer(abi))
            .map_err(|error| LaunchError::step("build the Landlock ruleset", error))?,
        None => None,
    };
    let filter = filter::program(plan.kernel.scopes_signals())
        .map_err(|error| LaunchError::step("compile the filter", error))?;
    Ok(Restrictions { ruleset, filter })
}

/// A call whose command has been handed to the first process.
struct Call<'a> {
    reaper: &'a Reaper,
    control: &'a Arc<Control>,
    /// Held until the command starts: our copies of its streams, and the channel that reports the start.
    starting: Option<([OwnedFd; 3], Started)>,
    bounds: Bounds,
    disk: Option<Arc<DiskUse>>,
    /// The thread that enforces the bounds. Most calls end before it has to be started.
    watcher: Option<JoinHandle<SeenProcesses>>,
}

impl Call<'_> {
    /// Runs the supervisor's `turn` in a loop, until the reaper exits.
    fn serve(
        &mut self,
        turn: &mut dyn FnMut(Option<Duration>) -> io::Result<Turn>,
    ) -> io::Result<()> {
        loop {
            match turn(self.watch_when_due()?)? {
                Turn::Over => return Ok(()),
                Turn::Executed => self.announce_start(),
                Turn::Other => {}
            }
        }
    }

    /// Waits for the reaper of a call that has no supervisor.
    fn wait(&mut self) -> io::Result<()> {
        self.announce_start();
        let reaper = self.reaper.tree.pidfd.0.as_fd();
        while ready([reaper], self.watch_when_due()?)? == [PollFlags::empty()] {}
        Ok(())
    }

    fn announce_start(&mut self) {
        if let Some((stdio, started)) = self.starting.take() {
            let result = self.reaper.await_start();
            drop(stdio);
            let _ = started.send(result);
        }
    }

    /// Starts the thread that enforces the bounds, or says how long until that is due.
    fn watch_when_due(&mut self) -> io::Result<Option<Duration>> {
        if self.watcher.is_some() {
            return Ok(None);
        }
        let bounds = self.bounds;
        let left = bounds.first_poll().checked_duration_since(Instant::now());
        if left.is_none() {
            let (tree, control) = (self.reaper.tree.clone(), Arc::clone(self.control));
            let thread = thread::Builder::new().name("limits".into());
            let disk = self.disk.clone();
            let enforce = move || bounds.enforce(&tree, &control, disk.as_deref());
            self.watcher = Some(thread.spawn(unpinned(enforce))?);
        }
        Ok(left)
    }
}
