//! Signals, and other system calls that act on a process. They may target only the call's own processes,
//! with one exception: a call that can write may signal the session's other calls, to stop a server that
//! it started.

use std::ffi::c_int;
use std::fs;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Pid, getpgid};

use super::registry::Resource;
use super::reply::{Answer, DONE, Failure, Reply};
use super::request::Request;
use crate::Op;
use crate::fs::Caller;
use crate::process::tree::Tree;

impl Request<'_> {
    pub fn kill(&self, target: libc::pid_t, signal: c_int) -> Answer {
        match target {
            -1 | libc::pid_t::MIN => {
                Err(self.refuse(Op::Signal, "every process", "outside the sandbox"))
            }
            ..0 => self.signal_group(Pid::from_raw(-target), signal),
            _ if self.owns_process(Pid::from_raw(target)) => Ok(Reply::Continue),
            _ => self.signal_for_caller(Pid::from_raw(target), signal),
        }
    }

    pub fn signal_by_descriptor(&self, fd: u64, signal: c_int) -> Answer {
        let target = self.descriptor_info(fd)?.pid("Pid").ok_or(Errno::ESRCH)?;
        // The descriptor could be swapped for another, which only Landlock would notice.
        if self.supervisor.kernel.scopes_signals() && self.owns_process(target) {
            return Ok(Reply::Continue);
        }
        self.signal_for_caller(target, signal)
    }

    /// `F_SETOWN`, which names a process, or with a negative id a group, to be sent `SIGIO`.
    pub fn set_owner(&self, owner: libc::pid_t) -> Answer {
        self.check_target(&[owner.unsigned_abs().into()])
    }

    /// Serves a system call whose target is a process, a group or a user. Only a process can be checked.
    pub fn check_target_by_kind(&self, is_process: bool, id: u64) -> Answer {
        if is_process {
            self.check_target(&[id])
        } else {
            Err(Errno::EPERM.into())
        }
    }

    /// Lets the kernel continue if each of `targets` is one of the call's own processes, or 0 for the caller.
    pub fn check_target(&self, targets: &[u64]) -> Answer {
        let mut targets = targets
            .iter()
            .map(|&target| Pid::from_raw(target as libc::pid_t));
        match targets.find(|&target| target.as_raw() != 0 && !self.owns_process(target)) {
            Some(outsider) => Err(self.refuse_outsider(outsider, "process")),
            None => Ok(Reply::Continue),
        }
    }

    /// Sets another thread's affinity, at a moment when no worker has that thread pinned.
    pub fn set_affinity(&self, target: u64, length: u32, address: u64) -> Answer {
        let mut mask = vec![0; (length as usize).min(CpuSet::count() / 8)];
        self.read(address, &mut mask)?;
        let mut cpus = CpuSet::new();
        for (first, byte) in (0..).step_by(8).zip(mask) {
            let mut set = (0..8).filter(|bit| byte >> bit & 1 == 1);
            set.try_for_each(|bit| cpus.set(first + bit))?;
        }
        let _pinning = self.supervisor.pinning.write();
        self.check_target(&[target])?;
        sched_setaffinity(Pid::from_raw(target as libc::pid_t), &cpus)?;
        DONE
    }

    /// The calls whose processes this one may signal, itself among them.
    fn reachable(&self) -> Vec<Tree> {
        let member = &self.supervisor.member;
        if member.reaches_others {
            let here = member.owned().trees.clone();
            [here, member.announcers(Resource::Processes)].concat()
        } else {
            vec![self.supervisor.tree.clone()]
        }
    }

    fn signal_for_caller(&self, target: Pid, signal: c_int) -> Answer {
        match self.reachable().into_iter().find(|tree| tree.holds(target)) {
            Some(tree) => tree.signal(target, signal).map_err(Into::into).and(DONE),
            None => Err(self.refuse_signal(target, signal, "process")),
        }
    }

    /// Signals a process group. A group never spans two calls, since each starts with `setsid`, so one
    /// member shows whose it is.
    fn signal_group(&self, group: Pid, signal: c_int) -> Answer {
        for tree in self.reachable() {
            let mut members = tree.members(usize::MAX);
            members.retain(|&member| getpgid(Some(member)) == Ok(group));
            if members.is_empty() {
                continue;
            } else if tree.reaper == self.supervisor.tree.reaper {
                return Ok(Reply::Continue);
            }
            members.retain(|&member| tree.signal(member, signal).is_ok());
            return if members.is_empty() {
                Err(Errno::ESRCH.into())
            } else {
                DONE
            };
        }
        // The group is in no reachable call. It is recorded as a refusal only if its leader shows that it
        // exists.
        if getpgid(Some(group)) != Ok(group) {
            return Err(Errno::ESRCH.into());
        }
        Err(self.refuse_signal(group, signal, "the group of process"))
    }

    fn refuse_signal(&self, target: Pid, signal: c_int, kind: &str) -> Failure {
        match signal {
            // Signal 0 only asks whether a process exists, which `/proc` tells anyway.
            0 => getpgid(Some(target)).err().unwrap_or(Errno::EPERM).into(),
            _ => self.refuse_outsider(target, kind),
        }
    }

    fn refuse_outsider(&self, outsider: Pid, kind: &str) -> Failure {
        match fs::read(format!("/proc/{outsider}/comm")) {
            Ok(name) => {
                let target = format!(
                    "{kind} {outsider} ({})",
                    String::from_utf8_lossy(&name).trim_end()
                );
                self.refuse(Op::Signal, target, "outside the sandbox")
            }
            Err(_) => Errno::ESRCH.into(),
        }
    }
}
