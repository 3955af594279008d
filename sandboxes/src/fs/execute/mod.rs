//! The last step of an operation that changes files, and the only code that does so for a call.
//!
//! It takes nothing but what `decide` approved, and tells an observer before and after. So no file
//! changes undecided or unobserved.

mod save;

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, renameat2};
use nix::sys::stat::{FchmodatFlags, fchmodat, fstat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, UnlinkatFlags, fchownat, truncate, unlinkat};
use rustix::fs::{AtFlags, Timespec, Timestamps, XattrFlags, removexattr, setxattr, utimensat};

use super::decide::Approved;
use super::facts::{Metadata, Operation, Plan, Vetted};
use crate::observer::Observer;
use crate::scratch::shared::{WorkspaceRecord, entry_of};
use crate::sys::{self, Kind};

/// Carries an operation out, and returns the file that it opened, if it opens one.
pub fn execute(
    approved: Approved<'_>,
    record: &WorkspaceRecord,
    observer: &dyn Observer,
) -> io::Result<Option<OwnedFd>> {
    let (plan, touches) = approved.into_parts();
    // An `O_TMPFILE` changes nothing until it is linked.
    let touches = if matches!(plan.operation, Operation::OpenTmpfile(..)) {
        &[]
    } else {
        touches.as_slice()
    };
    plan.linked
        .iter()
        .try_for_each(|linked| record.add_linked(linked))?;
    observer.before(touches)?;

    // The workspace owns an entry of `/tmp` by its inode, so an entry that gets a new inode must be
    // claimed again.
    let (target, mut other) = (plan.target.clone(), None);
    let is_new = match &plan.operation {
        Operation::Open(Some(_), ..) | Operation::SetMetadata(..) => plan.unshares,
        Operation::Remove(..) | Operation::Reserve(None) | Operation::OpenTmpfile(..) => {
            !plan.vetted.is_empty()
        }
        Operation::Rename(from, _, flags) if flags.contains(RenameFlags::RENAME_EXCHANGE) => {
            other = Some(from.path.clone());
            true
        }
        _ => true,
    };
    let is_entry = |path: &Path| is_new && entry_of(path) == Some(path);
    let outcome = if is_entry(&target) {
        record.claim(&target, || perform(plan))
    } else {
        perform(plan)
    };
    if let Some(other) = other.filter(|other| outcome.is_ok() && is_entry(other)) {
        record.claim(&other, || io::Result::Ok(()))?;
    }
    observer.after(touches, outcome.is_ok());
    outcome
}

fn perform(plan: Plan<'_>) -> io::Result<Option<OwnedFd>> {
    let target = plan.target.as_path();
    for Vetted { path, bytes, mode } in &plan.vetted {
        sys::replace(path, *mode, |file| file.write_all(bytes))?;
    }
    match plan.operation {
        Operation::Open(Some(pin), flags, _) if plan.unshares => {
            return save::unshare(target, &pin, flags).map(Some);
        }
        Operation::Open(Some(pin), flags, _) => return Ok(Some(sys::reopen(pin, flags)?)),
        // Without `O_EXCL`, a file that another program created after the check would be opened.
        Operation::Open(None, flags, mode) => {
            return Ok(Some(sys::open(target, flags | OFlag::O_EXCL, mode)?));
        }
        Operation::OpenTmpfile(flags, mode) => return Ok(Some(sys::open(target, flags, mode)?)),
        Operation::Reserve(Some(mode)) => drop(sys::open(
            target,
            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL,
            mode,
        )?),
        Operation::Reserve(None) | Operation::StoreOnly => {}
        Operation::Make(entry, make) => make(entry.dir.as_fd(), entry.name.as_os_str())?,
        Operation::Remove(entry, Kind::Dir) => {
            unlinkat(&entry.dir, &entry.name, UnlinkatFlags::RemoveDir)?
        }
        Operation::Remove(entry, _) => {
            unlinkat(&entry.dir, &entry.name, UnlinkatFlags::NoRemoveDir)?
        }
        Operation::Rename(from, to, flags) => {
            renameat2(&from.dir, &from.name, &to.dir, &to.name, flags)?
        }
        Operation::SetMetadata(pin, change) if plan.unshares => {
            let needs = match change {
                Metadata::Length(_) => OFlag::O_WRONLY,
                _ => OFlag::O_RDONLY,
            };
            set_metadata(&save::unshare(target, &pin, needs)?, &change)?
        }
        Operation::SetMetadata(pin, change) => set_metadata(&pin, &change)?,
        Operation::Save(seen, content) => save::save(target, seen, content, plan.unshares)?,
    }
    Ok(None)
}

/// Changes the very object that `pin` holds.
fn set_metadata(pin: &OwnedFd, change: &Metadata) -> io::Result<()> {
    let path = sys::fd_path(pin);
    match change {
        Metadata::Length(length) => truncate(&path, *length)?,
        Metadata::Mode(_) if Kind::of(&fstat(pin)?) == Kind::Symlink => {
            return Err(Errno::EOPNOTSUPP.into());
        }
        Metadata::Mode(mode) => fchmodat(AT_FDCWD, &path, *mode, FchmodatFlags::FollowSymlink)?,
        Metadata::Owner(user, group) => {
            let (user, group) = (Uid::from_raw(*user), Gid::from_raw(*group));
            fchownat(
                pin,
                "",
                Some(user),
                Some(group),
                nix::fcntl::AtFlags::AT_EMPTY_PATH,
            )?
        }
        Metadata::Times([accessed, modified]) => {
            let time = |time: &TimeSpec| Timespec {
                tv_sec: time.tv_sec(),
                tv_nsec: time.tv_nsec(),
            };
            let times = Timestamps {
                last_access: time(accessed),
                last_modification: time(modified),
            };
            utimensat(pin, "", &times, AtFlags::EMPTY_PATH)?
        }
        Metadata::Attribute(name, Some((value, flags))) => {
            setxattr(&path, name, value, XattrFlags::from_bits_retain(*flags))?
        }
        Metadata::Attribute(name, None) => removexattr(&path, name)?,
    }
    Ok(())
}
