//! Signals, and other reaches into a process. They stay among the call's own processes, but for
//! this: a call that can write may signal the session's other calls, to stop a server it started.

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
            _ if self.owns_process(Pid::from_raw(target)) => Ok(Reply::Release),
            _ => self.signal_for_caller(Pid::from_raw(target), signal),
        }
    }

    pub fn signal_by_descriptor(&self, fd: u64, signal: c_int) -> Answer {
        let target = self.descriptor_info(fd)?.pid("Pid").ok_or(Errno::ESRCH)?;
        // The descriptor could be swapped for another, which only Landlock would notice.
        if self.supervisor.kernel.scopes_signals() && self.owns_process(target) {
            return Ok(Reply::Release);
        }
        self.signal_for_caller(target, signal)
    }

    /// `F_SETOWN`, which names a process, or with a negative id a group, to be sent `SIGIO`.
    pub fn set_owner(&self, owner: libc::pid_t) -> Answer {
        self.reach(&[owner.unsigned_abs().into()])
    }

    /// A call that takes a process, a group or a user. Only a process can be checked.
    pub fn reach_by_kind(&self, is_process: bool, id: u64) -> Answer {
        if is_process {
            self.reach(&[id])
        } else {
            Err(Errno::EPERM.into())
        }
    }

    /// Releases a call if each of `targets` is one of the call's own processes, or 0 for the caller.
    pub fn reach(&self, targets: &[u64]) -> Answer {
        let mut targets = targets
            .iter()
            .map(|&target| Pid::from_raw(target as libc::pid_t));
        match targets.find(|&target| target.as_raw() != 0 && !self.owns_process(target)) {
            Some(stranger) => Err(self.refuse_stranger(stranger, "process")),
            None => Ok(Reply::Release),
        }
    }

    /// `sched_setaffinity` of another thread, at a moment when no worker has that one pinned.
    pub fn set_affinity(&self, target: u64, length: u32, address: u64) -> Answer {
        let mut mask = vec![0; (length as usize).min(CpuSet::count() / 8)];
        self.read(address, &mut mask)?;
        let mut cpus = CpuSet::new();
        for (first, byte) in (0..).step_by(8).zip(mask) {
            let mut set = (0..8).filter(|bit| byte >> bit & 1 == 1);
            set.try_for_each(|bit| cpus.set(first + bit))?;
        }
        let _pinning = self.supervisor.pinning.write();
        self.reach(&[target])?;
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
            Some(tree) => tree
                .signal(target, signal)
                .map_or_else(|errno| Err(errno.into()), |()| DONE),
            None => Err(self.refuse_signal(target, signal, "process")),
        }
    }

    /// A call's sessions hold only its own processes, so one member tells whose a group is.
    fn signal_group(&self, group: Pid, signal: c_int) -> Answer {
        for tree in self.reachable() {
            let mut members = tree.members(usize::MAX);
            members.retain(|&member| getpgid(Some(member)) == Ok(group));
            if members.is_empty() {
                continue;
            } else if tree.reaper == self.supervisor.tree.reaper {
                return Ok(Reply::Release);
            }
            members.retain(|&member| tree.signal(member, signal).is_ok());
            return if members.is_empty() {
                Err(Errno::ESRCH.into())
            } else {
                DONE
            };
        }
        // Only its leader can show that the group exists.
        if getpgid(Some(group)) != Ok(group) {
            return Err(Errno::ESRCH.into());
        }
        Err(self.refuse_signal(group, signal, "the group of process"))
    }

    fn refuse_signal(&self, target: Pid, signal: c_int, kind: &str) -> Failure {
        match signal {
            // Signal 0 only asks whether a process exists, which `/proc` tells anyway.
            0 => getpgid(Some(target)).err().unwrap_or(Errno::EPERM).into(),
            _ => self.refuse_stranger(target, kind),
        }
    }

    fn refuse_stranger(&self, stranger: Pid, kind: &str) -> Failure {
        match fs::read(format!("/proc/{stranger}/comm")) {
            Ok(name) => {
                let target = format!(
                    "{kind} {stranger} ({})",
                    String::from_utf8_lossy(&name).trim_end()
                );
                self.refuse(Op::Signal, target, "outside the sandbox")
            }
            Err(_) => Errno::ESRCH.into(),
        }
    }
}
