//! Remote control: a page from which paired devices follow, answer and steer a user's sessions.
//!
//! ```text
//! browser ──HTTP──▶ http::guard ─▶ http::routes ─▶ background::Client ─▶ the daemon, or a share
//!    ▲                                   ▲
//!    └── notify ◀── board ◀── inotify ── the sessions' own files
//! ```
//!
//! The [`Server`] holds no session and runs no call. It reads the files that `toolgate agents`
//! reads, and asks through the same sockets, so it can stop and start while sessions go on.
//! `docs/remote.md` has the threat model.
#![forbid(unsafe_code)]

mod address;
mod board;
mod changes;
mod context;
mod devices;
mod error;
mod feed;
mod http;
mod notify;
mod pairing;
mod server;
mod view;

pub use address::{Address, TlsFiles};
pub use devices::{Device, Devices, Role};
pub use error::Error;
pub use pairing::{Candidate, Invitation};
pub use server::{Options, Server};
pub use url::Url;
