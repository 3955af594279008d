//! What can be done with past calls: list them, report on them, export them, and learn or try a
//! policy on them.
//!
//! Each starts from a [`Walk`] over the [log](crate::audit), which carries on past damaged lines
//! and counts them. Everything here blocks, and streams the log in bounded memory.
//!
//! ```no_run
//! use toolgate_engine::audit::Reader;
//! use toolgate_engine::history::{Filter, Walk, learn};
//! use toolgate_engine::{Options, Setup};
//!
//! let setup = Setup::load(&Options::default())?;
//! let mut walk = Walk::over(Reader::open(&setup.log)?);
//! println!("{}", learn(&setup, &mut walk, &Filter::default())?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calls;
#[cfg(feature = "export")]
pub mod export;
mod filter;
mod learn;
mod past;
mod replay;
#[cfg(feature = "report")]
pub mod report;
mod spool;
mod walk;
pub mod words;

pub use calls::{Call, CallKey, OpenCalls, each_call};
pub use filter::{Filter, Verdict};
pub use learn::learn;
pub use replay::{Change, Repeated, Replay, replay};
pub use walk::{Faults, Walk};

use crate::SetupError;
use crate::audit::ReadError;

/// Why past calls could not be read, learned from or replayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The log cannot be read, or is empty.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// Every line of the log is damaged.
    #[error("the file has no record that can be read")]
    AllDamaged,
    /// The policy to be replayed does not load.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// Some line of the log is damaged, which rules out learning from the rest.
    #[error("nothing is learned from a damaged log, since its approvals may be forged")]
    Damaged,
    /// No call passed the filter and was permitted.
    #[error("the log has no approved call to learn from, in this workspace and within the filters")]
    NothingToLearn,
    /// The rules that were learned do not compile.
    #[error("the learned policy does not load")]
    Learned(#[source] SetupError),
    /// The calls did not fit in a temporary file.
    #[error("cannot keep the log's calls in a temporary file; set TMPDIR to a folder with room")]
    Spool(#[source] std::io::Error),
    /// A report's template failed.
    #[error(transparent)]
    Render(Box<dyn std::error::Error + Send + Sync>),
}
