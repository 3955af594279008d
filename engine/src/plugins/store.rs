//! Installed plugins. Each is a folder: its record, a copy of its module, and its compiled code.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use toolgate_sandboxes::wasi::Program;

use super::{Manifest, PluginError, Problem, blame, check_name};
use crate::audit::digest;
use crate::system::{if_present, read_bounded};

const RECORD: &str = "plugin.json";
const RECORD_VERSION: u64 = 1;
const COMPILED: &str = "compiled";
const MAX_RECORD_MIB: u64 = 8;
const MAX_MODULE_MIB: u64 = 256;

/// The plugins that a user has added.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

/// A plugin in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plugin {
    version: u64,
    /// The digest of its module when it was added: `sha256:…`.
    pub digest: String,
    /// Its manifest when it was added.
    pub manifest: Manifest,
    #[serde(skip)]
    folder: PathBuf,
}

impl Store {
    /// The store in toolgate's data folder, which no sandbox may be able to write. Touches nothing.
    pub fn new(data: &Path) -> Self {
        Self {
            folder: data.join("plugins"),
        }
    }

    /// Each plugin by name, or why it cannot be read. Reads no module.
    pub fn list(&self) -> Vec<Result<Plugin, PluginError>> {
        let entries = match if_present(fs::read_dir(&self.folder)) {
            Ok(entries) => entries.into_iter().flatten().flatten(),
            Err(error) => return vec![Err(blame(&self.folder)(error))],
        };
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| check_name(name).is_ok()).collect();
        names.sort();
        let open = |name| Plugin::open(self.folder.join(name));
        names.into_iter().map(open).collect()
    }

    /// Copies, pins and compiles the plugin in `source`, in place of any with its name.
    /// If this fails, the store's plugins are as they were.
    pub fn add(&self, source: &Path) -> Result<Plugin, PluginError> {
        let manifest = Manifest::read(source)?;
        let module_path = source.join(&manifest.module);
        let module = read_bounded(&module_path, MAX_MODULE_MIB).map_err(blame(&module_path))?;
        let staging = self.staging().map_err(blame(&self.folder))?;
        let mut plugin = Plugin {
            version: RECORD_VERSION,
            digest: digest(&module),
            manifest,
            folder: staging.path().to_owned(),
        };
        plugin.compile(&module).map_err(blame(&module_path))?;
        let home = self.folder.join(&plugin.manifest.name);
        let written = plugin.write(&module);
        (written.and_then(|()| replace(&plugin.folder, &home))).map_err(blame(&home))?;
        plugin.folder = home;
        Ok(plugin)
    }

    /// Removes a plugin, whole or broken. Says whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool, PluginError> {
        let folder = self.folder.join(name);
        if check_name(name).is_err() || !folder.exists() {
            return Ok(false);
        }
        // The folder is renamed over a temporary one, which is then deleted, so no session sees half a plugin.
        let moved = self.staging().and_then(|bin| fs::rename(&folder, &bin));
        moved.map(|()| true).map_err(blame(&folder))
    }

    /// A folder that is removed when dropped. Its name starts with a dot, as no plugin's does.
    fn staging(&self) -> io::Result<TempDir> {
        fs::create_dir_all(&self.folder)?;
        TempDir::with_prefix_in(".", &self.folder)
    }
}

/// Moves the folder `new` to `place`, atomically where the file system can exchange two names.
/// Whatever was at `place` ends up at `new`, or is removed.
fn replace(new: &Path, place: &Path) -> io::Result<()> {
    if renameat2(AT_FDCWD, new, AT_FDCWD, place, RenameFlags::RENAME_EXCHANGE).is_ok() {
        return Ok(());
    }
    // Either nothing is there, or the file system cannot exchange, as NFS cannot.
    if place.exists() {
        fs::remove_dir_all(place)?;
    }
    fs::rename(new, place)
}

impl Plugin {
    fn open(folder: PathBuf) -> Result<Self, PluginError> {
        let path = folder.join(RECORD);
        let record = read_bounded(&path, MAX_RECORD_MIB).map_err(blame(&path))?;
        let problem = match serde_json::from_slice::<Self>(&record) {
            Ok(plugin) if plugin.version != RECORD_VERSION => {
                format!("written in format {}, not {RECORD_VERSION}", plugin.version)
            }
            Ok(plugin) if folder.file_name() != Some(plugin.manifest.name.as_ref()) => {
                "the record of another plugin".to_owned()
            }
            Ok(plugin) => return Ok(Self { folder, ..plugin }),
            Err(error) => error.to_string(),
        };
        let advice = format!("{problem}; add the plugin again");
        Err(blame(&path)(Problem::Invalid(advice)))
    }

    /// Where the copy of its module is.
    pub fn module_path(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.manifest.name))
    }

    /// Its module, if that still matches the digest.
    pub fn module(&self) -> Result<Vec<u8>, PluginError> {
        let path = self.module_path();
        let module = read_bounded(&path, MAX_MODULE_MIB).map_err(blame(&path))?;
        if digest(&module) != self.digest {
            return Err(blame(&path)(Problem::Changed(self.digest.clone())));
        }
        Ok(module)
    }

    /// Checks the module and makes it ready to run. It may have to be compiled again.
    pub(super) fn load(&self) -> Result<Program, PluginError> {
        let module = self.module()?;
        self.compile(&module).map_err(blame(&self.module_path()))
    }

    fn compile(&self, module: &[u8]) -> Result<Program, Problem> {
        Ok(Program::cached(module, &self.folder.join(COMPILED))?)
    }

    fn write(&self, module: &[u8]) -> io::Result<()> {
        fs::write(self.module_path(), module)?;
        fs::write(self.folder.join(RECORD), serde_json::to_vec_pretty(self)?)
    }
}
