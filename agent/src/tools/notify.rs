//! `PushNotification`: the model calls the user back to the conversation.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_engine::{About, Output, Permit, Tool, ToolError};

use crate::Observer;

const DESCRIPTION: &str = "\
Notifies the user, who may be away, that this conversation has a message for them. Use it when they \
have asked to be told of something. They are notified anyway when you need an answer, and when you finish.";

pub(crate) struct PushNotification(pub(crate) Arc<dyn Observer>);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Input {
    /// What to tell them, in a sentence or two.
    // The page shows it from the transcript. It is not in the notification.
    #[serde(rename = "message")]
    _message: String,
}

impl Tool for PushNotification {
    type Input = Input;

    fn about(&self) -> About {
        About::new("PushNotification", DESCRIPTION)
            .read_only()
            .deferred()
    }

    async fn run(&self, _: &Input, _: &Permit) -> Result<Output, ToolError> {
        Ok(Output::text(match self.0.call_user() {
            true => "The user's paired devices are being notified.",
            false => "Remote control is off, so the message is only in the conversation.",
        }))
    }
}
