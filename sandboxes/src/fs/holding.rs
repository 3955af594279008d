//! Operations on drafts. Each takes over where the operation on the real path would be refused.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, readlink};
use nix::sys::stat::{FileStat, Mode, fchmod, fstat};
use toolgate_policy::Access;

use super::caller::Caller;
use super::decide;
use super::drafts::{Deferral, Version, open_copy, reopen_draft};
use super::facts::{Entry, Metadata, Object, Opened};
use super::plan::Placeholder;
use super::reader::access_of;
use super::sandbox::Sandbox;
use crate::content::git;
use crate::fault::Fault;
use crate::sys::{self, Kind};

const REPLACE: OFlag = OFlag::O_WRONLY.union(OFlag::O_CREAT).union(OFlag::O_TRUNC);

impl Sandbox {
    /// Says what becomes of the changes that would be refused. Call it before the first operation.
    pub fn defer(&self, deferral: Deferral) {
        self.drafts.deferral.get_or_init(|| deferral);
    }

    /// The facts about what is at a real path now, or about something of this kind to be put there.
    pub(super) fn object_at(&self, path: &Path, kind: Kind) -> Result<Object, Fault> {
        let stat = sys::find(path)?;
        let kind = stat.as_ref().map_or(kind, Kind::of);
        self.planner().target(path.into(), kind, stat.as_ref())
    }

    fn may_hold(&self, path: &Path, kind: Kind) -> bool {
        let may_hold = |object| decide::may_hold(self.grant(), &object);
        self.drafts.holds() && self.object_at(path, kind).is_ok_and(may_hold)
    }

    /// Whether `fault` is a refusal, and a change to `path` can be held in its place.
    pub(super) fn holds(&self, fault: &Fault, path: &Path, kind: Kind) -> bool {
        matches!(fault, Fault::Refused(_)) && self.may_hold(path, kind)
    }

    /// Opens the call's own version of a real path, if it has one.
    pub(super) fn open_draft(
        &self,
        path: &Path,
        flags: OFlag,
        mode: Mode,
        caller: Option<&dyn Caller>,
    ) -> Result<Option<OwnedFd>, Fault> {
        if !self.drafts.any() {
            return Ok(None);
        }
        let (creates, writes) = (
            flags.contains(OFlag::O_CREAT),
            access_of(flags) == Access::Write,
        );
        let mut table = self.drafts.lock();
        if writes {
            table.checked_out.remove(path);
        }
        let may_be_cut = !writes && !table.checked_out.contains(path);
        let (ours, theirs) = match table.version(path) {
            None | Some(Version::Dir) => return Ok(None),
            Some(Version::Removed) if !creates && sys::is_dir(path) => return Ok(None),
            Some(Version::Removed) if creates => {
                open_copy(b"", mode_in_place_of(path, mode), flags)?
            }
            // git has seen from `access` that its configuration exists, and would die on `ENOENT`.
            Some(Version::Removed) if !writes && self.is_dispensable_config(path) => {
                open_copy(b"", Mode::S_IRUSR | Mode::S_IWUSR, flags)?
            }
            Some(Version::Removed) => return Err(Errno::ENOENT.into()),
            Some(_) if creates && flags.contains(OFlag::O_EXCL) => return Err(Errno::EEXIST.into()),
            Some(Version::Symlink(_)) => return Err(Errno::ENOENT.into()),
            Some(_) if flags.contains(OFlag::O_DIRECTORY) => return Err(Errno::ENOTDIR.into()),
            Some(Version::Open(ours, _)) => return Ok(Some(reopen_draft(ours, flags)?)),
            Some(Version::File(bytes, _)) if may_be_cut && self.would_cut(path, bytes, caller) => {
                return Ok(None);
            }
            Some(Version::File(bytes, mode)) => open_copy(bytes, *mode, flags)?,
        };
        drop(table);
        self.note_copy(&ours, path)?;
        if writes {
            self.drafts.check_room()?;
            self.drafts.set(path, Version::Open(ours, None), None)?;
        }
        Ok(Some(theirs))
    }

