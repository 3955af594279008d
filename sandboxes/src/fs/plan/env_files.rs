//! Which env files hide nothing from a call, and where the others are.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{FileStat, Mode};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ENV_FILE, env_stem, is_env_name};
use toolgate_policy::grant::{Ruling, beneath, within};

use super::objects::Planner;
use crate::fault::Fault;
use crate::fs::decide::{self, Reading};
use crate::fs::facts::{Object, Place};
use crate::protection::is_in_package;
use crate::secrets::env_file;
use crate::sys::{self, Kind};

/// A larger file with an ordinary name, such as a program, is not taken for an env file.
const LARGEST_TARGET: i64 = 256 << 10;

impl Planner {
    /// Whether an object is an env file that a command made or may make, or a [plain](env_file::is_plain) one.
    pub(super) fn is_own_env_file(&self, object: &Object) -> bool {
        let path = &object.path;
        let is_plain = |content: Vec<u8>| env_file::is_plain(sys::bytes(path), &content);
        object.kind == Kind::File
            && self.may_be_own(object)
            && (sys::find(path) == Ok(None)
                || self.session.own_env_files.is_at(path)
                || sys::read(path).is_ok_and(|content| content.is_some_and(is_plain)))
    }

    /// Whether a command may make or remove `link`, as in `current.env -> ci.env`. The target's own name
    /// hides what is written through it, and the survey keeps a link that leads to something hidden.
    pub(super) fn is_own_env_link(&self, link: &Object, target: &Path) -> bool {
        env_stem(sys::bytes(target)).is_some()
            && env_file::is_plain(sys::bytes(&link.path), b"")
            && self.may_be_own(link)
    }

    /// Whether an object has an env file's name, and no `.envrc` loads it.
    fn may_be_own(&self, object: &Object) -> bool {
        let (path, name) = (&object.path, sys::split(&object.path).1);
        // direnv asks again when its own file changes, but not when one that it loads does.
        let is_mentioned = |envrc: Vec<u8>| {
            let has = |word: &[u8]| memchr::memmem::find(&envrc, word).is_some();
            has(name) || (env_stem(name).is_none() && (has(b"dotenv") || has(b".env")))
        };
        let is_loaded = |dir: &Path| match sys::read(&dir.join(".envrc")) {
            Ok(envrc) => envrc.is_some_and(is_mentioned),
            Err(errno) => errno != Errno::EACCES || within(dir, &self.grant.places.workspace),
        };
        is_env_name(name)
            && !self.is_scratch(object)
            && self.is_env_file(object, path, Access::Write)
            && !path.ancestors().skip(1).any(is_loaded)
    }

    fn is_env_file(&self, object: &Object, name: &Path, access: Access) -> bool {
        self.grant.rule(name, false, access, object.case) == Ruling::Protected(ENV_FILE)
    }

    /// `object` without the protection of those of its names under which `content` is [plain](env_file::is_plain).
    fn with_content(&self, mut object: Object, content: &[u8]) -> Object {
        let aliases = std::mem::take(&mut object.aliases).into_iter();
        let is_plain = |name: &Path| {
            env_file::is_plain(sys::bytes(name), content)
                && self.is_env_file(&object, name, Access::Read)
        };
        Object {
            aliases: aliases.filter(|alias| !is_plain(&alias.path)).collect(),
            is_own_env_file: is_plain(&object.path),
            ..object
        }
    }

    /// Whether an env file with this content is plain under each of its names.
    pub fn is_plain(&self, object: &Object, content: &[u8]) -> bool {
        let object = self.with_content(object.clone(), content);
        decide::direct_access(&self.grant, &object, Access::Read).is_ok()
    }

    /// `object` as an ordinary file if it is a plain env file now, for a program that opens it by itself.
    pub fn unless_plain(&self, object: Object, access: Access) -> Object {
        let has_ending = |name: &Path| env_stem(sys::bytes(name)).is_some();
        let may_be = (has_ending(&object.path)
            || object.aliases.iter().any(|it| has_ending(&it.path)))
            && (access == Access::Read || object.is_own_env_file);
        let stat = may_be.then(|| sys::find(&object.path));
        let content = match stat {
            Some(Ok(None)) => Some(Vec::new()),
            Some(Ok(Some(stat))) if Kind::of(&stat) == Kind::File => {
                sys::read(&object.path).ok().flatten()
            }
            _ => None,
        };
        match content {
            Some(content) => Object {
                vetting: None,
                ..self.with_content(object, &content)
            },
            None => object,
        }
    }

