//! Why an agent did not start, or stopped before it was done.

use toolgate_engine::SetupError;
use toolgate_engine::hooks::HookError;

use crate::{ApiError, StoreError};

/// Why an agent did not start, or stopped before it was done. The conversation so far is kept.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The engine did not start.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// Commands cannot be confined on this machine.
    #[error("{0}")]
    NoSandbox(String),
    /// [`Choices::tools`](crate::Choices::tools) names a tool that does not exist.
    #[error("--tools names `{0}`, and there is no such tool")]
    NoSuchTool(String),
    /// The prompt has no text.
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// What was given as a prompt is not for the model, for this reason.
    #[error("{0}")]
    NotAPrompt(String),
    /// The model gave no reply.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The transcript cannot be written, so nothing more is done.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A `Stop` hook failed.
    #[error(transparent)]
    Hook(#[from] HookError),
    /// The caller cancelled it.
    #[error("interrupted")]
    Interrupted,
    /// The model was not done after this many replies.
    #[error("stopped at the limit of {0} turns")]
    TurnLimit(u32),
    /// The model declined to go on.
    #[error("the model declined to answer")]
    Refused,
    /// Reply after reply ended for this reason, and was of no use.
    #[error("the model's replies keep ending with `{0}`")]
    Stuck(String),
    /// Not even a compacted conversation fits the model.
    #[error(
        "the request does not fit the model's context window, even with the conversation compacted; try a shorter prompt or fewer tools"
    )]
    TooLong,
    /// The model wrote no summary, so nothing was replaced.
    #[error("the model wrote no summary, so the conversation was not compacted")]
    NoSummary,
    /// `Stop` hooks refused this many times in a row to let the model stop.
    #[error("a Stop hook still objects after {0} tries: {1}")]
    Objection(u32, String),
}
