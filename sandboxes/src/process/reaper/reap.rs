//! The reaper's own code.
//!
//! It runs on the engine's memory, and may outlive the engine, so nothing here may allocate, lock,
//! panic or use thread-local storage.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;

use super::{Shared, Step, block_signals, call, first};
use crate::process::sys::raw::{self, input, output};

/// The longest that the reaper waits for `SIGCHLD` before it lists its children again.
const TICK: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};
/// How many ticks the processes that outlive the first one get to finish.
const GRACE_TICKS: u32 = 8;
/// How many ticks they get if they read a pipe.
const READER_GRACE_TICKS: u32 = 200;

pub extern "C" fn run(shared: *mut c_void) -> c_int {
    // SAFETY: `Reaper::start` passes the shared state, which is freed only after this process is reaped.
    let shared = unsafe { &*shared.cast::<Shared>() };
    match become_subreaper(shared).and_then(|()| start_first(shared)) {
        Ok(first) => reap(shared, first),
        Err(errno) => shared.fail(Step::Reap, errno),
    }
    0
}

fn become_subreaper(shared: &Shared) -> nix::Result<()> {
    block_signals(u64::MAX)?;
    // The command must inherit none of the engine's handlers, and none of the signals it ignores.
    let default_action = [0_usize; 4];
    for signal in 1..=64 {
        let arguments = [signal, input(&default_action), 0, size_of::<u64>()];
        // SAFETY: the kernel's `sigaction` is four words. It refuses only `SIGKILL` and `SIGSTOP`.
        let _ = unsafe { raw::call(libc::SYS_rt_sigaction, &arguments) };
    }
    // SAFETY: the only address is that of a string that ends in a null.
    let parent = unsafe {
        // With its own session and name, the reaper misses signals aimed at the engine's group or name.
        call(libc::SYS_setsid, &[])?;
        raw::call(
            libc::SYS_prctl,
            &[libc::PR_SET_NAME as usize, input(c"sandbox-reaper")],
        )?;
        call(libc::SYS_prctl, &[libc::PR_SET_CHILD_SUBREAPER, 1])?;
        call(libc::SYS_prctl, &[libc::PR_SET_PDEATHSIG, libc::SIGTERM])?;
        call(libc::SYS_getppid, &[])?
    };
    // An engine that died before the request above sends no signal.
    if parent as i32 == shared.engine.as_raw() {
        Ok(())
    } else {
        Err(Errno::ESRCH)
    }
}

fn start_first(shared: &Shared) -> nix::Result<c_int> {
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
    let unused = std::ptr::null_mut::<c_void>();
    // SAFETY: `first::run` uses only its stack and the shared state. If `clone` fails it writes the `errno`
    // of the thread that made the reaper, which is asleep in `Reaper::start` and does not read it.
    let pid = unsafe {
        libc::clone(
            first::run,
            std::ptr::with_exposed_provenance_mut(shared.first_stack),
            flags,
            std::ptr::from_ref(shared).cast_mut().cast(),
            unused,
            unused,
            shared.stage.0.as_ptr(),
        )
    };
    if pid > 0 { Ok(pid) } else { Err(Errno::EAGAIN) }
}

/// Waits until the first process exits or the engine sends `SIGTERM`, then ends what is left.
fn reap(shared: &Shared, first: c_int) {
    // SAFETY: the table is unshared before anything in it is closed, so the engine loses nothing.
    let _ = unsafe {
        call(
            libc::SYS_close_range,
            &[0, -1, libc::CLOSE_RANGE_UNSHARE as c_int],
        )
    };
    let children = Children::open();
    while await_signal(&[libc::SIGCHLD, libc::SIGTERM], None) != Ok(libc::SIGTERM) {
        if let Some(status) = reap_orphans(first) {
            shared.status.0.store(status, SeqCst);
            if !children.any_running(|_| true) {
                break;
            }
            if let Some(exit) = shared.exec.get().and_then(|exec| exec.lingering.as_deref()) {
                exit.0.store(status, SeqCst);
                reap_the_rest(shared);
            } else {
                let have_finished = await_stragglers(&children, first);
                shared.stragglers.store(!have_finished, SeqCst);
            }
            break;
        }
    }
    end_all(&children, first);
}

/// Gives the processes that outlive `first` time to finish, and returns whether they all have. Those in
/// its group that read a pipe get longer: a shell does not wait for the `tee` in `exec > >(tee log)`,
/// which may have output left to write.
fn await_stragglers(children: &Children, first: c_int) -> bool {
    // SAFETY: the call takes no address.
    let is_in_group = |child| unsafe { call(libc::SYS_getpgid, &[child]) } == Ok(first as usize);
    let is_reader = |child| is_in_group(child) && reads_a_pipe(child);
    for waited in 0..READER_GRACE_TICKS {
        if !children.any_running(|child| waited < GRACE_TICKS || is_reader(child))
            || await_signal(&[libc::SIGCHLD, libc::SIGTERM], Some(&TICK)) == Ok(libc::SIGTERM)
        {
            break;
        }
    }
    !children.any_running(|_| true)
}

/// Whether a process's standard input is a pipe. A job that a script starts with `&` has `/dev/null`.
fn reads_a_pipe(pid: c_int) -> bool {
    let (mut path, mut target) = ([0_u8; 32], [0_u8; 5]);
    // Formatting into a buffer that is large enough neither allocates nor fails.
    let _ = write!(path.as_mut_slice(), "/proc/{pid}/fd/0");
    let arguments = [
        libc::AT_FDCWD as usize,
        input(&path),
        output(&mut target),
        target.len(),
    ];
    // SAFETY: the path ends in a null, and the buffer is given with its length.
    let _ = unsafe { raw::call(libc::SYS_readlinkat, &arguments) };
    target == *b"pipe:"
}

