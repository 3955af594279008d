//! The system calls that the sandbox are built on. None of them follows a symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat};

/// The largest configuration file that is read whole.
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// What a name in a directory stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(super) fn of(stat: &FileStat) -> Self {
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
pub(super) type Identity = (u64, u64);

pub(super) fn identity(stat: &FileStat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(super) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The directory and the last name of a normal, absolute path.
pub(super) fn split(path: &Path) -> (&Path, &[u8]) {
    let path = bytes(path);
    let (dir, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
    let dir = dir
        .strip_suffix(b"/")
        .filter(|dir| !dir.is_empty())
        .unwrap_or(dir);
    (as_path(dir), name)
}

/// Opens exactly `path`: a symlink anywhere in it gives `ELOOP`.
pub(super) fn open(path: &Path, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .mode(mode)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

/// Holds the object at exactly `path`, which may be a symlink, without opening it.
pub(super) fn pin(path: &Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW, Mode::empty())
}

pub(super) fn pin_dir(path: &Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())
}

/// Whether `path` exists and has no symlink in it.
pub(super) fn is_real(path: &Path) -> bool {
    open(path, OFlag::O_PATH, Mode::empty()).is_ok()
}

/// The status of the object at exactly `path`.
pub(super) fn stat(path: &Path) -> nix::Result<FileStat> {
    fstat(pin(path)?)
}

pub(super) fn stat_in(dir: impl AsFd, name: &Path) -> nix::Result<FileStat> {
    fstatat(dir, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

/// Whether an error says that nothing is there.
pub(super) fn is_absence(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENOTDIR)
}

/// The name by which this process reaches one of its descriptors.
pub(super) fn fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Opens the very object that `fd` holds.
pub(super) fn reopen(fd: impl AsFd, flags: OFlag) -> nix::Result<OwnedFd> {
    let by_name = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_NOFOLLOW;
    let flags = flags.difference(by_name) | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;
    nix::fcntl::open(&fd_path(&fd), flags, Mode::empty())
}

/// The names in the directory at exactly `path`, up to `limit` of them.
pub(super) fn list(path: &Path, limit: usize) -> nix::Result<Vec<(OsString, Kind)>> {
    let mut dir = Dir::from_fd(open(path, OFlag::O_DIRECTORY, Mode::empty())?)?;
    let mut names = Vec::new();
    for entry in dir.iter().take(limit.saturating_add(2)) {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            Some(Type::File) => Kind::File,
            Some(Type::Directory) => Kind::Dir,
            Some(Type::Symlink) => Kind::Symlink,
            _ => Kind::of(&stat(&path.join(name))?),
        };
        names.push((name.to_owned(), kind));
    }
    Ok(names)
}

/// The content of the small regular file at exactly `path`; `None` if no regular file is there.
pub(super) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match open(path, OFlag::O_NONBLOCK | OFlag::O_NOCTTY, Mode::empty()) {
        Ok(file) if Kind::of(&fstat(&file)?) == Kind::File => read_whole(file.into()).map(Some),
        Err(errno) if !is_absence(errno) => Err(errno.into()),
        _ => Ok(None),
    }
}

/// The content of a small regular file, leaving the offset of `fd` where it is.
pub(super) fn read_pinned(fd: impl AsFd) -> io::Result<Vec<u8>> {
    read_whole(reopen(fd, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?.into())
}

fn read_whole(file: File) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(1024);
    if file.take(MAX_CONFIG_BYTES).read_to_end(&mut content)? as u64 == MAX_CONFIG_BYTES {
        return Err(Errno::EFBIG.into());
    }
    Ok(content)
}

/// A file that exists only in memory.
pub(super) fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"toolgate", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content)?;
    Ok(file)
}

/// A name that nothing else has, for an entry that is about to be renamed into place.
pub(super) fn temporary_name() -> io::Result<PathBuf> {
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!(".toolgate-{random:016x}").into())
}

/// Whether `path` ends in a [`temporary_name`].
pub(super) fn is_temporary(path: &Path) -> bool {
    let stem = bytes(path).split_last_chunk::<16>();
    stem.is_some_and(|(stem, _)| stem.ends_with(b"/.toolgate-"))
}

/// Puts a new inode that holds `content` at `name`, so that no descriptor or link made earlier reaches it.
pub(super) fn replace(
    dir: impl AsFd,
    name: &Path,
    mut content: impl Read,
    mode: Mode,
) -> io::Result<File> {
    let temporary = temporary_name()?;
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(nix::fcntl::openat(&dir, &temporary, flags, Mode::S_IRUSR)?);
    let mut fill = || {
        io::copy(&mut content, &mut file)?;
        nix::sys::stat::fchmod(&file, mode & Mode::from_bits_truncate(0o777))?;
        nix::fcntl::renameat(&dir, &temporary, &dir, name)?;
        Ok(())
    };
    fill().map(|()| file).inspect_err(|_| {
        let _ = nix::unistd::unlinkat(&dir, &temporary, nix::unistd::UnlinkatFlags::NoRemoveDir);
    })
}

pub(super) fn mode_of(stat: &FileStat) -> Mode {
    Mode::from_bits_truncate(stat.st_mode)
}
