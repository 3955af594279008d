//! Making and removing names in directories.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{FileStat, Mode, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use toolgate_policy::Access;

use toolgate_policy::grant::within;

use super::fault::{Bar, Expect, Fault};
use super::judge::{self, OUTSIDE, Terms, Zone};
use super::ledger::Turn;
use super::procfs::Descriptor;
use super::resolve::{self, Target};
use super::sys::{self, Kind};
use super::{At, Call, PathError, Sandbox, git};

pub(super) const SHELTER: Bar = Bar::Protected("a protected path leads through it");
pub(super) const FOUNDATION: Bar = Bar::Never("the sandbox stands on it");

/// A name in a pinned directory.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) dir: OwnedFd,
    /// The last name, with the caller's trailing slash if it had one.
    pub(super) name: PathBuf,
    /// The real path.
    pub(super) path: PathBuf,
}

impl Entry {
    pub(super) fn stat(&self) -> nix::Result<FileStat> {
        // With a trailing slash the kernel would follow a symlink here, which renaming does not.
        sys::stat_in(&self.dir, sys::as_path(sys::split(&self.path).1))
    }

    pub(super) fn barred(&self, expect: Expect) -> impl Fn(Bar) -> Fault {
        move |bar| bar.unless_futile(&self.path, Access::Write, expect)
    }
}

impl Sandbox {
    /// `mkdirat`.
    pub fn make_dir(&self, at: At<'_>, mode: Mode) -> Result<(), PathError> {
        self.make(at, Kind::Dir, |entry| {
            Ok(mkdirat(&entry.dir, &entry.name, mode)?)
        })
    }

    /// `symlinkat`.
    pub fn symlink(&self, target: &Path, at: At<'_>) -> Result<(), PathError> {
        self.make(at, Kind::Symlink, |entry| {
            Ok(symlinkat(target, &entry.dir, &entry.name)?)
        })
    }

