//! Every use of a file, by the supervisor, the file tools and WASI alike.
//!
//! An operation takes four steps, each a module:
//!
//! 1. `resolve` finds the real path that the caller's spelling leads to.
//! 2. `plan` looks at the machine, and states the request as `facts`: which objects it touches,
//!    and what would happen to each.
//! 3. `decide` answers from those facts and the grant. It makes no system call.
//! 4. `execute` carries out what `decide` approved, and is the only code here that changes a file.
//!
//! A [`Reader`] only reads, so it has no fourth step. A [`Sandbox`] is a reader that can also write.
//!
//! Two things soften a refusal. A read of an env file gets one of the `stand_ins`. A change to a
//! protected path goes to one of the call's `drafts`, by way of `holding`, and ends as `held`.
//!
//! A command can swap a symlink into a path at any moment. So the real path that was decided is
//! then used with symlinks forbidden, and changes hold a lock from their plan to their end.

mod caller;
mod checkpoint;
mod decide;
mod drafts;
mod execute;
mod facts;
mod flush;
mod folder;
mod for_git;
mod held;
mod history;
mod holding;
mod judge;
mod locking;
mod opening;
mod plan;
mod probes;
mod procfs;
mod reach;
mod reader;
mod resolve;
mod roots;
mod sandbox;
mod session;
mod stand_ins;
#[cfg(test)]
mod tests;
mod trial;

pub use self::caller::{At, Caller};
pub use self::drafts::Deferral;
pub use self::facts::{Metadata, Opened};
pub use self::folder::Folder;
pub use self::held::{Held, HeldError, Reached, Shape};
pub(crate) use self::locking::LOCK_TIMEOUT;
pub use self::reader::Reader;
pub(crate) use self::reader::access_of;
pub use self::sandbox::Sandbox;
pub use self::session::SandboxSession;
pub use crate::fault::PathError;
pub use crate::sys::Kind;
