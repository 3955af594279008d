//! WASI guests under a grant: 0.2 command components, and preview 1 modules.
//!
//! A [`Program`] is compiled once, and each run gets a fresh store. Its files go through the call's
//! [`Sandbox`] and its HTTP through the call's [`Network`], so a
//! guest is held to the same rules as a command. wasmtime starts with the first `Program`.

mod code;
mod component;
mod files;
mod limits;
mod names;
mod preview1;
mod runtime;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use wasmtime::{Store, Trap, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use self::code::Code;
use self::limits::{Bounds, Capture, Memory};
use self::runtime::Runtime;
use crate::Sandbox;
use crate::net::Network;
use crate::process::limits::passed_on_disk;

/// Why a module cannot be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModuleError {
    /// wasmtime does not start on this machine.
    #[error("WebAssembly cannot run here: {0}")]
    Runtime(String),
    /// The module lacks WebAssembly's magic number.
    #[error("not a WebAssembly binary")]
    NotWasm,
    /// It is cut short, malformed, or past what the runtime can hold.
    #[error("not valid WebAssembly: {0}")]
    Invalid(String),
    /// It imports something other than WASI.
    #[error("it imports what a plugin is not given: {0}")]
    Import(String),
    /// It has no entry point.
    #[error("not a WASI command: it exports neither `wasi:cli/run` nor `_start`")]
    NotCommand,
}

impl ModuleError {
    fn runtime(error: wasmtime::Error) -> Self {
        Self::Runtime(format!("{error:#}"))
    }

    fn import(error: wasmtime::Error) -> Self {
        Self::Import(error.to_string())
    }
}

/// Why a guest ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// It exited with this status. A component mostly tells only 0 from 1.
    Exited(i32),
    /// It ran out of time.
    TimedOut(Duration),
    /// It passed a limit, named as a policy would write it: `memory 64MiB`.
    Limit(String),
    /// It trapped, for this cause.
    Trapped(String),
}

/// How a guest ended, and what it wrote. What it did to files is in the sandbox's recorder.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Why it ended.
    pub end: End,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

/// A guest that is compiled and linked. Making one runs none of its code.
pub struct Program {
    runtime: &'static Runtime,
    linked: Linked,
}

enum Linked {
    Component(<component::Guest as Guest>::Linked),
    Preview1(<preview1::Guest as Guest>::Linked),
}

struct RunInputs {
    arguments: Vec<String>,
    input: Bytes,
    output: Capture,
    memory: Memory,
    network: Network,
}

/// The state of one run, under one version of WASI.
trait Guest: Send + Sized + 'static {
    type Linked;

    fn new(inputs: RunInputs) -> Self;

    fn memory(&mut self) -> &mut Memory;

    /// Instantiates and runs the guest, and returns its exit status.
    fn start(
        linked: &Self::Linked,
        store: &mut Store<Self>,
    ) -> impl Future<Output = wasmtime::Result<i32>> + Send;
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").finish_non_exhaustive()
    }
}

impl Program {
    /// Compiles a module, which takes seconds if it is large.
    pub fn compile(module: &[u8]) -> Result<Self, ModuleError> {
        let runtime = Runtime::get()?;
        Self::link(runtime, &code::compile(&runtime.engine, module)?)
    }

    /// As [`Program::compile`], but the compiled code is kept in the file `cache`, and taken from it
    /// while it fits the module, wasmtime and the CPU.
    ///
    /// The cached machine code runs unchecked in this process, so `cache` must be where no sandbox can write.
    pub fn cached(module: &[u8], cache: &Path) -> Result<Self, ModuleError> {
        let runtime = Runtime::get()?;
        if let Some(code) = code::load(&runtime.engine, module, cache) {
            return Self::link(runtime, &code);
        }
        let code = code::compile(&runtime.engine, module)?;
        let program = Self::link(runtime, &code)?;
        // A cache that cannot be written, as in a read-only home, costs only time.
        let _ = code::save(&code, module, cache);
        Ok(program)
    }

    fn link(runtime: &'static Runtime, code: &Code) -> Result<Self, ModuleError> {
        let linked = match code {
            Code::Component(component) => Linked::Component(component::link(component)?),
            Code::Preview1(module) => Linked::Preview1(preview1::link(module)?),
        };
        Ok(Self { runtime, linked })
    }

    /// Runs the guest once, under `network` and its sandbox. `arguments` starts with the program's name.
    /// Dropping the future ends the guest.
    pub async fn run(&self, arguments: Vec<String>, input: Bytes, network: Network) -> Outcome {
        let _slot = self.runtime.acquire_slot().await;
        // Dropped last, after the guest's files are closed.
        let _finish = Finish(network.sandbox().clone());
        let bounds = Bounds::of(&network.sandbox().grant().limits);
        let output = Capture::new(bounds.output);
        let inputs = RunInputs {
            arguments,
            input,
            output: output.clone(),
            memory: Memory {
                left: bounds.memory,
                refused: false,
            },
            network,
        };
        let mut end = match &self.linked {
            Linked::Component(it) => self.run_as::<component::Guest>(it, inputs, &bounds).await,
            Linked::Preview1(it) => self.run_as::<preview1::Guest>(it, inputs, &bounds).await,
        };
        if output.overflowed() {
            end = limits::passed("output", bounds.output);
        }
        let [stdout, stderr] = output.take();
        Outcome {
            end,
            stdout,
            stderr,
        }
    }

    async fn run_as<G: Guest>(
        &self,
        linked: &G::Linked,
        inputs: RunInputs,
        bounds: &Bounds,
    ) -> End {
        let disk = Arc::clone(&inputs.network.sandbox().disk);
        let mut store = Store::new(&self.runtime.engine, G::new(inputs));
        store.limiter(|guest| guest.memory());
        // A busy guest yields at every tick, so one timeout stops both busy and sleeping guests.
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| {
            let step_aside = Box::pin(tokio::task::yield_now());
            Ok(UpdateDeadline::YieldCustom(1, step_aside))
        });
        let ran = tokio::select! {
            ran = G::start(linked, &mut store) => ran,
            () = tokio::time::sleep(bounds.time) => return End::TimedOut(bounds.time),
            limit = limits::disk_passed(&disk) => return End::Limit(limit),
        };
        if let Some(limit) = passed_on_disk(disk.check_in_the_end()) {
            return End::Limit(limit);
        }
        match ran.or_else(|error| error.downcast::<I32Exit>().map(|exit| exit.0)) {
            Ok(0) => End::Exited(0),
            // A guest that is refused memory just traps or exits, so the limit is reported in its place.
            _ if store.data_mut().memory().refused => limits::passed("memory", bounds.memory),
            Ok(status) => End::Exited(status),
            Err(error) => End::Trapped(describe_trap(&error)),
        }
    }
}

/// Has the sandbox complete what a guest left pending, however its run ends.
struct Finish(Sandbox);

impl Drop for Finish {
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// The cause, and the innermost function if the module kept its names.
fn describe_trap(error: &wasmtime::Error) -> String {
    let cause = match error.downcast_ref::<Trap>() {
        Some(trap) => trap.to_string().replace("wasm trap: ", ""),
        None => error.root_cause().to_string(),
    };
    let frames = error.downcast_ref::<WasmBacktrace>().map(|t| t.frames());
    match frames.and_then(|frames| frames.first()?.func_name()) {
        Some(function) => format!("{cause}, in `{function}`"),
        None => cause,
    }
}
