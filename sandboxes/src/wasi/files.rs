//! `wasi:filesystem`, with every path handed to the walls.
//!
//! What acts on an open descriptor is left to wasmtime, since the opening was judged. Nothing that
//! takes a path is, and the traits are implemented whole so that a new method cannot slip past.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, openat, readlinkat};
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use toolgate_policy::Access;
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{self, Descriptor, WasiFilesystemCtxView};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry,
    DirectoryEntryStream, ErrorCode, HostDescriptor, HostDirectoryEntryStream, MetadataHashValue,
    NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::guest::Guest;
use super::names::Names;
use crate::Walls;
use crate::walls::{At, PathError};

/// A guest's descriptors are the engine's, and it must not use them up. Preview 1 has room for 128.
pub(super) const MAX_OPEN_FILES: usize = 120;

type Fd = Resource<Descriptor>;

pub(super) struct Files {
    pub names: Names,
    root: Option<filesystem::Dir>,
    /// Weak, because a stream keeps its file open after the descriptor is dropped.
    open: Vec<Weak<File>>,
}

impl Files {
    pub fn new(walls: Walls) -> Self {
        Self {
            names: Names::new(walls),
            root: None,
            open: Vec::new(),
        }
    }
}

/// A path, and the directory that it starts from.
struct Place {
    dir: Arc<File>,
    path: PathBuf,
}

impl Place {
    fn at(&self) -> At<'_> {
        At {
            dir: Some(self.dir.as_fd()),
            ..self.path.as_path().into()
        }
    }

    /// A handle that can only be asked for metadata, which is no more secret here than from a command.
    fn glance(&self, flags: PathFlags) -> FsResult<File> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | no_follow(flags);
        let pinned = openat(&*self.dir, &self.path, flags, Mode::empty());
        Ok(pinned.map_err(os_error)?.into())
    }
}

impl Guest {
    fn walls(&self) -> &Walls {
        &self.files.names.walls
    }

    fn wasmtime(&mut self) -> WasiFilesystemCtxView<'_> {
        WasiFilesystemCtxView {
            ctx: self.wasi.filesystem(),
            table: &mut self.table,
        }
    }

    fn place(&self, fd: &Fd, path: String) -> FsResult<Place> {
        self.place_for(fd, path, false)
    }

    fn place_for(&self, fd: &Fd, path: String, making_directory: bool) -> FsResult<Place> {
        let Descriptor::Dir(dir) = self.table.get(fd)? else {
            return Err(ErrorCode::NotDirectory.into());
        };
        let (dir, mut path) = (Arc::clone(&dir.dir), PathBuf::from(path));
        if (self.files.root.iter()).any(|root| Arc::ptr_eq(&root.dir, &dir)) {
            path = self.files.names.meaning(&path, making_directory);
        }
        Ok(Place { dir, path })
    }

    /// Lends wasmtime a file for one question. The guest never learns the handle.
    async fn inspect<T>(
        &mut self,
        file: File,
        ask: impl AsyncFnOnce(&mut Self, Fd) -> FsResult<T>,
    ) -> FsResult<T> {
        let lent = self
            .table
            .push(Descriptor::File(as_file(file, OpenMode::empty())))?;
        let answer = ask(self, Resource::new_borrow(lent.rep())).await;
        self.table.delete(lent)?;
        answer
    }

    fn touch(&self, at: At<'_>, follow: bool, times: [NewTimestamp; 2]) -> FsResult<()> {
        let pinned = self.walls().pin(at, follow, Access::Write)?;
        let [accessed, modified] = times.map(time_spec);
        let flags = UtimensatFlags::FollowSymlink;
        utimensat(AT_FDCWD, &link_to(&pinned), &accessed, &modified, flags).map_err(os_error)
    }
}

impl preopens::Host for Guest {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        if self.files.root.is_none() {
            // Holding the folder gives nothing: each use of it is judged, listing it too.
            let workspace = &self.walls().grant().places.workspace;
            let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
            self.files.root = Some(as_dir(
                nix::fcntl::open(workspace, flags, Mode::empty())?.into(),
            ));
        }
        let root = self.files.root.clone().map(Descriptor::Dir);
        let root = root.map(|root| self.table.push(root)).transpose()?;
        Ok(root.map(|fd| (fd, "/".to_owned())).into_iter().collect())
    }
}

