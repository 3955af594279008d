//! WASI preview 1, written out over the same [`Files`] that components use.
//!
//! Neither existing implementation fits. wasmtime's own opens files itself, bypassing the sandbox, and accepts
//! no descriptor from outside. The preview 1 adapter for components keeps its state in the guest's memory, all
//! of which Go and Debian 12's C library claim for their heap, so ordinary programs overwrite it.

mod abi;
mod descriptors;
mod paths;
mod process;

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use nix::errno::Errno;
use wasmtime::{Caller, Engine, ExternType, InstancePre, Linker, Module, Store, format_err};
use wasmtime_wasi::I32Exit;

use self::abi::GuestMemory;
use self::descriptors::Descriptors;
use super::files::Files;
use super::limits::{Capture, Memory};
use super::{ModuleError, RunInputs};

const IMPORTS: &str = "wasi_snapshot_preview1";
const ENTRY: &str = "_start";

pub(super) struct Guest {
    arguments: Vec<String>,
    input: Bytes,
    output: Capture,
    memory: Memory,
    files: Files,
    descriptors: Descriptors,
    started: Instant,
    exported_memory: Option<wasmtime::Memory>,
}

impl super::Guest for Guest {
    type Linked = InstancePre<Self>;

    fn new(inputs: RunInputs) -> Self {
        Self {
            descriptors: Descriptors::new(&inputs.output),
            files: Files::new(&inputs.network),
            arguments: inputs.arguments,
            input: inputs.input,
            output: inputs.output,
            memory: inputs.memory,
            started: Instant::now(),
            exported_memory: None,
        }
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    async fn start(linked: &Self::Linked, store: &mut Store<Self>) -> wasmtime::Result<i32> {
        let instance = linked.instantiate_async(&mut *store).await?;
        store.data_mut().exported_memory = instance.get_memory(&mut *store, "memory");
        let entry = instance.get_typed_func::<(), ()>(&mut *store, ENTRY)?;
        entry.call_async(store, ()).await?;
        Ok(0)
    }
}

pub(super) fn link(module: &Module) -> Result<InstancePre<Guest>, ModuleError> {
    let linker = linker(module.engine()).map_err(ModuleError::runtime)?;
    let linked = linker
        .instantiate_pre(module)
        .map_err(ModuleError::import)?;
    match module.get_export(ENTRY) {
        Some(ExternType::Func(_)) => Ok(linked),
        _ => Err(ModuleError::NotCommand),
    }
}

/// One call from the guest. Its methods have the names and parameters that the specification gives,
/// but the parameters that describe one thing together come as one tuple.
struct Call<'a> {
    memory: GuestMemory<'a>,
    guest: &'a mut Guest,
}

/// Runs a call and returns its WASI error number. Passing the output limit traps instead.
fn answer(
    caller: &mut Caller<'_, Guest>,
    call: impl FnOnce(&mut Call<'_>) -> io::Result<()>,
) -> wasmtime::Result<u32> {
    let memory = caller.data().exported_memory;
    let memory = memory.ok_or_else(|| format_err!("it called WASI with no exported `memory`"))?;
    let (memory, guest) = memory.data_and_store_mut(caller);
    let mut state = Call {
        memory: GuestMemory(memory),
        guest,
    };
    match call(&mut state) {
        Ok(()) => Ok(0),
        Err(error) if state.guest.output.overflowed() => Err(error.into()),
        Err(error) => Ok(abi::error_number(&error)),
    }
}

fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    // Parameters that are joined with `&` are passed as a tuple.
    macro_rules! provide {
        ($($name:ident($($($part:ident)&+),*))*) => {$(
            let call = |mut caller: Caller<'_, Guest>, $($($part),+),*| {
                answer(&mut caller, |call| call.$name($(($($part),+)),*))
            };
            linker.func_wrap(IMPORTS, stringify!($name), call)?;
        )*};
    }
    // These fail on any open descriptor, whatever their further parameters are.
    macro_rules! fail_with {
        ($errno:expr; $($name:ident(fd $(, $type:ty)*))*) => {$(
            let call = |mut caller: Caller<'_, Guest>, fd: u32 $(, _: $type)*| {
                answer(&mut caller, |call| call.file_or_stream(fd).and(Err($errno.into())))
            };
            linker.func_wrap(IMPORTS, stringify!($name), call)?;
        )*};
    }
    provide! {
        args_get(pointers, buffer)
        args_sizes_get(count, size)
        clock_res_get(clock, result)
        clock_time_get(clock, precision, result)
        environ_get(pointers, buffer)
        environ_sizes_get(count, size)
        fd_advise(fd, offset, length, advice)
        fd_allocate(fd, offset, length)
        fd_close(fd)
        fd_datasync(fd)
        fd_fdstat_get(fd, result)
        fd_fdstat_set_flags(fd, flags)
        fd_filestat_get(fd, result)
        fd_filestat_set_size(fd, size)
        fd_filestat_set_times(fd, accessed & modified & which)
        fd_pread(fd, vectors & count, offset, result)
        fd_prestat_dir_name(fd, buffer, size)
        fd_prestat_get(fd, result)
        fd_pwrite(fd, vectors & count, offset, result)
        fd_read(fd, vectors & count, result)
        fd_readdir(fd, buffer & size, cookie, result)
        fd_renumber(fd, to)
        fd_seek(fd, offset, whence, result)
        fd_sync(fd)
        fd_tell(fd, result)
        fd_write(fd, vectors & count, result)
        path_create_directory(fd & path & length)
        path_filestat_get(fd & lookup & path & length, result)
        path_filestat_set_times(fd & lookup & path & length, accessed & modified & which)
        path_link(fd & lookup & path & length, to_fd & to & to_length)
        path_open(fd & lookup & path & length, how, rights, inherited, flags, result)
        path_readlink(fd & path & length, buffer & size, result)
        path_remove_directory(fd & path & length)
        path_rename(fd & path & length, to_fd & to & to_length)
        path_symlink(target & target_length, fd & path & length)
        path_unlink_file(fd & path & length)
        random_get(buffer, size)
    }
    fail_with! { Errno::ENOTSUP;
        fd_fdstat_set_rights(fd, u64, u64)
    }
    fail_with! { Errno::ENOTSOCK;
        sock_accept(fd, u32, u32)
        sock_recv(fd, u32, u32, u32, u32, u32)
        sock_send(fd, u32, u32, u32, u32)
        sock_shutdown(fd, u32)
    }
    let unsupported = abi::error_number(&Errno::ENOTSUP.into());
    linker.func_wrap(IMPORTS, "proc_raise", move |_: u32| unsupported)?;
    linker.func_wrap(IMPORTS, "sched_yield", || 0)?;
    let exit = |status: i32| wasmtime::Result::<()>::Err(I32Exit(status).into());
    linker.func_wrap(IMPORTS, "proc_exit", exit)?;
    linker.func_wrap_async(IMPORTS, "poll_oneoff", |caller, arguments| {
        Box::new(poll_oneoff(caller, arguments))
    })?;
    Ok(linker)
}

/// The only call that waits. The events are written before the sleep, since the guest cannot read them until it wakes.
async fn poll_oneoff(
    mut caller: Caller<'_, Guest>,
    (subscriptions, events, count, result): (u32, u32, u32, u32),
) -> wasmtime::Result<u32> {
    let mut wait = Duration::ZERO;
    let number = answer(&mut caller, |call| {
        wait = call.next_events(subscriptions, events, count, result)?;
        Ok(())
    })?;
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
    Ok(number)
}
