//! Turns each request that changes files into a plan. One that would fail anyway fails here.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{FileStat, Mode, mkdirat};
use nix::unistd::linkat;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::GIT_CONFIG;

use super::objects::{Planner, Surroundings};
use crate::content::Writing;
use crate::fault::{Cause, Fault};
use crate::fs::decide;
use crate::fs::facts::{Effect, Entry, Maker, Metadata, Object, Operation, Place, Plan};
use crate::fs::resolve::Real;
use crate::sys::{self, Kind};

const SET_ID: Cause = Cause::never("set-user-id and set-group-id files cannot be made");
const HIDES: Cause = Cause::never("a protected path leads through it, so it must stay readable");

/// The existing object of a new hard link.
#[derive(Debug)]
pub struct Source<'a> {
    pub pin: OwnedFd,
    pub stat: FileStat,
    /// `None` for an `O_TMPFILE`.
    pub path: Option<&'a Path>,
}

/// A change to the empty file or folder that stands for a draft on the host. A placeholder never
/// holds a byte that a command chose.
#[derive(Clone, Copy, Debug)]
pub enum Placeholder {
    File(Mode),
    Dir,
    Length(i64),
    Mode(Mode),
    Gone,
}

impl Entry {
    /// What is there now. With a trailing slash the kernel would follow a symlink here, which renaming does not.
    pub fn find(&self) -> nix::Result<Option<FileStat>> {
        match sys::stat_in(&self.dir, sys::as_path(sys::split(&self.path).1)) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }
}

