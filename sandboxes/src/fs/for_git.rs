//! Keeps git from committing a stand-in, and from being misled by a draft.
//!
//! git learns about files from `stat`, which is not trapped. So it is told which files to pass over,
//! in its own terms, and afterwards its index is made to look at those files again.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ENV_FILE, ENV_SAMPLES};
use toolgate_policy::grant::{Ruling, beneath, within};

use super::caller::Caller;
use super::drafts::{Version, open_copy};
use super::facts::Place;
use super::reader::Reader;
use super::sandbox::Sandbox;
use crate::content::{credentials, git};
use crate::fault::{Cause, Fault, PathError};
use crate::sys::{self, Kind};

/// How the longer names of env files start, as a pattern of git's.
const ENV_STEM: &str = ".env[-._]";

const NOT_FOR_GIT: Cause = Cause::protected(
    "it holds credentials, and git would commit it with those blanked; have git ignore it",
);

impl Reader {
    /// The files such as `.npmrc` that are read with credentials blanked, as far as they are known
    /// without a search: those at the `top` of a checkout or of the workspace, and those in the index.
    fn blanked_files(&self, top: &Path) -> Vec<PathBuf> {
        let index = git::index_for(&top.join(".git"));
        let index = index.and_then(|(index, _)| sys::read(&index).ok()?);
        let is_wanted = |name: &[u8]| {
            let mut steps = sys::as_path(name).components();
            credentials::by_name(name.rsplit(|it| *it == b'/').next().unwrap_or(name)).is_some()
                && steps.all(|step| matches!(step, Component::Normal(_)))
        };
        let tracked = git::indexed_paths(&index.unwrap_or_default(), is_wanted);
        let tracked = tracked.iter().map(|name| top.join(sys::as_path(name)));
        let nearby = credentials::BY_NAME
            .iter()
            .flat_map(|name| [top.join(name), self.workspace().join(name)]);
        let planner = &self.0.planner;
        let is_blanked = |path: &PathBuf| {
            sys::pin(path).is_ok()
                && (planner.object(path.as_path().into(), Kind::File, Access::Read)).is_ok_and(
                    |it| it.place == Place::Project && planner.has_credentials(&it).unwrap_or(true),
                )
        };
        nearby.chain(tracked).filter(is_blanked).collect()
    }

    /// Lets git read a blanked file of the project's only if its filter keeps that copy out of the index.
    pub(super) fn pass_over(&self, path: &Path, git: &dyn Caller) -> Result<(), Fault> {
        let known = git.working_directory().map(|top| self.blanked_files(&top));
        if !known.is_some_and(|known| known.iter().any(|it| it == path)) {
            return Err(NOT_FOR_GIT.at(path, Access::Read).into());
        }
        self.0.passed_over.lock().insert(path.to_owned());
        Ok(())
    }
}

impl Sandbox {
    /// The drafts of files that commands have edited behind git's back, and that it may commit as they are.
    fn edited_drafts(&self) -> Vec<PathBuf> {
        let table = self.drafts.lock();
        let is_env_file = |path: &Path| {
            table.stand_ins.contains_key(path)
                || self.grant().path(path, Access::Read) == Ruling::Protected(ENV_FILE)
        };
        let is_edited = |path: &&PathBuf| {
            table.is_file(path) && !table.checked_out.contains(*path) && !is_env_file(path)
        };
        table.all.keys().filter(is_edited).cloned().collect()
    }

    /// The index at `path`, made to have git compare the content of the drafts, whose `stat` is the host's.
    fn index_for_git(&self, path: &Path) -> Result<Option<OwnedFd>, Fault> {
        let here = |draft: PathBuf| {
            let (_, name) = git::index_for(&draft).filter(|(index, _)| index == path)?;
            Some((draft, name))
        };
        let (drafts, names): (Vec<_>, Vec<_>) =
            self.edited_drafts().into_iter().filter_map(here).unzip();
        if names.is_empty() {
            return Ok(None);
        }
        // git opens a file before it reads the attributes that give it the filter.
        self.drafts.lock().filtered.extend(drafts);
        let names: Vec<_> = names.iter().map(|name| sys::bytes(name)).collect();
        let (mut file, mut index) = (File::from(self.open_shown(path)?), Vec::new());
        file.read_to_end(&mut index)?;
        let copy = |index: Vec<u8>| self.copy_of(path, &index, &fstat(&file)?);
        git::without_status(index, &names).map(copy).transpose()
    }

