//! Keeps git from committing a stand-in, and from being misled by a draft.
//!
//! git learns about files from `stat`, which is not trapped. So it is told which files to pass over,
//! in its own terms, and afterwards its index is made to look at those files again.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ENV_NAMES, ENV_SAMPLES, env_stem, is_env_name};
use toolgate_policy::grant::{beneath, within};

use super::caller::Caller;
use super::drafts::{Version, open_copy};
use super::facts::Place;
use super::reader::Reader;
use super::sandbox::Sandbox;
use crate::content::{credentials, git};
use crate::fault::{Cause, Fault, PathError};
use crate::sys::{self, Kind};

const NOT_FOR_GIT: Cause = Cause::protected(
    "it holds credentials, and git would commit it with those blanked; have git ignore it",
);

const NOT_TO_COMMIT: Cause = Cause::protected(
    "it may hold secrets, and git would commit its stand-in; only the user can add it",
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

/// git's patterns for ignoring the [`ENV_NAMES`] in any case, but not their samples.
fn env_patterns() -> impl Iterator<Item = String> {
    let in_any_case = |letter: char| match letter {
        '.' => String::from("."),
        _ => format!("[{letter}{}]", letter.to_ascii_uppercase()),
    };
    ENV_NAMES.iter().flat_map(move |name| {
        let start: String = name.chars().map(in_any_case).collect();
        let samples = ENV_SAMPLES
            .iter()
            .flat_map(move |word| ["", "*."].map(|more| format!("!{name}[-._]{more}{word}")));
        (["", "~", "[-._]*"].map(|end| format!("{start}{end}")))
            .into_iter()
            .chain(samples)
    })
}

/// The real paths of the wanted entries in the index at `top`; `None` if that is too large to read, or split.
fn tracked(top: &Path, is_wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<PathBuf>> {
    let Some((index, _)) = git::index_for(&top.join(".git")) else {
        return Some(Vec::new());
    };
    let Some(index) = sys::read(&index).ok()? else {
        return Some(Vec::new());
    };
    let names = git::all_indexed_paths(&index, is_wanted)?;
    let stays_inside =
        |name: &&Path| (name.components()).all(|it| matches!(it, Component::Normal(_)));
    let names = names.iter().map(|name| sys::as_path(name));
    Some(
        names
            .filter(stays_inside)
            .map(|name| top.join(name))
            .collect(),
    )
}

fn may_be_blanked(path: &[u8]) -> bool {
    credentials::by_name(path.rsplit(|it| *it == b'/').next().unwrap_or(path)).is_some()
}

/// This runs on every entry of the index, and few have a name that starts with a dot.
fn may_be_env_file(path: &[u8]) -> bool {
    let mut names = path.split(|it| *it == b'/');
    env_stem(path).is_some() || names.any(|it| matches!(it, [b'.', ..]) && is_env_name(it))
}

impl Reader {
    /// The checkout that `caller` works in, if it is git and is given instructions there. git works from the top.
    fn checkout_of(&self, caller: &dyn Caller) -> Option<PathBuf> {
        let top = caller.is_git().then(|| caller.working_directory())??;
        (self.grant().gives(&top, Access::Read) || within(self.workspace(), &top)).then_some(top)
    }

    /// The files such as `.npmrc` that are read with credentials blanked, as far as they are known
    /// without a search: those at the `top` of a checkout or of the workspace, and those in the index.
    fn blanked_files(&self, top: &Path, tracked: Option<Vec<PathBuf>>) -> Vec<PathBuf> {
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
        nearby
            .chain(tracked.unwrap_or_default())
            .filter(is_blanked)
            .collect()
    }

    /// Lets git read a blanked file of the project's only if its filter keeps that copy out of the index.
    pub(super) fn pass_over(&self, path: &Path, git: &dyn Caller) -> Result<(), Fault> {
        let blanked = |top: PathBuf| self.blanked_files(&top, tracked(&top, may_be_blanked));
        let known = self.checkout_of(git).map(blanked);
        if !known.is_some_and(|known| known.iter().any(|it| it == path)) {
            return Err(NOT_FOR_GIT.at(path, Access::Read).into());
        }
        self.0.passed_over.lock().insert(path.to_owned());
        Ok(())
    }

    /// The same for a stand-in, in a call that could commit it.
    pub(super) fn pass_over_env_file(&self, path: &Path, git: &dyn Caller) -> Result<(), Fault> {
        if self.grant().can_change() {
            let surveyed = self.0.planner.surveys_env_file(path)?;
            let is_tracked = |top| {
                tracked(top, may_be_env_file).is_some_and(|all| all.iter().any(|it| it == path))
            };
            let top = self.checkout_of(git).filter(|top| within(path, top));
            if !top
                .as_deref()
                .is_some_and(|top| surveyed || is_tracked(top))
            {
                return Err(NOT_TO_COMMIT.at(path, Access::Read).into());
            }
        }
        self.0.passed_over.lock().insert(path.to_owned());
        Ok(())
    }

    /// Whether the repository at `top` defines a filter, as git-crypt does, or that cannot be told.
    pub(super) fn has_own_filter(&self, top: &Path) -> bool {
        let read = |dirs: Vec<_>| git::Settings::of_repository(&dirs, &self.grant().places.home);
        (git::git_dirs(top).and_then(read)).map_or(true, |own| own.define_filter())
    }

    /// Settings for git, in the form of `GIT_CONFIG_PARAMETERS`.
    pub(crate) fn settings_for_git(&self) -> io::Result<OsString> {
        let session = &self.0.planner.session;
        let host = session.host()?;
        let mut settings = [git::INDEX_FILTER_SETTINGS, git::DRAFT_FILTER_SETTINGS].join(" ");
        // A clone of the workspace has its attributes, but not the filters that its configuration defines.
        let own = host
            .git_dirs
            .first()
            .and_then(|dir| beneath(dir, Path::new("/")));
        let own = git::pattern_for(own.unwrap_or_default()).replace('=', "?");
        for (name, key, defining) in [
            ("user", "include".into(), &host.git_settings),
            (
                "repository",
                format!("includeIf.gitdir:{own}"),
                &host.repository_settings,
            ),
        ] {
            let text = defining.requiring_filters(&[&host.git_settings, &host.repository_settings]);
            if !text.is_empty() {
                let file = session
                    .scratch
                    .output_dir()?
                    .join(format!("{name}.gitconfig"));
                match File::create_new(&file) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    made => made?.write_all(text.as_bytes())?,
                }
                let file = file.to_string_lossy().replace('\'', r"'\''");
                settings += &format!(" '{key}.path={file}'");
            }
        }
        Ok(settings.into())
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
        let Some(top) = caller.and_then(|caller| self.checkout_of(caller)) else {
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
            (true, _) => self.excludes(&top)?,
            // The system's attributes yield to the project's, whose filter may be what encrypts the file.
            (_, true) => self.whole_drafts(&top, true),
            _ => self.attributes(&top)?,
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
    fn excludes(&self, top: &Path) -> Result<Vec<String>, Fault> {
        let mut lines = Vec::from_iter(env_patterns());
        let mut whole = self.planner().session.own_env_files.paths();
        whole.extend(self.grant().lifted().map(|(path, _)| path.to_owned()));
        lines.extend(patterns(whole, top).map(|it| format!("!{it}")));
        // No pattern tells `prod.env` from a plain `build.env`. A call that cannot add a file is spared the search.
        let mut others = self
            .planner()
            .surveyed_env_files(match self.grant().can_change() {
                true => Access::Write,
                false => Access::Read,
            })?;
        others.retain(|path| self.planner().may_be_hidden(path));
        others.extend(self.blanked_files(top, tracked(top, may_be_blanked)));
        lines.extend(patterns(others, top));
        // A file whose removal is held is still listed, and git would not overwrite it.
        let table = self.drafts.lock();
        let removed = table.all.iter().filter(|(path, draft)| {
            matches!(draft.version, Version::Removed) && !sys::is_dir(path)
        });
        lines.extend(patterns(removed.map(|(path, _)| path), top));
        Ok(lines)
    }

    /// Has git take them to be as its index has them. Each is named, since a line that excepted a
    /// sample from a pattern would take the project's filter off it too, and that may be what encrypts it.
    fn attributes(&self, top: &Path) -> Result<Vec<String>, Fault> {
        let planner = self.planner();
        let tracked = tracked(top, |path| may_be_blanked(path) || may_be_env_file(path));
        // git locks its index before it adds a file, so by then the call has surveyed the whole workspace.
        let is_deep = planner.has_surveyed_all() || tracked.is_none();
        let surveyed =
            planner.surveyed_env_files(if is_deep { Access::Write } else { Access::Read })?;
        let drafts = Vec::from_iter(self.drafts.lock().all.keys().cloned());
        let mut paths =
            BTreeSet::from_iter([surveyed, tracked.clone().unwrap_or_default(), drafts].concat());
        paths.retain(|path| within(path, top) && planner.may_be_hidden(path));
        paths.extend(self.blanked_files(top, tracked));
        let as_indexed = |pattern| format!("{pattern} filter={}", git::INDEX_FILTER);
        let mut lines = Vec::from_iter(patterns(paths, top).map(as_indexed));
        let is_filtered =
            self.has_own_filter(top) || planner.session.host()?.git_settings.define_filter();
        lines.extend(self.whole_drafts(top, !is_filtered));
        Ok(lines)
    }

    /// Attributes for the drafts that git wrote: `all`, or those of the user's env files, which no
    /// filter of the project's has decrypted. Only through a filter does git read more of a file than `stat` says there is.
    fn whole_drafts(&self, top: &Path, all: bool) -> Vec<String> {
        let table = self.drafts.lock();
        let drafts = table
            .checked_out
            .iter()
            .filter(|path| table.is_file(path) && (all || table.stand_ins.contains_key(*path)));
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
            file.write_all(&read()?.ok_or(io::Error::from(io::ErrorKind::NotFound))?)?;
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
