//! Reads JSON that comes from outside, in memory that follows its size.
//!
//! A parsed value costs a hundred bytes or more, however short its text, so a limit on bytes alone
//! lets `[[],[],…]` take gigabytes. The functions here count values and levels first, which takes
//! no memory, and parse only what is within the limits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// The most values in one document, counting every member and element at any depth.
pub const MAX_VALUES: usize = 100_000;
/// The most arrays and objects that may be open at once.
pub const MAX_DEPTH: usize = 100;

/// The most members that an [`outline`] keeps of one object.
const OUTLINE_MEMBERS: usize = 100;
/// How many levels of objects an outline opens, in search of members that are small enough to keep.
const OUTLINE_LEVELS: usize = 3;
/// What stands in an outline for a value that is not kept.
const LEFT_OUT: &str = "(left out)";
/// `serde_json` parses the string in a member of this name as JSON, which no limit would have counted.
const RESERVED: &str = "$serde_json::private::RawValue";

/// The limit that a document passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Excess {
    /// [`MAX_VALUES`].
    #[error("the JSON has more than the limit of {MAX_VALUES} values")]
    Values,
    /// [`MAX_DEPTH`].
    #[error("the JSON is nested deeper than the limit of {MAX_DEPTH} levels")]
    Depth,
    /// A member with the reserved name that makes `serde_json` parse a string as JSON.
    #[error("the JSON has a member with the reserved name `{RESERVED}`")]
    Reserved,
}

/// As [`serde_json::from_slice`], for text that is within the limits.
pub fn from_slice<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<T> {
    check(text).map_err(de::Error::custom)?;
    serde_json::from_slice(text)
}

/// As [`serde_json::from_str`], for text that is within the limits.
pub fn from_str<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    check(text.as_bytes()).map_err(de::Error::custom)?;
    serde_json::from_str(text)
}

/// Counts the values in `text`, and stops at the first limit that it passes. Syntax is left to the
/// parser: up to its first mistake, text is read here as the parser will read it.
pub fn check(mut text: &[u8]) -> Result<usize, Excess> {
    let (mut values, mut depth, mut is_value_due) = (0, 0_usize, true);
    while let Some((&byte, rest)) = text.trim_ascii_start().split_first() {
        let token = std::mem::replace(&mut text, rest).trim_ascii_start();
        values += usize::from(is_value_due && !matches!(byte, b']' | b'}'));
        is_value_due = matches!(byte, b'[' | b'{' | b',');
        match byte {
            b'"' => {
                text = after_string(text);
                if is_reserved(token, text) {
                    return Err(Excess::Reserved);
                }
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if values > MAX_VALUES {
            return Err(Excess::Values);
        }
        if depth > MAX_DEPTH {
            return Err(Excess::Depth);
        }
    }
    Ok(values)
}

/// Whether the string that starts `text` and ends before `after` names a member, and spells [`RESERVED`].
fn is_reserved(text: &[u8], after: &[u8]) -> bool {
    let (string, _) = text.split_at(text.len() - after.len());
    matches!(string, [b'"', b'$' | b'\\', ..])
        && after.trim_ascii_start().starts_with(b":")
        && serde_json::from_slice::<String>(string).is_ok_and(|name| name == RESERVED)
}

/// `text` with underscores in place of each reserved name, at which the parser would stop.
fn without_reserved(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut blanked, mut rest) = (Cow::Borrowed(text), text);
    while let Some(quote) = memchr::memchr(b'"', rest) {
        let (token, inside) = (rest.split_at(quote).1, rest.split_at(quote + 1).1);
        rest = after_string(inside);
        let name = text.len() - inside.len()..text.len() - rest.len() - 1;
        if is_reserved(token, rest) {
            blanked
                .to_mut()
                .get_mut(name)
                .unwrap_or_default()
                .fill(b'_');
        }
    }
    blanked
}

/// What follows the closing quote, given what follows the opening one.
fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', text) {
        match text.split_at(at).1 {
            [b'"', rest @ ..] => return rest,
            [_, _escaped, rest @ ..] => text = rest,
            _ => break,
        }
    }
    &[]
}

/// A stored object as it is, or its [`outline`] if it has too many values. It is for showing what
/// has happened, where a part is better than an error.
pub fn abridged(text: &[u8]) -> Cow<'_, [u8]> {
    // No value is shorter than a byte, so a short text need not be counted.
    match text.len() <= MAX_VALUES || check(text).is_ok() {
        true => text.into(),
        false => outline(text).to_string().into_bytes().into(),
    }
}

/// The small parts of an object that cannot be read whole, because it is too large, cut short or
/// malformed. They say whom to answer and what to record. Never act on them as on the real thing.
pub fn outline(text: &[u8]) -> Value {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let text = without_reserved(text);
    // Each member has room of its own, so that a large one cannot crowd out an id that follows it.
    let room = MAX_VALUES / OUTLINE_MEMBERS;
    let parts = first_members(&text, OUTLINE_MEMBERS).into_iter();
    let parts = parts.map(|(name, raw)| (name, abridge(raw, &mut { room }, OUTLINE_LEVELS - 1)));
    Value::Object(parts.collect())
}