    /// Whether git can go on without the configuration at `path`. Without a filter it would commit what that encrypts.
    fn is_dispensable_config(&self, path: &Path) -> bool {
        let top = sys::bytes(path).strip_suffix(b"/.git/config");
        top.is_some_and(|top| !self.has_own_filter(sys::as_path(top)))
    }

    /// Whether git would misread this draft. It reads only as many bytes as `stat` reports for the
    /// real file, and would commit a part of `bytes`.
    fn would_cut(&self, path: &Path, bytes: &[u8], caller: Option<&dyn Caller>) -> bool {
        let differs =
            sys::stat(path).is_ok_and(|stat| stat.st_size.unsigned_abs() != bytes.len() as u64);
        differs && !git::is_git_dir(sys::split(path).0) && caller.is_some_and(Caller::is_git)
    }

    /// Starts a draft of the file at a real path, from what the call reads there. `made` is its placeholder.
    pub(super) fn start_draft(
        &self,
        path: &Path,
        flags: OFlag,
        made: Option<FileStat>,
        mode: Mode,
    ) -> Result<OwnedFd, Fault> {
        let (content, mode) = match made {
            // The placeholder's mode has the umask applied, but no execute bits. Those are allowed
            // wherever read bits are.
            Some(made) => {
                let masked = made.st_mode & 0o666;
                (
                    Vec::new(),
                    Mode::from_bits_truncate(masked | (mode.bits() & (masked >> 2) & 0o111)),
                )
            }
            None if flags.contains(OFlag::O_TRUNC) => (Vec::new(), sys::mode_of(&sys::stat(path)?)),
            None => (self.content_shown(path)?, sys::mode_of(&sys::stat(path)?)),
        };
        let (ours, theirs) = open_copy(&content, mode, flags)?;
        self.note_copy(&ours, path)?;
        self.begin(path, Version::Open(ours, None), made)?;
        Ok(theirs)
    }

    fn begin(&self, path: &Path, version: Version, made: Option<FileStat>) -> Result<(), Fault> {
        if !self.drafts.any_within(path)
            && let Some(shown) = self.current_stand_in(path)
        {
            self.drafts.lock().stand_ins.insert(path.to_owned(), shown);
        }
        Ok(self.drafts.set(path, version, made)?)
    }

    /// From now on the call sees what the host has at `path`.
    fn drop_draft(&self, path: &Path) -> Result<(), Fault> {
        self.drafts.lock().forget(path);
        Ok(())
    }

    /// Opens a draft that will be held, with a placeholder if the path is new.
    pub(super) fn open_held(
        &self,
        path: &Path,
        flags: OFlag,
        mode: Mode,
    ) -> Result<OwnedFd, Fault> {
        self.drafts.check_room()?;
        let made = match sys::find(path)? {
            Some(_) => None,
            None => Some(self.set_placeholder(path, Placeholder::File(mode))?),
        };
        self.start_draft(path, flags, made, mode)
    }

    /// Makes a directory, or a symlink to `target`, by `real` or else as a draft.
    pub(super) fn make_or_hold(
        &self,
        path: &Path,
        target: Option<&Path>,
        real: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let version = target.map_or(Version::Dir, |target| Version::Symlink(target.to_owned()));
        if self.drafts.any() && matches!(self.drafts.lock().version(path), Some(Version::Removed)) {
            match (target, sys::is_dir(path)) {
                (None, true) => return self.drop_draft(path),
                (Some(_), _) if self.is_protected(path, Kind::Symlink) => {
                    return Ok(self.drafts.set(path, version, None)?);
                }
                _ => {}
            }
        }
        let (kind, placeholder) = match target {
            Some(_) => (
                Kind::Symlink,
                Placeholder::File(Mode::S_IRUSR | Mode::S_IWUSR),
            ),
            None => (Kind::Dir, Placeholder::Dir),
        };
        match real() {
            Err(Fault::Refused(_)) if self.is_protected(path, kind) => {
                self.drafts.check_room()?;
                let made = self.set_placeholder(path, placeholder)?;
                Ok(self.drafts.set(path, version, Some(made))?)
            }
            done => done,
        }
    }

