//! What the calls of one session have made, and so may reach: processes, listeners and System V objects.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Arc;

use nix::unistd::Pid;
use parking_lot::{Mutex, MutexGuard};
use toolgate_policy::grant::Base;

use super::CallContext;
use super::registry::{FileId, Registry, Resource};
use crate::process::sys::Ipc;
use crate::process::tree::Tree;

/// How many of a port's sockets are remembered.
const SOCKETS_PER_PORT: usize = 64;

/// Tells the calls of a session apart.
pub type CallId = u64;

/// Shared by the confined calls of one session.
#[derive(Debug, Default)]
pub struct Session {
    owned: Mutex<Owned>,
    /// Finds the session's calls that run in other toolgate processes, if there are any.
    registry: Option<Registry>,
}

/// The session's resources, each with the call that owns it.
#[derive(Debug, Default)]
pub struct Owned {
    calls: CallId,
    /// The calls that are running.
    pub trees: Vec<Tree>,
    /// The inodes of the latest sockets to listen on each port, by TCP or UDP.
    pub ports: HashMap<u16, Vec<(u64, CallId)>>,
    /// The inode of the latest socket to listen on each abstract name.
    pub abstract_names: HashMap<Vec<u8>, (u64, CallId)>,
    /// The files of Unix sockets.
    pub socket_files: HashMap<FileId, CallId>,
    /// System V objects, by their ids.
    pub ipc: HashMap<(Ipc, c_int), CallId>,
}

impl Session {
    pub fn with_registry(registry: Registry) -> Self {
        Self {
            owned: Mutex::default(),
            registry: Some(registry),
        }
    }

    pub fn owned(&self) -> MutexGuard<'_, Owned> {
        self.owned.lock()
    }

    /// Whether one of its calls has listened on a TCP port.
    pub fn has_port(&self, port: u16) -> bool {
        self.owned().ports.contains_key(&port) || !self.holders(Resource::Port(port)).is_empty()
    }

    fn holders(&self, resource: Resource) -> Vec<Tree> {
        let registry = self.registry.as_ref();
        registry.map_or_else(Vec::new, |registry| registry.holders(resource))
    }
}

/// One call's membership of its session. Dropping it removes what the call owned.
#[derive(Debug)]
pub struct Member {
    pub id: CallId,
    /// Whether the call may reach what the session's other calls made. A read-only call may not, since it
    /// could change things through them.
    pub reaches_others: bool,
    session: Arc<Session>,
    reaper: Pid,
}

impl Member {
    pub fn join(context: &CallContext, tree: &Tree) -> Self {
        let mut owned = context.session.owned();
        owned.calls += 1;
        owned.trees.push(tree.clone());
        let member = Self {
            id: owned.calls,
            reaches_others: context.sandbox.grant().base == Base::Workspace,
            session: Arc::clone(&context.session),
            reaper: tree.reaper,
        };
        member.announce(Resource::Processes);
        member
    }

    /// Tells the session's calls in other processes of something that this one has.
    pub fn announce(&self, resource: Resource) {
        if let Some(registry) = &self.session.registry {
            registry.add(self.reaper, resource);
        }
    }

    /// The calls that have announced `resource`, if this one may reach them.
    pub fn announcers(&self, resource: Resource) -> Vec<Tree> {
        match self.reaches_others {
            true => self.session.holders(resource),
            false => Vec::new(),
        }
    }

    /// Whether a call that this one may reach has announced `resource` in the registry.
    pub fn reaches_announced(&self, resource: Resource) -> bool {
        !self.announcers(resource).is_empty()
    }

    /// Notes that the socket with this inode, which listens on `port`, is this call's.
    pub fn claim_port(&self, port: u16, inode: u64) {
        let mut owned = self.owned();
        let sockets = owned.ports.entry(port).or_default();
        if !sockets.contains(&(inode, self.id)) {
            sockets.truncate(SOCKETS_PER_PORT);
            sockets.insert(0, (inode, self.id));
            self.announce(Resource::Listener(inode));
        }
    }

    /// Whether the call may reach the socket with this inode, which listens on `port`.
    pub fn reaches_port(&self, port: u16, inode: u64) -> bool {
        let is_reached = |&(own, owner): &(u64, CallId)| own == inode && self.reaches(owner);
        self.owned()
            .ports
            .get(&port)
            .is_some_and(|sockets| sockets.iter().any(is_reached))
            || self.reaches_announced(Resource::Listener(inode))
    }

    pub fn owned(&self) -> MutexGuard<'_, Owned> {
        self.session.owned()
    }

    /// Whether the call may reach something that `owner` made.
    pub fn reaches(&self, owner: CallId) -> bool {
        self.reaches_others || owner == self.id
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut owned = self.session.owned();
        owned.trees.retain(|tree| tree.reaper != self.reaper);
        owned
            .abstract_names
            .retain(|_, &mut (_, owner)| owner != self.id);
        owned.socket_files.retain(|_, &mut owner| owner != self.id);
        // System V objects would outlast the call's processes, and hold their memory until the machine
        // restarts.
        for ((kind, id), _) in owned.ipc.extract_if(|_, &mut owner| owner == self.id) {
            if kind.is_foreign(id) == Ok(false) {
                let _ = kind.remove(id);
            }
        }
    }
}
