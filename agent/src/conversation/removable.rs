//! What can be taken out of messages that the API will not accept, so that the rest can go on.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::text_of;

const NO_IMAGE: &str = "(An image is left out: the API cannot take it, or not with the others. If you \
    need it, get it again by itself, or as a smaller copy.)";

/// A kind of block that a conversation can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Removable {
    /// The model's thinking, which is bound to the tools and to all that came before it.
    Thinking,
    /// The images that the model has not seen yet, or every image if it has seen them all.
    Images,
    /// References to deferred tools, which are then offered in full instead.
    References,
}

impl Removable {
    /// Removes the blocks of this kind from a message. Returns whether there were any.
    pub(super) fn take_from(self, blocks: &mut Vec<Value>) -> bool {
        let before = blocks.len();
        if self == Self::Thinking {
            blocks.retain(|block| !text_of(block, "type").ends_with("thinking"));
        }
        let replaced = blocks.iter_mut().map(|block| self.replace_in(block));
        replaced.sum::<usize>() > 0 || blocks.len() < before
    }

    /// Replaces each block of this kind in a tool result with a text. Returns how many there were.
    pub(super) fn replace_in(self, result: &mut Value) -> usize {
        let parts = result.get_mut("content").and_then(Value::as_array_mut);
        let replace = |part: &mut Value| {
            let text = match (self, text_of(part, "type")) {
                (Self::Images, "image") => NO_IMAGE.to_owned(),
                (Self::References, "tool_reference") => {
                    format!("Loaded {}.", text_of(part, "tool_name"))
                }
                _ => return 0,
            };
            *part = json!({"type": "text", "text": text});
            1
        };
        parts.into_iter().flatten().map(replace).sum()
    }
}
