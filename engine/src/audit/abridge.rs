//! Shortens a record that is larger than the log's limit on a line.

use serde_json::Value;

use super::{Event, digest};
use crate::text::head;

/// How much of each text is kept, in characters.
const KEPT_CHARS: usize = 2048;
/// How many items of each list, and members of an input, are kept.
const KEPT_ITEMS: usize = 64;

impl Event {
    /// This event with its long texts and lists cut short, and `abridged` set. Returns `None` for
    /// an allowed call or a change of rules: those must fail unless they can be recorded whole.
    pub(super) fn abridged(&self) -> Option<Value> {
        let mut record = match self {
            Self::Decision(decided) if decided.allowed => return None,
            Self::Policy(_) => return None,
            Self::Decision(_) | Self::Outcome(_) => serde_json::to_value(self).ok()?,
        };
        if let Some(input) = record.get_mut("input") {
            *input = flattened(input.take());
        }
        shorten(&mut record);
        record
            .as_object_mut()?
            .insert("abridged".into(), true.into());
        Some(record)
    }
}

/// Keeps the first members of an input, and serializes nested values to strings, so that [`shorten`] bounds them.
fn flattened(input: Value) -> Value {
    let flat = |value: Value| match value {
        Value::Array(_) | Value::Object(_) => value.to_string().into(),
        plain => plain,
    };
    match input {
        Value::Object(members) => {
            let kept = members.into_iter().take(KEPT_ITEMS);
            kept.map(|(name, value)| (shortened(name), flat(value)))
                .collect()
        }
        other => flat(other),
    }
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => *text = shortened(std::mem::take(text)),
        Value::Array(items) => {
            items.truncate(KEPT_ITEMS);
            items.iter_mut().for_each(shorten);
        }
        Value::Object(members) => members.values_mut().for_each(shorten),
        _ => {}
    }
}

fn shortened(text: String) -> String {
    match head(&text, KEPT_CHARS) {
        start if start.len() == text.len() => text,
        start => format!(
            "{start}… [{} bytes, {}]",
            text.len(),
            digest(text.as_bytes())
        ),
    }
}
