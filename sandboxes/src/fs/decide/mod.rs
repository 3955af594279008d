//! The third step of every operation: whether it may happen.
//!
//! Everything here is a function of the grant and the facts, with no system call, so the tests are
//! tables. `access` rules on one path, `change` on all that an operation would do, and `touches`
//! lists what the journal must be told of it.

mod access;
mod change;
#[cfg(test)]
mod tests;
mod touches;

pub use self::access::{
    OUTSIDE, READ_ONLY, Reading, TOO_LARGE, Zone, direct_access, inode, may_hold, read, write,
};
pub use self::change::{Approved, change, movable};
