//! System V shared memory, semaphores and queues, which databases need and the whole machine shares.
//!
//! The supervisor makes them, so it knows which ids are the session's own. The other system calls take
//! the id in a register, and the kernel continues them for those ids alone.
//!
//! The kernel reuses ids, so the session forgets one when its object is removed. A shared memory
//! segment outlives its removal while it is attached, so its creator is checked at each use instead.

use std::ffi::c_int;

use nix::errno::Errno;

use super::reply::{Answer, DONE, Reply};
use super::request::Request;
use crate::process::sys::Ipc;

/// The commands that take an index into the machine's table in place of an id: the `_STAT` and
/// `_STAT_ANY` of each kind.
fn takes_index(kind: Ipc, command: c_int) -> bool {
    matches!(
        (kind, command),
        (Ipc::Memory, 13 | 15) | (Ipc::Semaphores, 18 | 20) | (Ipc::Queue, 11 | 13)
    )
}

impl Request<'_> {
    pub fn get_ipc(&self, kind: Ipc, key: u64, size: u64, flags: u64) -> Answer {
        let (key, size, flags) = (key as c_int, size as usize, flags as c_int);
        if key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0 {
            match kind.get(key, size, flags | libc::IPC_EXCL) {
                Err(Errno::EEXIST) if flags & libc::IPC_EXCL == 0 => {}
                made => {
                    let (id, member) = (made?, &self.supervisor.member);
                    member.owned().ipc.insert((kind, id), member.id);
                    return Ok(Reply::Value(id.into()));
                }
            }
        }
        let id = kind.get(key, size, flags & !libc::IPC_CREAT)?;
        self.own_ipc(kind, id)?;
        Ok(Reply::Value(id.into()))
    }

    /// A call on an existing object, which has a `command` if it is one of the `ctl` calls.
    pub fn use_ipc(&self, kind: Ipc, id: u64, command: Option<u64>) -> Answer {
        let (id, command) = (id as c_int, command.map(|command| command as c_int));
        self.own_ipc(kind, id)?;
        if command.is_some_and(|command| takes_index(kind, command)) {
            return Err(Errno::EACCES.into());
        }
        if command == Some(libc::IPC_RMID) && kind != Ipc::Memory {
            let mut owned = self.supervisor.member.owned();
            kind.remove(id)?;
            owned.ipc.remove(&(kind, id));
            return DONE;
        }
        Ok(Reply::Continue)
    }

    /// Fails with `EACCES`, as for another user's object, unless the call may reach this one.
    fn own_ipc(&self, kind: Ipc, id: c_int) -> nix::Result<()> {
        let member = &self.supervisor.member;
        let owner = member.owned().ipc.get(&(kind, id)).copied();
        let is_own = !kind.is_foreign(id)? && owner.is_some_and(|owner| member.reaches(owner));
        is_own.then_some(()).ok_or(Errno::EACCES)
    }
}