    /// Judges a new FIFO or socket, and has `make` put it under that name in that directory.
    pub fn make_node(
        &self,
        at: At<'_>,
        make: impl FnOnce(BorrowedFd<'_>, &OsStr) -> io::Result<()>,
    ) -> Result<(), PathError> {
        self.make(at, Kind::Fifo, |entry| {
            make(entry.dir.as_fd(), entry.name.as_os_str())
        })
    }

    /// `unlinkat`.
    pub fn remove(&self, at: At<'_>, directory: bool) -> Result<(), PathError> {
        let call = &self.0;
        let (kind, flag) = match directory {
            true => (Kind::Dir, UnlinkatFlags::RemoveDir),
            false => (Kind::File, UnlinkatFlags::NoRemoveDir),
        };
        call.serve(at.caller, || {
            let _turn = call.take_turn();
            let entry = call.entry(
                at,
                if directory {
                    Errno::EINVAL
                } else {
                    Errno::EISDIR
                },
            )?;
            let judged = call
                .disposable(&entry.path, kind)
                .and_then(ordinary)
                .and_then(|zone| {
                    if directory && call.is_foundation(&entry.path) {
                        Err(FOUNDATION)
                    } else {
                        Ok(zone)
                    }
                });
            let zone = judged.map_err(|bar| {
                match entry.stat().map(|stat| Kind::of(&stat) == Kind::Dir) {
                    // `remove(3)` and its like try one call, then the other.
                    Ok(true) if !directory => Errno::EISDIR.into(),
                    Ok(false) if directory => Errno::ENOTDIR.into(),
                    _ => entry.barred(Expect::Present)(bar),
                }
            })?;
            if zone == Zone::Vacant {
                return Err(Errno::ENOENT.into());
            }
            unlinkat(&entry.dir, &entry.name, flag)?;
            call.note_removed(&entry.path, zone);
            if let (checkout, b".git") = sys::split(&entry.path) {
                call.guards
                    .former_checkouts
                    .lock()
                    .insert(checkout.to_owned());
            }
            Ok(())
        })
    }

    /// `linkat`.
    pub fn link(&self, from: At<'_>, follow: bool, to: At<'_>) -> Result<(), PathError> {
        let call = &self.0;
        call.serve(to.caller, || {
            let _turn = call.take_turn();
            let (source, kind) = call.link_source(from, follow)?;
            let entry = call.entry(to, Errno::EEXIST)?;
            let terms = call
                .admit(&entry.path, kind)
                .map_err(entry.barred(Expect::Absent))?;
            call.creating(&entry.path, || match terms.vetted {
                Some(_) if entry.stat().is_ok() => Err(Errno::EEXIST.into()),
                Some(role) => call.copy_vetted(&source, &entry.path, role),
                None => {
                    let flag = AtFlags::AT_SYMLINK_FOLLOW;
                    Ok(linkat(
                        AT_FDCWD,
                        &sys::fd_path(&source),
                        &entry.dir,
                        &entry.name,
                        flag,
                    )?)
                }
            })?;
            call.note_changed(&entry.path, terms.zone);
            Ok(())
        })
    }

    fn make(
        &self,
        at: At<'_>,
        kind: Kind,
        make: impl FnOnce(&Entry) -> io::Result<()>,
    ) -> Result<(), PathError> {
        let call = &self.0;
        call.serve(at.caller, || {
            let _turn = call.take_turn();
            let entry = call.entry(at, Errno::EEXIST)?;
            let zone = match call.admit(&entry.path, kind) {
                Ok(terms) => terms.zone,
                Err(Bar::Ungranted(_)) if kind == Kind::Dir && call.leads_to_grant(&entry.path) => {
                    Zone::Granted
                }
                Err(bar) => return Err(entry.barred(Expect::Absent)(bar)),
            };
            call.creating(&entry.path, || Ok(make(&entry)?))?;
            call.note_changed(&entry.path, zone);
            Ok(())
        })
    }
}

/// Devices and `/proc` can be written to, but their names stay.
pub(super) fn ordinary(zone: Zone) -> Result<Zone, Bar> {
    match zone {
        Zone::Device | Zone::Terminal | Zone::Proc => Err(OUTSIDE),
        zone => Ok(zone),
    }
}

impl Call {
    /// Waits until no other change is under way in this workspace.
    pub(super) fn take_turn(&self) -> Turn<'_> {
        self.session.ledger().take_turn(self.grant.can_change())
    }

    /// Pins the directory that holds the last name of `at`. If that name is `.` or `..`, fails with `no_name`.
    pub(super) fn entry(&self, at: At<'_>, no_name: Errno) -> Result<Entry, Fault> {
        let full = self.absolute(at)?;
        let spelling = sys::bytes(&full);
        let slashes = spelling
            .iter()
            .rev()
            .take_while(|byte| **byte == b'/')
            .count();
        let (trimmed, _) = spelling.split_at(spelling.len() - slashes);
        let (parent, name) = sys::split(sys::as_path(trimmed));
        if matches!(name, b"" | b"." | b"..") {
            return Err(no_name.into());
        }
        let name = sys::as_path(name);
        let (dir, parent) = self.pin_parent(parent, name, at)?;
        Ok(Entry {
            dir,
            name: if slashes > 0 {
                name.join("")
            } else {
                name.to_owned()
            },
            path: parent.join(name),
        })
    }

    fn pin_parent(
        &self,
        parent: &Path,
        name: &Path,
        at: At<'_>,
    ) -> Result<(OwnedFd, PathBuf), Fault> {
        if let Some(guess) = resolve::guess(parent) {
            match sys::pin_dir(&guess) {
                Err(Errno::ELOOP) => {}
                pinned => return Ok((pinned?, guess.into_owned())),
            }
            if let Some(caches) = self.caches_holding(&guess) {
                caches.unshare(&guess.join(name), false)?;
            }
        }
        let real = match resolve::resolve(parent, true, at.caller)? {
            Target::Path(path) => path,
            Target::Descriptor(link) => Descriptor::pin(link)?.path.ok_or(Errno::ENOTDIR)?,
        };
        Ok((sys::pin_dir(&real)?, real))
    }

