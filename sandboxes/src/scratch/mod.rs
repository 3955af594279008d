//! The places where a sandbox writes what nobody needs to keep: `$TMPDIR`, its own entries in
//! `/tmp`, and package caches.

pub mod caches;
pub mod shared;
pub mod temporary;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use toolgate_policy::grant::within;

use self::caches::Caches;
use self::temporary::TempDir;
use crate::host::Share;
use crate::options::SessionOptions;
use crate::sys;

/// One session's folders. Each is made on first use, and again if it has gone. The temporary ones are
/// removed when this is dropped.
#[derive(Debug)]
pub struct Scratch {
    options: Arc<SessionOptions>,
    parent: OnceLock<PathBuf>,
    temp_dir: OnceLock<TempDir>,
    output_dir: OnceLock<TempDir>,
    caches: OnceLock<Caches>,
}

impl Scratch {
    pub fn new(options: Arc<SessionOptions>) -> Self {
        Self {
            options,
            parent: OnceLock::new(),
            temp_dir: OnceLock::new(),
            output_dir: OnceLock::new(),
            caches: OnceLock::new(),
        }
    }

    pub fn temp_dir(&self) -> io::Result<&Path> {
        self.make(&self.temp_dir, "")
    }

    pub fn output_dir(&self) -> io::Result<&Path> {
        self.make(&self.output_dir, "output-")
    }

    /// Makes this workspace's caches. Under a read-only home they last for the session.
    pub fn prepare_caches(&self, shares: &[Share]) -> io::Result<&Caches> {
        if let Some(caches) = self.caches() {
            if !sys::is_real(caches.root()) {
                Caches::prepare(caches.root().to_owned(), shares)?;
            }
            return Ok(caches);
        }
        let options = &self.options;
        let caches = Caches::prepare(options.caches_dir(), shares)
            .or_else(|_| Caches::prepare(self.temp_dir()?.join(".caches"), shares))?;
        Ok(self.caches.get_or_init(|| caches))
    }

    /// The caches, if they have been prepared.
    pub fn caches(&self) -> Option<&Caches> {
        self.caches.get()
    }

    /// `$TMPDIR`, the folder for long output and the caches, each if it has been made.
    pub fn roots(&self) -> [Option<&Path>; 3] {
        let [temp_dir, output_dir] =
            [&self.temp_dir, &self.output_dir].map(|slot| Some(slot.get()?.path()));
        [temp_dir, output_dir, self.caches().map(Caches::root)]
    }

    /// Where the temporary folders go: never in the workspace.
    pub fn parent(&self) -> &Path {
        let options = &self.options;
        self.parent.get_or_init(|| {
            let candidates = [
                options.path_in("TMPDIR"),
                Some("/tmp".as_ref()),
                Some("/var/tmp".as_ref()),
            ];
            let mut real = candidates
                .into_iter()
                .flatten()
                .map(|dir| options.real(dir));
            let suitable =
                real.find(|dir| !within(dir, &options.places.workspace) && sys::is_dir(dir));
            suitable.unwrap_or_else(|| "/tmp".into())
        })
    }

    fn make<'a>(&self, slot: &'a OnceLock<TempDir>, label: &str) -> io::Result<&'a Path> {
        if let Some(made) = slot.get() {
            return made.restore().map(|()| made.path());
        }
        let made = TempDir::new(self.parent(), label, &self.options.state_dir)?;
        Ok(slot.get_or_init(|| made).path())
    }
}
