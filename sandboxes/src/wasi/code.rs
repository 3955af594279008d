//! From a module to machine code, and the file that keeps that code between sessions.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use super::ModuleError;

/// The cache file's format: the code, then a digest. The digest covers this label, so a file in
/// another format is rebuilt.
const FORMAT: &str = "toolgate compiled code 1";

pub(super) enum Code {
    Component(Component),
    Preview1(Module),
}

/// The header of a core module. A component has the same magic number and another version.
const PREVIEW1_HEADER: &[u8] = b"\0asm\x01\0\0\0";

pub(super) fn compile(engine: &Engine, module: &[u8]) -> Result<Code, ModuleError> {
    let compiled = if module.starts_with(PREVIEW1_HEADER) {
        Module::new(engine, module).map(Code::Preview1)
    } else if module.starts_with(b"\0asm") {
        Component::new(engine, module).map(Code::Component)
    } else {
        return Err(ModuleError::NotWasm);
    };
    compiled.map_err(|error| ModuleError::Invalid(error.root_cause().to_string()))
}

/// The code in `cache`, if it is whole and was made from this module for this machine.
#[expect(unsafe_code, reason = "wasmtime cannot check machine code")]
pub(super) fn load(engine: &Engine, module: &[u8], cache: &Path) -> Option<Code> {
    let kept = std::fs::read(cache).ok()?;
    let (code, kept_digest) = kept.split_last_chunk()?;
    if *kept_digest != digest(engine, module, code) {
        return None;
    }
    // SAFETY: these bytes are what `serialize` gave `save`. No sandbox can write the
    // file, the digest shows that it was not damaged, and this copy in memory cannot change.
    let code = unsafe {
        match module.starts_with(PREVIEW1_HEADER) {
            true => Module::deserialize(engine, code).map(Code::Preview1),
            false => Component::deserialize(engine, code).map(Code::Component),
        }
    };
    code.ok()
}

pub(super) fn save(code: &Code, module: &[u8], cache: &Path) -> wasmtime::Result<()> {
    let (engine, code) = match code {
        Code::Component(component) => (component.engine(), component.serialize()?),
        Code::Preview1(module) => (module.engine(), module.serialize()?),
    };
    let mut file = NamedTempFile::new_in(cache.parent().unwrap_or(cache))?;
    file.write_all(&code)?;
    file.write_all(&digest(engine, module, &code))?;
    file.persist(cache)?;
    Ok(())
}

fn digest(engine: &Engine, module: &[u8], code: &[u8]) -> [u8; 32] {
    let mut machine = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut machine);
    Sha256::new_with_prefix(FORMAT)
        .chain_update(machine.finish().to_le_bytes())
        .chain_update(Sha256::digest(module))
        .chain_update(code)
        .finalize()
        .into()
}