impl Planner {
    /// Opening `object` for writing. `found` is what is there, pinned.
    pub fn open(
        &self,
        object: Object,
        found: Option<(OwnedFd, FileStat)>,
        flags: OFlag,
        mode: Mode,
    ) -> Result<Plan<'static>, Fault> {
        let is_draft = object
            .vetting
            .is_some_and(|vetting| vetting.writing != Writing::Lock);
        let (pin, stat) = found.unzip();
        let operation = match pin {
            _ if is_draft => Operation::Reserve(stat.is_none().then_some(mode)),
            pin => Operation::Open(pin, flags, mode),
        };
        let mut plan = Plan::new(&object.path, operation);
        refuse_set_id(&mut plan, &object, mode);
        if stat.is_some() && flags & OFlag::O_ACCMODE != OFlag::O_WRONLY {
            plan.add(object.clone(), Effect::Read);
        }
        match stat {
            Some(_) if is_draft => plan.add(object, Effect::Open),
            Some(stat) => self.add_in_place(&mut plan, object, &stat, Effect::Open)?,
            None => self.add_creation(&mut plan, object, Effect::Open)?,
        }
        Ok(plan)
    }

    /// Opening a file with no name in `dir`.
    pub fn open_tmpfile(
        &self,
        dir: &Path,
        flags: OFlag,
        mode: Mode,
    ) -> Result<Plan<'static>, Fault> {
        sys::pin_dir(dir)?;
        let mut plan = Plan::new(dir, Operation::OpenTmpfile(flags, mode));
        let object = self.target(dir.join("unnamed").as_path().into(), Kind::File, None)?;
        refuse_set_id(&mut plan, &object, mode);
        plan.add(object, Effect::Create);
        Ok(plan)
    }

    /// Making a directory, a FIFO or a socket.
    pub fn make<'a>(&self, entry: Entry, kind: Kind, make: Maker<'a>) -> Result<Plan<'a>, Fault> {
        let object = self.new_object(&entry, kind)?;
        let mut plan = Plan::new(&object.path, Operation::Make(entry, make));
        self.add_creation(&mut plan, object, Effect::Create)?;
        Ok(plan)
    }

    pub fn remove(&self, entry: Entry, directory: bool) -> Result<Plan<'static>, Fault> {
        let stat = entry.find()?.ok_or(Errno::ENOENT)?;
        let kind = Kind::of(&stat);
        // `remove(3)` tries `unlink` and then `rmdir`, and needs these errors to do so.
        match (directory, kind == Kind::Dir) {
            (false, true) => return Err(Errno::EISDIR.into()),
            (true, false) => return Err(Errno::ENOTDIR.into()),
            _ => {}
        }
        let object = self.target(entry.path.as_path().into(), kind, Some(&stat))?;
        if object.is_written(Writing::Portable) {
            self.removed
                .lock()
                .entry(entry.path.clone())
                .or_insert(sys::read(&entry.path)?.unwrap_or_default());
        }
        let mut plan = Plan::new(&object.path, Operation::Remove(entry, kind));
        plan.add(object, Effect::Remove);
        Ok(plan)
    }

    /// Giving `source` a second name. Whatever the new name allows, the old one must allow too.
    pub fn link(
        &self,
        Source { pin, stat, path }: Source<'_>,
        entry: Entry,
    ) -> Result<Plan<'static>, Fault> {
        let kind = Kind::of(&stat);
        if kind == Kind::Dir {
            return Err(Errno::EPERM.into());
        }
        let mut plan = Plan::new(&entry.path, Operation::StoreOnly);
        if let Some(path) = path {
            let source = self.target(path.into(), kind, Some(&stat))?;
            let is_only_read = matches!(
                decide::write(&self.grant, &source),
                Err(Cause::Ungranted(_))
            ) || source.is_written(Writing::Portable);
            // On `EXDEV`, programs that link only to save space make a copy instead.
            if (is_only_read || self.crosses_state(path, &entry.path))
                && self.grant.can_change()
                && decide::direct_access(&self.grant, &source, Access::Read).is_ok()
            {
                return Err(Errno::EXDEV.into());
            }
            plan.add(source.clone(), Effect::Read);
            plan.add(source, Effect::Link);
            self.hard_links.note(&stat, path);
        }
        let object = self.new_object(&entry, kind)?;
        if object.vetting.is_some() && kind == Kind::File {
            self.add_store(
                &mut plan,
                object,
                &sys::read_pinned(&pin)?,
                sys::mode_of(&stat),
            )?;
            return Ok(plan);
        }
        self.hard_links.note(&stat, &entry.path);
        self.add_creation(&mut plan, object, Effect::Create)?;
        if kind == Kind::Symlink {
            self.add_symlink(
                &mut plan,
                &entry.path,
                Path::new(&nix::fcntl::readlinkat(&pin, "")?),
                None,
            )?;
        }
        let link = move |dir: std::os::fd::BorrowedFd<'_>, name: &std::ffi::OsStr| {
            Ok(linkat(
                AT_FDCWD,
                &sys::fd_path(&pin),
                dir,
                name,
                AtFlags::AT_SYMLINK_FOLLOW,
            )?)
        };
        plan.operation = Operation::Make(entry, Box::new(link));
        Ok(plan)
    }

    /// Changing the metadata or the length of the pinned object at a real path.
    pub fn set_metadata(
        &self,
        real: Real<'_>,
        pin: OwnedFd,
        stat: &FileStat,
        change: &Metadata,
    ) -> Result<Plan<'static>, Fault> {
        let object = self.target(real, Kind::of(stat), Some(stat))?;
        let mut plan = Plan::new(real.path, Operation::SetMetadata(pin, change.clone()));
        // On a directory these bits only choose the group of what is made in it.
        if let (Metadata::Mode(mode), false) = (change, object.kind == Kind::Dir) {
            refuse_set_id(&mut plan, &object, *mode);
        }
        let is_searched = object.kind == Kind::Dir && !self.is_scratch(&object);
        if is_searched
            && (object.leads_to_protected || object.holds_sandbox_root)
            && locks_owner_out(change)
        {
            plan.add(object.clone(), Effect::Forbidden(HIDES));
        }
        let flipped = |mode: Mode| mode ^ sys::mode_of(stat);
        let is_config = object.vetting.is_some_and(|it| it.why == GIT_CONFIG);
        let effect = match *change {
            Metadata::Length(_) => Effect::Rewrite,
            Metadata::Mode(mode) if flipped(mode).is_empty() => Effect::SetHarmlessMetadata,
            // `git init` flips this bit on its configuration as a test. If that failed, it would
            // set `core.fileMode = false`.
            Metadata::Mode(mode) if is_config && flipped(mode) == Mode::S_IXUSR => {
                Effect::SetHarmlessMetadata
            }
            Metadata::Times(_) if is_config => Effect::SetHarmlessMetadata,
            Metadata::Owner(user, group)
                if [stat.st_uid, u32::MAX].contains(&user)
                    && [stat.st_gid, u32::MAX].contains(&group) =>
            {
                Effect::SetHarmlessMetadata
            }
            _ => Effect::SetMetadata,
        };
        self.add_in_place(&mut plan, object, stat, effect)?;
        Ok(plan)
    }

    /// Changing the metadata of a pipe or an unlinked file, which the command has open already.
    pub fn set_metadata_of_nameless(&self, pin: OwnedFd, change: &Metadata) -> Plan<'static> {
        let object = Object::plain(Path::new("a file with no name"), Kind::File, Place::Temp);
        let mut plan = Plan::new(&object.path, Operation::SetMetadata(pin, change.clone()));
        if let Metadata::Mode(mode) = change {
            refuse_set_id(&mut plan, &object, *mode);
        }
        plan
    }

    /// Giving the file at a real path new content, whole. `seen` is the file as the caller found it.
    pub fn save<'a>(
        &self,
        path: &Path,
        seen: Option<&'a std::fs::Metadata>,
        content: &'a [u8],
    ) -> Result<Plan<'a>, Fault> {
        let found = sys::find(path)?;
        if found.as_ref().map(Kind::of) != seen.map(|_| Kind::File) {
            return Err(Errno::EEXIST.into());
        }
        let mut object = self.target(path.into(), Kind::File, found.as_ref())?;
        let mut plan = Plan::new(path, Operation::Save(seen, content));
        if object.is_written(Writing::Portable) {
            let old = sys::read(path)?.unwrap_or_default();
            match self.vet(Surroundings::CURRENT, &object, &old, content)? {
                Ok(_) => object.vetting = None,
                Err(cause) => plan.add(object.clone(), Effect::Forbidden(cause)),
            }
        }
        match found {
            Some(stat) => {
                refuse_set_id(&mut plan, &object, sys::mode_of(&stat));
                self.add_in_place(&mut plan, object, &stat, Effect::Rewrite)?;
            }
            None => self.add_creation(&mut plan, object, Effect::Create)?,
        }
        Ok(plan)
    }

    /// Storing what a command wrote in a draft of the file at a real path.
    pub fn store(&self, path: &Path, written: &[u8], mode: Mode) -> Result<Plan<'static>, Fault> {
        let mut plan = Plan::new(path, Operation::StoreOnly);
        let object = self.target(path.into(), Kind::File, Some(&sys::stat(path)?))?;
        self.add_store(&mut plan, object, written, mode)?;
        Ok(plan)
    }

    /// The content that a vetted file had when the call removed it.
    pub fn removed(&self, path: &Path) -> Option<Vec<u8>> {
        self.removed.lock().get(path).cloned()
    }

    /// Making, adjusting or removing a draft's placeholder. The caller knows that what is there is one.
    pub fn placeholder(
        &self,
        entry: Entry,
        placeholder: Placeholder,
    ) -> Result<Plan<'static>, Fault> {
        let (path, stat) = (entry.path.clone(), entry.find()?);
        let kind = match placeholder {
            Placeholder::Dir => Kind::Dir,
            _ => stat.as_ref().map_or(Kind::File, Kind::of),
        };
        let operation = match placeholder {
            Placeholder::File(mode) => {
                Operation::Reserve(Some(mode & Mode::from_bits_truncate(0o666) | Mode::S_IWUSR))
            }
            Placeholder::Dir => Operation::Make(
                entry,
                Box::new(|dir, name| Ok(mkdirat(dir, name, Mode::from_bits_truncate(0o777))?)),
            ),
            Placeholder::Length(length) => {
                Operation::SetMetadata(sys::pin(&path)?, Metadata::Length(length))
            }
            Placeholder::Mode(mode) => {
                Operation::SetMetadata(sys::pin(&path)?, Metadata::Mode(mode))
            }
            Placeholder::Gone => Operation::Remove(entry, kind),
        };
        let mut plan = Plan::new(&path, operation);
        plan.add(
            self.target(path.as_path().into(), kind, stat.as_ref())?,
            Effect::Placeholder,
        );
        Ok(plan)
    }

    /// The facts for a name that must not be taken yet.
    pub(super) fn new_object(&self, entry: &Entry, kind: Kind) -> Result<Object, Fault> {
        if entry.find()?.is_some() {
            return Err(Errno::EEXIST.into());
        }
        self.target(entry.path.as_path().into(), kind, None)
    }
}

/// Whether a directory could not be searched after this change.
fn locks_owner_out(change: &Metadata) -> bool {
    match change {
        Metadata::Mode(mode) => !mode.contains(Mode::S_IRUSR | Mode::S_IXUSR),
        // An access control list sets the mode too. Byte 6 of the attribute has the owner's rights.
        Metadata::Attribute(name, Some((list, _)))
            if name.as_bytes() == b"system.posix_acl_access" =>
        {
            list.get(6).is_some_and(|rights| rights & 0o5 != 0o5)
        }
        _ => false,
    }
}

fn refuse_set_id(plan: &mut Plan<'_>, object: &Object, mode: Mode) {
    if mode.intersects(Mode::S_ISUID | Mode::S_ISGID) {
        plan.add(object.clone(), Effect::Forbidden(SET_ID));
    }
}
