//! Giving a file new content, whole or not at all, for tools that edit.
//!
//! The content is written to a temporary file and flushed, and that file is renamed into place.
//! Where a new inode would lose something (a hard link, an owner, a mount), the old one is
//! overwritten instead, and the temporary file stays beside it until that is done.

use std::collections::BTreeMap;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, openat, renameat, renameat2};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

use crate::sys::{self, errno};

/// The kernel's bound on a list of extended attributes, and on each value.
const MAX_ATTRIBUTE_BYTES: usize = 65_536;

/// Makes `content` what the file at a real path holds, unless it is no longer as it was `seen`: then
/// the error is `EEXIST`. With `unshare`, its other names keep the old content.
pub fn save(path: &Path, seen: Option<&Metadata>, content: &[u8], unshare: bool) -> io::Result<()> {
    let (parent, name) = sys::split(path);
    let (dir, name) = (sys::pin_dir(parent)?, sys::as_path(name));
    let Some(seen) = seen else {
        return Ok(TempFile::new(&dir, Mode::from_bits_truncate(0o666), content)?.add_as(name)?);
    };
    // Opening it for writing also makes the save fail on a read-only file, which a rename would
    // not.
    let old = sys::open(path, OFlag::O_WRONLY | OFlag::O_NONBLOCK, Mode::empty())?.into();
    replace(&dir, name, &old, seen, content, unshare)
}

/// Puts a copy of the pinned file at `path`, with none of its other names, and opens that with `flags`.
/// If the file itself could not be opened so, or anything else fails, it stays as it is.
pub fn unshare(path: &Path, pin: &OwnedFd, flags: OFlag) -> io::Result<OwnedFd> {
    sys::reopen(pin, flags.difference(OFlag::O_TRUNC))?;
    let old = File::from(sys::reopen(pin, OFlag::O_RDONLY)?);
    let (seen, mut opened) = (old.metadata()?, None);
    sys::replace(path, Mode::from_bits_truncate(seen.mode()), |copy| {
        if !flags.contains(OFlag::O_TRUNC) {
            sys::copy(&old, copy)?;
        }
        copy.set_modified(seen.modified()?)?;
        opened = Some(sys::reopen(&*copy, flags)?);
        // Only root can keep another user's ownership. For anyone else the copy is theirs, as after
        // `cp`.
        let _ = copy_metadata(copy, &old, &seen);
        Ok(())
    })?;
    Ok(opened.ok_or(Errno::EIO)?)
}

