//! What the calls of one session have made, and so may reach: processes, listeners and System V objects.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::SystemTime;

use nix::unistd::Pid;
use parking_lot::{Mutex, MutexGuard};
use toolgate_policy::grant::Base;

use super::Terms;
use super::roster::{Roster, Thing};
use crate::process::sys::Ipc;
use crate::process::tree::Tree;

/// Tells the calls of a session apart.
pub type CallId = u64;

/// The device, inode and birth of a socket's file. Inode numbers alone are reused.
pub type FileId = (u64, u64, Option<SystemTime>);

/// Shared by the confined calls of one session.
#[derive(Debug, Default)]
pub struct Session {
    made: Mutex<Made>,
    /// Its calls in other processes, if it has any.
    roster: Option<Roster>,
}

/// What they have made, each thing with the call that made it.
#[derive(Debug, Default)]
pub struct Made {
    calls: CallId,
    /// The calls that are running.
    pub trees: Vec<Tree>,
    /// The inodes of the latest sockets to listen on each TCP port.
    pub ports: HashMap<u16, Vec<(u64, CallId)>>,
    /// The inode of the latest socket to listen on each abstract name.
    pub abstract_names: HashMap<Vec<u8>, (u64, CallId)>,
    /// The files of Unix sockets.
    pub socket_files: HashMap<FileId, CallId>,
    /// System V objects, by their ids.
    pub ipc: HashMap<(Ipc, c_int), CallId>,
}

impl Session {
    pub fn with_roster(roster: Roster) -> Self {
        Self {
            made: Mutex::default(),
            roster: Some(roster),
        }
    }

    pub fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock()
    }

    /// Whether one of its calls has listened on a TCP port.
    pub fn has_port(&self, port: u16) -> bool {
        self.made().ports.contains_key(&port) || !self.holders(Thing::Port(port)).is_empty()
    }

    fn holders(&self, thing: Thing) -> Vec<Tree> {
        let roster = self.roster.as_ref();
        roster.map_or_else(Vec::new, |roster| roster.holders(thing))
    }
}

/// One call's place in its session. Dropping it leaves.
#[derive(Debug)]
pub struct Member {
    pub id: CallId,
    /// Whether it reaches what other calls made. A read-only call could change things through them.
    pub reaches_others: bool,
    session: Arc<Session>,
    keeper: Pid,
}

impl Member {
    pub fn join(terms: &Terms, tree: &Tree) -> Self {
        let mut made = terms.session.made();
        made.calls += 1;
        made.trees.push(tree.clone());
        let member = Self {
            id: made.calls,
            reaches_others: terms.sandbox.grant().base == Base::Workspace,
            session: Arc::clone(&terms.session),
            keeper: tree.keeper,
        };
        member.announce(Thing::Processes);
        member
    }

    /// Tells the session's calls in other processes of something that this one has.
    pub fn announce(&self, thing: Thing) {
        if let Some(roster) = &self.session.roster {
            roster.add(self.keeper, thing);
        }
    }

    /// The calls that have announced `thing`, if this one may reach them.
    pub fn announcers(&self, thing: Thing) -> Vec<Tree> {
        match self.reaches_others {
            true => self.session.holders(thing),
            false => Vec::new(),
        }
    }

    /// Whether it may reach `thing` because a call has announced it.
    pub fn reaches_announced(&self, thing: Thing) -> bool {
        !self.announcers(thing).is_empty()
    }

    pub fn made(&self) -> MutexGuard<'_, Made> {
        self.session.made()
    }

    /// Whether it may reach something that `maker` made.
    pub fn reaches(&self, maker: CallId) -> bool {
        self.reaches_others || maker == self.id
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut made = self.session.made();
        made.trees.retain(|tree| tree.keeper != self.keeper);
        made.abstract_names
            .retain(|_, &mut (_, maker)| maker != self.id);
        made.socket_files.retain(|_, &mut maker| maker != self.id);
        // These would outlast the call's processes, and hold their memory until the machine restarts.
        for ((kind, id), _) in made.ipc.extract_if(|_, &mut maker| maker == self.id) {
            let _ = kind.remove(id);
        }
    }
}
