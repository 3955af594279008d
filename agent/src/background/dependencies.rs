//! Gives a new worktree the packages that are installed in the workspace it came from.
//!
//! Files are hard links, which take no space. That is safe because a sandboxed command gets a
//! private copy when it writes a file that also has a name outside its workspace.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::libc::{O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK};
use toolgate_policy::grant::{Ruling, resolve};
use toolgate_policy::{Access, Grant};

/// What package managers install in a project. Build output is not shared: it records its own path.
#[rustfmt::skip]
const INSTALLED: [&str; 9] = [
    "node_modules", "bower_components", "vendor", "vendor/bundle", "deps", ".yarn/cache", ".yarn/unplugged", ".pnp.cjs", ".pnp.loader.mjs",
];
/// The largest script in which the workspace's path is replaced, in bytes.
const MAX_SCRIPT: u64 = 256 << 10;

/// Whether an ignored file or folder holds installed packages.
pub(super) fn is_installed(path: &Path) -> bool {
    INSTALLED.iter().any(|name| path.ends_with(name)) || path.join("pyvenv.cfg").exists()
}

/// Copies from a repository's root to a worktree's, leaving out what `sandbox` may not read.
pub(super) struct Sharing<'a> {
    pub(super) from: &'a Path,
    pub(super) to: &'a Path,
    pub(super) sandbox: &'a Grant,
}

impl Sharing<'_> {
    /// Gives the worktree `name`, a path from the root, and all that is in it.
    pub(super) fn share(&self, name: &Path) -> io::Result<()> {
        let parent = name.parent().unwrap_or(name);
        let last = name.file_name().unwrap_or_default();
        // A committed symlink among the parents could send these unsandboxed writes out of the worktree.
        let target = self.to.join(parent);
        if resolve(&target) != target {
            return Ok(());
        }
        fs::create_dir_all(target)?;
        let folder = self.open(parent)?;
        self.entry(&fd_path(&folder).join(last), name)
    }

    /// Opens a source folder, and checks the descriptor's real path: a running command could swap a
    /// component for a symlink to a folder that it may not read.
    fn open(&self, name: &Path) -> io::Result<File> {
        let path = self.from.join(name);
        let folder = open_with(&path, O_DIRECTORY)?;
        match fd_path(&folder).read_link()? == path {
            true => Ok(folder),
            false => Err(io::Error::other("a folder was moved")),
        }
    }

    fn entry(&self, source: &Path, name: &Path) -> io::Result<()> {
        let (kind, target) = (source.symlink_metadata()?.file_type(), self.to.join(name));
        let original = self.from.join(name);
        let ruling = match kind.is_dir() {
            true => self.sandbox.directory(&original, Access::Read),
            false => self.sandbox.path(&original, Access::Read),
        };
        if ruling != Ruling::Granted {
            Ok(())
        } else if kind.is_dir() {
            let folder = self.open(name)?;
            fs::create_dir(target)?;
            fd_path(&folder).read_dir()?.try_for_each(|entry| {
                let entry = entry?;
                self.entry(&entry.path(), &name.join(entry.file_name()))
            })
        } else if kind.is_symlink() {
            let link = source.read_link()?;
            let moved = link.strip_prefix(self.from).map(|it| self.to.join(it));
            symlink(moved.unwrap_or(link), target)
        } else if kind.is_file()
            && (may_hold_project_path(name) || fs::hard_link(source, &target).is_err())
        {
            self.copy(source, &target, may_hold_project_path(name))
        } else {
            Ok(())
        }
    }

    /// Copies a file, as across file systems. With `relocate`, a script's paths lead to the worktree.
    fn copy(&self, source: &Path, target: &Path, relocate: bool) -> io::Result<()> {
        let mut file = open_with(source, O_NOFOLLOW | O_NONBLOCK)?;
        let metadata = file.metadata()?;
        if !relocate || metadata.len() > MAX_SCRIPT {
            return fs::copy(fd_path(&file), target).map(drop);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        if let (Ok(text), Some(from), Some(to)) =
            (str::from_utf8(&bytes), self.from.to_str(), self.to.to_str())
        {
            let ends = ["/", "\n", "\"", "'"];
            let moved =
                |text: String, end| text.replace(&format!("{from}{end}"), &format!("{to}{end}"));
            let text = ends.into_iter().fold(text.to_owned(), moved);
            bytes = if text == from { to.into() } else { text.into() };
        }
        fs::write(target, bytes)?;
        fs::set_permissions(target, metadata.permissions())
    }
}

/// Launchers, activation scripts and editable installs hold the absolute path of their project.
fn may_hold_project_path(name: &Path) -> bool {
    let file = name.file_name().unwrap_or_default().to_string_lossy();
    let in_environment =
        |folder: &Path| folder.ends_with("bin") && !folder.iter().any(|it| it == "node_modules");
    name.parent()
        .is_some_and(|folder| folder.ends_with(".bin") || in_environment(folder))
        || file.starts_with("__editable__")
        || [".pth", ".egg-link"].iter().any(|it| file.ends_with(it))
}

fn open_with(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(flags).open(path)
}

/// A path that leads to an open file, whatever has become of its name.
fn fd_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