fn replace(
    dir: &OwnedFd,
    name: &Path,
    old: &File,
    seen: &Metadata,
    content: &[u8],
    unshare: bool,
) -> io::Result<()> {
    let temp = match TempFile::new(dir, Mode::S_IRUSR | Mode::S_IWUSR, content) {
        // A file can be writable in a directory that is not.
        Err(error)
            if !unshare && matches!(errno(&error), Errno::EACCES | Errno::EPERM | Errno::EROFS) =>
        {
            None
        }
        temp => Some(temp?),
    };
    let now = File::from(openat(
        dir,
        name,
        OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?);
    if [old.metadata()?, now.metadata()?].map(|m| version(&m)) != [version(seen); 2] {
        return Err(Errno::EEXIST.into());
    }
    let Some(mut temp) = temp else {
        return overwrite(old, seen.len(), content);
    };
    let is_alike = copy_metadata(&temp.file, old, seen).is_ok() && seen.nlink() == 1;
    let temp_name = temp.name()?;
    if is_alike || unshare {
        match renameat(dir, &temp_name, dir, name) {
            Err(Errno::EBUSY | Errno::EXDEV | Errno::EPERM) if !unshare => {}
            renamed => return Ok(renamed?),
        }
    }
    overwrite(old, seen.len(), content)
}

fn version(file: &Metadata) -> impl Copy + PartialEq + use<> {
    let changed = (file.ctime(), file.ctime_nsec());
    (file.dev(), file.ino(), file.len(), changed)
}

/// Overwrites in place. The part past the old end is written first: a full disk refuses only that
/// part, and truncating undoes it.
fn overwrite(file: &File, old_len: u64, content: &[u8]) -> io::Result<()> {
    let shared = usize::try_from(old_len).map_or(content.len(), |len| len.min(content.len()));
    let (start, growth) = content.split_at(shared);
    if let Err(error) = file.write_all_at(growth, old_len) {
        return file.set_len(old_len).and(Err(error));
    }
    file.write_all_at(start, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_data()
}

/// New content, safely on disk. Its temporary name, if it has been given one, goes when it does.
struct TempFile<'a> {
    dir: &'a OwnedFd,
    file: File,
    name: Option<PathBuf>,
}

impl<'a> TempFile<'a> {
    /// Nameless where the file system can do that, so that a crash leaves nothing behind.
    fn new(dir: &'a OwnedFd, mode: Mode, content: &[u8]) -> io::Result<Self> {
        let flags = OFlag::O_WRONLY | OFlag::O_CLOEXEC;
        let (file, name) = match openat(dir, ".", flags | OFlag::O_TMPFILE, mode) {
            Err(Errno::EOPNOTSUPP) => {
                let name = sys::temporary_name()?;
                let flags = flags | OFlag::O_CREAT | OFlag::O_EXCL;
                (openat(dir, &name, flags, mode)?, Some(name))
            }
            file => (file?, None),
        };
        let file = File::from(file);
        let mut temp = Self { dir, file, name };
        temp.file.write_all(content)?;
        temp.file.sync_data()?;
        Ok(temp)
    }

    fn name(&mut self) -> io::Result<PathBuf> {
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        let name = sys::temporary_name()?;
        self.link(&name)?;
        Ok(self.name.insert(name).clone())
    }

    /// Gives it a name that nothing has yet.
    fn add_as(&mut self, name: &Path) -> nix::Result<()> {
        let Some(own) = &self.name else {
            return self.link(name);
        };
        // Some file systems have no links, and others no flags for renaming.
        renameat2(self.dir, own, self.dir, name, RenameFlags::RENAME_NOREPLACE)
            .or_else(|_| self.link(name))
    }

    fn link(&self, name: &Path) -> nix::Result<()> {
        let own = sys::fd_path(&self.file);
        linkat(AT_FDCWD, &own, self.dir, name, AtFlags::AT_SYMLINK_FOLLOW)
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // Once it has been renamed, there is nothing to remove.
            let _ = unlinkat(self.dir, name, UnlinkatFlags::NoRemoveDir);
        }
    }
}

/// Gives `new` the owner, mode and extended attributes of `old`, access control lists among them.
fn copy_metadata(new: &File, old: &File, seen: &Metadata) -> io::Result<()> {
    new.set_permissions(Permissions::from_mode(seen.mode() & 0o1777))?;
    fchown(new, Some(seen.uid()), Some(seen.gid()))?;
    let (wanted, inherited) = (attributes(old)?, attributes(new)?);
    if inherited.keys().any(|name| !wanted.contains_key(name)) {
        return Err(Errno::EPERM.into());
    }
    for (name, value) in &wanted {
        if inherited.get(name) != Some(value) {
            fsetxattr(new, name.as_slice(), value, XattrFlags::empty())?;
        }
    }
    Ok(())
}

/// A file's extended attributes, but for its capabilities, which new content must not inherit.
fn attributes(file: &File) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut buffer = vec![0; MAX_ATTRIBUTE_BYTES];
    let len = match flistxattr(file, buffer.as_mut_slice()) {
        Err(rustix::io::Errno::OPNOTSUPP) => 0,
        len => len?,
    };
    let names = buffer.split_at(len).0.to_vec();
    names
        .split(|byte| *byte == 0)
        .filter(|name| !matches!(*name, b"" | b"security.capability"))
        .map(|name| {
            let len = fgetxattr(file, name, buffer.as_mut_slice())?;
            Ok((name.to_vec(), buffer.split_at(len).0.to_vec()))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn attributes_are_copied_and_a_file_that_moved_on_is_left_alone() {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let (name, path) = (Path::new("f"), scratch.path().join("f"));
        let dir = OwnedFd::from(File::open(scratch.path()).unwrap());
        let old = File::create(&path).unwrap();
        fsetxattr(&old, "user.tag", b"kept", XattrFlags::empty()).unwrap();
        let seen = old.metadata().unwrap();

        replace(&dir, name, &old, &seen, b"first", false).unwrap();
        let new = File::open(&path).unwrap();
        assert_ne!(new.metadata().unwrap().ino(), seen.ino());
        assert_eq!(attributes(&new).unwrap()[&b"user.tag"[..]], b"kept");

        let late = replace(&dir, name, &old, &seen, b"second", false).unwrap_err();
        assert_eq!(late.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs::read(&path).unwrap(), b"first");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}