    /// Whether creating something of this kind at `path` is refused only for its name, and can be
    /// held. A symlink in place of an ancestor of a protected or denied path cannot.
    fn is_protected(&self, path: &Path, kind: Kind) -> bool {
        let is_held = |object: Object| {
            decide::write(self.grant(), &object).is_err()
                && !(kind == Kind::Symlink && self.grant().leads_to_protected(path, object.case))
        };
        self.may_hold(path, kind)
            && self
                .planner()
                .target(path.into(), kind, None)
                .is_ok_and(is_held)
    }

    pub(super) fn remove_or_hold(&self, entry: Entry, directory: bool) -> Result<(), Fault> {
        let path = entry.path.clone();
        if self.drafts.any() {
            let table = self.drafts.lock();
            match (table.version(&path), directory) {
                // `stat` still shows the real file, so the command removes it a second time.
                (Some(Version::Removed), _) => return Ok(()),
                (Some(Version::Dir), false) => return Err(Errno::EISDIR.into()),
                (Some(Version::Dir), true) | (None, _) | (_, false) => {}
                (Some(_), true) => return Err(Errno::ENOTDIR.into()),
            }
            let is_new = table
                .all
                .get(&path)
                .is_some_and(|draft| draft.base.is_none());
            drop(table);
            if is_new {
                self.remove_placeholder(&path)?;
                return self.drop_draft(&path);
            }
        }
        match self
            .planner()
            .remove(entry, directory)
            .and_then(|plan| self.run(plan))
        {
            Ok(_) if self.drafts.any() => return self.drop_draft(&path),
            Err(fault)
                if (fault.is(Errno::ENOTEMPTY) && self.drafts.holds())
                    || self.holds(&fault, &path, Kind::File) => {}
            done => return done.map(drop),
        }
        if directory && !self.drafts.lock().has_emptied(&path) {
            return Err(Errno::ENOTEMPTY.into());
        }
        self.drafts.check_room()?;
        self.begin(&path, Version::Removed, None)
    }

    pub(super) fn rename_or_hold(
        &self,
        from: Entry,
        to: Entry,
        flags: RenameFlags,
    ) -> Result<(), Fault> {
        let (old, new) = (from.path.clone(), to.path.clone());
        let mut refusal = None;
        // `stat` still shows a directory whose removal is held, so `mv` would go into it in place of taking its name.
        if self.drafts.any()
            && matches!(
                self.drafts.lock().version(sys::split(&new).0),
                Some(Version::Removed)
            )
        {
            return Err(Errno::ENOENT.into());
        }
        if !self.drafts.any_within(&old) && !self.drafts.any_within(&new) {
            match self.run(self.planner().rename(from, to, flags)?) {
                Err(Fault::Refused(refused)) if self.drafts.holds() => refusal = Some(refused),
                done => return done.map(drop),
            }
        }
        let exists = |path: &Path| match self.drafts.lock().version(path) {
            Some(version) => !matches!(version, Version::Removed),
            None => sys::stat(path).is_ok(),
        };
        match (exists(&old), exists(&new)) {
            (false, _) => return Err(Errno::ENOENT.into()),
            (_, true) if flags.contains(RenameFlags::RENAME_NOREPLACE) => {
                return Err(Errno::EEXIST.into());
            }
            _ if old == new => return Ok(()),
            _ => {}
        }
        let is_dir = sys::is_dir(&old);
        if let Some(refused) = refusal {
            let ends = if is_dir {
                [&refused.path; 2]
            } else {
                [&old, &new]
            };
            if !ends.iter().any(|path| self.may_hold(path, Kind::File)) {
                return Err(refused.into());
            }
        }
        // The move is done by copying. A file with secrets is refused, or its stand-in would be
        // copied and the real file removed.
        let inner = if is_dir { sys::tree(&old)? } else { Vec::new() };
        for path in inner
            .into_iter()
            .map(|(inner, _)| old.join(inner))
            .chain([old.clone()])
        {
            if self.placeholder(&path).is_none() {
                self.check_movable(&path)?;
            }
        }
        // On `EXDEV`, `mv` copies and removes file by file.
        if is_dir || flags.contains(RenameFlags::RENAME_EXCHANGE) {
            return Err(Errno::EXDEV.into());
        }
        self.copy(&old, &new, exists(&new))?;
        self.remove_or_hold(self.entry(old.as_path().into(), Errno::EBUSY)?, false)
    }

