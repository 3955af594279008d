//! How preview 1 lays things out in a guest's memory, and how it numbers them.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::time::TimeSpec;

use crate::wasi::files::Times;

/// An address in a guest's memory, and a length.
pub type Slice = (u32, u32);
/// The times of access and of modification, then two bits for each: set it as given, or to now.
pub type NewTimes = (u64, u64, u32);

pub const RIGHT_TO_READ: u64 = 1 << 1;
pub const RIGHT_TO_WRITE: u64 = 1 << 6;
pub const RIGHT_TO_LIST: u64 = 1 << 14;
pub const ALL_RIGHTS: u64 = (1 << 30) - 1;
/// To seek, to tell, to allocate and to set a size, by path or by descriptor.
pub const RIGHTS_OVER_BYTES: u64 = 1 << 2 | 1 << 5 | 1 << 8 | 1 << 19 | 1 << 22;

pub const FLAG_APPEND: u32 = 1;
/// A descriptor's flags, each with the host's. Linux has one flag for `RSYNC` (8) and `SYNC` (16).
pub const DESCRIPTOR_FLAGS: [(u32, OFlag); 4] = [
    (FLAG_APPEND, OFlag::O_APPEND),
    (2, OFlag::O_DSYNC),
    (8, OFlag::O_SYNC),
    (16, OFlag::O_SYNC),
];

/// As Linux's `IOV_MAX` and `PATH_MAX`.
const MAX_VECTORS: u32 = 1024;
const MAX_PATH: u32 = 4096;

/// Errors in the order that WASI numbers them, from 1.
#[rustfmt::skip]
const ERRORS: [Errno; 75] = {
    use Errno::*;
    [
        E2BIG, EACCES, EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN, EALREADY, EBADF, EBADMSG,
        EBUSY, ECANCELED, ECHILD, ECONNABORTED, ECONNREFUSED, ECONNRESET, EDEADLK, EDESTADDRREQ,
        EDOM, EDQUOT, EEXIST, EFAULT, EFBIG, EHOSTUNREACH, EIDRM, EILSEQ, EINPROGRESS, EINTR, EINVAL,
        EIO, EISCONN, EISDIR, ELOOP, EMFILE, EMLINK, EMSGSIZE, EMULTIHOP, ENAMETOOLONG, ENETDOWN,
        ENETRESET, ENETUNREACH, ENFILE, ENOBUFS, ENODEV, ENOENT, ENOEXEC, ENOLCK, ENOLINK, ENOMEM,
        ENOMSG, ENOPROTOOPT, ENOSPC, ENOSYS, ENOTCONN, ENOTDIR, ENOTEMPTY, ENOTRECOVERABLE, ENOTSOCK,
        EOPNOTSUPP, ENOTTY, ENXIO, EOVERFLOW, EOWNERDEAD, EPERM, EPIPE, EPROTO, EPROTONOSUPPORT,
        EPROTOTYPE, ERANGE, EROFS, ESPIPE, ESRCH, ESTALE, ETIMEDOUT, ETXTBSY, EXDEV,
    ]
};

pub fn error_number(error: &io::Error) -> u32 {
    const IO: u32 = 29;
    let errno = error.raw_os_error().map(Errno::from_raw);
    let mut numbered = ERRORS.into_iter().zip(1..);
    numbered
        .find_map(|(known, number)| (Some(known) == errno).then_some(number))
        .unwrap_or(IO)
}

/// WASI's number for the type of a file with this `st_mode`.
pub fn file_type(mode: u32) -> u64 {
    match mode & libc::S_IFMT {
        libc::S_IFBLK => 1,
        libc::S_IFCHR => 2,
        libc::S_IFDIR => 3,
        libc::S_IFREG => 4,
        libc::S_IFSOCK => 6,
        libc::S_IFLNK => 7,
        _ => 0,
    }
}

pub fn filestat(file: &Metadata) -> [u64; 8] {
    let time = |seconds: i64, nanoseconds: i64| {
        let whole = seconds.saturating_mul(1_000_000_000);
        u64::try_from(whole.saturating_add(nanoseconds)).unwrap_or(0)
    };
    [
        file.dev(),
        file.ino(),
        file_type(file.mode()),
        file.nlink(),
        file.size(),
        time(file.atime(), file.atime_nsec()),
        time(file.mtime(), file.mtime_nsec()),
        time(file.ctime(), file.ctime_nsec()),
    ]
}

pub fn times((accessed, modified, which): NewTimes) -> Result<Times, Errno> {
    let time = |given, bits: u32| match bits & 0b11 {
        0 => Ok(TimeSpec::UTIME_OMIT),
        1 => Ok(Duration::from_nanos(given).into()),
        2 => Ok(TimeSpec::UTIME_NOW),
        _ => Err(Errno::EINVAL),
    };
    Ok([time(accessed, which)?, time(modified, which >> 2)?])
}

/// A guest's memory. An address outside it is `EFAULT`.
pub struct GuestMemory<'a>(pub &'a mut [u8]);

impl GuestMemory<'_> {
    pub fn bytes(&mut self, at: u32, length: u32) -> io::Result<&mut [u8]> {
        let bytes = self.0.get_mut(at as usize..at as usize + length as usize);
        bytes.ok_or_else(|| Errno::EFAULT.into())
    }

    pub fn path(&mut self, (at, length): Slice) -> io::Result<PathBuf> {
        if length >= MAX_PATH {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let path = str::from_utf8(self.bytes(at, length)?);
        Ok(path.map_err(|_| Errno::EILSEQ)?.into())
    }

    /// Structures are read and written as 64-bit words, to which their small fields are padded.
    pub fn words(&mut self, at: u32, count: u32) -> io::Result<Vec<u64>> {
        let (words, _) = self.bytes(at, count.saturating_mul(8))?.as_chunks();
        Ok(words.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// The addresses and lengths in an array of `iovec`. Their total must fit the guest's memory, which bounds
    /// the time that one call can take.
    pub fn vectors(&mut self, (at, count): Slice) -> io::Result<Vec<Slice>> {
        let words = self.words(at, count.min(MAX_VECTORS))?;
        let total: u64 = words.iter().map(|word| word >> 32).sum();
        if total >= self.0.len() as u64 {
            return Err(Errno::EINVAL.into());
        }
        let halves = |word| (word as u32, (word >> 32) as u32);
        Ok(words.into_iter().map(halves).collect())
    }

    pub fn put(&mut self, at: u32, bytes: &[u8]) -> io::Result<()> {
        self.bytes(at, size(bytes.len())?)?.copy_from_slice(bytes);
        Ok(())
    }

    /// Copies as much of `bytes` as fits in the buffer, and stores that count at `result`.
    pub fn fill(&mut self, (at, room): Slice, bytes: &[u8], result: u32) -> io::Result<()> {
        let fits = bytes.get(..room as usize).unwrap_or(bytes);
        self.put(at, fits)?;
        self.put_size(result, fits.len())
    }

    pub fn put_size(&mut self, at: u32, value: usize) -> io::Result<()> {
        self.put(at, &size(value)?.to_le_bytes())
    }

    pub fn put_words(&mut self, at: u32, words: &[u64]) -> io::Result<()> {
        self.put(at, &encode(words))
    }
}

pub fn encode(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn size(value: usize) -> io::Result<u32> {
    value.try_into().map_err(|_| Errno::EOVERFLOW.into())
}
