//! What a front end is told while the agent works.

use serde_json::Value;

use crate::Entry;
use crate::api::text_of;

/// Something to show. All of its text may be the model's or a command's: pass it through
/// [`visible`](toolgate_engine::visible) before a terminal sees it.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// An event of a reply's stream, as the API sent it. The reply may yet fail and be asked for again.
    Stream(&'a Value),
    /// An entry has been saved.
    Entry(&'a Entry),
    /// toolgate has something to tell the user, such as a retry.
    Remark(&'a str),
}

impl Event<'_> {
    /// The model's new text, if this event is a text delta.
    pub fn text(&self) -> Option<&str> {
        let Self::Stream(event) = self else {
            return None;
        };
        let delta = event.get("delta")?;
        (text_of(delta, "type") == "text_delta").then(|| text_of(delta, "text"))
    }
}

/// A front end: a terminal, a stream of JSON, a background session.
pub trait Observer: Send + Sync + 'static {
    /// `parent` is the id of the `Agent` call, if the event is a subagent's.
    fn observe(&self, parent: Option<&str>, event: Event<'_>);

    /// Called when the model asks for the user's attention. Returns whether paired devices are notified.
    fn call_user(&self) -> bool {
        false
    }
}
