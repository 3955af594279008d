//! `Glob` and `Grep`, and the walk that they share.

mod glob;
mod grep;
mod ignores;
mod ranking;
mod scan;
mod walk;

use tokio_util::sync::CancellationToken;
use toolgate_policy::grant::Limits;

pub(super) use self::glob::Glob;
pub(super) use self::grep::Grep;
use super::blocking::off_thread;
use crate::audit::Status;
use crate::pipeline::Permit;
use crate::tool::{Output, ToolError, bail};

const MAX_GLOB_BYTES: usize = 4096;

fn check_length(field: &str, glob: &str) -> Result<(), ToolError> {
    if glob.len() > MAX_GLOB_BYTES {
        bail!("`{field}` is longer than {MAX_GLOB_BYTES} bytes");
    }
    Ok(())
}

/// Runs a search on other threads, and ends it if it takes too long.
async fn in_time(
    permit: &Permit,
    search: impl FnOnce(&CancellationToken) -> Result<Output, ToolError> + Send + 'static,
) -> Result<Output, ToolError> {
    let limit = permit.grant().limits.time.unwrap_or(Limits::TOOL_TIME);
    let late = |_| {
        let text = format!("The search was stopped after {limit:?}. Give it a narrower `path`.");
        Ok(Output::ended(Status::TimedOut, text))
    };
    let searched = tokio::time::timeout(limit, off_thread(search)).await;
    searched.unwrap_or_else(late)
}
