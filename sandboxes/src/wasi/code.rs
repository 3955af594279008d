//! From a module to machine code, and the file that keeps that code between sessions.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as PREVIEW1,
    WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER as ADAPTER,
};
use wasmtime::component::Component;
use wasmtime::{Engine, Module};
use wit_component::ComponentEncoder;

use super::ModuleError;

/// The cache file's format: the code, then its seal. The seal covers this, so another is rebuilt.
const FORMAT: &str = "toolgate compiled code 1";

pub(super) fn compile(engine: &Engine, module: &[u8]) -> Result<Component, ModuleError> {
    let compiled = match module {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => Component::new(engine, adapt(engine, module)?),
        [0, b'a', b's', b'm', ..] => Component::new(engine, module),
        _ => return Err(ModuleError::NotWasm),
    };
    compiled.map_err(|error| match invalid(&error) {
        ModuleError::Invalid(cause) if cause.contains("no export named `_start`") => {
            ModuleError::NotCommand
        }
        error => error,
    })
}

/// Wraps a preview 1 module as a component. wasmtime's own preview 1 opens files by itself, around
/// the walls; through the adapter there is one way to them.
fn adapt(engine: &Engine, module: &[u8]) -> Result<Vec<u8>, ModuleError> {
    Module::validate(engine, module).map_err(|error| invalid(&error))?;
    ComponentEncoder::default()
        .module(module)
        .and_then(|encoder| encoder.adapter(PREVIEW1, ADAPTER))
        .and_then(|mut encoder| encoder.encode())
        .map_err(|error| match error.root_cause().to_string() {
            cause if format!("{error:#}").contains("import") => ModuleError::Import(cause),
            cause => ModuleError::Invalid(cause),
        })
}

fn invalid(error: &wasmtime::Error) -> ModuleError {
    ModuleError::Invalid(error.root_cause().to_string())
}

/// The code in `cache`, if it is whole and was made from this module for this machine.
#[expect(unsafe_code, reason = "wasmtime cannot check machine code")]
pub(super) fn load(engine: &Engine, module: &[u8], cache: &Path) -> Option<Component> {
    let kept = std::fs::read(cache).ok()?;
    let (code, kept_seal) = kept.split_last_chunk()?;
    if *kept_seal != seal(engine, module, code) {
        return None;
    }
    // SAFETY: these bytes are what `Component::serialize` gave `save`. No sandbox can write the
    // file, the seal shows that it was not damaged, and this copy in memory cannot change.
    unsafe { Component::deserialize(engine, code) }.ok()
}

pub(super) fn save(component: &Component, module: &[u8], cache: &Path) -> wasmtime::Result<()> {
    let code = component.serialize()?;
    let mut file = NamedTempFile::new_in(cache.parent().unwrap_or(cache))?;
    file.write_all(&code)?;
    file.write_all(&seal(component.engine(), module, &code))?;
    file.persist(cache)?;
    Ok(())
}

fn seal(engine: &Engine, module: &[u8], code: &[u8]) -> [u8; 32] {
    let mut machine = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut machine);
    Sha256::new_with_prefix(FORMAT)
        .chain_update(machine.finish().to_le_bytes())
        .chain_update(Sha256::digest(module))
        .chain_update(code)
        .finalize()
        .into()
}
