//! Giving a file new content, whole or not at all, for tools that edit.
//!
//! The content is written to a draft and flushed, and the draft is renamed into place. Where a new
//! inode would lose something (a hard link, an owner, a mount), the old one is overwritten instead,
//! and the draft stays beside it until that is done.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, openat, renameat, renameat2};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
use toolgate_policy::Access;

use super::entries::ordinary;
use super::fault::Fault;
use super::judge::Zone;
use super::open::SET_ID;
use super::sys::{self, Kind};
use super::{Call, PathError, Sandbox};

/// The kernel's bound on a list of extended attributes, and on each value.
const MAX_ATTRIBUTE_BYTES: usize = 65_536;

impl Sandbox {
    /// Makes `content` what the file at a real path holds. A symlink anywhere in the path gives `ELOOP`.
    ///
    /// `seen` is the file as the caller found it, or `None` if there was none. If that is no longer
    /// so, nothing is written and the error is `EEXIST`.
    pub fn save(
        &self,
        path: &Path,
        seen: Option<&Metadata>,
        content: &[u8],
    ) -> Result<(), PathError> {
        let call = &self.0;
        call.serve(None, || {
            let _turn = call.take_turn();
            let zone = call
                .allow(path, Kind::File, Access::Write)
                .and_then(ordinary)
                .and_then(|zone| call.keep_credentials(path).map(|()| zone))
                .map_err(|bar| bar.at(path, Access::Write))?;
            let (parent, name) = sys::split(path);
            let (dir, name) = (sys::pin_dir(parent)?, sys::as_path(name));
            let old = seen.map(|_| call.open_to_save(zone, path)).transpose()?;
            // A replaced file is a new entry too, where entries are known by their inodes.
            call.creating(path, || match old.zip(seen) {
                Some((old, seen)) => Ok(replace(&dir, name, &old, seen, content)?),
                None => {
                    let mut draft = Draft::new(&dir, Mode::from_bits_truncate(0o666), content)?;
                    Ok(draft.add_as(name)?)
                }
            })?;
            call.note_changed(path, zone);
            Ok(())
        })
    }
}

impl Call {
    /// Opening it for writing is also what makes a read-only file stay as it is.
    fn open_to_save(&self, zone: Zone, path: &Path) -> Result<File, Fault> {
        let pin = sys::open(path, OFlag::O_PATH, Mode::empty())?;
        let stat = fstat(&pin)?;
        if zone == Zone::Vacant || Kind::of(&stat) != Kind::File {
            return Err(Errno::EEXIST.into());
        }
        if sys::mode_of(&stat).intersects(Mode::S_ISUID | Mode::S_ISGID) {
            return Err(SET_ID.at(path, Access::Write));
        }
        self.check_object(zone, path, &stat, Access::Write)?;
        Ok(sys::reopen(pin, OFlag::O_WRONLY)?.into())
    }
}

fn replace(
    dir: &OwnedFd,
    name: &Path,
    old: &File,
    seen: &Metadata,
    content: &[u8],
) -> io::Result<()> {
    let draft = match Draft::new(dir, Mode::S_IRUSR | Mode::S_IWUSR, content) {
        // A file can be writable in a directory that is not.
        Err(error) if matches!(errno(&error), Errno::EACCES | Errno::EPERM | Errno::EROFS) => None,
        draft => Some(draft?),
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
    let Some(mut draft) = draft else {
        return overwrite(old, seen.len(), content);
    };
    let is_alike = seen.nlink() == 1 && draft.take_after(old, seen).is_ok();
    let draft_name = draft.name()?;
    if is_alike {
        match renameat(dir, &draft_name, dir, name) {
            Err(Errno::EBUSY | Errno::EXDEV | Errno::EPERM) => {}
            renamed => return Ok(renamed?),
        }
    }
    overwrite(old, seen.len(), content)
}

fn version(file: &Metadata) -> impl Copy + PartialEq + use<> {
    let changed = (file.ctime(), file.ctime_nsec());
    (file.dev(), file.ino(), file.len(), changed)
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

/// What makes the file longer goes first: that is the part that a full disk refuses, and it can be undone.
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
struct Draft<'a> {
    dir: &'a OwnedFd,
    file: File,
    name: Option<PathBuf>,
}

impl<'a> Draft<'a> {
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
        let mut draft = Self { dir, file, name };
        draft.file.write_all(content)?;
        draft.file.sync_data()?;
        Ok(draft)
    }

    /// Takes the owner, mode and extended attributes of `old`, access control lists among them.
    fn take_after(&self, old: &File, seen: &Metadata) -> io::Result<()> {
        fchown(&self.file, Some(seen.uid()), Some(seen.gid()))?;
        let (wanted, inherited) = (attributes(old)?, attributes(&self.file)?);
        if inherited.keys().any(|name| !wanted.contains_key(name)) {
            return Err(Errno::EPERM.into());
        }
        for (name, value) in &wanted {
            if inherited.get(name) != Some(value) {
                fsetxattr(&self.file, name.as_slice(), value, XattrFlags::empty())?;
            }
        }
        self.file.set_permissions(seen.permissions())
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

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // Once it has been renamed, there is nothing to remove.
            let _ = unlinkat(self.dir, name, UnlinkatFlags::NoRemoveDir);
        }
    }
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

        replace(&dir, name, &old, &seen, b"first").unwrap();
        let new = File::open(&path).unwrap();
        assert_ne!(new.metadata().unwrap().ino(), seen.ino());
        assert_eq!(attributes(&new).unwrap()[&b"user.tag"[..]], b"kept");

        let late = replace(&dir, name, &old, &seen, b"second").unwrap_err();
        assert_eq!(late.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs::read(&path).unwrap(), b"first");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}
