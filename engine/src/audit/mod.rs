//! The append-only, hash-chained log of every call.
//!
//! [`Log`] writes it, from any number of threads and processes. [`Reader`] streams it back and
//! checks the chain as it goes; [`verify`] also checks it against a saved [`Head`] and a
//! [`PublicKey`]. `docs/audit.md` describes the format.

mod abridge;
pub(crate) mod account;
mod credentials;
mod damage;
mod files;
mod line;
mod mask;
mod read;
mod record;
mod seal;
mod settings;
mod source;
mod tail;
#[cfg(test)]
mod tests;
mod verify;
mod write;

use sha2::{Digest, Sha256};

pub use damage::{Damage, ReadError};
pub(crate) use files::live_name;
pub use line::{Head, HeadError};
pub(crate) use mask::{MASKED, without_credentials};
pub use mask::{mask, mask_json};
pub use read::{Entry, Reader, Record};
pub use record::{
    Amended, Amendment, Changed, Decided, Decider, Ended, Event, Kind, Origin, REMOTE_CHANNEL,
    Respondent, Status,
};
pub use seal::{KeyError, PublicKey, generate_key};
pub use settings::Settings;
pub use verify::{Expected, Verified, head, inspect, verify};
pub use write::{AuditError, Durability, Log};

/// How file contents and output appear in the log: `sha256:` and their digest.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}
