//! Answers the system calls that the filter traps.
//!
//! **The one rule.** A command can change the bytes of a path, or a symlink, after they have been checked
//! (TOCTOU). So the kernel may [continue](Reply::Continue) a call only if it was judged by its registers
//! alone, or if whatever could be swapped in is refused anyway. For every other call the supervisor
//! copies the arguments once, and does the work itself on what it judged.

mod affinity;
mod allocation;
mod copies;
mod diagnostics;
mod dispatch;
mod files;
mod ipc;
mod metadata;
mod proc_files;
mod processes;
mod programs;
mod registry;
mod reply;
mod request;
mod session;
mod sockets;
mod terminals;
mod udp;
mod unix;
mod waiting;
mod workers;

use std::ffi::OsString;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use nix::sys::stat::Mode;
use parking_lot::{Mutex, RwLock};

use super::End;
use super::control::Control;
use super::kernel::Kernel;
use super::sys::{Listener, Notification};
use super::tree::Tree;
use crate::net::{Network, Proxy};
use crate::{Op, Sandbox};
use affinity::CpuPin;
pub use affinity::unpinned;
pub use diagnostics::can_list_listeners;
use dispatch::{dispatch, only_reads};
pub use registry::Registry;
use reply::{Answer, Failure, Reply};
use request::Request;
pub use session::Session;
pub use workers::{Turn, ready};

/// What one confined call is judged by.
#[derive(Debug)]
pub struct CallContext {
    pub sandbox: Sandbox,
    pub network: Network,
    pub proxy: Proxy,
    pub trial: bool,
    pub session: Arc<Session>,
}

impl CallContext {
    /// The variables that the command starts with.
    pub fn environment(&self) -> io::Result<Vec<(OsString, OsString)>> {
        let mut variables = self.sandbox.environment()?;
        variables.extend(self.proxy.environment());
        self.proxy.lend_credentials(&mut variables)?;
        if let Some(options) = self.proxy.java_options() {
            add_options(&mut variables, "JAVA_TOOL_OPTIONS", options);
        }
        // Gradle tries the port of every daemon that it has on record, and another session's is refused.
        if let Some((_, temp_dir)) = variables.iter().find(|(name, _)| name == "TMPDIR") {
            let option = format!(
                "\"-Dorg.gradle.daemon.registry.base={}/.gradle-daemons\"",
                temp_dir.display()
            );
            add_options(&mut variables, "GRADLE_OPTS", &option);
        }
        Ok(variables)
    }
}

/// Prepends `options` to the variable `name`. Options that a grant has passed on come later, and so
/// override them.
fn add_options(variables: &mut Vec<(OsString, OsString)>, name: &str, options: &str) {
    let mut value = OsString::from(options);
    for (_, passed) in variables.extract_if(.., |(set, _)| set == name) {
        value.extend([" ".into(), passed]);
    }
    variables.push((name.into(), value));
}

/// Serves one call's processes, on one thread or [several](workers).
pub struct Supervisor {
    listener: Listener,
    context: Arc<CallContext>,
    kernel: Kernel,
    tree: Tree,
    control: Arc<Control>,
    member: session::Member,
    shell: Mutex<programs::Shell>,
    sockets: Mutex<sockets::Sockets>,
    terminals: Mutex<terminals::Terminals>,
    proc_files: proc_files::ProcFiles,
    /// The engine's umask, which the workers share.
    umask: OnceLock<Mode>,
    waiting: Mutex<Vec<waiting::Waiting>>,
    /// The results of calls that were carried out, but interrupted by a signal before the answer. That
    /// happens before Linux 5.19.
    undelivered: Mutex<Vec<(Notification, i64)>>,
    workers: workers::Workers,
    /// Read-only opens hold this shared. Every other call holds it exclusively.
    serving: RwLock<()>,
    /// Held from choosing a descriptor's number until the caller has it.
    numbering: Mutex<()>,
    /// Held shared while a caller is pinned to a CPU, and exclusively to set an affinity, which unpinning
    /// would otherwise undo.
    pinning: RwLock<()>,
}

