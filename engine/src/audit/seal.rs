//! Ed25519 seals, which let someone who has only the public key check a log.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ed25519_dalek::{Signature, Signer, VerifyingKey};
use toolgate_sandboxes::make_private_dir;

use crate::system::{AtPath, FileError};

const PRIVATE_LABEL: &str = "toolgate-seal-key-1:";
const PUBLIC_LABEL: &str = "ed25519:";

/// Why a key cannot be read or made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file cannot be read or written.
    #[error("cannot use the seal key {0}")]
    Io(FileError),
    /// The file does not hold a private key.
    #[error("{} is not a private seal key; `toolgate audit keygen` makes one", .0.display())]
    NotPrivate(PathBuf),
    /// The text is not a public key.
    #[error("not a public key: expected `{PUBLIC_LABEL}` and 64 hexadecimal digits")]
    NotPublic,
}

/// The key that checks seals. Displays as `ed25519:` and 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    pub(super) fn accepts(&self, signed: &[u8], seal: &[u8; 128]) -> bool {
        let signature = hex::FromHex::from_hex(seal).map(|bytes| Signature::from_bytes(&bytes));
        signature.is_ok_and(|signature| self.0.verify_strict(signed, &signature).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC_LABEL}{}", hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        labelled(text, PUBLIC_LABEL)
            .and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok())
            .map(Self)
            .ok_or(KeyError::NotPublic)
    }
}

/// The key that makes seals.
#[derive(Debug)]
pub(super) struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let text = fs::read_to_string(path).at(path).map_err(KeyError::Io)?;
        labelled(&text, PRIVATE_LABEL)
            .map(|seed| Self(seed.into()))
            .ok_or_else(|| KeyError::NotPrivate(path.to_owned()))
    }

    pub fn seal(&self, signed: &[u8]) -> String {
        hex::encode(self.0.sign(signed).to_bytes())
    }
}

/// Writes a new private key to `path`, which must not exist, and returns its public half.
pub fn generate_key(path: &Path) -> Result<PublicKey, KeyError> {
    let generate = || {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(io::Error::other)?;
        make_private_dir(super::files::folder_of(path))?;
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        writeln!(file, "{PRIVATE_LABEL}{}", hex::encode(seed))?;
        file.sync_all()?;
        Ok(ed25519_dalek::SigningKey::from(seed).verifying_key())
    };
    Ok(PublicKey(generate().at(path).map_err(KeyError::Io)?))
}

fn labelled(text: &str, label: &str) -> Option<[u8; 32]> {
    let digits = text
        .trim_start_matches('\u{feff}')
        .trim()
        .strip_prefix(label)?;
    hex::FromHex::from_hex(digits).ok()
}
