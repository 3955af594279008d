//! Going on after the API has refused one part of a request.
//!
//! That part would be in every later request too, and so would end the conversation. Each repair
//! uses up what it removes, so a server that goes on refusing is soon reported.

use crate::{Agent, ApiError, Entry, Error, Event, Removable};

/// The API gives no code for these mistakes. All the words of a row mark a message as that one.
const SIGNS: [(&[&str], Removable); 6] = [
    (&["defer_loading"], Removable::References),
    (&["tool_reference"], Removable::References),
    (&["tool reference"], Removable::References),
    (&["thinking", "signature"], Removable::Thinking),
    (&["thinking", "messages."], Removable::Thinking),
    (&["image"], Removable::Images),
];

impl Agent {
    /// Changes what `error` complains of, so that the request can be made again, or else returns it.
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
            } else if let Some((_, kind)) = SIGNS.into_iter().find(is_named) {
                self.add(Entry::Removed(kind))?;
                match kind {
                    Removable::Thinking => "the model's earlier thinking",
                    Removable::Images => "some images",
                    Removable::References => "`defer_loading`",
                }
            } else {
                return Err(error.into());
            };
        self.tell(Event::Remark(&format!(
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
