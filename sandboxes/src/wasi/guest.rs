//! What one run of a guest is given: the state of its store, and the imports that reach it.

use bytes::Bytes;
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::p2::bindings::cli::environment;
use wasmtime_wasi::p2::bindings::filesystem::{preopens, types};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::files::Files;
use super::http::Outgoing;
use super::limits::{Capture, Memory};
use crate::net::Network;

// What the host holds for a guest is outside `limit memory`, so it has bounds of its own.
const MAX_HANDLES: usize = 2048;
const MAX_HEADER_BYTES: usize = 64 << 10;

pub(super) struct Guest {
    pub memory: Memory,
    pub files: Files,
    pub table: ResourceTable,
    pub wasi: WasiCtx,
    name: String,
    http: WasiHttpCtx,
    outgoing: Outgoing,
}

impl Guest {
    pub fn new(name: &str, input: Bytes, output: &Capture, memory: u64, network: Network) -> Self {
        let wasi = WasiCtx::builder()
            .stdin(MemoryInputPipe::new(input))
            .stdout(output.stdout())
            .stderr(output.stderr())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_HEADER_BYTES);
        Self {
            memory: Memory::new(memory),
            files: Files::new(network.walls().clone()),
            table,
            wasi,
            name: name.to_owned(),
            http,
            outgoing: Outgoing::new(network),
        }
    }
}

/// All of WASI as wasmtime has it, with the file system and the environment replaced.
pub(super) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    linker.allow_shadowing(true);
    types::add_to_linker::<_, HasSelf<Guest>>(&mut linker, |guest| guest)?;
    preopens::add_to_linker::<_, HasSelf<Guest>>(&mut linker, |guest| guest)?;
    environment::add_to_linker::<_, HasSelf<Guest>>(&mut linker, |guest| guest)?;
    Ok(linker)
}

impl environment::Host for Guest {
    /// Worked out on demand, since that makes `$TMPDIR` and most guests never ask.
    fn get_environment(&mut self) -> wasmtime::Result<Vec<(String, String)>> {
        Ok(self.files.names.environment()?)
    }

    fn get_arguments(&mut self) -> wasmtime::Result<Vec<String>> {
        Ok(vec![self.name.clone()])
    }

    fn initial_cwd(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(Some("/".to_owned()))
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            hooks: &mut self.outgoing,
            table: &mut self.table,
            ctx: &mut self.http,
        }
    }
}
