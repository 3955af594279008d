//! From a caller's path to the object that an operation is about, with as few look-ups as will do.
//!
//! Most paths are spelled without a symlink, so each is first tried as it stands.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::{Base, within};

use super::caller::At;
use super::facts::Entry;
use super::procfs::{self, Descriptor};
use super::reader::Reader;
use super::resolve::{self, Lookup, Real};
use crate::fault::Fault;
use crate::scratch::caches::Caches;
use crate::sys::{self, Kind};

impl Reader {
    /// Applies `on_path` to the real path of `at`, trying first whether its spelling is that already.
    /// `on_path` must not follow symlinks, and must say `ELOOP` when it meets one.
    pub(super) fn reach<T>(
        &self,
        at: At<'_>,
        Lookup {
            follow,
            access,
            creates,
        }: Lookup,
        on_path: impl Fn(Real<'_>) -> Result<T, Fault>,
        on_descriptor: impl FnOnce(Descriptor) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let attempt = |real: Real<'_>| {
            let outcome = on_path(real);
            let Err(Fault::Refused(_)) = &outcome else {
                return outcome;
            };
            // A refusal is reported only if the operation could otherwise have succeeded. `ELOOP`
            // means that the path has a symlink, and must be resolved and judged again.
            let flags = if follow {
                OFlag::O_PATH
            } else {
                OFlag::O_PATH | OFlag::O_NOFOLLOW
            };
            match sys::open(real.path, flags, Mode::empty()) {
                Err(Errno::ENOENT) if creates && sys::is_dir(sys::split(real.path).0) => outcome,
                Err(errno @ (Errno::ELOOP | Errno::ENOENT | Errno::ENOTDIR)) => Err(errno.into()),
                _ => outcome,
            }
        };
        let full = resolve::absolute(at, self.workspace())?;
        if let Some(caller) = at.caller.filter(|_| follow)
            && let Some(number) = procfs::own_descriptor(&full, caller)
        {
            return on_descriptor(Descriptor::pin_own(full.to_path_buf(), number, caller)?);
        } else if let Some(spelled) = sys::normal(&full) {
            let caches = self.caches_holding(&spelled);
            match (attempt(spelled.as_ref().into()), access) {
                (Err(fault), Access::Read) if fault.is(Errno::ELOOP) => {}
                (Err(fault), Access::Write) if fault.is(Errno::ELOOP) => {
                    // The caches link to the host's files, and a write first replaces the link with
                    // a private file. The content is copied only if this call could read all of it.
                    if let Some((caches, original)) =
                        caches.and_then(|caches| Some((caches, caches.original(&spelled)?)))
                    {
                        caches.unshare(
                            &spelled,
                            self.0.planner.is_shown_whole(&original, Kind::File)?,
                        )?;
                    }
                }
                (Err(fault), Access::Read)
                    if fault.is(Errno::ENOENT)
                        && caches.is_some_and(|caches| caches.relink(&spelled)) => {}
                (outcome, _) => return outcome,
            }
        } else if !creates && resolve::is_missing(&full, follow) {
            return Err(Errno::ENOENT.into());
        }
        match resolve::resolve(&full, follow, at.caller, self.workspace())? {
            resolved if resolved.is_descriptor => on_descriptor(Descriptor::pin(resolved.path)?),
            resolved => attempt(resolved.real()),
        }
    }

    /// Pins the existing object that `at` leads to, and hands it to `then`: with its real path, or
    /// with none if it is a pipe or an unlinked file that the command holds for `access` already.
    pub(super) fn reach_pinned<T>(
        &self,
        at: At<'_>,
        follow: bool,
        access: Access,
        then: impl Fn(Option<Real<'_>>, OwnedFd, &FileStat) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let demands_dir = resolve::demands_dir(at.path);
        let follow = follow || demands_dir;
        let on_path = |real: Real<'_>| {
            let pin = sys::pin(real.path)?;
            let stat = fstat(&pin)?;
            match Kind::of(&stat) {
                Kind::Symlink if follow => Err(Errno::ELOOP.into()),
                kind if demands_dir && kind != Kind::Dir => Err(Errno::ENOTDIR.into()),
                _ => then(Some(real), pin, &stat),
            }
        };
        let on_descriptor = |descriptor: Descriptor| {
            let is_nameless = descriptor.stat.st_nlink == 0
                || matches!(Kind::of(&descriptor.stat), Kind::Fifo | Kind::Socket);
            let is_held = || descriptor.is_held_for(Access::Read) || descriptor.is_held_for(access);
            match &descriptor.path {
                None if !(is_nameless && is_held()) => Err(descriptor.not_held(access)),
                path => then(
                    path.as_deref().map(Real::from),
                    descriptor.pin,
                    &descriptor.stat,
                ),
            }
        };
        self.reach(
            at,
            Lookup {
                follow,
                access,
                creates: false,
            },
            on_path,
            on_descriptor,
        )
    }

    /// The caches, if `path` is spelled as one in them and this call may write them.
    pub(super) fn caches_holding(&self, path: &Path) -> Option<&Caches> {
        let caches = self.0.planner.session.scratch.caches();
        caches.filter(|caches| self.grant().base == Base::Workspace && within(path, caches.root()))
    }

    /// Pins the directory that holds the last name of `at`. If that name is `.` or `..`, fails with `no_name`.
    pub(super) fn entry(&self, at: At<'_>, no_name: Errno) -> Result<Entry, Fault> {
        let full = resolve::absolute(at, self.workspace())?;
        let spelling = sys::bytes(&full);
        let slashes = spelling
            .iter()
            .rev()
            .take_while(|byte| **byte == b'/')
            .count();
        let (parent, name) =
            sys::split(sys::as_path(spelling.split_at(spelling.len() - slashes).0));
        if matches!(name, b"" | b"." | b"..") {
            if !name.is_empty() {
                sys::pin_dir(&resolve::resolve(parent, true, at.caller, self.workspace())?.path)?;
            }
            return Err(no_name.into());
        }
        let name = sys::as_path(name);
        let entry = |dir: &Path| {
            Ok(Entry {
                dir: sys::pin_dir(dir)?,
                name: if slashes > 0 {
                    name.join("")
                } else {
                    name.to_owned()
                },
                path: dir.join(name),
            })
        };
        if let Some(spelled) = sys::normal(parent) {
            match entry(&spelled) {
                Err(Errno::ELOOP) => {}
                entry => return Ok(entry?),
            }
            // The parent may be a link to the host's cache, which a change must not follow.
            if let Some(caches) = self.caches_holding(&spelled) {
                caches.unshare(&spelled.join(name), false)?;
            }
        }
        let dir = match resolve::resolve(parent, true, at.caller, self.workspace())? {
            resolved if resolved.is_descriptor => {
                Descriptor::pin(resolved.path)?.path.ok_or(Errno::ENOTDIR)?
            }
            resolved => resolved.path,
        };
        Ok(entry(&dir)?)
    }
}
