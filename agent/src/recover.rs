//! Recovery after the API has rejected one part of a request.
//!
//! That part would be in every later request too, and so would end the conversation. A repair needs
//! something left to remove, so the retries end even if the server rejects every request.

use crate::{Agent, ApiError, Entry, Error, Event, Removable};

/// The API has no error code for these rejections. A row applies if the message has all its words.
const REJECTIONS: [(&[&str], Removable); 6] = [
    (&["defer_loading"], Removable::References),
    (&["tool_reference"], Removable::References),
    (&["tool reference"], Removable::References),
    (&["thinking", "signature"], Removable::Thinking),
    (&["thinking", "messages."], Removable::Thinking),
    (&["image"], Removable::Images),
];

impl Agent {
    /// Removes the part of the request that `error` names, so that it can be retried. Otherwise returns the error.
    pub(crate) fn recover(&mut self, error: ApiError) -> Result<(), Error> {
        let ApiError::Rejected(rejection) = &error else {
            return Err(error.into());
        };
        // Servers that imitate the API often answer 422 to a field that they do not know.
        if !matches!(rejection.status, 400 | 422) {
            return Err(error.into());
        }
        let (words, history) = (rejection.message.to_lowercase(), &self.conversation.history);
        let is_named = |(signs, kind): &(&[&str], Removable)| {
            signs.iter().all(|sign| words.contains(sign)) && history.holds(*kind)
        };
        let without =
            if let Some(tool) = refused_schema(&words).and_then(|at| self.offer.loosen(at)) {
                &format!("the schema of {tool}")
            } else if let Some((_, kind)) = REJECTIONS.into_iter().find(is_named) {
                self.add(Entry::Removed(kind))?;
                match kind {
                    Removable::Thinking => "the model's earlier thinking",
                    Removable::Images => "some images",
                    Removable::References => "`defer_loading`",
                }
            } else {
                return Err(error.into());
            };
        self.emit(Event::Remark(&format!(
            "{error}; going on without {without}"
        )));
        Ok(())
    }
}

/// The tool's place in the list, from a message such as `tools.7.custom.input_schema: …`.
fn refused_schema(message: &str) -> Option<usize> {
    let (place, rest) = message.split_once("tools.")?.1.split_once('.')?;
    place.parse().ok().filter(|_| rest.contains("input_schema"))
}
