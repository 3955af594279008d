//! The facts that depend on a file's bytes: how it is shown, and what may be stored in it.

use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::env_stem;
use toolgate_policy::grant::{beneath, within};

use super::objects::{Planner, Surroundings};
use crate::content::{self, Context, Edit, Format, Vetting, Writing};
use crate::fault::{Cause, Fault};
use crate::fs::decide;
use crate::fs::facts::{Object, Place};
use crate::secrets::env_file;
use crate::sys::{self, Kind};

/// The most files that one call is remembered to have written. Older ones are filtered like any other.
const MAX_AUTHORED: usize = 32;

impl Planner {
    /// Many repositories track `.claude/` or their hooks, and `git worktree add` would fail on them.
    /// An exact copy of the workspace's own file, at the same place in the checkout at `top`, tells
    /// the host nothing new.
    pub(super) fn add_counterpart(&self, object: &mut Object, top: &Path) -> Result<(), Fault> {
        let workspace = &self.grant.places.workspace;
        let inner = beneath(&object.path, top).map(sys::as_path);
        let Some(inner) =
            inner.filter(|inner| !within(workspace, top) && !inner.starts_with(".git"))
        else {
            return Ok(());
        };
        let Err(Cause::Protected(std::borrow::Cow::Borrowed(why))) =
            decide::write(&self.grant, object)
        else {
            return Ok(());
        };
        let counterpart = workspace.join(inner);
        let is_alike = sys::stat(&counterpart).is_ok_and(|stat| Kind::of(&stat) == object.kind);
        // The call must be able to read the counterpart. Otherwise it could test guesses at a
        // secret by seeing which copy is accepted.
        if is_alike && self.may_write(top) && self.is_shown_whole(&counterpart, object.kind)? {
            let writing = Writing::ByRename;
            object.vetting = (object.kind != Kind::Dir).then_some(Vetting { why, writing });
            object.counterpart = Some(counterpart);
        }
        Ok(())
    }

    /// Whether the call can read all of what is at a real path.
    pub fn is_shown_whole(&self, path: &Path, kind: Kind) -> Result<bool, Fault> {
        let object = self.object(path.into(), kind, Access::Read)?;
        Ok(
            decide::direct_access(&self.grant, &object, Access::Read).is_ok()
                && !self.has_credentials(&object)?,
        )
    }

    /// Adds what depends on the bytes of the object that is there, which is of this kind.
    pub(super) fn add_content(
        &self,
        surroundings: Surroundings<'_>,
        object: &mut Object,
        kind: Kind,
    ) -> Result<(), Fault> {
        if kind != Kind::File || object.unreadable.is_some() {
            return Ok(());
        }
        object.has_credentials = self.has_credentials(object)?;
        let Some(vetting) = object.vetting else {
            return Ok(());
        };
        let path = &object.path;
        object.is_inert = match (vetting.writing, &object.counterpart) {
            _ if object.is_own_env_file => true,
            (Writing::Never, _) => false,
            (Writing::Lock, _) => self.is_authored(&sys::stat(path)?),
            (_, Some(counterpart)) => sys::read(path)? == sys::read(counterpart)?,
            _ => {
                let stored = sys::read(path)?.unwrap_or_default();
                self.written_as(surroundings, path)?
                    .is_some_and(|format| format.is_inert(path, &stored, self))
            }
        };
        Ok(())
    }

