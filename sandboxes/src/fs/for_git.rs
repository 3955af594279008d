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
use toolgate_policy::grant::protected::{ENV_SAMPLES, VIRTUAL_ENVIRONMENT, is_env_name};
use toolgate_policy::grant::{beneath, within};

use super::caller::Caller;
use super::drafts::{Version, open_copy};
use super::facts::Place;
use super::reader::Reader;
use super::sandbox::Sandbox;
use crate::content::{credentials, git};
use crate::fault::{Cause, Fault, PathError};
use crate::sys::{self, Kind};

/// Env files, and what is in folders that are named like them, in git's patterns.
const ENV_NAMES: [&str; 3] = [".[eE][nN][vV]", ".[eE][nN][vV]~", ".[eE][nN][vV][-._]*"];
const IN_ENV_FOLDERS: [&str; 2] = ["**/.[eE][nN][vV]/**", "**/.[eE][nN][vV].*/**"];

const NOT_FOR_GIT: Cause = Cause::protected(
    "it holds credentials, and git would commit it with those blanked; have git ignore it",
);

/// git's patterns for those of `paths` that are in the checkout at `top`.
fn patterns(
    paths: impl IntoIterator<Item: AsRef<Path>>,
    top: &Path,
) -> impl Iterator<Item = String> {
    let pattern = move |path: &Path| Some(git::pattern_for(beneath(path, top)?));
    paths
        .into_iter()
        .filter_map(move |path| pattern(path.as_ref()))
}

fn samples() -> impl Iterator<Item = String> {
    let spellings = |word| [format!(".env[-._]{word}"), format!(".env[-._]*.{word}")];
    ENV_SAMPLES.iter().flat_map(spellings)
}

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
    /// One of the files that give git its excludes and attributes, as git is to read it, if `path` is one.
    pub(super) fn instructions_for_git(
        &self,
        path: &Path,
        flags: OFlag,
        caller: Option<&dyn Caller>,
    ) -> Result<Option<OwnedFd>, Fault> {
        let (dir, name) = sys::split(path);
        // git does not open an `info/exclude` that is missing, so the top `.gitignore` has to serve.
        // It opens that with `O_NOFOLLOW` for its patterns, and without in order to store it.
        let is_substitute = name == b".gitignore"
            && flags.contains(OFlag::O_NOFOLLOW)
            && sys::is_dir(&dir.join(".git"))
            && sys::find(&dir.join(".git/info/exclude")) == Ok(None);
        let is_exclude = is_substitute || sys::bytes(path).ends_with(b"/info/exclude");
        let is_systems = self.drafts.any() && sys::bytes(path).ends_with(b"/etc/gitattributes");
        if !is_exclude && !is_systems && !sys::bytes(path).ends_with(b"/info/attributes") {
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
        // git also opens files with these names to copy or commit them, and must get those as they are.
        let is_content = match is_systems {
            true => within(path, &top) && sys::pin(path).is_ok(),
            false => !is_substitute && !may_serve(sys::split(dir).0, &top)?,
        };
        if is_content {
            return Ok(None);
        }
        let stored = match self.content_shown(path) {
            Err(Fault::Os(error)) if sys::is_absence(sys::errno(&error)) => Vec::new(),
            Err(_) if is_systems => Vec::new(),
            Err(_) => return Ok(None),
            Ok(stored) => stored,
        };
        let stored = stored.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&stored);
        let ours = match (is_exclude, is_systems) {
            (true, _) => self.excludes(&top),
            // The system's attributes yield to the project's, whose filter may be what encrypts the file.
            (_, true) => self.whole_drafts(&top, |_| true),
            _ => self.attributes(&top),
        };
        // The last line that matches counts.
        let ours = ours.join("\n");
        let [first, last] = if is_exclude {
            [ours.as_bytes(), stored]
        } else {
            [stored, ours.as_bytes()]
        };
        let text = [first, b"\n", last, b"\n"].concat();
        Ok(Some(open_copy(&text, Mode::S_IRUSR, OFlag::O_RDONLY)?.1))
    }

    /// Has git ignore the files that it would read with dummies or blanks.
    fn excludes(&self, top: &Path) -> Vec<String> {
        let mut lines = Vec::from(ENV_NAMES.map(String::from));
        lines.extend(
            self.shown_whole(top)
                .chain(samples())
                .map(|it| format!("!{it}")),
        );
        lines.extend(patterns(self.blanked_files(top), top));
        // A file whose removal is held is still listed, and git would not overwrite it.
        let table = self.drafts.lock();
        let removed = table.all.iter().filter(|(path, draft)| {
            matches!(draft.version, Version::Removed) && !sys::is_dir(path)
        });
        lines.extend(patterns(removed.map(|(path, _)| path), top));
        lines
    }

    /// Has git take those of them that it tracks to be as its index has them.
    fn attributes(&self, top: &Path) -> Vec<String> {
        let as_indexed = |pattern: &str| format!("{pattern} filter={}", git::INDEX_FILTER);
        let as_it_is = |pattern| format!("{pattern} !filter");
        let mut lines = Vec::from(ENV_NAMES.map(as_indexed));
        lines.extend(samples().map(as_it_is));
        lines.extend(IN_ENV_FOLDERS.map(as_indexed));
        let in_samples = samples().map(|sample| format!("**/{sample}/**"));
        let in_python = VIRTUAL_ENVIRONMENT
            .iter()
            .map(|name| format!("**/.env*/{name}/**"));
        lines.extend(in_samples.chain(in_python).map(as_it_is));
        // These lines take the project's filter off too, and git-crypt's file would be committed as it is.
        if git::has_own_filter(top) {
            lines.extend(self.whole_drafts(top, |path| is_env_name(sys::split(path).1)));
        } else {
            lines.extend(self.shown_whole(top).map(as_it_is));
            lines.extend(self.whole_drafts(top, |_| true));
        }
        lines.extend(patterns(self.blanked_files(top), top).map(|it| as_indexed(&it)));
        lines
    }

    /// Patterns for the protected files that the call reads as they are.
    fn shown_whole(&self, top: &Path) -> impl Iterator<Item = String> {
        let mut paths = self.planner().session.own_env_files.paths();
        paths.extend(self.grant().lifted().map(|(path, _)| path.to_owned()));
        patterns(paths, top)
    }

    /// Attributes for the `chosen` drafts that git wrote. Only through a filter does it read more of
    /// a file than `stat` says there is.
    fn whole_drafts(&self, top: &Path, chosen: fn(&Path) -> bool) -> Vec<String> {
        let table = self.drafts.lock();
        let drafts = table
            .checked_out
            .iter()
            .filter(|path| table.is_file(path) && chosen(path));
        let filtered = |pattern| format!("{pattern} filter={}", git::DRAFT_FILTER);
        patterns(drafts, top).map(filtered).collect()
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
            self.flush_draft(&path, false);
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

/// Whether `dir` can be the git directory of a git that works in the checkout at `top`. A template
/// for `git init` cannot, nor can a repository that the checkout keeps as a test fixture.
fn may_serve(dir: &Path, top: &Path) -> Result<bool, Fault> {
    let own = git::git_dirs(top)?;
    let is_fixture = !own.is_empty() && within(dir, top);
    Ok(own.iter().any(|it| it == dir) || (git::is_git_dir(dir) && !is_fixture))
}
