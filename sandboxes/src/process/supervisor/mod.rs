//! Answers the system calls that the filter traps.
//!
//! **The one rule.** A command can change the bytes of a path, or a symlink, after they have been
//! checked. So a call is [released](Reply::Release) to the kernel only if it was judged by its
//! registers alone, or if whatever could be swapped in is refused anyway. For every other call the
//! supervisor copies the arguments once, and does the work itself on what it judged.

mod affinity;
mod allocation;
mod copies;
mod diagnostics;
mod dispatch;
mod files;
mod ipc;
mod metadata;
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

use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::stat::Mode;

use super::End;
use super::control::Control;
use super::kernel::Kernel;
use super::sys::{Listener, Notification};
use super::tree::{Fields, Tree};
use crate::net::{Network, Proxy};
use crate::{Op, Sandbox};
use affinity::CpuPin;
pub use diagnostics::can_list_listeners;
use dispatch::dispatch;
pub use registry::Registry;
use reply::{Answer, Attempt, Failure, Reply};
use request::Request;
pub use session::Session;

/// A call that would block is tried again after a tenth of the time it has waited, within these bounds.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(20));

/// The kernel's own errno for a call that a signal interrupted. It restarts the call or fails it
/// with `EINTR`, as the handler asks.
const ERESTARTSYS: i32 = 512;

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

/// Puts `options` in the variable `name`, before any that a grant has passed on, which so prevail.
fn add_options(variables: &mut Vec<(OsString, OsString)>, name: &str, options: &str) {
    let mut value = OsString::from(options);
    for (_, passed) in variables.extract_if(.., |(set, _)| set == name) {
        value.extend([" ".into(), passed]);
    }
    variables.push((name.into(), value));
}

/// A call that would have blocked the supervisor.
struct Waiting {
    notification: Notification,
    since: Instant,
    due: Instant,
    attempt: Attempt,
}

/// Serves one call's processes.
pub struct Supervisor {
    /// Readable when a call has been trapped.
    pub listener: Listener,
    context: Arc<CallContext>,
    kernel: Kernel,
    tree: Tree,
    control: Arc<Control>,
    member: session::Member,
    shell: RefCell<programs::Shell>,
    sockets: RefCell<sockets::Sockets>,
    terminals: RefCell<terminals::Terminals>,
    /// The engine's own, which this thread shares.
    umask: OnceCell<Mode>,
    waiting: Vec<Waiting>,
    /// Work that was done for a call that a signal then interrupted, as happens before Linux 5.19.
    undelivered: Vec<(Notification, i64)>,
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
            shell: RefCell::default(),
            sockets: RefCell::default(),
            terminals: RefCell::default(),
            umask: OnceCell::new(),
            waiting: Vec::new(),
            undelivered: Vec::new(),
        }
    }

    /// Serves the next trapped call, and says whether it was an `execve`.
    pub fn serve(&mut self) -> bool {
        let Ok(notification) = self.listener.receive() else {
            return false;
        };
        let answer = match self.take_undelivered(&notification) {
            Some(value) => Ok(Reply::Value(value)),
            None => dispatch(&Request::new(self, notification)),
        };
        // What a waiting call waits for is often what this one did, as at the two ends of a FIFO.
        for waiting in &mut self.waiting {
            waiting.due = waiting.due.min(Instant::now() + RETRY_AFTER.0);
        }
        self.deliver(notification, answer);
        notification.number == libc::SYS_execve
    }

    /// Tries the waiting calls that are due again, and says how long it is until the next is.
    pub fn retry_waiting(&mut self) -> Option<Duration> {
        for mut waiting in std::mem::take(&mut self.waiting) {
            let (notification, now) = (waiting.notification, Instant::now());
            if now < waiting.due {
                self.waiting.push(waiting);
            } else if !self.listener.is_waiting(&notification) {
                continue;
            } else if let Some(answer) = (waiting.attempt)().transpose() {
                self.deliver(notification, answer);
            } else if has_signal(&notification) {
                self.fail(&notification, ERESTARTSYS);
            } else {
                waiting.due =
                    now + ((now - waiting.since) / 10).clamp(RETRY_AFTER.0, RETRY_AFTER.1);
                self.waiting.push(waiting);
            }
        }
        let next = self.waiting.iter().map(|waiting| waiting.due).min();
        next.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Winds up once the call's processes are gone, and returns where its shell moved to, if it did.
    pub fn finish(self) -> Option<PathBuf> {
        self.sockets.borrow().note_unanswered(&self.context);
        self.shell.into_inner().cwd
    }

    /// Sending fails only if the call has stopped waiting, and then nobody needs a failure or a release.
    fn deliver(&mut self, notification: Notification, answer: Answer) {
        match answer {
            Ok(Reply::Release) => drop(self.listener.release(&notification)),
            Ok(Reply::InProgress) => self.fail(&notification, libc::EINPROGRESS),
            Ok(Reply::Value(value)) => {
                if self.listener.answer(&notification, Ok(value)).is_err() {
                    self.keep_undelivered(notification, value);
                }
            }
            Ok(Reply::Descriptor { fd, close_on_exec }) => {
                // Our copy is closed first, so that it never holds a lock or a pipe open for longer.
                let pinned = CpuPin::with(notification.thread);
                let given = self.listener.give(&notification, fd, None, close_on_exec);
                drop(pinned);
                let number = given.map(|fd| Reply::Value(fd.into()));
                self.deliver(notification, number.map_err(Into::into));
            }
            Ok(Reply::Later(attempt)) => {
                let now = Instant::now();
                self.waiting.push(Waiting {
                    notification,
                    since: now,
                    due: now,
                    attempt,
                });
            }
            // The call is left unanswered, so the trial ends before it can react.
            Err(Failure::Refused(Op::Write | Op::Connect | Op::Signal)) if self.context.trial => {
                self.control.end(End::NeedsMore);
            }
            Err(failure) => self.fail(&notification, failure.errno() as i32),
        }
    }

    fn fail(&self, notification: &Notification, errno: i32) {
        let _ = self.listener.answer(notification, Err(errno));
    }

    fn keep_undelivered(&mut self, notification: Notification, value: i64) {
        const KEPT: usize = 16;
        if self.undelivered.len() == KEPT {
            self.undelivered.remove(0);
        }
        self.undelivered.push((notification, value));
    }

    /// The result of this same call, if it is being restarted, so that nothing is done twice.
    fn take_undelivered(&mut self, notification: &Notification) -> Option<i64> {
        let index = self
            .undelivered
            .iter()
            .position(|(kept, _)| kept.thread == notification.thread)?;
        let (kept, value) = self.undelivered.remove(index);
        (kept.number == notification.number && kept.arguments == notification.arguments)
            .then_some(value)
    }
}

/// Whether a signal is certain to be delivered to the calling thread as soon as its call returns.
fn has_signal(notification: &Notification) -> bool {
    Fields::read(notification.thread, "status").is_ok_and(|status| {
        let set = |name| status.number(name, 16).unwrap_or(0);
        let alone = status.number("Threads", 10) == Some(1);
        (set("SigPnd") | if alone { set("ShdPnd") } else { 0 }) & !set("SigBlk") != 0
    })
}

/// The `N` bytes at `offset` in one of the kernel's structures.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
