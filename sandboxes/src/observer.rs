//! How the code that changes files tells the code that keeps track of them.

use std::io;
use std::path::PathBuf;

/// One path that an operation is about to change. Scratch space is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touch {
    pub path: PathBuf,
    pub fate: Fate,
    /// Whether the path is protected or vetted, and this change to it was allowed even so.
    pub is_guarded: bool,
}

/// What becomes of the content at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Nothing is there yet.
    Absent,
    /// It stays whole, though its metadata or its name may change.
    Kept,
    /// It may be changed where it is, or it leaves for scratch space.
    Overwritten,
    /// It loses this name, and is not changed.
    Unlinked,
}

/// Is told of each operation that changes files. It makes no policy decision.
pub trait Observer {
    /// Called before the operation, which does not happen if this fails.
    fn before(&self, touches: &[Touch]) -> io::Result<()>;

    /// Called after the operation, if it was attempted.
    fn after(&self, touches: &[Touch], succeeded: bool);
}