    /// Judges putting an object of this kind at `path`.
    pub(super) fn admit(&self, path: &Path, kind: Kind) -> Result<Terms, Bar> {
        let terms = self.writable(path, kind)?;
        ordinary(terms.zone)?;
        self.check_kind(path, kind, terms).map(|()| terms)
    }

    pub(super) fn check_kind(&self, path: &Path, kind: Kind, terms: Terms) -> Result<(), Bar> {
        if let Some(role) = terms.vetted
            && kind != Kind::File
        {
            return Err(role.bar());
        }
        let is_exempt =
            || terms.zone == Zone::Scratch || self.grant.lifted().any(|(named, _)| named == path);
        if kind == Kind::Symlink
            && (git::nests_git_dirs(path) || (self.shelters(path) && !is_exempt()))
        {
            return Err(SHELTER);
        }
        Ok(())
    }

    /// Judges removing `path`, or moving it away.
    pub(super) fn disposable(&self, path: &Path, kind: Kind) -> Result<Zone, Bar> {
        let terms = self.writable(path, kind)?;
        match terms.vetted {
            Some(role) if !self.is_inert(path, role) => Err(role.bar()),
            _ => self.keep_credentials(path).map(|()| terms.zone),
        }
    }

    /// Judges changing the mode, times or length of `path`.
    pub(super) fn adjustable(&self, path: &Path, kind: Kind) -> Result<Zone, Bar> {
        match self.writable(path, kind)? {
            // `git init` tries a mode on it.
            Terms {
                vetted: Some(git::Role::Config | git::Role::Lock),
                ..
            } => self.disposable(path, kind),
            Terms {
                vetted: Some(role), ..
            } => Err(role.bar()),
            Terms { zone, .. } => self.keep_credentials(path).map(|()| zone),
        }
    }

    /// Runs `make`, which puts something new at the judged `path`, with the bookkeeping that this needs.
    pub(super) fn creating<T>(
        &self,
        path: &Path,
        make: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.before_making(path)?;
        if judge::shared_entry(path) == Some(path) {
            self.session.ledger().claim(path, make)
        } else {
            make()
        }
    }

    /// Whether `dir` must exist before a path that is granted for writing can.
    fn leads_to_grant(&self, dir: &Path) -> bool {
        self.grant
            .write
            .iter()
            .any(|pattern| within(pattern.root(), dir))
    }

    /// Pins what is to get a second name. Whatever the new name allows, the old one must allow too.
    fn link_source(&self, from: At<'_>, follow: bool) -> Result<(OwnedFd, Kind), Fault> {
        let (pin, path) = match resolve::resolve(&self.absolute(from)?, follow, from.caller)? {
            Target::Path(path) => (sys::pin(&path)?, path),
            Target::Descriptor(link) => match Descriptor::pin(link)? {
                Descriptor {
                    pin,
                    path: Some(path),
                    ..
                } => (pin, path),
                unnamed if unnamed.stat.st_nlink == 0 && unnamed.is_held_for(Access::Write) => {
                    return Ok((unnamed.pin, Kind::File));
                }
                unlinked => return Err(unlinked.not_held(Access::Write)),
            },
        };
        let stat = fstat(&pin)?;
        let kind = Kind::of(&stat);
        if kind == Kind::Dir {
            return Err(Errno::EPERM.into());
        }
        self.readable(&path, kind)
            .map_err(|bar| bar.at(&path, Access::Read))?;
        let movable = match self.writable(&path, kind) {
            Ok(Terms {
                vetted: Some(git::Role::Lock),
                ..
            }) => self.disposable(&path, kind),
            _ => self.allow(&path, kind, Access::Write),
        };
        match movable
            .and_then(ordinary)
            .and_then(|zone| self.keep_credentials(&path).map(|()| zone))
        {
            Ok(zone) => self.check_object(zone, &path, &stat, Access::Write)?,
            // Programs that link to save a copy take this as their cue to make one.
            Err(Bar::Ungranted(_)) if self.grant.can_change() => return Err(Errno::EXDEV.into()),
            Err(bar) => return Err(bar.at(&path, Access::Write)),
        }
        Ok((pin, kind))
    }
}
