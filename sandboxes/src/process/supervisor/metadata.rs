//! Sizes, modes, owners, times and extended attributes. Each is changed on the object that was judged.

use std::ffi::{CString, c_int};

use nix::errno::Errno;
use nix::sys::stat::Mode;
use nix::sys::time::TimeSpec;

use super::reply::{Answer, DONE, Failure};
use super::request::{PathArguments, Request};
use crate::fs::Metadata;

/// The attributes that may be changed. The others are the system's: labels and capabilities.
const OWN_ATTRIBUTES: [&[u8]; 2] = [b"user.", b"system.posix_acl_"];
/// The kernel's bounds on an attribute's name and value.
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: u64 = 64 << 10;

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
        self.change(object, &Metadata::Length(length as i64))
    }

    pub fn change_mode(&self, object: Object, mode: u64) -> Answer {
        self.change(
            object,
            &Metadata::Mode(Mode::from_bits_truncate(mode as libc::mode_t)),
        )
    }

    pub fn change_owner(&self, object: Object, user: u64, group: u64) -> Answer {
        self.change(object, &Metadata::Owner(user as u32, group as u32))
    }

    pub fn change_times(&self, object: Object, times: Times) -> Answer {
        match self.change(object, &Metadata::Times(times)) {
            // `touch /dev/null` succeeds, and leaves the machine's device as it was.
            Err(Failure::Os(Errno::EPERM)) if times[1] == TimeSpec::UTIME_NOW => DONE,
            answer => answer,
        }
    }

    /// Sets an attribute to the `value` given by its address, length and flags, or removes it.
    pub fn change_attribute(
        &self,
        object: Object,
        name: u64,
        value: Option<(u64, u64, u64)>,
    ) -> Answer {
        let name = self.string(name, MAX_NAME_BYTES)?;
        if !OWN_ATTRIBUTES.iter().any(|prefix| name.starts_with(prefix)) {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let mut bytes = Vec::new();
        if let Some((address, length, _)) = value {
            if length > MAX_VALUE_BYTES {
                return Err(Errno::E2BIG.into());
            }
            bytes.resize(length as usize, 0);
            self.read(address, &mut bytes)?;
        }
        let name = CString::new(name).map_err(|_| Errno::EINVAL)?;
        let value = value.map(|(_, _, flags)| (bytes, flags as u32));
        self.change(object, &Metadata::Attribute(name, value))
    }

    /// Copies two timestamps from the caller. Each is seconds, and a fraction in units of `nanoseconds`.
    /// A null address means now.
    pub fn times(&self, address: u64, nanoseconds: i64) -> nix::Result<Times> {
        if address == 0 {
            return Ok([TimeSpec::UTIME_NOW; 2]);
        }
        let time = |seconds, parts: i64| TimeSpec::new(seconds, parts.saturating_mul(nanoseconds));
        let [a, b, c, d] = self.numbers(address)?;
        Ok([time(a, b), time(c, d)])
    }

    /// Copies two timestamps in whole seconds, as `utime` takes them.
    #[cfg(target_arch = "x86_64")]
    pub fn whole_seconds(&self, address: u64) -> nix::Result<Times> {
        match address {
            0 => self.times(0, 1),
            _ => Ok(self
                .numbers(address)?
                .map(|seconds| TimeSpec::new(seconds, 0))),
        }
    }

    fn change(&self, object: Object, change: &Metadata) -> Answer {
        let (named, follow) = match object {
            Object::Descriptor(fd) if (fd as c_int) < 0 => return Err(Errno::EBADF.into()),
            Object::Descriptor(fd) => (self.descriptor(fd), true),
            Object::At(path, flags) => self.absolute_path_with(
                path,
                flags,
                flags as c_int & libc::AT_SYMLINK_NOFOLLOW == 0,
            )?,
        };
        let changed = self.sandbox().set_metadata(self.at(&named), follow, change);
        match (changed.map_err(Failure::from), object) {
            (Err(Failure::Os(Errno::ENOENT)), Object::Descriptor(_)) => Err(Errno::EBADF.into()),
            (changed, _) => changed.and(DONE),
        }
    }
}