    fn written_as(
        &self,
        surroundings: Surroundings<'_>,
        path: &Path,
    ) -> Result<Option<&'static dyn Format>, Fault> {
        let enclosing = self.enclosing(path, surroundings)?;
        let protections = &surroundings.enclosing.unwrap_or(&enclosing).protections;
        self.format_at(surroundings, path, Kind::File, protections)
    }

    /// What is to be stored if a command changes a vetted object from `old` to `new`.
    pub(super) fn vet(
        &self,
        surroundings: Surroundings<'_>,
        object: &Object,
        old: &[u8],
        new: &[u8],
    ) -> Result<Result<Vec<u8>, Cause>, Fault> {
        let path = &object.path;
        let refusal = object.vetting.map_or(decide::OUTSIDE, Vetting::cause);
        let is_loaded_unasked = object.is_own_env_file && env_stem(sys::bytes(path)).is_none();
        Ok(
            match (&object.counterpart, self.written_as(surroundings, path)?) {
                // A copy of a stand-in, such as `.env.local`, would shadow the real values on the host.
                _ if is_loaded_unasked && !env_file::keys_with_dummies(new).is_empty() => {
                    Err(refusal)
                }
                _ if object.is_own_env_file => Ok(new.to_vec()),
                (Some(counterpart), _) => sys::read(counterpart)?
                    .filter(|counterpart| counterpart == new)
                    .ok_or(refusal),
                (None, Some(format)) => {
                    let vet = |old| {
                        format.vet(&Edit {
                            path,
                            old,
                            new,
                            context: self,
                        })
                    };
                    match vet(old) {
                        Err(cause) => match self.counterpart_content(object)? {
                            Some(own) => vet(&own).or(Err(cause)),
                            None => Err(cause),
                        },
                        passed => passed,
                    }
                }
                (None, None) => Err(refusal),
            },
        )
    }

    /// For a portable file in a second checkout, the content of the same file in the workspace. An
    /// edit may be vetted against that too.
    fn counterpart_content(&self, object: &Object) -> Result<Option<Vec<u8>>, Fault> {
        let workspace = &self.grant.places.workspace;
        let enclosing = self.enclosing_dir(sys::split(&object.path).0)?;
        let top = enclosing.top.as_ref().filter(|top| !within(workspace, top));
        let is_portable = object.is_written(Writing::Portable);
        match top
            .and_then(|top| object.path.strip_prefix(top).ok())
            .map(|inner| workspace.join(inner))
        {
            Some(own) if is_portable && self.is_shown_whole(&own, Kind::File)? => {
                Ok(sys::read(&own)?)
            }
            _ => Ok(None),
        }
    }

    /// The format of one of the host's configuration files, such as `~/.npmrc`, if `path` is one.
    pub(super) fn listed(&self, path: &Path) -> Result<Option<&'static dyn Format>, Fault> {
        let mut listed = self.session.host()?.filtered.iter();
        Ok(listed
            .find(|(known, _)| known.as_os_str() == path.as_os_str())
            .map(|(_, format)| *format))
    }

    /// The format that an object is shown in. Credentials are left in where a grant names the
    /// file, and in scratch space, where a command put them.
    pub fn shown_as(&self, object: &Object) -> Result<Option<&'static dyn Format>, Fault> {
        let path = &object.path;
        if object.place.is_own_temporary()
            && let Some(sealed) = content::git::sealed::shown_as(path)
        {
            return Ok(Some(sealed));
        }
        let is_whole = || self.is_scratch(object) || self.grant.names(path, path, Access::Read);
        let format = self.listed(path)?.or_else(|| content::for_reading(path));
        Ok(format.filter(|format| object.place != Place::Proc && !(format.hides() && is_whole())))
    }

    /// What a command reads in place of the pinned or open `file`, if that differs.
    pub fn shown(
        &self,
        path: &Path,
        format: &dyn Format,
        file: impl AsFd,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let stat = fstat(&file)?;
        if Kind::of(&stat) != Kind::File || (format.hides() && self.is_authored(&stat)) {
            return Ok(None);
        }
        match sys::read_pinned(&file) {
            Err(Errno::EFBIG) if format.may_be_large(path) => Ok(None),
            stored => Ok(format.show(path, &stored?)),
        }
    }

    /// Whether reading an object blanks any credentials. A file that cannot be examined is assumed
    /// to have some.
    pub fn has_credentials(&self, object: &Object) -> Result<bool, Fault> {
        let Some(format) = self.shown_as(object)?.filter(|format| format.hides()) else {
            return Ok(false);
        };
        Ok(match sys::pin(&object.path) {
            Ok(pin) => !matches!(self.shown(&object.path, format, pin), Ok(None)),
            Err(errno) => !sys::is_absence(errno),
        })
    }

    /// Notes that all of `file` is the call's own writing.
    pub fn note_authored(&self, file: impl AsFd) -> nix::Result<()> {
        let entry = (
            sys::identity(&fstat(&file)?),
            sys::reopen(&file, OFlag::O_PATH)?,
        );
        let mut files = self.authored.lock();
        if files.len() == MAX_AUTHORED {
            files.retain(|(_, pin)| fstat(pin).is_ok_and(|stat| stat.st_nlink > 0));
        }
        files.truncate(MAX_AUTHORED - 1);
        files.push_front(entry);
        Ok(())
    }

    fn is_authored(&self, stat: &FileStat) -> bool {
        self.authored
            .lock()
            .iter()
            .any(|(known, _)| *known == sys::identity(stat))
    }
}
