//! toolgate's permission policy language: text in, verdicts out. This crate runs nothing.
//!
//! A [`Policy`] is compiled once from its [`Sources`]. [`Policy::decide`] maps a [`Call`] to a
//! [`Verdict`], which carries the [`Grant`] that the call's sandbox is built from.
#![forbid(unsafe_code)]

mod call;
mod exec;
pub mod grant;
mod host;
mod policy;
mod verdict;

pub use call::{Call, Permissions, Target};
pub use exec::ExecRules;
pub use grant::{Access, Grant, Places};
pub use host::{Host, HostPattern};
pub use policy::{Layer, LoadError, Policy, Source, Sources};
pub use verdict::{Decision, Rule, Verdict};
