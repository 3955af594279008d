//! Trust records: the digests of the workspace's files that the user has trusted.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_policy::{Places, Source};

use super::{Config, Dirs, SetupError, read_optional};
use crate::audit::digest;
use crate::system::{AtPath, if_present, read_bounded};

const FORMAT: u32 = 1;
/// The largest program that can be pinned.
const MAX_PROGRAM_MIB: u64 = 512;

/// Files, and the digests of their contents.
pub(super) type Pins = BTreeMap<String, String>;

/// One workspace's trust record.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Trust {
    version: u32,
    /// The `.toolgate` folder, for whoever reads the record.
    folder: String,
    /// The policy and what it includes.
    pub(super) policy: Pins,
    /// The configuration and the workspace's programs that it names.
    pub(super) config: Pins,
    /// The policy's texts, for the next `trust` to diff against. Old records lack them, as do large policies'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<Source>,
}

impl Trust {
    /// The record for `dirs.project`; an empty one if there is none.
    pub(super) fn read(dirs: &Dirs) -> Result<Self, SetupError> {
        let path = location(dirs);
        let Some(text) = read_optional(&path)? else {
            return Ok(Self::default());
        };
        let cause = match serde_json::from_str::<Self>(&text) {
            Ok(trust) if trust.version == FORMAT => return Ok(trust),
            Ok(trust) => format!("it has format {}, and {FORMAT} is known", trust.version),
            Err(error) => error.to_string(),
        };
        Err(SetupError::Trust { path, cause })
    }

    pub(super) fn write(mut self, dirs: &Dirs) -> Result<(), SetupError> {
        self.version = FORMAT;
        self.folder = dirs.project.display().to_string();
        // The record must stay small enough to be read back.
        let size = serde_json::to_vec(&self.source).map_or(u64::MAX, |json| json.len() as u64);
        self.source
            .take_if(|_| size > (super::MAX_SETTINGS_MIB << 20) / 2);
        let path = location(dirs);
        super::make_private_dir(&dirs.state.join("trust")).at(&path)?;
        let text = serde_json::to_string_pretty(&self)
            .map_err(Into::into)
            .at(&path)?
            + "\n";
        Ok(super::replace_file(&path, text.as_bytes(), 0o600).at(&path)?)
    }

    /// Removes the record, and says whether there was one.
    pub(super) fn revoke(dirs: &Dirs) -> Result<bool, SetupError> {
        let path = location(dirs);
        let removed = if_present(fs::remove_file(&path));
        Ok(removed.at(&path)?.is_some())
    }
}

fn location(dirs: &Dirs) -> PathBuf {
    let name = digest(dirs.project.as_os_str().as_bytes()).replace(':', "-");
    dirs.state.join("trust").join(name).with_extension("json")
}

/// The pins of a policy, as it was read, and of all that it includes.
pub(super) fn policy_pins(source: &Source, places: &Places) -> Result<Pins, SetupError> {
    pins(&source.name, &source.text, source.includes(places)?)
}

/// The pins of a configuration, as it was read. A program that came with the workspace can change
/// with the next pull, so it is pinned too; one installed elsewhere is the user's own.
pub(super) fn config_pins(
    path: &Path,
    text: &str,
    config: &Config,
    places: &Places,
) -> Result<Pins, SetupError> {
    let mut programs = config.programs(places);
    programs.retain(|program| program.starts_with(&places.workspace) && program.is_file());
    pins(&path.display().to_string(), text, programs)
}

fn pins(name: &str, text: &str, others: Vec<PathBuf>) -> Result<Pins, SetupError> {
    let mut pins = Pins::from([(name.to_owned(), digest(text.as_bytes()))]);
    for path in others {
        let bytes = read_bounded(&path, MAX_PROGRAM_MIB).at(&path)?;
        pins.insert(path.display().to_string(), digest(&bytes));
    }
    Ok(pins)
}
