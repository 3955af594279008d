//! A git worktree for one session, on a branch of its own.
//!
//! It lies outside the repository, so that it shows in no status, search or build there.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use toolgate_engine::Setup;
use toolgate_engine::setup::{Dirs, make_private_dir, remove_tree};
use toolgate_engine::system::AtPath;
use toolgate_policy::Grant;

use super::Error;
use super::dependencies::{Sharing, is_installed};
use super::git::Git;

/// The folder of worktrees. It is beside toolgate's data folder, since no sandbox may write in that.
const WORKTREES: &str = "toolgate-worktrees";
/// How long to wait for another process to make its worktree. By then it is only checking files
/// out, or has been suspended.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);
/// The mode of a submodule's entry in git's index.
const SUBMODULE_MODE: &str = "160000 ";

/// A worktree, as it was when toolgate made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    /// Its folder.
    pub path: PathBuf,
    /// The branch that was made for it.
    pub branch: String,
    /// The commit that it started from.
    base: String,
    /// Its own git directory, and the repository's.
    git_dir: PathBuf,
    common_dir: PathBuf,
}

impl Worktree {
    /// Checks out `HEAD` afresh, if the workspace is in a repository. Also returns the folder in
    /// the worktree that stands for the workspace.
    pub(super) fn create(setup: &Setup, id: &str) -> Result<Option<(Self, PathBuf)>, Error> {
        let workspace = setup.workspace();
        let Some(root) = workspace.ancestors().find(|it| it.join(".git").exists()) else {
            return Ok(None);
        };
        let git = Git::new(root, None)?;
        let common_dir = git
            .run(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?
            .into();
        let within = workspace.strip_prefix(root).unwrap_or(workspace);
        let committed = format!("HEAD:{}", within.display());
        if git.run(&["rev-parse", "--verify", &committed]).is_err() {
            let why = "has nothing committed for a worktree to start from; commit first, or use --in-place";
            return Err(Error::Refused(format!("{} {why}", workspace.display())));
        }
        let base = git.run(&["rev-parse", "--verify", "HEAD"])?;

        let parent = setup.dirs.data.with_file_name(WORKTREES);
        let parent = make_private_dir(&parent)
            .and_then(|()| parent.canonicalize())
            .at(&parent)?;
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        let path = parent.join(format!("{}-{id}", name.trim_start_matches('.')));
        let branch = format!("toolgate/{id}");
        // git fails if it meets another worktree that is half made, so they are made in turn.
        let lock = fs::File::open(&parent).at(&parent)?;
        let waiting = Instant::now();
        while lock.try_lock().is_err() && waiting.elapsed() < LOCK_TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
        let add = ["worktree", "add", "--quiet", "-b", &branch].map(OsStr::new);
        git.run(&[&add[..], &[path.as_os_str(), base.as_ref()]].concat())?;
        let git_dir = Git::new(&path, None)?
            .run(&["rev-parse", "--absolute-git-dir"])?
            .into();
        drop(lock);
        share_dependencies(&git, root, &path, &setup.policy()?.readonly());
        let workspace = path.components().chain(within.components()).collect();
        let worktree = Self {
            path,
            branch,
            base,
            git_dir,
            common_dir,
        };
        Ok(Some((worktree, workspace)))
    }

    /// Fails if [`Worktree::remove`] would lose anything but ignored files.
    pub(super) fn check_saved(&self) -> Result<(), Error> {
        let unsaved = |what: String| {
            Err(Error::UnsavedWork {
                path: self.path.clone(),
                what,
            })
        };
        let mut tips = Vec::new();
        if self.path.exists() {
            if !self.git_dir.exists() {
                return unsaved("files that git no longer tracks".to_owned());
            }
            let git = Git::new(&self.path, Some(&self.git_dir))?;
            // Looking inside a submodule would run git under its configuration, whose filters are not disabled.
            let status = "status --porcelain --untracked-files=normal --ignore-submodules=dirty";
            if let Some(first) = git.run(&Vec::from_iter(status.split(' ')))?.lines().next() {
                let path = first.get(3..).unwrap_or(first);
                return unsaved(format!("uncommitted changes, such as {path}"));
            }
            let index = git.run(&["ls-files", "--stage", "-z"])?;
            let mut submodules = index
                .split('\0')
                .filter_map(|entry| entry.strip_prefix(SUBMODULE_MODE)?.split_once('\t'));
            if let Some((_, name)) = submodules.find(|(_, name)| has_entries(&self.path.join(name)))
            {
                return unsaved(format!(
                    "a repository of its own in {name}, which may hold work"
                ));
            }
            tips.extend(git.run(&["rev-parse", "--verify", "--quiet", "HEAD"]).ok());
        }
        match self.unmerged_commits(&tips)? {
            0 => Ok(()),
            count => unsaved(format!(
                "unmerged commits: {count} on no branch but {}",
                self.branch
            )),
        }
    }

    /// How many commits only this worktree's branch, or `tips`, lead to.
    fn unmerged_commits(&self, tips: &[String]) -> Result<usize, Error> {
        if !self.common_dir.exists() {
            return Ok(0);
        }
        let own = format!("refs/heads/{}", self.branch);
        let exclude = format!("--exclude={}", self.branch);
        let mut arguments = vec!["rev-list", "--ignore-missing", &own];
        arguments.extend(tips.iter().map(String::as_str));
        arguments.extend(["--not", &self.base, &exclude]);
        arguments.extend(["--branches", "--remotes", "--tags", "--"]);
        Ok(self.repository()?.run(&arguments)?.lines().count())
    }

    fn repository(&self) -> Result<Git<'_>, Error> {
        Git::new(&self.common_dir, Some(&self.common_dir))
    }