/// Waits until no descendant is left, or the engine sends `SIGTERM`.
fn reap_the_rest(shared: &Shared) {
    while let Ok(news) = exited(None, 0) {
        let signals = [libc::SIGCHLD, libc::SIGTERM];
        if news.is_none() && await_signal(&signals, None) == Ok(libc::SIGTERM) {
            // The call was stopped, so the first process's status must not be reported as the call's.
            shared.status.0.store(i32::MIN, SeqCst);
            return;
        }
    }
}

/// Reaps exited children until it meets `first`, whose status it returns. `first` is left a zombie,
/// so that it keeps its id and its process group can still be signalled safely.
fn reap_orphans(first: c_int) -> Option<c_int> {
    loop {
        let (child, status) = exited(None, libc::WNOWAIT).ok()??;
        match status {
            Some(status) if child == first => return Some(status),
            _ => exited(Some(child), 0).ok()?,
        };
    }
}

/// Ends every descendant. As each child dies its own children become the reaper's, until none is left.
fn end_all(children: &Children, first: c_int) {
    kill(first);
    loop {
        loop {
            match exited(None, 0) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
        let mut killed = false;
        children.each(|child| killed |= kill(child));
        if !killed {
            // What is left belongs to another user: an unconfined command ran `sudo`.
            return;
        }
        let _ = await_signal(&[libc::SIGCHLD], Some(&TICK));
    }
}

/// Kills a child, and with one signal the process group that it leads, which a fork loop cannot outrun.
fn kill(child: c_int) -> bool {
    // Only this process can reap its child. So while the kernel agrees that it is one, the id cannot
    // pass to a stranger, and a group with that id lies in a session that holds only descendants.
    if child <= 1 || exited(Some(child), libc::WNOWAIT).is_err() {
        return false;
    }
    // SAFETY: `kill` takes no address.
    unsafe {
        let _ = call(libc::SYS_kill, &[-child, libc::SIGKILL]);
        call(libc::SYS_kill, &[child, libc::SIGKILL]).is_ok()
    }
}

/// Polls `waitid` for a child's id and its exit status or negated signal. There is no status for a traced
/// child that has only stopped. Fails if there is no such child.
fn exited(child: Option<c_int>, flags: c_int) -> nix::Result<Option<(c_int, Option<c_int>)>> {
    let (kind, id) = child.map_or((libc::P_ALL, 0), |child| (libc::P_PID, child));
    let flags = flags | libc::WEXITED | libc::WNOHANG | libc::__WALL;
    // SAFETY: `siginfo_t` holds only integers, and `waitid` writes one, filling in these two fields.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        raw::call(
            libc::SYS_waitid,
            &[
                kind as usize,
                id as usize,
                output(&mut info),
                flags as usize,
            ],
        )?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let status = match code {
        libc::CLD_EXITED => Some(status),
        libc::CLD_KILLED | libc::CLD_DUMPED => Some(status.wrapping_neg()),
        _ => None,
    };
    Ok((pid != 0).then_some((pid, status)))
}

fn await_signal(signals: &[c_int], timeout: Option<&libc::timespec>) -> nix::Result<c_int> {
    let set = signals
        .iter()
        .fold(0_u64, |set, signal| set | 1 << (signal - 1));
    let arguments = [input(&set), 0, timeout.map_or(0, input), size_of::<u64>()];
    // SAFETY: the kernel's signal set is these eight bytes, and the timeout is null or a `timespec`.
    unsafe { raw::call(libc::SYS_rt_sigtimedwait, &arguments) }.map(|signal| signal as c_int)
}

/// The kernel's list of the reaper's children.
struct Children(nix::Result<usize>);

impl Children {
    fn open() -> Self {
        let path = c"/proc/thread-self/children";
        // SAFETY: the string ends in a null.
        Self(unsafe { raw::call(libc::SYS_openat, &[libc::AT_FDCWD as usize, input(path)]) })
    }

    /// Whether any child that has not exited is `wanted`. The first process must be a zombie.
    fn any_running(&self, wanted: impl Fn(c_int) -> bool) -> bool {
        // A child can fork and exit between the listing and its check, as a daemon does. Nothing is
        // reaped here, so the list only grows, and it is read again until it has stopped growing.
        let mut known = 1;
        loop {
            let (mut listed, mut any) = (0, false);
            self.each(|child| {
                listed += 1;
                any = any || (exited(Some(child), libc::WNOWAIT) == Ok(None) && wanted(child));
            });
            if any || listed <= known {
                return any;
            }
            known = listed;
        }
    }

    /// Visits the children that fit in a 4 KiB listing: at least 500.
    fn each(&self, mut visit: impl FnMut(c_int)) {
        let mut text = [0_u8; 4096];
        let length = self.0.and_then(|fd| {
            // SAFETY: the buffer is given with its length.
            unsafe { raw::call(libc::SYS_pread64, &[fd, output(&mut text), text.len()]) }
        });
        // Each id is followed by a space, so one that was cut short is left out.
        let mut pid: c_int = 0;
        for byte in text.iter().take(length.unwrap_or(0)) {
            match byte {
                b'0'..=b'9' => pid = pid.wrapping_mul(10).wrapping_add(c_int::from(byte - b'0')),
                _ => visit(std::mem::take(&mut pid)),
            }
        }
    }
}
