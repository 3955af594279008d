//! File system calls on real paths. None of them follows a symlink, unless it says so.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat};
use rustix::fs::{FileType, RawDir};

/// The largest configuration file that is read whole.
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// What a name in a directory stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Dir,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A character or block device.
    Device,
}

impl Kind {
    pub(crate) fn of(stat: &FileStat) -> Self {
        match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFDIR => Self::Dir,
            SFlag::S_IFLNK => Self::Symlink,
            SFlag::S_IFIFO => Self::Fifo,
            SFlag::S_IFSOCK => Self::Socket,
            SFlag::S_IFCHR | SFlag::S_IFBLK => Self::Device,
            _ => Self::File,
        }
    }
}

/// A device and an inode number.
pub type Identity = (u64, u64);

pub fn identity(stat: &FileStat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The directory and the last name of a normal, absolute path.
pub fn split(path: &Path) -> (&Path, &[u8]) {
    let path = bytes(path);
    let (dir, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
    let dir = dir
        .strip_suffix(b"/")
        .filter(|dir| !dir.is_empty())
        .unwrap_or(dir);
    (as_path(dir), name)
}

/// [`Path::ancestors`] of a normal, absolute path, which needs no parsing.
pub fn ancestors(path: &Path) -> impl Iterator<Item = &Path> {
    std::iter::successors(Some(path), |path| {
        (bytes(path).len() > 1).then(|| split(path).0)
    })
}

/// Opens exactly `path`: a symlink anywhere in it gives `ELOOP`.
pub fn open(path: &Path, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .mode(mode)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

/// An `O_PATH` descriptor for the object at exactly `path`, which may be a symlink.
pub fn pin(path: &Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW, Mode::empty())
}

pub fn pin_dir(path: &Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())
}

/// Whether `path` exists and has no symlink in it.
pub fn is_real(path: &Path) -> bool {
    open(path, OFlag::O_PATH, Mode::empty()).is_ok()
}

/// The status of the object at exactly `path`.
pub fn stat(path: &Path) -> nix::Result<FileStat> {
    fstat(pin(path)?)
}

/// [`stat`], with `None` if nothing is there.
pub fn find(path: &Path) -> nix::Result<Option<FileStat>> {
    match stat(path) {
        Err(errno) if is_absence(errno) => Ok(None),
        found => found.map(Some),
    }
}

/// The status of `name` in `dir`. It follows symlinks in all but the last name.
pub fn stat_in(dir: impl AsFd, name: &Path) -> nix::Result<FileStat> {
    fstatat(dir, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

/// Whether an error says that nothing is there.
pub fn is_absence(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENOTDIR)
}

pub fn is_dir(path: &Path) -> bool {
    pin_dir(path).is_ok()
}

/// The name by which this process reaches one of its descriptors.
pub fn fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Opens the inode that `fd` holds, whatever its path leads to now.
pub fn reopen(fd: impl AsFd, flags: OFlag) -> nix::Result<OwnedFd> {
    let by_name = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_NOFOLLOW;
    let flags = flags.difference(by_name) | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;
    nix::fcntl::open(&fd_path(&fd), flags, Mode::empty())
}

/// One name in a directory.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: OsString,
    pub kind: Kind,
    pub inode: u64,
}

/// The names in the directory at exactly `path`.
pub fn list(path: &Path) -> nix::Result<Vec<Entry>> {
    let mut buffer = Vec::with_capacity(32 << 10);
    let dir = open(path, OFlag::O_DIRECTORY, Mode::empty())?;
    let mut dir = RawDir::new(dir, buffer.spare_capacity_mut());
    let mut entries = Vec::new();
    while let Some(entry) = dir.next() {
        let entry = entry.map_err(|error| errno(&error.into()))?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Dir,
            FileType::Symlink => Kind::Symlink,
            // An entry that has just been removed is left out. Callers would take its `ENOENT` to
            // mean that the whole directory is absent, and so has nothing to protect.
            _ => match find(&path.join(name))? {
                Some(stat) => Kind::of(&stat),
                None => continue,
            },
        };
        entries.push(Entry {
            name: name.to_owned(),
            kind,
            inode: entry.ino(),
        });
    }
    Ok(entries)
}

/// Everything under the directory `root`, as paths relative to it. A directory comes before what is in it.
pub fn tree(root: &Path) -> nix::Result<Vec<(PathBuf, Kind)>> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(dir) = pending.pop() {
        for Entry { name, kind, .. } in list(&join(root, &dir))? {
            let inner = dir.join(name);
            pending.extend((kind == Kind::Dir).then(|| inner.clone()));
            found.push((inner, kind));
        }
    }
    Ok(found)
}

/// `root.join(inner)`, without the trailing slash that an empty `inner` would add.
pub fn join(root: &Path, inner: &Path) -> PathBuf {
    if bytes(inner).is_empty() {
        root.to_owned()
    } else {
        root.join(inner)
    }
}

/// The content of the small regular file at exactly `path`; `None` if no regular file is there.
pub fn read(path: &Path) -> nix::Result<Option<Vec<u8>>> {
    match open(path, OFlag::O_NONBLOCK | OFlag::O_NOCTTY, Mode::empty()) {
        Ok(file) if Kind::of(&fstat(&file)?) == Kind::File => read_whole(file.into()).map(Some),
        Err(errno) if !is_absence(errno) => Err(errno),
        _ => Ok(None),
    }
}