    /// Deletes it and its branch, whatever they hold.
    pub(super) fn remove(&self) -> Result<(), Error> {
        // `git worktree remove` is not used, because it would trust the `.git` file in the worktree.
        for folder in [&self.path, &self.git_dir] {
            remove_tree(folder).at(folder)?;
        }
        if self.common_dir.exists() {
            let git = self.repository()?;
            // git refuses if the user has the branch checked out, and then it should stay.
            let _ = git.run(&["branch", "-D", &self.branch]);
        }
        Ok(())
    }

    /// Removes the caches of the session that started in `cwd`, whichever folder was its workspace.
    pub(super) fn remove_caches(&self, cwd: &Path) -> Result<(), Error> {
        let dirs = Dirs::of_this_user()?;
        let mut folders = cwd.ancestors().filter(|it| it.starts_with(&self.path));
        let removed = folders.try_for_each(|workspace| dirs.forget(workspace));
        Ok(removed.at(&dirs.cache)?)
    }
}

/// Gives a worktree the installed packages. A folder that fails is left out, for the session to install.
fn share_dependencies(git: &Git<'_>, from: &Path, to: &Path, sandbox: &Grant) {
    let list = "ls-files --others --ignored --exclude-standard --directory -z";
    let list = Vec::from_iter(list.split(' '));
    let (ignored, there) = (git.run(&list).unwrap_or_default(), Git::new(to, None));
    for written in ignored.split_terminator('\0') {
        let name: PathBuf = Path::new(written).components().collect();
        // A path that the worktree does not ignore would count as the session's uncommitted work.
        let is_ignored = |git: &Git<'_>| git.run(&["check-ignore", "-q", "--", written]).is_ok();
        if is_installed(&from.join(&name))
            && to.join(&name).symlink_metadata().is_err()
            && there.as_ref().is_ok_and(is_ignored)
            && (Sharing { from, to, sandbox }).share(&name).is_err()
        {
            let _ = remove_tree(&to.join(name));
        }
    }
}

fn has_entries(folder: &Path) -> bool {
    folder.read_dir().is_ok_and(|mut all| all.next().is_some())
}