/// Passes methods on to wasmtime as they are.
macro_rules! unchanged {
    ($(async fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        async fn $name(&mut self, $($arg: $type),*) -> $result {
            self.wasmtime().$name($($arg),*).await
        }
    )*};
    ($of:path; $(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($arg: $type),*) -> $result {
            <WasiFilesystemCtxView<'_> as $of>::$name(&mut self.wasmtime(), $($arg),*)
        }
    )*};
}

impl types::Host for Guest {
    unchanged! {
        types::Host;
        fn convert_error_code(error: FsError) -> wasmtime::Result<ErrorCode>;
        fn filesystem_error_code(error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>>;
    }
}

impl HostDirectoryEntryStream for Guest {
    unchanged! {
        HostDirectoryEntryStream;
        fn drop(stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()>;
    }
    unchanged! {
        async fn read_directory_entry(stream: Resource<DirectoryEntryStream>) -> FsResult<Option<DirectoryEntry>>;
    }
}

impl HostDescriptor for Guest {
    unchanged! {
        HostDescriptor;
        fn drop(fd: Fd) -> wasmtime::Result<()>;
        fn read_via_stream(fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>>;
        fn write_via_stream(fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>>;
        fn append_via_stream(fd: Fd) -> FsResult<Resource<DynOutputStream>>;
    }
    unchanged! {
        async fn advise(fd: Fd, offset: u64, length: u64, advice: Advice) -> FsResult<()>;
        async fn get_flags(fd: Fd) -> FsResult<DescriptorFlags>;
        async fn get_type(fd: Fd) -> FsResult<DescriptorType>;
        async fn is_same_object(fd: Fd, other: Fd) -> wasmtime::Result<bool>;
        async fn metadata_hash(fd: Fd) -> FsResult<MetadataHashValue>;
        async fn read(fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)>;
        async fn set_size(fd: Fd, size: u64) -> FsResult<()>;
        async fn stat(fd: Fd) -> FsResult<DescriptorStat>;
        async fn sync(fd: Fd) -> FsResult<()>;
        async fn sync_data(fd: Fd) -> FsResult<()>;
        async fn write(fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64>;
    }

    async fn open_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
        how: OpenFlags,
        wanted: DescriptorFlags,
    ) -> FsResult<Fd> {
        self.files.open.retain(|file| file.strong_count() > 0);
        if self.files.open.len() >= MAX_OPEN_FILES {
            return Err(ErrorCode::Quota.into());
        }
        let (flags, mode) = open_flags(how, wanted);
        let (place, flags) = (self.place(&fd, path)?, flags | no_follow(follow));
        let file = File::from(self.walls().open(
            place.at(),
            flags,
            Mode::from_bits_retain(0o666),
        )?);
        let (held, descriptor) = if file.metadata()?.is_dir() {
            let dir = as_dir(file);
            (Arc::downgrade(&dir.dir), Descriptor::Dir(dir))
        } else {
            let file = as_file(file, mode);
            (Arc::downgrade(&file.file), Descriptor::File(file))
        };
        self.files.open.push(held);
        Ok(self.table.push(descriptor)?)
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let place = self.place(&fd, ".".to_owned())?;
        self.walls().pin(place.at(), true, Access::Read)?;
        self.wasmtime().read_directory(fd).await
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        let file = self.place(&fd, path)?.glance(follow)?;
        self.inspect(file, Self::stat).await
    }

    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        let file = self.place(&fd, path)?.glance(follow)?;
        self.inspect(file, Self::metadata_hash).await
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        let place = self.place(&fd, path)?;
        // `realpath` asks this of every ancestor, and those that are hidden are no refusal.
        if !place.glance(PathFlags::empty())?.metadata()?.is_symlink() {
            return Err(ErrorCode::Invalid.into());
        }
        let link = self.walls().pin(place.at(), false, Access::Read)?;
        let target = readlinkat(link, "").map_err(os_error)?.into_string();
        Ok(target.map_err(|_| ErrorCode::IllegalByteSequence)?)
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let place = self.place_for(&fd, path, true)?;
        Ok(self
            .walls()
            .make_dir(place.at(), Mode::from_bits_retain(0o777))?)
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.walls().remove(self.place(&fd, path)?.at(), true)?)
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.walls().remove(self.place(&fd, path)?.at(), false)?)
    }

