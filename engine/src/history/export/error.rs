//! Why an export failed.

use std::io;
use std::path::PathBuf;

/// Why an export failed. Records that were delivered before it are not sent again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// The log cannot be read.
    #[error(transparent)]
    Log(#[from] crate::history::Error),
    /// No collector was named.
    #[error("name a collector with --endpoint or OTEL_EXPORTER_OTLP_ENDPOINT")]
    NoEndpoint,
    /// The collector's address is not an HTTP URL.
    #[error("the endpoint must be a URL such as https://collector.example.com:4318")]
    Endpoint,
    /// A header's name cannot be sent. It is not quoted, since it may be a misplaced secret.
    #[error("a header has a name that HTTP forbids")]
    HeaderName,
    /// The value of the header with this name cannot be sent.
    #[error("the header {0} has a value that HTTP forbids")]
    HeaderValue(String),
    /// This variable is malformed.
    #[error("{0} must be a list such as a=1,b=2")]
    Variable(&'static str),
    /// The collector at this origin was not reached, or refused a request.
    #[error("cannot export to {0}")]
    Delivery(String, #[source] Box<dyn std::error::Error + Send + Sync>),
    /// The cursor's file cannot be opened or written.
    #[error("cannot keep a place in {}", .0.display())]
    Cursor(PathBuf, #[source] io::Error),
    /// The cursor's file does not hold a cursor.
    #[error("{} is damaged; --restart sends everything again", .0.display())]
    CursorDamaged(PathBuf),
    /// Another export holds the cursor.
    #[error("this log is already being exported to that collector")]
    Busy,
    /// The last exported record, which has this number, is missing from the log or has another hash.
    #[error(
        "record {0} is no longer the one that was exported: the log has been cut, rewritten \
         or replaced; --restart sends it from the beginning"
    )]
    Rewritten(u64),
    /// The output could not be written, or the system lacks a resource.
    #[error("{0}")]
    Io(#[from] io::Error),
}