impl Supervisor {
    /// Takes charge of the processes under `listener`'s filter.
    pub fn new(
        listener: Listener,
        context: Arc<CallContext>,
        kernel: Kernel,
        tree: Tree,
        control: Arc<Control>,
    ) -> Self {
        Self {
            member: session::Member::join(&context, &tree),
            listener,
            context,
            kernel,
            tree,
            control,
            shell: Mutex::default(),
            sockets: Mutex::default(),
            terminals: Mutex::default(),
            proc_files: proc_files::ProcFiles::default(),
            umask: OnceLock::new(),
            waiting: Mutex::default(),
            undelivered: Mutex::default(),
            workers: workers::Workers::default(),
            serving: RwLock::default(),
            numbering: Mutex::default(),
            pinning: RwLock::default(),
        }
    }

    fn serve(&self, notification: Notification) {
        let answer = match self.take_undelivered(&notification) {
            Some(value) => Ok(Reply::Value(value)),
            None => {
                // If the call has drafts, even a read may store one, so it needs the exclusive lock.
                let shared = only_reads(&notification)
                    .then(|| self.serving.read())
                    .filter(|_| !self.context.sandbox.has_drafts());
                let _alone = shared.is_none().then(|| self.serving.write());
                dispatch(&Request::new(self, notification))
            }
        };
        self.deliver(notification, answer);
    }

    /// Call this once the call's processes are gone. Returns the shell's last directory, if it changed.
    pub fn finish(self) -> Option<PathBuf> {
        self.sockets.lock().note_unanswered(&self.context);
        self.shell.into_inner().cwd
    }

    /// Sends an answer. That fails only if the caller has stopped waiting, and then only a result is
    /// worth keeping for a restart.
    fn deliver(&self, notification: Notification, answer: Answer) {
        match answer {
            Ok(Reply::Continue) => drop(self.listener.let_continue(&notification)),
            Ok(Reply::InProgress) => self.fail(&notification, libc::EINPROGRESS),
            Ok(Reply::Value(value)) => {
                if self.listener.answer(&notification, Ok(value)).is_err() {
                    self.keep_undelivered(notification, value);
                }
            }
            Ok(Reply::Descriptor { fd, close_on_exec }) => {
                let given = self.hand_over(&notification, fd, close_on_exec);
                let number = given.map(|fd| Reply::Value(fd.into()));
                self.deliver(notification, number.map_err(Into::into));
            }
            Ok(Reply::Later(attempt)) => self.postpone(notification, attempt),
            // The call is left unanswered, so the trial ends before it can react.
            Err(Failure::Refused(Op::Write | Op::Connect | Op::Signal)) if self.context.trial => {
                self.control.end(End::NeedsMore);
            }
            Err(failure) => self.fail(&notification, failure.errno() as i32),
        }
    }

    /// Gives the caller `fd`, and closes our copy before the call is answered.
    ///
    /// `ADDFD_FLAG_SEND` would answer in the same step. But our copy would outlast the answer and keep
    /// its locks, and on some kernels the call returns descriptor 0 if toolgate is stopped during the
    /// `ioctl`.
    fn hand_over(
        &self,
        call: &Notification,
        fd: OwnedFd,
        close_on_exec: bool,
    ) -> nix::Result<RawFd> {
        affinity::pin(None);
        let _pinning = self.pinning.read();
        let _caller = CpuPin::here(call.thread);
        let given = self.listener.add_fd(call, fd, None, close_on_exec);
        if !self.workers.may_stay_pinned() {
            affinity::unpin();
        }
        given
    }

    fn fail(&self, notification: &Notification, errno: i32) {
        let _ = self.listener.answer(notification, Err(errno));
    }

    fn keep_undelivered(&self, notification: Notification, value: i64) {
        const KEPT: usize = 16;
        let mut undelivered = self.undelivered.lock();
        if undelivered.len() == KEPT {
            undelivered.remove(0);
        }
        undelivered.push((notification, value));
    }

    /// The saved result, if this notification restarts a call that was already carried out.
    fn take_undelivered(&self, notification: &Notification) -> Option<i64> {
        let mut undelivered = self.undelivered.lock();
        let index = undelivered
            .iter()
            .position(|(kept, _)| kept.thread == notification.thread)?;
        let (kept, value) = undelivered.remove(index);
        (kept.number == notification.number && kept.arguments == notification.arguments)
            .then_some(value)
    }
}

/// The `N` bytes at `offset` in one of the kernel's structures.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