    /// `index`, `info/exclude` or `info/attributes` as git is to read it, if `path` is one of the project's.
    pub(super) fn instructions_for_git(
        &self,
        path: &Path,
        flags: OFlag,
        caller: Option<&dyn Caller>,
    ) -> Result<Option<OwnedFd>, Fault> {
        let (dir, name) = sys::split(path);
        if name == b"index" && self.drafts.any() && caller.is_some_and(Caller::is_git) {
            return self.index_for_git(path);
        }
        // git does not open an `info/exclude` that is missing, so the top `.gitignore` has to serve.
        // It opens that with `O_NOFOLLOW` for its patterns, and without in order to store it.
        let is_substitute = name == b".gitignore"
            && flags.contains(OFlag::O_NOFOLLOW)
            && sys::is_dir(&dir.join(".git"))
            && sys::find(&dir.join(".git/info/exclude")) == Ok(None);
        let is_exclude = is_substitute || sys::bytes(path).ends_with(b"/info/exclude");
        if !is_exclude && !sys::bytes(path).ends_with(b"/info/attributes") {
            return Ok(None);
        }
        // git works from the top of its checkout.
        let top = caller
            .filter(|caller| caller.is_git())
            .and_then(Caller::working_directory);
        let Some(top) =
            top.filter(|top| within(top, self.workspace()) || within(self.workspace(), top))
        else {
            return Ok(None);
        };
        let stored = match self.content_shown(path) {
            Err(Fault::Os(error)) if sys::is_absence(sys::errno(&error)) => Vec::new(),
            Err(_) => return Ok(None),
            Ok(stored) => stored,
        };
        let anchored = |path: &Path| Some(git::pattern_for(beneath(path, &top)?));
        let lifted = self.grant().lifted().map(|(path, _)| path.to_owned());
        let real = self
            .planner()
            .session
            .own_env_files
            .paths()
            .into_iter()
            .chain(lifted);
        let samples = ENV_SAMPLES
            .iter()
            .flat_map(|word| [format!("{ENV_STEM}{word}"), format!("{ENV_STEM}*.{word}")]);
        let real = real.filter_map(|path| anchored(&path)).chain(samples);
        let blanked = self.blanked_files(&top);
        let blanked = blanked.iter().filter_map(|path| anchored(path));
        let text = if is_exclude {
            // A file whose removal is held is still listed, and git would not overwrite it.
            let table = self.drafts.lock();
            let removed = table.all.iter().filter(|(path, draft)| {
                matches!(draft.version, Version::Removed) && !sys::is_dir(path)
            });
            let removed = removed.filter_map(|(path, _)| anchored(path));
            let lines: Vec<_> = real
                .map(|pattern| format!("!{pattern}"))
                .chain(removed)
                .chain(blanked)
                .collect();
            [
                format!(".env\n.env~\n{ENV_STEM}*\n!{ENV_STEM}*/\n").as_bytes(),
                lines.join("\n").as_bytes(),
                b"\n",
                stored.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&stored),
            ]
            .concat()
        } else {
            let filtered = format!(
                "\n.env filter={0}\n.env~ filter={0}\n{ENV_STEM}* filter={0}\n",
                git::INDEX_FILTER
            );
            // Only through a filter does git read more of a file than `stat` says there is.
            let edited = self.edited_drafts();
            let table = self.drafts.lock();
            let checked_out = table.checked_out.iter().filter(|path| table.is_file(path));
            let whole = checked_out.chain(&edited).filter_map(|path| anchored(path));
            let whole = whole.map(|pattern| format!("{pattern} filter={}", git::DRAFT_FILTER));
            let lines: Vec<_> = real
                .map(|pattern| format!("{pattern} !filter"))
                .chain(whole)
                .chain(blanked.map(|pattern| format!("{pattern} filter={}", git::INDEX_FILTER)))
                .collect();
            [
                &stored,
                filtered.as_bytes(),
                lines.join("\n").as_bytes(),
                b"\n",
            ]
            .concat()
        };
        Ok(Some(open_copy(&text, Mode::S_IRUSR, OFlag::O_RDONLY)?.1))
    }

    /// What `fstat` should say of a copy with this status: the real file, and the size that is to replace that one's.
    ///
    /// `cp` and SQLite compare it with `stat`. git records it for a file that it has written, and
    /// takes any later difference for a change.
    pub fn original_status(
        &self,
        copy: &FileStat,
        caller: &dyn Caller,
    ) -> Option<(OwnedFd, Option<i64>)> {
        let path = self.original_of(copy)?;
        let is_written = matches!(self.drafts.lock().version(&path), Some(Version::Open(..)));
        let is_recorded = is_written && caller.is_git();
        if is_recorded && self.drafts.deferral.get() != Some(&super::drafts::Deferral::Trial) {
            self.settle(&path, false);
            self.drafts.lock().checked_out.insert(path.clone());
        }
        let pin = sys::pin(&path).ok()?;
        let is_file = Kind::of(&fstat(&pin).ok()?) == Kind::File;
        (is_file || is_recorded).then_some((pin, (!is_recorded).then_some(copy.st_size)))
    }

    /// Has git compare the content of these files the next time, and of those that it was told to pass over.
    pub(super) fn unsettle_index(&self, mut paths: Vec<PathBuf>) {
        paths.extend(std::mem::take(&mut *self.0.passed_over.lock()));
        let mut located: Vec<_> = paths
            .iter()
            .filter_map(|path| git::index_for(path))
            .collect();
        located.sort();
        for entries in located
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|_| self.grant().can_change())
        {
            let names: Vec<_> = entries.iter().map(|(_, name)| sys::bytes(name)).collect();
            // If another git has the lock, the worst is a wrong `git status` until the file is touched.
            let _ = entries
                .first()
                .map(|(index, _)| self.rewrite_index(index, &names));
        }
    }

    fn rewrite_index(&self, path: &Path, names: &[&[u8]]) -> Result<(), PathError> {
        let read = || -> Result<_, PathError> {
            let mut index = Vec::new();
            File::from(self.open_shown(path)?).read_to_end(&mut index)?;
            Ok(git::without_status(index, names))
        };
        if read()?.is_none() {
            return Ok(());
        }
        let (lock, flags) = (
            path.with_extension("lock"),
            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL,
        );
        let mut file = File::from(self.open(
            lock.as_path().into(),
            flags,
            Mode::from_bits_truncate(0o666),
        )?);
        let mut write = || -> Result<(), PathError> {
            file.write_all(&read()?.ok_or(std::io::Error::from(std::io::ErrorKind::NotFound))?)?;
            self.rename(lock.as_path().into(), path.into(), RenameFlags::empty())
        };
        write().or_else(|_| self.remove(lock.as_path().into(), false))
    }
}
