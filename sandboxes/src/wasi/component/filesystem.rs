//! `wasi:filesystem`, with every path handed to the sandbox.
//!
//! Methods on an open descriptor are delegated to wasmtime, since the open was judged. No method that takes a
//! path is delegated. The traits are implemented in full, so a method that wasmtime adds fails to compile.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::time::TimeSpec;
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

use super::Guest;
use crate::wasi::files::{Named, ROOT, access_mode};

/// File calls block the guest's thread, as its own code does: a thread pool would cost more than they do.
const BLOCKING: bool = true;

type Fd = Resource<Descriptor>;

impl Guest {
    fn wasmtime(&mut self) -> WasiFilesystemCtxView<'_> {
        WasiFilesystemCtxView {
            ctx: self.wasi.filesystem(),
            table: &mut self.table,
        }
    }

    fn dir(&self, fd: &Fd) -> FsResult<Arc<File>> {
        match self.table.get(fd)? {
            Descriptor::Dir(dir) => Ok(Arc::clone(&dir.dir)),
            Descriptor::File(_) => Err(ErrorCode::NotDirectory.into()),
        }
    }

    fn named(&self, fd: &Fd, path: String) -> FsResult<Named> {
        let (dir, path) = (self.dir(fd)?, path.into());
        Ok(Named { dir, path })
    }

    /// Puts the file at a path in wasmtime's table for the length of one call. The guest never learns the handle.
    async fn inspect<T>(
        &mut self,
        fd: &Fd,
        follow: PathFlags,
        path: String,
        ask: impl AsyncFnOnce(&mut Self, Fd) -> FsResult<T>,
    ) -> FsResult<T> {
        let named = self.named(fd, path)?;
        let file = self.files.open_path(named, follows(follow))?;
        let lent = self.table.push(as_file(file, OFlag::O_RDONLY))?;
        let answer = ask(self, Resource::new_borrow(lent.rep())).await;
        self.table.delete(lent)?;
        answer
    }
}

impl preopens::Host for Guest {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let root = self.files.root()?;
        // wasmtime insists on a file of its own, but `Files` knows the root by its identity.
        let mut dir = as_dir(root.try_clone()?);
        dir.dir = root;
        let fd = self.table.push(Descriptor::Dir(dir))?;
        Ok(vec![(fd, ROOT.to_owned())])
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
        let (named, flags) = (self.named(&fd, path)?, open_flags(how, wanted));
        let keep = |file| as_descriptor(file, flags);
        let opened = self.files.open(named, follows(follow), flags, keep, shared);
        Ok(self.table.push(opened?)?)
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        self.files.listable(self.dir(&fd)?)?;
        self.wasmtime().read_directory(fd).await
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        self.inspect(&fd, follow, path, Self::stat).await
    }

    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        self.inspect(&fd, follow, path, Self::metadata_hash).await
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        Ok(self.files.read_link(self.named(&fd, path)?)?)
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.make_dir(self.named(&fd, path)?)?)
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.remove(self.named(&fd, path)?, true)?)
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.remove(self.named(&fd, path)?, false)?)
    }

    async fn rename_at(&mut self, fd: Fd, path: String, to_fd: Fd, to: String) -> FsResult<()> {
        let (from, to) = (self.named(&fd, path)?, self.named(&to_fd, to)?);
        Ok(self.files.rename(from, to)?)
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
        to_fd: Fd,
        to: String,
    ) -> FsResult<()> {
        let (from, to) = (self.named(&fd, path)?, self.named(&to_fd, to)?);
        Ok(self.files.link(from, follows(follow), to)?)
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        let named = self.named(&fd, path)?;
        Ok(self.files.symlink(Path::new(&target), named)?)
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        follow: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let (named, times) = (self.named(&fd, path)?, [accessed, modified].map(time_spec));
        Ok(self.files.set_times_at(named, follows(follow), times)?)
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let times = [accessed, modified].map(time_spec);
        Ok(self.files.set_times(shared(self.table.get(&fd)?), times)?)
    }
}

fn shared(descriptor: &Descriptor) -> &Arc<File> {
    match descriptor {
        Descriptor::File(file) => &file.file,
        Descriptor::Dir(dir) => &dir.dir,
    }
}

fn as_descriptor(file: File, flags: OFlag) -> io::Result<Descriptor> {
    Ok(match file.metadata()?.is_dir() {
        true => Descriptor::Dir(as_dir(file)),
        false => as_file(file, flags),
    })
}

fn as_file(file: File, flags: OFlag) -> Descriptor {
    let (permissions, mode) = match flags & OFlag::O_ACCMODE {
        OFlag::O_RDWR => (FsPerms::ReadWrite, OpenMode::all()),
        OFlag::O_WRONLY => (FsPerms::ReadWrite, OpenMode::WRITE),
        _ => (FsPerms::ReadOnly, OpenMode::READ),
    };
    Descriptor::File(filesystem::File::new(file, permissions, mode, BLOCKING))
}

/// Read-only to wasmtime, since every change to a directory goes through the sandbox.
fn as_dir(dir: File) -> filesystem::Dir {
    filesystem::Dir::new(dir, FsPerms::ReadOnly, OpenMode::all(), BLOCKING)
}

fn open_flags(how: OpenFlags, wanted: DescriptorFlags) -> OFlag {
    let wants = |flag| wanted.contains(flag);
    let access = access_mode(wants(DescriptorFlags::READ), wants(DescriptorFlags::WRITE));
    let flags = [
        (true, access),
        (how.contains(OpenFlags::CREATE), OFlag::O_CREAT),
        (how.contains(OpenFlags::DIRECTORY), OFlag::O_DIRECTORY),
        (how.contains(OpenFlags::EXCLUSIVE), OFlag::O_EXCL),
        (how.contains(OpenFlags::TRUNCATE), OFlag::O_TRUNC),
        (wants(DescriptorFlags::FILE_INTEGRITY_SYNC), OFlag::O_SYNC),
        (wants(DescriptorFlags::DATA_INTEGRITY_SYNC), OFlag::O_DSYNC),
    ];
    flags
        .into_iter()
        .filter_map(|(set, flag)| set.then_some(flag))
        .collect()
}

fn follows(flags: PathFlags) -> bool {
    flags.contains(PathFlags::SYMLINK_FOLLOW)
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
