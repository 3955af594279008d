//! Sizes, modes, owners, times and extended attributes. Each is changed on the object that was judged.

use std::ffi::{CString, c_int};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, readlink};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, chown, truncate};
use toolgate_policy::Access;

use super::reply::{Answer, DONE, Failure};
use super::request::{PathArguments, Request};
use crate::Op;
use crate::fs::Caller;
use crate::process::sys::{self, path_to};

/// The attributes that may be changed. The others are the system's: labels and capabilities.
const OWN_ATTRIBUTES: [&[u8]; 2] = [b"user.", b"system.posix_acl_"];
/// The kernel's bounds on an attribute's name and value.
const LONGEST_ATTRIBUTE: (usize, u64) = (256, 64 << 10);

/// How a call names what it changes.
#[derive(Clone, Copy)]
pub enum Object {
    /// By a path, and `AT_` flags.
    At(PathArguments, u64),
    /// By a descriptor.
    Descriptor(u64),
}

/// The times of access and of modification.
type Times = [TimeSpec; 2];

impl Request<'_> {
    pub fn truncate(&self, object: Object, length: u64) -> Answer {
        truncate(&path_to(&self.pin(object)?.0), length as i64)?;
        DONE
    }

    pub fn change_mode(&self, object: Object, mode: u64) -> Answer {
        let (pin, stat) = self.pin_for_permissions(object)?;
        let mode = Mode::from_bits_truncate(mode as libc::mode_t);
        match stat.st_mode & libc::S_IFMT {
            libc::S_IFLNK => return Err(Errno::EOPNOTSUPP.into()),
            // On a directory these bits only choose the group of what is made in it.
            libc::S_IFDIR => {}
            _ if mode.intersects(Mode::S_ISUID | Mode::S_ISGID) => {
                return Err(
                    self.refuse_change(&pin, "no sandbox makes set-user-id or set-group-id files")
                );
            }
            _ => {}
        }
        fchmodat(AT_FDCWD, &path_to(&pin), mode, FchmodatFlags::FollowSymlink)?;
        DONE
    }

    pub fn change_owner(&self, object: Object, user: u64, group: u64) -> Answer {
        let (pin, _) = self.pin_for_permissions(object)?;
        // An id of -1 passes through, and means to leave that one as it is.
        chown(
            &path_to(&pin),
            Some(Uid::from_raw(user as u32)),
            Some(Gid::from_raw(group as u32)),
        )?;
        DONE
    }

    pub fn change_times(&self, object: Object, [accessed, modified]: Times) -> Answer {
        let pin = match self.pin(object) {
            // `touch /dev/null` succeeds, and leaves the machine's device as it was.
            Err(Failure::Os(Errno::EPERM)) if modified == TimeSpec::UTIME_NOW => return DONE,
            pinned => pinned?.0,
        };
        utimensat(
            AT_FDCWD,
            &path_to(&pin),
            &accessed,
            &modified,
            UtimensatFlags::FollowSymlink,
        )?;
        DONE
    }

    /// Sets an attribute to the `value` given by its address, length and flags, or removes it.
    pub fn change_attribute(
        &self,
        object: Object,
        name: u64,
        value: Option<(u64, u64, u64)>,
    ) -> Answer {
        let name = self.string(name, LONGEST_ATTRIBUTE.0)?;
        if !OWN_ATTRIBUTES.iter().any(|prefix| name.starts_with(prefix)) {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let mut bytes = Vec::new();
        if let Some((address, length, _)) = value {
            if length > LONGEST_ATTRIBUTE.1 {
                return Err(Errno::E2BIG.into());
            }
            bytes.resize(length as usize, 0);
            self.read(address, &mut bytes)?;
        }
        let (pin, _) = self.pin_for_permissions(object)?;
        let name = CString::new(name).map_err(|_| Errno::EINVAL)?;
        let value = value.map(|(_, _, flags)| (bytes.as_slice(), flags as c_int));
        sys::change_attribute(&path_to(&pin), &name, value)?;
        DONE
    }

    /// Copies two times, each in seconds and in parts of `nanoseconds`. No address means now.
    pub fn times(&self, address: u64, nanoseconds: i64) -> nix::Result<Times> {
        if address == 0 {
            return Ok([TimeSpec::UTIME_NOW; 2]);
        }
        let time = |seconds, parts: i64| TimeSpec::new(seconds, parts.saturating_mul(nanoseconds));
        let [a, b, c, d] = self.numbers(address)?;
        Ok([time(a, b), time(c, d)])
    }

    /// The same, in whole seconds.
    #[cfg(target_arch = "x86_64")]
    pub fn whole_seconds(&self, address: u64) -> nix::Result<Times> {
        match address {
            0 => self.times(0, 1),
            _ => Ok(self
                .numbers(address)?
                .map(|seconds| TimeSpec::new(seconds, 0))),
        }
    }

    fn pin(&self, object: Object) -> Result<(OwnedFd, FileStat), Failure> {
        let (named, follow) = match object {
            Object::Descriptor(fd) if (fd as c_int) < 0 => return Err(Errno::EBADF.into()),
            Object::Descriptor(fd) => (self.descriptor(fd), true),
            Object::At(path, flags) => {
                self.named_with(path, flags, flags as c_int & libc::AT_SYMLINK_NOFOLLOW == 0)?
            }
        };
        let pin = match (
            self.sandbox()
                .pin(self.at(&named), follow, Access::Write)
                .map_err(Failure::from),
            object,
        ) {
            (Err(Failure::Os(Errno::ENOENT)), Object::Descriptor(_)) => {
                return Err(Errno::EBADF.into());
            }
            (pin, _) => pin?,
        };
        let stat = fstat(&pin)?;
        Ok((pin, stat))
    }

    /// Permission to write to `/dev/null` is not permission to change its mode or owner.
    fn pin_for_permissions(&self, object: Object) -> Result<(OwnedFd, FileStat), Failure> {
        let (pin, stat) = self.pin(object)?;
        if self.is_shared_device(&stat) {
            return Err(self.refuse_change(&pin, "the device is the whole machine's"));
        }
        Ok((pin, stat))
    }

    fn is_shared_device(&self, stat: &FileStat) -> bool {
        matches!(stat.st_mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK)
            && !self.owns_terminal(stat)
    }

    fn refuse_change(&self, pin: &OwnedFd, why: &str) -> Failure {
        self.refuse(
            Op::Write,
            readlink(&path_to(pin)).unwrap_or_default().display(),
            why,
        )
    }
}
