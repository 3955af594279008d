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
//! Two things take the place of a refusal. A read of an env file gets a stand-in with dummy values
//! (`stand_ins`). A change to a protected path goes to a draft in memory (`drafts`, `holding`), and
//! waits for a person when the call ends (`held`, `accept`).
//!
//! A command can swap a symlink into a path between the check and the use. So the path that was
//! checked is then opened with `RESOLVE_NO_SYMLINKS`, and a change holds the workspace's lock from
//! its plan to its end.
//!
//! Four terms recur:
//!
//! - A *real path* is absolute, and has no symlink before its last name.
//! - To *pin* an object is to hold an `O_PATH` descriptor for it, so that later steps act on the
//!   inode that was checked.
//! - A grant *names* a path if it lists that path without wildcards. Only that lifts a protection.
//! - A *vetted* file, such as `.git/config`, may be written, but its new content is stored only if
//!   its [`Format`](crate::content::Format) accepts it.

mod accept;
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

pub use self::accept::HeldError;
pub use self::caller::{At, Caller};
pub use self::drafts::Deferral;
pub use self::facts::{Metadata, Opened};
pub use self::folder::Folder;
pub use self::held::{Held, Reached, Shape};
pub(crate) use self::locking::LOCK_TIMEOUT;
pub use self::reader::Reader;
pub(crate) use self::reader::access_of;
pub use self::sandbox::Sandbox;
pub use self::session::SandboxSession;
pub use crate::fault::PathError;
pub use crate::sys::Kind;
