//! The `[audit]` table of `config.toml`.

use std::path::PathBuf;

const DEFAULT_ROTATE_BYTES: u64 = 128 << 20;

/// The `[audit]` table of `config.toml`.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where the log is, unless `--audit` says otherwise.
    pub path: Option<PathBuf>,
    /// The private key that seals each record.
    pub seal_key: Option<PathBuf>,
    /// The size at which the log moves on to a new file; 0 for never.
    pub rotate_bytes: Option<u64>,
}

impl Settings {
    /// These settings, with `other` filling in what they leave out.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            path: self.path.or(other.path),
            seal_key: self.seal_key.or(other.seal_key),
            rotate_bytes: self.rotate_bytes.or(other.rotate_bytes),
        }
    }

    pub(super) fn size_limit(&self) -> u64 {
        match self.rotate_bytes {
            None => DEFAULT_ROTATE_BYTES,
            Some(0) => u64::MAX,
            Some(bytes) => bytes,
        }
    }
}