/// As much of a value as takes at most `room` values.
fn abridge(raw: &RawValue, room: &mut usize, levels: usize) -> Value {
    let text = raw.get();
    // The enclosing object has already counted the value itself against `room`.
    let inside = check(text.as_bytes()).map(|values| values.saturating_sub(1));
    if let Some(left) = inside.ok().and_then(|inside| room.checked_sub(inside))
        && let Ok(whole) = serde_json::from_str(text)
    {
        *room = left;
        return whole;
    }
    if levels == 0 || !text.starts_with('{') {
        return LEFT_OUT.into();
    }
    let members = first_members(text.as_bytes(), OUTLINE_MEMBERS.min(*room));
    *room -= members.len();
    let parts = members.into_iter();
    let parts = parts.map(|(name, raw)| (name, abridge(raw, room, levels - 1)));
    Value::Object(parts.collect())
}

/// An object's members, unparsed, up to `most` of them or its first mistake.
fn first_members(text: &[u8], most: usize) -> Vec<(String, &RawValue)> {
    struct Collector<'a, 'de>(&'a mut Vec<(String, &'de RawValue)>, usize);

    impl<'de> Visitor<'de> for Collector<'_, 'de> {
        type Value = IgnoredAny;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<IgnoredAny, A::Error> {
            while self.0.len() < self.1
                && let Some(member) = map.next_entry()?
            {
                self.0.push(member);
            }
            Ok(IgnoredAny)
        }
    }

    let mut members = Vec::new();
    // An error only ends the list.
    let _ =
        serde_json::Deserializer::from_slice(text).deserialize_map(Collector(&mut members, most));
    members
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn zeros(count: usize) -> String {
        format!("[{}0]", "0,".repeat(count - 1))
    }

    fn random(rng: &mut fastrand::Rng, levels: usize) -> Value {
        let word = |rng: &mut fastrand::Rng| -> String {
            let letters = ['"', '\\', '[', ']', '{', '}', ',', ':', ' ', 'é'];
            (0..rng.usize(..5))
                .map(|_| rng.choice(letters).unwrap())
                .collect()
        };
        let count = rng.usize(..4);
        match rng.u8(..if levels == 0 { 3 } else { 6 }) {
            0 => Value::Null,
            1 => rng.i32(..).into(),
            2 => word(rng).into(),
            3 => (0..count).map(|_| random(rng, levels - 1)).collect(),
            _ => (0..count)
                .map(|_| (word(rng), random(rng, levels - 1)))
                .collect(),
        }
    }

    fn count(value: &Value) -> usize {
        1 + match value {
            Value::Array(elements) => elements.iter().map(count).sum(),
            Value::Object(members) => members.values().map(count).sum(),
            _ => 0,
        }
    }

    #[test]
    fn the_count_is_that_of_the_values_that_the_parser_makes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for value in (0..2000).map(|_| random(&mut rng, 4)) {
            for text in [format!("{value}"), format!("{value:#}")] {
                assert_eq!(check(text.as_bytes()), Ok(count(&value)), "{text}");
            }
        }
    }

    #[test]
    fn a_document_at_a_limit_is_read_and_one_past_it_is_not() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let error = |text: String| from_str::<Value>(&text).unwrap_err().to_string();
        assert!(from_str::<Value>(&zeros(MAX_VALUES - 1)).is_ok());
        assert!(from_str::<Value>(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(error(zeros(MAX_VALUES)), Excess::Values.to_string());
        assert_eq!(error(nested(MAX_DEPTH + 1)), Excess::Depth.to_string());
    }

    #[test]
    fn no_string_is_parsed_as_json() {
        for name in [
            RESERVED.to_owned(),
            RESERVED.replace('$', "\\u0024"),
            RESERVED.replace('V', "\\u0056"),
        ] {
            let text = format!(r#"{{"x":{{ "{name}" :"[0]","y":1}}}}"#);
            assert_eq!(check(text.as_bytes()), Err(Excess::Reserved));
            assert_eq!(
                outline(text.as_bytes()),
                json!({"x": {"_".repeat(name.len()): "[0]", "y": 1}})
            );
            assert_eq!(check(format!(r#"{{"$x":"{name}"}}"#).as_bytes()), Ok(2));
        }
    }

    #[test]
    fn an_outline_keeps_what_is_small_on_both_sides_of_what_is_not() {
        let (wide, deep) = (zeros(MAX_VALUES), "[".repeat(9999) + &"]".repeat(9999));
        let text = format!(r#"{{"input":{{"x":{wide},"command":"ls","y":{deep}}},"id":[7]}}"#);
        let input = json!({"x": LEFT_OUT, "command": "ls", "y": LEFT_OUT});
        assert_eq!(outline(text.as_bytes()), json!({"input": input, "id": [7]}));
    }

    #[test]
    fn an_outline_of_broken_text_has_what_came_before_the_break() {
        assert_eq!(outline(br#"{"id":"1","input":{"a":"b"#), json!({"id": "1"}));
        assert_eq!(outline(b"[1]"), json!({}));
    }

    #[test]
    fn an_outline_is_itself_within_the_limits() {
        let object = |inner: &str| {
            let members: Vec<_> = (0..70).map(|n| format!("\"{n}\":{inner}")).collect();
            format!("{{{}}}", members.join(","))
        };
        let text = object(&object(&object("0")));
        assert_eq!(check(text.as_bytes()), Err(Excess::Values));
        assert!(count(&outline(text.as_bytes())) <= MAX_VALUES);
    }
}
