//! Why the page cannot be served, or a request cannot be met.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use toolgate_agent::{StoreError, background};
use toolgate_engine::SetupError;
use toolgate_engine::journal::JournalError;
use toolgate_engine::setup::RemoteForbidden;
use toolgate_engine::system::FileError;
use toolgate_engine::undo::UndoError;

/// Why the page cannot be served, or a request cannot be met.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder cannot be used.
    #[error(transparent)]
    File(#[from] FileError),
    /// The policy or the settings do not load.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The settings forbid it.
    #[error(transparent)]
    Forbidden(#[from] RemoteForbidden),
    /// Something saved cannot be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A session did not do as it was asked.
    #[error(transparent)]
    Session(#[from] background::Error),
    /// A session's changes cannot be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// An undo did not happen.
    #[error(transparent)]
    Undo(#[from] UndoError),
    /// An I/O operation failed.
    #[error("{doing}: {cause}")]
    Io {
        /// What was being done.
        doing: String,
        /// Why it failed.
        cause: io::Error,
    },
    /// Tokens would cross a network in the clear.
    #[error(
        "{0} is not a loopback address, so it needs --tls-cert and --tls-key; or keep to loopback, and use a tunnel such as Tailscale or `ssh -L`"
    )]
    NeedsTls(SocketAddr),
    /// The page listens on every address, so a link could name none.
    #[error("{0} is every address; say with --url which one the devices use")]
    NeedsUrl(SocketAddr),
    /// The page's address is not one that it can be served at.
    #[error("--url must be https://HOST[:PORT], with no path; http:// is only for localhost")]
    BadUrl,
    /// The certificate or its key cannot be used.
    #[error("{}: {cause}", path.display())]
    Tls {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// A sandbox could read the certificate's key.
    #[error("a sandbox could read the key {}; move it into {}", key.display(), folder.display())]
    ExposedKey {
        /// The key.
        key: PathBuf,
        /// A folder that no sandbox reads.
        folder: PathBuf,
    },
    /// Another process serves the page.
    #[error("`toolgate remote` is running already; `toolgate remote pair` adds a device")]
    AlreadyRunning,
    /// No process serves the page.
    #[error("`toolgate remote` is not running")]
    NotRunning,
    /// The link was not used, or its use was not confirmed, in time.
    #[error("the link has expired; `toolgate remote pair` makes another")]
    Expired,
    /// The request has no token, or one of no paired device.
    #[error("this device is not paired")]
    NotPaired,
    /// The device may only look.
    #[error("this device was paired to view only")]
    ViewOnly,
    /// The pairing link is unknown, used or expired.
    #[error("this link has been used or has expired; `toolgate remote pair` makes another")]
    BadLink,
    /// Too many wrong links have been tried.
    #[error("there have been too many attempts to pair; wait for a minute")]
    TooManyAttempts,
    /// There is no such session or change.
    #[error("there is no such {0}")]
    NotFound(&'static str),
    /// The request cannot be met in the current state.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn io(doing: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        let doing = doing.into();
        move |cause| Self::Io { doing, cause }
    }

    pub(crate) fn refused(why: &str) -> Self {
        Self::Refused(why.to_owned())
    }
}
