//! The `fd_` calls. They act on open descriptors, which were judged when they were opened.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::Call;
use super::abi::{self, ALL_RIGHTS, FLAG_APPEND, RIGHT_TO_LIST, RIGHT_TO_READ, RIGHT_TO_WRITE};
use super::abi::{DESCRIPTOR_FLAGS, NewTimes, RIGHTS_OVER_BYTES, Slice};
use crate::wasi::files::ROOT;
use crate::wasi::limits::{Capture, Stream};

enum Descriptor {
    Input,
    Output(Stream),
    /// The workspace, which is not opened until it is used.
    Root,
    Dir(Arc<File>),
    File(Arc<File>),
}

struct Slot {
    descriptor: Descriptor,
    /// A directory's entries as `fd_readdir` gives them, from when it was last read from its start.
    listing: Vec<Vec<u8>>,
}

impl From<Descriptor> for Slot {
    fn from(descriptor: Descriptor) -> Self {
        Self {
            descriptor,
            listing: Vec::new(),
        }
    }
}

pub(super) struct Descriptors(Vec<Option<Slot>>);

impl Descriptors {
    pub fn new(output: &Capture) -> Self {
        let first = [
            Descriptor::Input,
            Descriptor::Output(output.stdout()),
            Descriptor::Output(output.stderr()),
            Descriptor::Root,
        ];
        Self(first.map(|descriptor| Some(descriptor.into())).into())
    }

    /// Gives a file the lowest free number.
    pub fn add(&mut self, file: Arc<File>) -> io::Result<usize> {
        let slot = Some(Slot::from(match file.metadata()?.is_dir() {
            true => Descriptor::Dir(file),
            false => Descriptor::File(file),
        }));
        let mut slots = self.0.iter_mut().enumerate();
        if let Some((number, free)) = slots.find(|(_, slot)| slot.is_none()) {
            *free = slot;
            return Ok(number);
        }
        self.0.push(slot);
        Ok(self.0.len() - 1)
    }

    fn get(&mut self, fd: u32) -> Result<&mut Slot, Errno> {
        let slot = self.0.get_mut(fd as usize);
        slot.and_then(Option::as_mut).ok_or(Errno::EBADF)
    }

    fn take(&mut self, fd: u32) -> Result<Slot, Errno> {
        let slot = self.0.get_mut(fd as usize);
        slot.and_then(Option::take).ok_or(Errno::EBADF)
    }
}