    /// The content of the file at a real path, if the call would read a stand-in for it.
    pub fn hidden_env_file(&self, path: &Path) -> Result<Option<Vec<u8>>, Fault> {
        let object = self.object(path.into(), Kind::File, Access::Read)?;
        if decide::read(&self.grant, &object) != Ok(Reading::EnvFile) {
            return Ok(None);
        }
        let stat = match sys::find(path) {
            Ok(Some(stat)) if Kind::of(&stat) == Kind::File => stat,
            // Behind a symlink, it is listed under its real path.
            Ok(_) | Err(Errno::ELOOP) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        let is_hidden = |real: &Vec<u8>| self.hides_nothing(&object, &stat, real) != Some(true);
        Ok(sys::read(path)?.filter(is_hidden))
    }

    /// Whether git must be kept from committing the file at a real path. One that cannot be examined counts.
    pub fn may_be_hidden(&self, path: &Path) -> bool {
        !matches!(self.hidden_env_file(path), Ok(None))
    }

    /// Whether the env file with this status and content is a command's own, or plain; `None` if it
    /// cannot be read at all, being a hard link to another kind of secret.
    pub fn hides_nothing(&self, object: &Object, stat: &FileStat, content: &[u8]) -> Option<bool> {
        let link = self.inode(object, stat).ok()?.protected_link;
        if link.as_ref().is_some_and(|link| link.why != ENV_FILE) {
            return None;
        }
        let is_plain = link.is_none() && self.is_plain(object, content);
        Some(is_plain || self.session.own_env_files.has(stat, content))
    }

    /// The env files, and the targets of links, that the survey for `access` finds.
    pub fn surveyed_env_files(&self, access: Access) -> Result<Vec<PathBuf>, Fault> {
        let mut survey = self.survey(access)?;
        // Its folder has been moved.
        if survey.env_files.iter().any(|path| sys::pin(path).is_err()) {
            self.latest(access).expire();
            survey = self.survey(access)?;
        }
        let targets = survey.link_targets().map(Path::to_owned);
        Ok(targets.chain(survey.env_files.clone()).collect())
    }

    /// Whether [`Self::surveyed_env_files`] has this real path, once the whole workspace is surveyed.
    pub fn surveys_env_file(&self, path: &Path) -> Result<bool, Fault> {
        let survey = self.survey(Access::Write)?;
        let env_files = survey.env_files.iter().map(PathBuf::as_path);
        Ok(survey.link_targets().chain(env_files).any(|it| it == path))
    }

    /// Whether the call has needed a survey of the whole workspace.
    pub fn has_surveyed_all(&self) -> bool {
        self.latest(Access::Write).is_made()
    }

    /// Whether an object is among the user's own files, and not a package's, git's or a command's scratch.
    pub(super) fn is_users(&self, object: &Object) -> bool {
        let path = &object.path;
        let inner = beneath(path, &self.grant.places.workspace).unwrap_or(sys::bytes(path));
        matches!(object.place, Place::Project | Place::Elsewhere)
            && !is_in_package(inner)
            && !inner.split(|byte| *byte == b'/').any(|it| it == b".git")
    }

    /// Whether a file has the name and the first lines of one that a `.env` could be a symlink to.
    /// No file knows the symlinks to it, and only a few are worth a search of the whole workspace.
    pub(super) fn may_be_linked_to(&self, object: &Object) -> bool {
        let path = object.path.as_path();
        let starts_like_one = || {
            let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
            let file = File::from(sys::open(path, flags, Mode::empty()).ok()?);
            let mut start = [0; 4096];
            let length = file.read_at(&mut start, 0).ok()?;
            Some(env_file::starts_like_one(start.get(..length)?))
        };
        object.kind == Kind::File
            && env_file::may_be_linked_to(sys::split(path).1)
            && self.is_users(object)
            && sys::stat_in(AT_FDCWD, path).is_ok_and(|stat| {
                Kind::of(&stat) == Kind::File && (1..=LARGEST_TARGET).contains(&stat.st_size)
            })
            && starts_like_one().unwrap_or(true)
    }
}
