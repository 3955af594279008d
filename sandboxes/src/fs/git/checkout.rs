//! Checking out protected files in a second worktree or a clone.
//!
//! Many repositories track `.claude/` or their hooks, and `git worktree add` would fail on them.
//! An exact copy of the workspace's own file, at the same place, tells the host nothing new.

use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;

use super::Role;
use crate::fs::Call;
use crate::fs::judge::Terms;
use crate::fs::sys::{self, Kind};

impl Call {
    /// The terms on which `path`, protected for the reason `why`, may be written as such a copy.
    pub(in crate::fs) fn checkout_terms(
        &self,
        path: &Path,
        kind: Kind,
        why: &'static str,
    ) -> Option<Terms> {
        let (top, original) = self.counterpart(path)?;
        let is_alike = sys::stat(&original).is_ok_and(|stat| Kind::of(&stat) == kind);
        // Accepting or refusing a guess at a secret would give it away.
        let is_open =
            self.readable(&original, kind).is_ok() && self.keep_credentials(&original).is_ok();
        let zone = self.writable(top, Kind::Dir).ok()?.zone;
        (is_alike && is_open).then(|| Terms {
            zone,
            vetted: (kind != Kind::Dir).then_some(Role::Checkout(why)),
        })
    }

    /// The content and mode that the copy at `path` must have.
    pub(super) fn original(&self, path: &Path) -> Option<(Vec<u8>, Mode)> {
        let (_, original) = self.counterpart(path)?;
        Some((
            sys::read(&original).ok()??,
            sys::mode_of(&sys::stat(&original).ok()?),
        ))
    }

    /// The top of the other checkout that holds `path`, and the same place in the workspace.
    fn counterpart<'a>(&self, path: &'a Path) -> Option<(&'a Path, PathBuf)> {
        let workspace = &self.grant.places.workspace;
        let mut above = path
            .ancestors()
            .skip(1)
            .take_while(|dir| !workspace.starts_with(dir));
        let top = above.find(|dir| {
            sys::pin(&dir.join(".git")).is_ok()
                || self.guards.former_checkouts.lock().contains(*dir)
        })?;
        let inner = path
            .strip_prefix(top)
            .ok()
            .filter(|inner| !inner.starts_with(".git"))?;
        Some((top, workspace.join(inner)))
    }
}
