//! Temporary folders that do not outlast a process that is killed.
//!
//! Each is named in one slot of a file in toolgate's state, and its process keeps a lock on that
//! slot. The kernel drops the lock however the process ends, so a slot that names a folder and is
//! not locked is left over. Whoever next makes a folder removes those, without listing `/tmp`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::geteuid;

use crate::sys::{self, Kind};

/// The name of the file of slots.
const REGISTER: &str = "temporary";
/// A slot holds [`VERSION`], a path and a NUL. It is free if it starts with a NUL.
const SLOT_BYTES: usize = 1024;
const VERSION: &[u8] = b"1";
/// What the name of each folder starts with.
const PREFIX: &str = "toolgate-";

/// A folder that is removed when it is dropped, whatever modes commands have given its contents.
#[derive(Debug)]
pub struct TempDir {
    path: PathBuf,
    /// `None` under a read-only home.
    slot: Option<Slot>,
}

impl TempDir {
    /// Makes a folder in `parent`, with `label` in its name, and notes it in `state_dir`.
    pub fn new(parent: &Path, label: &str, state_dir: &Path) -> io::Result<Self> {
        let made = tempfile::Builder::new()
            .prefix(&format!("{PREFIX}{label}"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let path = made.keep();
        let slot = Slot::take(state_dir, &path).ok();
        Ok(Self { path, slot })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder again if a command, or a cleaner of `/tmp`, has removed or replaced it.
    pub fn restore(&self) -> io::Result<()> {
        match sys::find(&self.path)? {
            // The name is known by now, so another user of the parent directory may have taken it.
            Some(found) if found.st_uid != geteuid().as_raw() => {
                let path = self.path.display();
                return Err(io::Error::other(format!("another user has taken {path}")));
            }
            Some(found) if Kind::of(&found) == Kind::Dir => return Ok(()),
            Some(_) => fs::remove_file(&self.path)?,
            None => sys::make_private_dir(sys::split(&self.path).0)?,
        }
        match DirBuilder::new().mode(0o700).create(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.restore(),
            made => made,
        }
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        if let Some(slot) = &mut self.slot {
            clear(&slot.register, slot.index, &self.path);
            let _ = slot.sweeper.take().map(JoinHandle::join);
        } else {
            let _ = sys::remove_tree(&self.path);
        }
    }
}

#[derive(Debug)]
struct Slot {
    register: File,
    index: usize,
    /// The thread that removes what killed processes left, which can be a great deal.
    sweeper: Option<JoinHandle<()>>,
}

impl Slot {
    fn take(state_dir: &Path, folder: &Path) -> io::Result<Self> {
        let entry = [VERSION, sys::bytes(folder), b"\0"].concat();
        if entry.len() > SLOT_BYTES {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let open = || options.open(state_dir.join(REGISTER));
        let register =
            open().or_else(|_| sys::make_private_dir(state_dir).and_then(|()| open()))?;
        let mut slots = Vec::with_capacity(16 * SLOT_BYTES);
        (&register).take(u64::MAX).read_to_end(&mut slots)?;

        let (mut ours, mut left_over) = (None, Vec::new());
        for (index, slot) in slots.chunks(SLOT_BYTES).enumerate() {
            if (ours.is_none() || slot.starts_with(VERSION)) && try_lock(&register, index)? {
                // The slot is read again, since it may have changed hands before it was locked.
                match folder_in(&register, index)? {
                    Some(path) => left_over.push((index, path)),
                    None => _ = ours.get_or_insert(index),
                }
            }
        }
        let index = match ours {
            Some(index) => index,
            None => lock_free_slot(&register, slots.len().div_ceil(SLOT_BYTES))?,
        };
        register.write_all_at(&entry, (index * SLOT_BYTES) as u64)?;
        let sweeper = match left_over.is_empty() {
            true => None,
            false => sweep(&register, left_over).ok(),
        };
        Ok(Self {
            register,
            index,
            sweeper,
        })
    }
}

/// Locks the first free slot from `index` on. Other processes may be adding slots at the same time.
fn lock_free_slot(register: &File, mut index: usize) -> io::Result<usize> {
    while !try_lock(register, index)? || folder_in(register, index)?.is_some() {
        index += 1;
    }
    Ok(index)
}

fn sweep(register: &File, left_over: Vec<(usize, PathBuf)>) -> io::Result<JoinHandle<()>> {
    let register = register.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        for (index, path) in left_over {
            let is_foreign = sys::stat(&path).is_ok_and(|it| it.st_uid != geteuid().as_raw());
            match is_foreign {
                true => free(&register, index),
                false => clear(&register, index, &path),
            }
        }
    })
}

/// Removes a slot's folder, and then frees the slot. If something is left, it is tried again later.
fn clear(register: &File, index: usize, path: &Path) {
    let removed = sys::remove_tree(path).or_else(|_| fs::remove_file(path));
    if removed.is_ok() || matches!(sys::find(path), Ok(None)) {
        free(register, index);
    }
}

fn free(register: &File, index: usize) {
    let _ = register.write_all_at(b"\0", (index * SLOT_BYTES) as u64);
}

/// The folder that a slot names. A damaged slot names none, so that nothing else is ever removed.
fn folder_in(register: &File, index: usize) -> io::Result<Option<PathBuf>> {
    let mut slot = [0; SLOT_BYTES];
    register.read_at(&mut slot, (index * SLOT_BYTES) as u64)?;
    let entry = std::ffi::CStr::from_bytes_until_nul(&slot).unwrap_or_default();
    let path = entry.to_bytes().strip_prefix(VERSION).map(sys::as_path);
    let is_ours = |path: &&Path| {
        let random = sys::split(path).1.strip_prefix(PREFIX.as_bytes());
        path.is_absolute() && random.is_some_and(|random| random.len() >= 6)
    };
    Ok(path.filter(is_ours).map(Path::to_owned))
}

/// Locks one slot until `register` is closed. Returns false if it is locked through another descriptor.
fn try_lock(register: &File, index: usize) -> io::Result<bool> {
    let range = libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: index as libc::off_t,
        l_len: 1,
        l_pid: 0,
    };
    match fcntl(register, FcntlArg::F_OFD_SETLK(&range)) {
        Err(nix::Error::EAGAIN | nix::Error::EACCES) => Ok(false),
        locked => Ok(locked.map(|_| true)?),
    }
}
