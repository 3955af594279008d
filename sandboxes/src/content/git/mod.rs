//! Lets git work in a sandbox, while nothing that a command writes makes the host's git start a program.
//!
//! Every git directory is guarded, even in `$TMPDIR`: a `.git` file or a symlink could lead the
//! host's git to any of them. Hooks cannot be written, and the files that git takes its
//! configuration or its next steps from get only content that has been vetted, or [`sealed`].

mod config;
mod formats;
mod hooks;
mod index;
mod keys;
mod layout;
mod script;
pub mod sealed;
mod settings;
mod state;

#[cfg(any(test, fuzzing))]
pub use self::config::{Config, with_credentials, without_credentials};
pub use self::formats::{Configuration, shown_as, written_as};
pub use self::hooks::{MANIFEST_KEYS, NODE_HOOK_SETTINGS};
pub use self::index::{
    DRAFT_FILTER, DRAFT_FILTER_SETTINGS, INDEX_FILTER, INDEX_FILTER_SETTINGS, INDEX_SIGNATURE,
    all_indexed_paths, index_for, indexed_paths, pattern_for, staged, without_status,
};
pub use self::layout::{
    completes_git_dir, git_dirs, has_git_layout, is_git_dir, is_marker, is_named_git_dir,
    is_submodule_dir, makes_repository, may_have_common_dir, named_worktrees, with_common_dir,
    workspace_dirs,
};
pub use self::settings::Settings;
