//! The third step of every operation: whether it may happen.
//!
//! Everything here is a function of the grant and the facts, with no system call, so the tests are
//! tables. `access` rules on one path, and `change` on all that an operation would do.

mod access;
mod change;
#[cfg(test)]
mod tests;

pub use self::access::{
    OUTSIDE, READ_ONLY, Reading, TOO_LARGE, Zone, direct_access, inode, may_hold, read, write,
};
pub use self::change::{Approved, change, movable};