    async fn rename_at(&mut self, fd: Fd, path: String, to_fd: Fd, to: String) -> FsResult<()> {
        let (from, to) = (self.place(&fd, path)?, self.place(&to_fd, to)?);
        Ok(self
            .walls()
            .rename(from.at(), to.at(), RenameFlags::empty())?)
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
        to_fd: Fd,
        to: String,
    ) -> FsResult<()> {
        let (from, to) = (self.place(&fd, path)?, self.place(&to_fd, to)?);
        Ok(self.walls().link(from.at(), follows(follow), to.at())?)
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        Ok(self
            .walls()
            .symlink(Path::new(&target), self.place(&fd, path)?.at())?)
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        self.touch(
            self.place(&fd, path)?.at(),
            follows(follow),
            [accessed, modified],
        )
    }

    /// The kernel allows this on a descriptor that was opened for reading, so it is judged afresh.
    async fn set_times(
        &mut self,
        fd: Fd,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let path = std::fs::read_link(match self.table.get(&fd)? {
            Descriptor::File(file) => link_to(&*file.file),
            Descriptor::Dir(dir) => link_to(&*dir.dir),
        })?;
        self.touch(path.as_path().into(), false, [accessed, modified])
    }
}

/// File calls block the guest's thread, as its own code does: a thread pool would cost more than they do.
const BLOCKING: bool = true;

fn as_file(file: File, mode: OpenMode) -> filesystem::File {
    let permissions = match mode.contains(OpenMode::WRITE) {
        true => FsPerms::ReadWrite,
        false => FsPerms::ReadOnly,
    };
    filesystem::File::new(file, permissions, mode, BLOCKING)
}

/// Read-only to wasmtime, which is never the one to change a directory.
fn as_dir(dir: File) -> filesystem::Dir {
    filesystem::Dir::new(dir, FsPerms::ReadOnly, OpenMode::all(), BLOCKING)
}

fn open_flags(how: OpenFlags, wanted: DescriptorFlags) -> (OFlag, OpenMode) {
    let (access, mode) =
        match [DescriptorFlags::READ, DescriptorFlags::WRITE].map(|f| wanted.contains(f)) {
            [true, true] => (OFlag::O_RDWR, OpenMode::all()),
            [false, true] => (OFlag::O_WRONLY, OpenMode::WRITE),
            [_, false] => (OFlag::O_RDONLY, OpenMode::READ),
        };
    let extras = [
        (how.contains(OpenFlags::CREATE), OFlag::O_CREAT),
        (how.contains(OpenFlags::DIRECTORY), OFlag::O_DIRECTORY),
        (how.contains(OpenFlags::EXCLUSIVE), OFlag::O_EXCL),
        (how.contains(OpenFlags::TRUNCATE), OFlag::O_TRUNC),
        (
            wanted.contains(DescriptorFlags::FILE_INTEGRITY_SYNC),
            OFlag::O_SYNC,
        ),
        (
            wanted.contains(DescriptorFlags::DATA_INTEGRITY_SYNC),
            OFlag::O_DSYNC,
        ),
    ];
    let extras = extras
        .into_iter()
        .filter_map(|(set, flag)| set.then_some(flag));
    // Opening a FIFO would otherwise wait where no time limit reaches.
    let always = OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    (access | always | extras.collect::<OFlag>(), mode)
}

fn follows(flags: PathFlags) -> bool {
    flags.contains(PathFlags::SYMLINK_FOLLOW)
}

fn no_follow(flags: PathFlags) -> OFlag {
    if follows(flags) {
        OFlag::empty()
    } else {
        OFlag::O_NOFOLLOW
    }
}

fn time_spec(time: NewTimestamp) -> TimeSpec {
    match time {
        NewTimestamp::NoChange => TimeSpec::UTIME_OMIT,
        NewTimestamp::Now => TimeSpec::UTIME_NOW,
        NewTimestamp::Timestamp(at) => TimeSpec::new(
            at.seconds.try_into().unwrap_or(i64::MAX),
            at.nanoseconds.into(),
        ),
    }
}

fn link_to(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

fn os_error(errno: nix::errno::Errno) -> FsError {
    std::io::Error::from(errno).into()
}

impl From<PathError> for FsError {
    fn from(error: PathError) -> Self {
        match error {
            PathError::Refused(_) => ErrorCode::Access.into(),
            PathError::Os(error) => error.into(),
        }
    }
}
