//! A plugin's command line, so that a program which was not written as a plugin can be one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One item of a manifest's `args`. No shell reads it: a value is one argument, whatever it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an argument is text, or a table such as { input = \"file\" } with an optional `prefix`"
)]
pub enum Argument {
    /// The same in every call.
    Fixed(String),
    /// The value of a field of the call's input.
    Field {
        /// The field's name.
        input: String,
        /// What goes before each value, such as `--target=`.
        #[serde(default)]
        prefix: String,
    },
}

impl Argument {
    pub(super) fn check(&self, schema: &Value) -> Result<(), String> {
        let properties = schema.get("properties");
        let is_declared = |name| properties.is_some_and(|all| all.get(name).is_some());
        match self {
            Self::Field { input, .. } if !is_declared(input) => Err(format!(
                "`args` takes the field {input:?}, which is not in `input_schema.properties`"
            )),
            Self::Fixed(text) | Self::Field { prefix: text, .. } if text.contains('\0') => {
                Err("`args` holds a NUL, which no argument can".into())
            }
            _ => Ok(()),
        }
    }

    /// A list gives an argument for each item, and a field that is absent gives none.
    pub(super) fn words(&self, call: &Value) -> Result<Vec<String>, String> {
        let (name, prefix) = match self {
            Self::Fixed(text) => return Ok(vec![text.clone()]),
            Self::Field { input, prefix } => (input, prefix),
        };
        let values = match call.get(name) {
            None | Some(Value::Null) => &[],
            Some(Value::Array(items)) => items.as_slice(),
            Some(value) => std::slice::from_ref(value),
        };
        let word = |value: &Value| match value {
            Value::String(text) if text.contains('\0') => {
                Err(format!("{name}: an argument cannot hold a NUL"))
            }
            Value::String(text) => Ok(format!("{prefix}{text}")),
            other => Ok(format!("{prefix}{other}")),
        };
        values.iter().map(word).collect()
    }
}
