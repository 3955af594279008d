//! WASI 0.2: wasmtime's own, with the file system, the environment and HTTP replaced.

mod filesystem;
mod http;

use wasmtime::component::{Component, HasSelf, Linker, ResourceTable};
use wasmtime::{Engine, Store};
use wasmtime_wasi::p2::bindings::CommandPre;
use wasmtime_wasi::p2::bindings::cli::environment;
use wasmtime_wasi::p2::bindings::filesystem::{preopens, types};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use self::http::Outgoing;
use super::files::{Files, ROOT};
use super::limits::Memory;
use super::{ModuleError, RunInputs};

// What the host holds for a guest is outside `limit memory`, so it has bounds of its own.
const MAX_HANDLES: usize = 2048;
const MAX_HEADER_BYTES: usize = 64 << 10;

pub(super) struct Guest {
    memory: Memory,
    files: Files,
    table: ResourceTable,
    wasi: WasiCtx,
    arguments: Vec<String>,
    http: WasiHttpCtx,
    outgoing: Outgoing,
}

impl super::Guest for Guest {
    type Linked = CommandPre<Self>;

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    async fn start(linked: &Self::Linked, store: &mut Store<Self>) -> wasmtime::Result<i32> {
        let command = linked.instantiate_async(&mut *store).await?;
        let ran = command.wasi_cli_run().call_run(store).await?;
        Ok(ran.is_err().into())
    }

    fn new(inputs: RunInputs) -> Self {
        let wasi = WasiCtx::builder()
            .stdin(MemoryInputPipe::new(inputs.input))
            .stdout(inputs.output.stdout())
            .stderr(inputs.output.stderr())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_HEADER_BYTES);
        Self {
            memory: inputs.memory,
            files: Files::new(&inputs.network),
            table,
            wasi,
            arguments: inputs.arguments,
            http,
            outgoing: Outgoing::new(inputs.network),
        }
    }
}

pub(super) fn link(component: &Component) -> Result<CommandPre<Guest>, ModuleError> {
    let linker = linker(component.engine()).map_err(ModuleError::runtime)?;
    let linked = linker
        .instantiate_pre(component)
        .map_err(ModuleError::import)?;
    CommandPre::new(linked).map_err(|_| ModuleError::NotCommand)
}

fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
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
    fn get_environment(&mut self) -> wasmtime::Result<Vec<(String, String)>> {
        Ok(self.files.environment()?)
    }

    fn get_arguments(&mut self) -> wasmtime::Result<Vec<String>> {
        Ok(self.arguments.clone())
    }

    fn initial_cwd(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(Some(ROOT.to_owned()))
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