impl Call<'_> {
    fn descriptor(&mut self, fd: u32) -> Result<&Descriptor, Errno> {
        Ok(&self.guest.descriptors.get(fd)?.descriptor)
    }

    /// `None` for the standard streams, which act as pipes do.
    pub(super) fn file_or_stream(&mut self, fd: u32) -> io::Result<Option<Arc<File>>> {
        match self.descriptor(fd)? {
            Descriptor::File(file) | Descriptor::Dir(file) => Ok(Some(Arc::clone(file))),
            Descriptor::Root => self.guest.files.root().map(Some),
            Descriptor::Input | Descriptor::Output(_) => Ok(None),
        }
    }

    fn file_or_dir(&mut self, fd: u32) -> io::Result<Arc<File>> {
        Ok(self.file_or_stream(fd)?.ok_or(Errno::EBADF)?)
    }

    /// For calls that use an offset or a size, which WASI allows on no directory.
    fn file(&mut self, fd: u32) -> Result<Arc<File>, Errno> {
        match self.descriptor(fd)? {
            Descriptor::File(file) => Ok(Arc::clone(file)),
            Descriptor::Root | Descriptor::Dir(_) => Err(Errno::EISDIR),
            Descriptor::Input | Descriptor::Output(_) => Err(Errno::ESPIPE),
        }
    }

    pub(super) fn dir(&mut self, fd: u32) -> io::Result<Arc<File>> {
        match self.descriptor(fd)? {
            Descriptor::File(_) => Err(Errno::ENOTDIR.into()),
            _ => self.file_or_dir(fd),
        }
    }

    /// Moves bytes for each vector in turn, until `step` moves fewer than it was asked to.
    /// `step` is also told how many were moved before.
    fn transfer(
        &mut self,
        vectors: Slice,
        result: u32,
        mut step: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut total = 0;
        for (at, length) in self.memory.vectors(vectors)? {
            let moved = step(self.memory.bytes(at, length)?, total as u64)?;
            total += moved;
            if moved < length as usize {
                break;
            }
        }
        self.memory.put_size(result, total)
    }

    pub fn fd_read(&mut self, fd: u32, vectors: Slice, result: u32) -> io::Result<()> {
        if let Descriptor::Input = self.descriptor(fd)? {
            let input = self.guest.input.clone();
            let mut rest = &*input;
            self.transfer(vectors, result, |buffer, _| rest.read(buffer))?;
            self.guest.input = input.slice_ref(rest);
            return Ok(());
        }
        let mut file = self.file_or_dir(fd)?;
        self.transfer(vectors, result, |buffer, _| file.read(buffer))
    }

    pub fn fd_write(&mut self, fd: u32, vectors: Slice, result: u32) -> io::Result<()> {
        if let Descriptor::Output(stream) = self.descriptor(fd)? {
            let stream = stream.clone();
            return self.transfer(vectors, result, |bytes, _| stream.append(bytes));
        }
        let mut file = self.file_or_dir(fd)?;
        self.transfer(vectors, result, |bytes, _| file.write(bytes))
    }

    pub fn fd_pread(&mut self, fd: u32, vectors: Slice, at: u64, result: u32) -> io::Result<()> {
        let file = self.file(fd)?;
        self.transfer(vectors, result, |buffer, done| {
            file.read_at(buffer, at.saturating_add(done))
        })
    }

    pub fn fd_pwrite(&mut self, fd: u32, vectors: Slice, at: u64, result: u32) -> io::Result<()> {
        let file = self.file(fd)?;
        self.transfer(vectors, result, |bytes, done| {
            file.write_at(bytes, at.saturating_add(done))
        })
    }

    pub fn fd_seek(&mut self, fd: u32, offset: i64, whence: u32, result: u32) -> io::Result<()> {
        let to = match whence {
            0 => SeekFrom::Start(offset.cast_unsigned()),
            1 => SeekFrom::Current(offset),
            2 => SeekFrom::End(offset),
            _ => return Err(Errno::EINVAL.into()),
        };
        let position = self.file(fd)?.seek(to)?;
        self.memory.put_words(result, &[position])
    }

    pub fn fd_tell(&mut self, fd: u32, result: u32) -> io::Result<()> {
        self.fd_seek(fd, 0, 1, result)
    }

    /// Advice may be ignored, and is.
    pub fn fd_advise(&mut self, fd: u32, _offset: u64, _length: u64, _: u32) -> io::Result<()> {
        self.file(fd)?;
        Ok(())
    }

    /// WASI 0.2 has no such call, so programs do without it.
    pub fn fd_allocate(&mut self, fd: u32, _offset: u64, _length: u64) -> io::Result<()> {
        self.file(fd)?;
        Err(Errno::ENOTSUP.into())
    }

    pub fn fd_close(&mut self, fd: u32) -> io::Result<()> {
        self.guest.descriptors.take(fd)?;
        Ok(())
    }

    pub fn fd_renumber(&mut self, fd: u32, to: u32) -> io::Result<()> {
        let descriptors = &mut self.guest.descriptors;
        descriptors.get(to)?;
        if fd != to {
            *descriptors.get(to)? = descriptors.take(fd)?;
        }
        Ok(())
    }

    pub fn fd_sync(&mut self, fd: u32) -> io::Result<()> {
        self.file_or_dir(fd)?.sync_all()
    }

    pub fn fd_datasync(&mut self, fd: u32) -> io::Result<()> {
        self.file_or_dir(fd)?.sync_data()
    }

    /// Rights are reported only because C libraries derive the access mode from them. They enforce nothing here.
    pub fn fd_fdstat_get(&mut self, fd: u32, result: u32) -> io::Result<()> {
        let (mode, flags) = match self.descriptor(fd)? {
            Descriptor::Input => (0, OFlag::O_RDONLY),
            Descriptor::Output(_) => (0, OFlag::O_WRONLY),
            Descriptor::Root | Descriptor::Dir(_) => (libc::S_IFDIR, OFlag::O_RDONLY),
            Descriptor::File(file) => (file.metadata()?.mode(), status_flags(file)?),
        };
        let withheld = match flags & OFlag::O_ACCMODE {
            _ if mode == libc::S_IFDIR => RIGHT_TO_WRITE | RIGHTS_OVER_BYTES,
            OFlag::O_RDONLY => RIGHT_TO_WRITE,
            OFlag::O_WRONLY => RIGHT_TO_READ | RIGHT_TO_LIST,
            _ => 0,
        };
        let set = DESCRIPTOR_FLAGS
            .iter()
            .filter(|(_, it)| flags.contains(*it));
        let set: u32 = set.map(|(bit, _)| bit).sum();
        let kind = abi::file_type(mode) | u64::from(set) << 16;
        self.memory
            .put_words(result, &[kind, ALL_RIGHTS & !withheld, ALL_RIGHTS])
    }

    /// Only the append flag can be changed. The non-blocking flag is ignored, since files are always opened with it.
    pub fn fd_fdstat_set_flags(&mut self, fd: u32, wanted: u32) -> io::Result<()> {
        if let Some(file) = self.file_or_stream(fd)? {
            let mut flags = status_flags(&file)?;
            flags.set(OFlag::O_APPEND, wanted & FLAG_APPEND != 0);
            fcntl(&*file, FcntlArg::F_SETFL(flags))?;
        }
        Ok(())
    }

    pub fn fd_filestat_get(&mut self, fd: u32, result: u32) -> io::Result<()> {
        let stat = match self.file_or_stream(fd)? {
            Some(file) => abi::filestat(&file.metadata()?),
            None => Default::default(),
        };
        self.memory.put_words(result, &stat)
    }

    pub fn fd_filestat_set_size(&mut self, fd: u32, size: u64) -> io::Result<()> {
        self.file(fd)?.set_len(size)
    }

    pub fn fd_filestat_set_times(&mut self, fd: u32, times: NewTimes) -> io::Result<()> {
        let file = self.file_or_dir(fd)?;
        self.guest.files.set_times(&file, abi::times(times)?)
    }

    pub fn fd_prestat_get(&mut self, fd: u32, result: u32) -> io::Result<()> {
        self.expect_root(fd)?;
        self.memory.put_words(result, &[(ROOT.len() as u64) << 32])
    }

    pub fn fd_prestat_dir_name(&mut self, fd: u32, buffer: u32, size: u32) -> io::Result<()> {
        self.expect_root(fd)?;
        if (size as usize) < ROOT.len() {
            return Err(Errno::ENAMETOOLONG.into());
        }
        self.memory.put(buffer, ROOT.as_bytes())
    }

    fn expect_root(&mut self, fd: u32) -> Result<(), Errno> {
        matches!(self.descriptor(fd)?, Descriptor::Root)
            .then_some(())
            .ok_or(Errno::EBADF)
    }

    /// `cookie` is the number of entries to skip. A full buffer tells the guest that there may be more.
    pub fn fd_readdir(
        &mut self,
        fd: u32,
        buffer: Slice,
        cookie: u64,
        result: u32,
    ) -> io::Result<()> {
        let dir = self.dir(fd)?;
        let listing = &mut self.guest.descriptors.get(fd)?.listing;
        if cookie == 0 || listing.is_empty() {
            *listing = list(Dir::from_fd(self.guest.files.listable(dir)?)?)?;
        }
        let entries = listing.iter().skip(cookie as usize);
        let bytes: Vec<u8> = entries.flatten().copied().take(buffer.1 as usize).collect();
        self.memory.fill(buffer, &bytes, result)
    }
}

fn status_flags(file: &File) -> io::Result<OFlag> {
    Ok(OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?))
}

fn list(dir: Dir) -> io::Result<Vec<Vec<u8>>> {
    let encode = |(entry, next): (nix::Result<nix::dir::Entry>, u64)| {
        let entry = entry?;
        let mode = match entry.file_type() {
            Some(Type::File) => libc::S_IFREG,
            Some(Type::Directory) => libc::S_IFDIR,
            Some(Type::Symlink) => libc::S_IFLNK,
            Some(Type::CharacterDevice) => libc::S_IFCHR,
            Some(Type::BlockDevice) => libc::S_IFBLK,
            Some(Type::Socket) => libc::S_IFSOCK,
            Some(Type::Fifo) | None => 0,
        };
        let name = entry.file_name().to_bytes();
        let length_and_type = name.len() as u64 | abi::file_type(mode) << 32;
        Ok([&abi::encode(&[next, entry.ino(), length_and_type]), name].concat())
    };
    dir.into_iter().zip(1..).map(encode).collect()
}