    fn check_movable(&self, path: &Path) -> Result<(), Fault> {
        let object = self.object_at(path, Kind::File)?;
        decide::movable(self.grant(), &object).map_err(|cause| cause.at(path, Access::Write).into())
    }

    /// Puts the call's version of the file or symlink at `old` at `new`.
    fn copy(&self, old: &Path, new: &Path, replaces: bool) -> Result<(), Fault> {
        let target = match self.drafts.lock().version(old) {
            Some(Version::Symlink(target)) => Some(target.clone()),
            Some(_) => None,
            None => readlink(old).ok().map(PathBuf::from),
        };
        let entry = || self.entry(new.into(), Errno::EBUSY);
        let is_file = sys::stat(new).is_ok_and(|stat| Kind::of(&stat) == Kind::File);
        if replaces && !(target.is_none() && is_file && self.may_hold(new, Kind::File)) {
            self.remove_or_hold(entry()?, false)?;
        }
        if let Some(target) = target {
            let real = || {
                self.run(self.planner().symlink(&target, entry()?)?)
                    .map(drop)
            };
            return self.make_or_hold(new, Some(&target), real);
        }
        let Opened::File(source) = self.read_own(old.into(), OFlag::O_NONBLOCK, None)? else {
            return Err(Errno::EXDEV.into());
        };
        let stat = fstat(&source)?;
        let mode = sys::mode_of(&stat) & Mode::from_bits_truncate(0o777);
        match (
            Kind::of(&stat),
            self.open_to_write(new.into(), REPLACE, mode, None)?,
        ) {
            (Kind::File, Opened::File(copy)) => {
                fchmod(&copy, mode)?;
                Ok(io::copy(&mut File::from(source), &mut File::from(copy)).map(drop)?)
            }
            _ => Err(Errno::EXDEV.into()),
        }
    }

    /// Writes a whole file as a draft.
    pub(super) fn save_draft(&self, path: &Path, content: &[u8]) -> Result<(), Fault> {
        match self.open_to_write(path.into(), REPLACE, Mode::from_bits_truncate(0o666), None)? {
            Opened::File(file) => Ok(File::from(file).write_all(content)?),
            Opened::Fifo(_) => Err(Errno::EEXIST.into()),
        }
    }

    /// Changes a draft's mode or length. A draft has no owner, times or attributes of its own.
    pub(super) fn set_draft_metadata(
        &self,
        path: &Path,
        stat: &FileStat,
        change: &Metadata,
    ) -> Result<(), Fault> {
        let is_needed = match change {
            Metadata::Mode(mode) => *mode != sys::mode_of(stat) || self.drafts.any_within(path),
            change => matches!(change, Metadata::Length(_)),
        };
        if !is_needed || Kind::of(stat) != Kind::File {
            return Ok(());
        }
        let Opened::File(file) =
            self.open_to_write(path.into(), OFlag::O_WRONLY, Mode::empty(), None)?
        else {
            return Ok(());
        };
        self.run(self.planner().set_metadata_of_nameless(file, change))
            .map(drop)
    }
}

/// The mode for a file that is created where the call removed one. A program that removes a file to
/// rewrite it means to keep its mode, unless the execute bit differs.
fn mode_in_place_of(path: &Path, asked: Mode) -> Mode {
    let runs = |mode: Mode| mode.contains(Mode::S_IXUSR);
    let old = sys::stat(path)
        .ok()
        .filter(|stat| Kind::of(stat) == Kind::File);
    let old = old
        .map(|stat| sys::mode_of(&stat))
        .filter(|old| runs(*old) == runs(asked));
    old.unwrap_or(asked - Mode::S_IWGRP - Mode::S_IWOTH)
}
