//! Letting git work while nothing that a command writes makes the host's git start a program.
//!
//! Every git directory is guarded, even in `$TMPDIR`: a `.git` file or a symlink could lead the
//! host's git to any of them. Hooks cannot be written, and the files that git takes its
//! configuration from get only content that has been vetted.

mod checkout;
mod config;
mod keys;
mod layout;
mod settings;
mod vet;

pub(super) use self::config::without_credentials;
pub(super) use self::layout::{
    Role, has_git_layout, is_git_dir, is_named_git_dir, makes_repository, may_have_common_dir,
    nests_git_dirs, role, workspace_dirs, would_capture,
};
pub(super) use self::settings::{Settings, worktree_guards};
pub(super) use self::vet::Staged;