/// The content of a small regular file, leaving the offset of `fd` where it is.
pub fn read_pinned(fd: impl AsFd) -> nix::Result<Vec<u8>> {
    read_whole(reopen(fd, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?.into())
}

fn read_whole(file: File) -> nix::Result<Vec<u8>> {
    let size = file
        .metadata()
        .map_or(0, |it| it.len().min(MAX_CONFIG_BYTES));
    let mut content = Vec::with_capacity(size as usize + 1);
    match file.take(MAX_CONFIG_BYTES).read_to_end(&mut content) {
        Ok(len) if (len as u64) < MAX_CONFIG_BYTES => Ok(content),
        Ok(_) => Err(Errno::EFBIG),
        Err(error) => Err(errno(&error)),
    }
}

pub fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// A file that exists only in memory.
pub fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"toolgate", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content)?;
    Ok(file)
}

/// A name that nothing else has, for an entry that is about to be renamed into place.
pub fn temporary_name() -> io::Result<PathBuf> {
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!(".toolgate-{random:016x}").into())
}

/// How the name starts under which an undo keeps a file or a folder while it moves that back.
pub const PARKED: &str = ".toolgate-undo-";

/// Whether `path` is, or lies in, something that is [`PARKED`].
pub fn is_parked(path: &Path) -> bool {
    let mut names = bytes(path).split(|byte| *byte == b'/');
    let is_it = |start: &[u8]| start.eq_ignore_ascii_case(PARKED.as_bytes());
    names.any(|name| name.get(..PARKED.len()).is_some_and(is_it))
}

/// Whether `path` ends in a [`temporary_name`].
pub fn is_temporary(path: &Path) -> bool {
    let stem = bytes(path).split_last_chunk::<16>();
    stem.is_some_and(|(stem, _)| stem.ends_with(b"/.toolgate-"))
}

/// Puts a new inode at `path`, so that no descriptor or link made earlier reaches it. `fill` gives
/// it its content, and may then add to its metadata.
pub fn replace(
    path: &Path,
    mode: Mode,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<File> {
    let (dir, name) = split(path);
    let dir = pin_dir(dir)?;
    let temporary = temporary_name()?;
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(nix::fcntl::openat(
        &dir,
        &temporary,
        flags,
        Mode::S_IRUSR | Mode::S_IWUSR,
    )?);
    let finish = || {
        fill(&mut file)?;
        nix::sys::stat::fchmod(&file, mode & Mode::from_bits_truncate(0o777))?;
        nix::fcntl::renameat(&dir, &temporary, &dir, name)?;
        Ok(())
    };
    finish().map(|()| file).inspect_err(|_| {
        let _ = nix::unistd::unlinkat(&dir, &temporary, nix::unistd::UnlinkatFlags::NoRemoveDir);
    })
}

pub fn mode_of(stat: &FileStat) -> Mode {
    Mode::from_bits_truncate(stat.st_mode)
}

/// Copies all of `from` into the empty file `to`. They share their blocks where the file system can.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    match rustix::fs::ioctl_ficlone(to, from) {
        Ok(()) => Ok(()),
        Err(_) => io::copy(&mut from, &mut to).map(drop),
    }
}

/// When the object at `path` was made, if the file system keeps that.
pub fn birth(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().ok()?.created().ok()
}

/// Makes a directory, and those above it, for its owner alone.
pub fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a tree, even one whose directories are read-only, as Go makes them.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    match fs::remove_dir(root).or_else(|_| fs::remove_dir_all(root)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        removed => return removed,
    }
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        fs::set_permissions(fd_path(&pin_dir(&dir)?), Permissions::from_mode(0o700))?;
        let inner = list(&dir)?
            .into_iter()
            .filter(|entry| entry.kind == Kind::Dir);
        pending.extend(inner.map(|entry| dir.join(entry.name)));
    }
    fs::remove_dir_all(root)
}

/// Removes a tree, unless it has gone already, even if its directories are read-only.
pub fn remove_tree_if_present(root: &Path) -> io::Result<()> {
    match remove_tree(root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// `full` without `.` and repeated slashes, which is its real path unless it has a symlink. `None` if it
/// has a `..`.
pub fn normal(full: &Path) -> Option<Cow<'_, Path>> {
    let mut is_normal = true;
    for name in bytes(full).split(|byte| *byte == b'/').skip(1) {
        match name {
            b".." => return None,
            b"" | b"." => is_normal = false,
            _ => {}
        }
    }
    Some(if is_normal {
        Cow::Borrowed(full)
    } else {
        Cow::Owned(full.components().collect())
    })
}

/// The real path, whether or not it exists, if one system call shows that there is no symlink on the way.
pub fn without_symlinks(full: &Path) -> Option<PathBuf> {
    let guess = normal(full)?;
    let pinned = open(&guess, OFlag::O_PATH, Mode::empty());
    matches!(pinned, Ok(_) | Err(Errno::ENOENT)).then(|| guess.into_owned())
}

/// The real path of the object that `fd` holds.
pub fn path_of(fd: impl AsFd) -> nix::Result<PathBuf> {
    let path = PathBuf::from(nix::fcntl::readlink(&fd_path(&fd))?);
    match bytes(&path) {
        name if name.ends_with(b" (deleted)") && fstat(fd)?.st_nlink == 0 => Err(Errno::ENOENT),
        [b'/', ..] => Ok(path),
        _ => Err(Errno::ENOTDIR),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fifo_that_vanishes_does_not_make_its_directory_look_absent() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path().canonicalize().unwrap();
        let fifo = dir.join("fifo");
        std::thread::scope(|scope| {
            let churn = scope.spawn(|| {
                for _ in 0..5000 {
                    nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
                    fs::remove_file(&fifo).unwrap();
                }
            });
            while !churn.is_finished() {
                list(&dir).unwrap();
            }
        });
    }
}
