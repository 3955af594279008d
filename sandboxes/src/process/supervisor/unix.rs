//! Unix sockets. A command reaches those that its session listens on, and those that its grant names.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::socket::{UnixAddr, getsockname};
use nix::sys::stat::{Mode, fstat, umask};
use nix::unistd::fchdir;

use super::diagnostics;
use super::registry::{FileId, Resource};
use super::reply::{Answer, DONE};
use super::request::Request;
use super::sockets::{Socket, connect};
use crate::Op;
use crate::process::sys;
use crate::sys::fd_path;

/// The services that libc and loggers probe for, and can do without. Connecting gives `ENOENT`, and no
/// refusal is recorded.
const PROBED: [&str; 7] = [
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd/userdb",
    "/run/systemd/journal",
    "/run/systemd/resolve",
    "/var/lib/sss/pipes",
    "/dev/log",
];

/// What a `sockaddr_un` names.
enum Name<'a> {
    Path(&'a Path),
    /// With its leading null; empty if the kernel is to choose one.
    Abstract(&'a [u8]),
}

impl<'a> Name<'a> {
    fn read(address: &'a [u8]) -> nix::Result<Self> {
        let name = address
            .strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())
            .ok_or(Errno::EINVAL)?;
        Ok(match name.split(|&byte| byte == 0).next() {
            Some(path @ [_, ..]) => Self::Path(Path::new(OsStr::from_bytes(path))),
            _ => Self::Abstract(name),
        })
    }
}

fn address_of(path: impl AsRef<OsStr>) -> Vec<u8> {
    [
        &(libc::AF_UNIX as u16).to_ne_bytes(),
        path.as_ref().as_bytes(),
    ]
    .concat()
}

fn identify(file: &fs::Metadata) -> FileId {
    (
        file.dev(),
        file.ino(),
        file.created().or_else(|_| file.modified()).ok(),
    )
}

impl Request<'_> {
    pub fn bind_unix(&self, socket: &Socket, address: &[u8]) -> Answer {
        let Name::Path(path) = Name::read(address)? else {
            sys::bind(&socket.fd, address)
                .or_else(|errno| self.bind_again(errno, socket, address))?;
            return DONE;
        };
        let named = self.make_absolute(libc::AT_FDCWD as u64, path.to_owned())?;
        let bound = self.sandbox().make_node(self.at(&named), |dir, name| {
            self.bind_in(socket, path, dir, name)
        });
        match bound.map_err(Into::into) {
            Err(super::Failure::Os(Errno::EEXIST)) => Err(Errno::EADDRINUSE.into()),
            bound => bound.and(DONE),
        }
    }

    /// Binds `name` in `dir`, the directory that was judged.
    fn bind_in(
        &self,
        socket: &Socket,
        path: &Path,
        dir: BorrowedFd<'_>,
        name: &OsStr,
    ) -> io::Result<()> {
        // Servers hand `getsockname` to their clients, so the command's own spelling is used if it
        // leads to that same directory. The command cannot change that meanwhile, since the supervisor
        // serves its changes one at a time.
        let cwd = self.descriptor(libc::AT_FDCWD as u64);
        let cwd = open(&cwd, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let (start, spelling) = if leads_to(cwd.as_fd(), path, dir) {
            (cwd.as_fd(), path.as_os_str())
        } else {
            (dir, name)
        };
        let mask = self.umask()?;
        sys::with_private_fs(|| {
            umask(mask);
            fchdir(start).and_then(|()| sys::bind(&socket.fd, &address_of(spelling)))
        })??;
        let file = identify(&fs::symlink_metadata(fd_path(dir).join(name))?);
        let member = &self.supervisor.member;
        member.owned().socket_files.insert(file, member.id);
        member.announce(Resource::SocketFile(file));
        Ok(())
    }

    pub fn note_unix_listener(&self, socket: &Socket) -> Answer {
        if let Some(name) = getsockname::<UnixAddr>(socket.fd.as_raw_fd())?.as_abstract() {
            let member = &self.supervisor.member;
            member
                .owned()
                .abstract_names
                .insert([&[0], name].concat(), (socket.inode, member.id));
        }
        DONE
    }

    pub fn connect_unix(&self, socket: Socket, address: Vec<u8>) -> Answer {
        let name = match Name::read(&address)? {
            Name::Path(path) => return self.connect_to_path(socket, path),
            Name::Abstract(name) => name,
        };
        let member = &self.supervisor.member;
        let own = member.owned().abstract_names.get(name).copied();
        let is_reached = |listener| {
            own.is_some_and(|(inode, owner)| inode == listener && member.reaches(owner))
                || member.reaches_announced(Resource::Listener(listener))
        };
        match diagnostics::abstract_listeners(name)?[..] {
            [] => Err(Errno::ECONNREFUSED.into()),
            [listener] if is_reached(listener) => connect(socket.fd, address, None),
            _ => {
                let shown = String::from_utf8_lossy(name).replace('\0', "@");
                Err(self.refuse(Op::Connect, shown, "an abstract socket outside the sandbox"))
            }
        }
    }

    fn connect_to_path(&self, socket: Socket, path: &Path) -> Answer {
        #[cfg(feature = "ssh")]
        if self
            .supervisor
            .context
            .proxy
            .attach_agent(socket.fd.as_fd(), path)?
        {
            return DONE;
        }
        let granted = &self.sandbox().grant().sockets;
        let is_granted = granted.iter().any(|grant| grant.matches(path));
        if !is_granted && PROBED.iter().any(|probed| path.starts_with(probed)) {
            return Err(Errno::ENOENT.into());
        }
        let named = self.make_absolute(libc::AT_FDCWD as u64, path.to_owned())?;
        let (pin, real) = self.sandbox().locate_socket(self.at(&named))?;
        let file = fs::metadata(fd_path(&pin))?;
        if file.mode() & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ECONNREFUSED.into());
        }
        let member = &self.supervisor.member;
        let owner = member.owned().socket_files.get(&identify(&file)).copied();
        if socket.is_datagram {
            return Err(self.refuse(
                Op::Connect,
                real.display(),
                "datagrams do not leave a sandbox",
            ));
        } else if !owner.is_some_and(|owner| member.reaches(owner))
            && !member.reaches_announced(Resource::SocketFile(identify(&file)))
        {
            self.supervisor.context.network.admit_socket(&real)?;
        }
        connect(socket.fd, address_of(fd_path(&pin)), Some(pin))
    }
}

/// Whether the parent of `path` is `dir`. Magic links in `/proc` are refused, since they lead the engine
/// elsewhere than the command.
fn leads_to(start: BorrowedFd<'_>, path: &Path, dir: BorrowedFd<'_>) -> bool {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
    let identity = |fd: BorrowedFd<'_>| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino)).ok();
    let parent = openat2(start, &path.with_file_name("."), how).ok();
    parent
        .and_then(|parent| identity(parent.as_fd()))
        .is_some_and(|parent| Some(parent) == identity(dir))
}
