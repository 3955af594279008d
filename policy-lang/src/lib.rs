//! toolgate's permission policy language: text in, verdicts out. This crate runs nothing.
//!
//! A [`Policy`] is compiled once from its [`Sources`]. [`Policy::decide`] maps a [`Call`] to a
//! [`Verdict`], which carries the [`Grant`] that the call's sandbox is built from.
//!
//! ```
//! use toolgate_policy::{Call, Decision, Places, Policy, Sources, Target};
//!
//! let places = Places { workspace: "/srv/app".into(), home: "/home/dev".into() };
//! let text = r#"
//!     use readonly
//!     deny Bash "git push *" with "-f|--force"
//! "#;
//! let policy = Policy::load(&Sources::single(text, places.clone()))?;
//! let decide = |text| policy.decide(&Call { tool: "Bash", target: Target::Line { text, cwd: &places.workspace } });
//!
//! assert_eq!(decide("git log | head -3").grant.name, "readonly");
//! assert_eq!(decide("ls && sh -c 'git -C . push -uf'").decision, Decision::Deny);
//! assert_eq!(decide("git push $FLAGS").decision, Decision::Ask);
//! # Ok::<(), toolgate_policy::LoadError>(())
//! ```
//!
//! | Step | Modules |
//! |---|---|
//! | Policy text to rules | `syntax` → `source` → `compile` → `rules` |
//! | Bash line to commands | `shell` → `line`, with `programs` |
//! | Rules and commands to a verdict | `pattern` → `judge` |
#![forbid(unsafe_code)]

// The parser that pest generates refers to `alloc`.
extern crate alloc;

mod call;
mod compile;
mod decision;
mod diff;
mod error;
mod exec;
mod format;
pub mod grant;
mod host;
pub mod import;
mod judge;
mod line;
mod lint;
mod pattern;
mod policy;
mod presets;
mod programs;
mod rules;
mod shell;
mod show;
mod snapshot;
mod source;
mod suggest;
mod syntax;
mod testing;
pub mod tools;
mod truth;
mod verdict;

pub use call::{Call, Permissions, Target};
pub use compile::is_tool;
pub use decision::{Decision, Rule};
pub use diff::Diff;
pub use error::{Diagnostic, LoadError};
pub use exec::ExecRules;
pub use format::format;
pub use grant::{Access, Grant, Places};
pub use host::{Host, HostPattern};
pub use judge::{Explanation, Part, Withheld};
pub use line::{Command, Line};
pub use pattern::quote_word;
pub use policy::Policy;
pub use presets::{PRESETS, Preset};
pub use programs::PROGRAMS;
pub use shell::{Word, every_word};
pub use snapshot::Snapshot;
pub use source::{Layer, Source, Sources};
pub use syntax::quote_string;
pub use testing::TestResult;
pub use verdict::{Basis, Verdict};
