//! The first process, from `clone` to `execve`.
//!
//! Until then it runs on the engine's memory, so nothing here may allocate, lock, panic or call libc.

use std::convert::Infallible;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;
use seccompiler::sock_filter;

use super::{Exec, READY, Shared, Step, block_signals, call};
use crate::process::sys::raw::{self, input, output};

type Failure = (Step, Errno);

fn during(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| (step, errno)
}

pub extern "C" fn run(shared: *mut c_void) -> c_int {
    // SAFETY: the reaper passes the shared state, which is freed only after it has reaped this process.
    let shared = unsafe { &*shared.cast::<Shared>() };
    let Err((step, errno)) = become_command(shared);
    shared.fail(step, errno);
    127
}

fn become_command(shared: &Shared) -> Result<Infallible, Failure> {
    detach().map_err(during(Step::Prepare))?;
    if let Some(ruleset) = shared.ruleset {
        // SAFETY: the call takes no address.
        unsafe { call(libc::SYS_landlock_restrict_self, &[ruleset]) }
            .map_err(during(Step::Landlock))?;
    }
    if let Some(filter) = shared.filter {
        // The kernel writes core dumps without a system call, so the supervisor would not see them.
        lower_limit(libc::RLIMIT_CORE as usize, 0).map_err(during(Step::Prepare))?;
        let listener = install(filter).map_err(during(Step::Seccomp))?;
        shared.listener.store(listener as i32, SeqCst);
    }
    shared.stage.set(READY);

    shared.exec_ready.wait_while(0);
    let exec = shared.exec.get().ok_or((Step::Prepare, Errno::EINVAL))?;
    prepare(exec).map_err(during(Step::Prepare))?;
    // SAFETY: the string ends in a null.
    unsafe { raw::call(libc::SYS_chdir, &[input(&*exec.cwd)]) }.map_err(during(Step::Enter))?;
    let (argv, environment) = (&*exec.argv.addresses, &*exec.environment.addresses);
    // SAFETY: the string and both lists end in a null, and `exec` owns what the lists point to.
    let failed = unsafe {
        raw::call(
            libc::SYS_execve,
            &[input(&*exec.program), input(argv), input(environment)],
        )
    };
    Err((Step::Execute, failed.err().unwrap_or(Errno::EINVAL)))
}

/// Starts a new session, which has no terminal and no process group from outside the call, and asks to be
/// killed if the reaper dies.
fn detach() -> nix::Result<usize> {
    // SAFETY: neither call takes an address.
    unsafe {
        call(libc::SYS_setsid, &[])?;
        call(libc::SYS_prctl, &[libc::PR_SET_PDEATHSIG, libc::SIGKILL])
    }
}

/// Installs the filter, and returns its listener.
fn install(filter: &[sock_filter]) -> nix::Result<usize> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let install = |flags: libc::c_ulong| {
        let arguments = [
            libc::SECCOMP_SET_MODE_FILTER as usize,
            flags as usize,
            input(&program),
        ];
        // SAFETY: the kernel only reads the program, whose instructions have its own layout.
        unsafe { raw::call(libc::SYS_seccomp, &arguments) }
    };
    // Before 5.16 a filter would otherwise turn on CPU mitigations that slow all of a command's work.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    match install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        // Before 5.19 any signal interrupts a call that is being served. The supervisor copes.
        Err(Errno::EINVAL) => install(flags),
        result => result,
    }
}

/// Sets the command's task limit, streams and terminal, closes every other descriptor, and unblocks signals.
fn prepare(exec: &Exec) -> nix::Result<usize> {
    if let Some(most) = exec.max_tasks {
        lower_limit(libc::RLIMIT_NPROC as usize, most)?;
    }
    let [stdin, stdout, stderr] = exec.stdio;
    let unused = stdin.max(stdout).max(stderr).saturating_add(1);
    // SAFETY: the first call gives this process a table of its own, so none of these touches a
    // descriptor of the engine's.
    unsafe {
        call(
            libc::SYS_close_range,
            &[unused, -1, libc::CLOSE_RANGE_UNSHARE as c_int],
        )?;
        // The three streams are duplicated first, because they may already be numbered 0 to 2, in any order.
        let copies = exec
            .stdio
            .map(|fd| call(libc::SYS_fcntl, &[fd, libc::F_DUPFD, 3]));
        for (target, copy) in (0..3).zip(copies) {
            call(libc::SYS_dup3, &[copy? as c_int, target])?;
        }
        call(libc::SYS_close_range, &[3, -1])?;
    }
    if exec.has_terminal {
        // SAFETY: this request takes no address.
        unsafe { call(libc::SYS_ioctl, &[0, libc::TIOCSCTTY as c_int]) }?;
    }
    block_signals(0)
}

/// Lowers both the soft and the hard form of a resource limit to at most `most`.
fn lower_limit(resource: usize, most: u64) -> nix::Result<usize> {
    let mut limits = [0_u64; 2];
    // SAFETY: a limit is two 64-bit numbers.
    unsafe {
        raw::call(libc::SYS_prlimit64, &[0, resource, 0, output(&mut limits)])?;
        let lowered = limits.map(|limit| limit.min(most));
        raw::call(libc::SYS_prlimit64, &[0, resource, input(&lowered)])
    }
}
