//! The addresses of toolgate's remote page, which no sandbox reaches or listens on.
//!
//! They stay reserved while the page is not served. A browser hands a device's token to whatever
//! next answers at the same address, and that must not be a command.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};

use toolgate_policy::Host;

use super::endpoint::Endpoint;
use super::peer;
use crate::make_private_dir;

/// A folder with an empty file for each reservation: `PORT` for a port of this machine, and `HOST:PORT` for a
/// tunnel. Only the names are used, since Landlock lets a supervisor thread `stat` a file there but not open
/// it. Nothing is cached, so a new reservation applies to running calls at once.
#[derive(Clone, Debug)]
pub struct Reserved(PathBuf);

impl Reserved {
    /// The page's default port. No sandbox ever listens there, reserved or not: a command could leave a service
    /// worker in the browser, which would later run on the real page's origin.
    pub const USUAL_PORT: u16 = 7466;

    /// The page listens with this backlog as a marker. `sock_diag` shows it to any process, so a toolgate with
    /// another state folder recognizes the page too. A server that copies it only becomes unreachable.
    pub const BACKLOG: u32 = 113;

    /// The reservations in toolgate's state folder.
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("remote/reserved-1"))
    }

    /// Reserves a port on every address of this machine.
    pub fn add_port(&self, port: u16) -> io::Result<()> {
        self.add(&port.to_string())
    }

    /// Reserves a host's port that leads to the page.
    pub fn add_tunnel(&self, host: Host, port: u16) -> io::Result<()> {
        self.add(&Endpoint { host, port }.to_string())
    }

    fn add(&self, name: &str) -> io::Result<()> {
        make_private_dir(&self.0)?;
        File::create(self.0.join(name))?;
        File::open(&self.0)?.sync_all()
    }

    /// Gives up every reservation.
    pub fn clear(&self) -> io::Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Whether a port of this machine is reserved.
    pub(crate) fn has_port(&self, port: u16) -> bool {
        self.has(&port.to_string())
    }

    /// Fails closed: an error counts as a reservation, unless it shows that this user can have made none.
    fn has(&self, name: &str) -> bool {
        use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
        let found = self.0.join(name).symlink_metadata();
        !matches!(
            found.map_err(|error| error.kind()),
            Err(NotFound | NotADirectory | PermissionDenied | InvalidFilename)
        )
    }

    /// Whether an endpoint leads to the page. For a name, the caller also asks about each resolved address.
    pub(super) fn covers(&self, endpoint: &Endpoint) -> bool {
        let Endpoint { host, port } = endpoint;
        self.has(&endpoint.to_string())
            || match host {
                Host::Name(_) => host.is_loopback() && self.has_port(*port),
                Host::Address(ip) => {
                    let address = SocketAddr::new(*ip, *port);
                    (self.has_port(*port) || peer::backlog(address) == Some(Self::BACKLOG))
                        && is_this_machine(address)
                }
            }
    }
}

/// Only a local address can be bound. Fails closed: any other error counts as local.
fn is_this_machine(address: SocketAddr) -> bool {
    let bound = UdpSocket::bind((address.ip(), 0));
    !bound.is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}
