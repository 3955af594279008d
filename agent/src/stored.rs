//! Small state files. Each carries its format's version, and is replaced atomically.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolgate_engine::system::{AtPath, FileError, if_present};

/// The version of every format that this crate stores.
const VERSION: u32 = 1;

/// Why something saved cannot be found, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] FileError),
    /// A file does not hold what it should.
    #[error("{} is damaged: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: serde_json::Error,
    },
    /// A file is from another release.
    #[error("{} has format version {version}, and this toolgate reads version {VERSION}", path.display())]
    Version {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
    /// Nothing has this name or id.
    #[error("no {kind} has the name or id `{name}`")]
    Unknown {
        /// What was looked for.
        kind: &'static str,
        /// As the user gave it.
        name: String,
    },
    /// Several have this name, or an id that starts with it.
    #[error("`{name}` is ambiguous; use one of these ids: {}", ids.join(", "))]
    Ambiguous {
        /// As the user gave it.
        name: String,
        /// What it could mean.
        ids: Vec<String>,
    },
    /// There is nothing to continue.
    #[error("no conversation has been saved in {}", .0.display())]
    NoneHere(PathBuf),
    /// Another process has the conversation open.
    #[error(
        "conversation {0} is open in another toolgate; `toolgate agents` lists those in the background"
    )]
    InUse(String),
}

/// A value with the version beside its fields.
#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

impl<T> Versioned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            version: VERSION,
            value,
        }
    }
}

/// Reads `bytes`, which came from `path`.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T, StoreError> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    let damaged = |cause| StoreError::Damaged {
        path: path.to_owned(),
        cause,
    };
    match serde_json::from_slice(bytes).map_err(damaged)? {
        Version { version: VERSION } => serde_json::from_slice(bytes).map_err(damaged),
        Version { version } => Err(StoreError::Version {
            path: path.to_owned(),
            version,
        }),
    }
}

/// Reads a file that [`write`] made.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, StoreError> {
    parse(&fs::read(path).at(path)?, path)
}

/// Stores a value as JSON, with the version beside its fields.
pub fn write(path: &Path, value: &impl Serialize) -> Result<(), StoreError> {
    let bytes = serde_json::to_vec(&Versioned::new(value)).map_err(io::Error::from);
    replace(path, &bytes.at(path)?)
}

/// Replaces the file at `path`, with mode 0600. Even a power cut leaves either the old or the new bytes.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    Ok(toolgate_engine::setup::replace_file(path, bytes, 0o600).at(path)?)
}

/// Opens a file for appending, and creates it with mode 0600 if need be.
pub(crate) fn open_log(path: &Path) -> Result<File, StoreError> {
    let mut how = File::options();
    how.append(true).create(true).mode(0o600);
    Ok(how.open(path).at(path)?)
}

/// The names in a folder, which need not exist. Hidden names are temporary files, and are skipped.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>, StoreError> {
    let entries = if_present(fs::read_dir(folder)).at(folder)?;
    let entries = entries.into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

/// Finds the id that `wanted` refers to among `(id, name)` pairs. An exact id wins over a name, and
/// a name over the prefix of an id.
pub fn choose(
    kind: &'static str,
    wanted: &str,
    mut items: Vec<(String, Option<String>)>,
) -> Result<String, StoreError> {
    let closeness = |item: &(String, Option<String>)| match item {
        (id, _) if id == wanted => 3,
        (_, Some(name)) if name == wanted => 2,
        (id, _) if !wanted.is_empty() && id.starts_with(wanted) => 1,
        _ => 0,
    };
    let best = items.iter().map(closeness).max().unwrap_or(0).max(1);
    items.retain(|item| closeness(item) == best);
    let mut ids: Vec<_> = items.into_iter().map(|(id, _)| id).collect();
    let name = wanted.to_owned();
    if ids.len() > 1 {
        return Err(StoreError::Ambiguous { name, ids });
    }
    ids.pop().ok_or(StoreError::Unknown { kind, name })
}

/// Random hexadecimal digits, for ids that must not collide. Nothing depends on their being secret.
pub(crate) fn random_digits(count: usize) -> String {
    (0..count).map(|_| fastrand::digit(16)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_beats_a_name_which_beats_the_start_of_an_id() {
        let items = vec![
            ("ab12", "fix"),
            ("ab34", "ab12"),
            ("cd56", "ab3"),
            ("ef78", "fix"),
        ];
        let items: Vec<_> = items
            .into_iter()
            .map(|(id, name)| (id.to_owned(), Some(name.to_owned())))
            .collect();
        let chosen = |wanted| {
            choose("session", wanted, items.clone()).unwrap_or_else(|error| error.to_string())
        };
        assert_eq!(["ab12", "ab3", "e"].map(chosen), ["ab12", "cd56", "ef78"]);
        assert!(chosen("fix").ends_with("ab12, ef78") && chosen("ab").contains("ambiguous"));
        assert!(chosen("").starts_with("no session") && chosen("../x").starts_with("no session"));
    }
}
