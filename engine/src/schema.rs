//! Makes a JSON Schema from a plugin or an MCP server fit to be shown to a model.
//!
//! The Messages API refuses every request that offers a schema with `allOf`, `anyOf` or `oneOf` at
//! its top, or with an odd name among its properties. What is shown instead takes at least the same
//! inputs. The tool itself still checks a call against the real one.

use serde_json::{Map, Value, json};

use crate::text::head;

type Object = Map<String, Value>;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The most subschemas that are looked into, since references can lead in a circle.
const MAX_BRANCHES: usize = 256;
const MAX_QUOTED_CHARS: usize = 4000;
const MAX_NAME_CHARS: usize = 64;

pub(crate) fn for_a_model(mut schema: Value) -> Value {
    let is_combined = COMBINATORS.iter().any(|key| schema.get(key).is_some());
    let fields = is_combined.then(|| Fields::of(&schema, &schema, &mut { MAX_BRANCHES }));
    if let Some(top) = schema.as_object_mut() {
        if let Some(fields) = fields {
            flatten(top, fields);
        }
        move_odd_names(top);
    }
    schema
}

/// The fields that an object may have under any branch of a schema, and those that it must.
#[derive(Default)]
struct Fields {
    /// Each field's schemas, of which there are several if branches differ.
    allowed: Vec<(String, Vec<Value>)>,
    required: Vec<Value>,
}

impl Fields {
    fn of(schema: &Value, root: &Value, budget: &mut usize) -> Self {
        let mut fields = Self::default();
        if *budget == 0 {
            return fields;
        }
        *budget -= 1;
        let list = |key| {
            schema
                .get(key)
                .into_iter()
                .filter_map(Value::as_array)
                .flatten()
        };
        fields.required.extend(list("required").cloned());
        let properties = schema.get("properties").and_then(Value::as_object);
        for (name, field) in properties.into_iter().flatten() {
            fields.allow(name, field);
        }
        let reference = schema.get("$ref").and_then(Value::as_str);
        let referenced = reference.and_then(|it| root.pointer(it.strip_prefix('#')?));
        for part in referenced.into_iter().chain(list("allOf")) {
            let part = Self::of(part, root, budget);
            fields.take_in(&part, |_| true);
        }
        for key in ["anyOf", "oneOf"] {
            let branches: Vec<_> = list(key).map(|it| Self::of(it, root, budget)).collect();
            for branch in &branches {
                fields.take_in(branch, |name| {
                    branches.iter().all(|it| it.required.contains(name))
                });
            }
        }
        fields
    }

    fn allow(&mut self, name: &str, schema: &Value) {
        match self.allowed.iter_mut().find(|(known, _)| known == name) {
            Some((_, schemas)) if schemas.contains(schema) => {}
            Some((_, schemas)) => schemas.push(schema.clone()),
            None => self.allowed.push((name.to_owned(), vec![schema.clone()])),
        }
    }

    fn take_in(&mut self, other: &Self, stays_required: impl Fn(&Value) -> bool) {
        for (name, schemas) in &other.allowed {
            schemas.iter().for_each(|schema| self.allow(name, schema));
        }
        for name in &other.required {
            if stays_required(name) && !self.required.contains(name) {
                self.required.push(name.clone());
            }
        }
    }
}

/// Lists the fields of all branches together, and quotes the branches in the description.
fn flatten(top: &mut Object, fields: Fields) {
    let removed = |key: &str| Some((key.to_owned(), top.shift_remove(key)?));
    let branches = Value::Object(COMBINATORS.into_iter().filter_map(removed).collect());
    let said = top.get("description").and_then(Value::as_str).unwrap_or("");
    let branches = branches.to_string();
    let description = format!(
        "{said}\nThe input must also match: {}",
        head(&branches, MAX_QUOTED_CHARS)
    );
    let property = |(name, schemas): (String, Vec<Value>)| match schemas.as_slice() {
        [only] => (name, only.clone()),
        _ => (name, json!({"anyOf": schemas})),
    };
    top.insert("description".into(), description.trim_start().into());
    top.insert(
        "properties".into(),
        fields.allowed.into_iter().map(property).collect(),
    );
    top.insert("required".into(), fields.required.into());
}

/// A property such as `$filter` becomes the pattern that matches only that name.
fn move_odd_names(top: &mut Object) {
    let is_plain = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        (1..=MAX_NAME_CHARS).contains(&name.len()) && name.chars().all(is_allowed)
    };
    let mut patterns = Object::new();
    if let Some(Value::Object(properties)) = top.get_mut("properties") {
        properties.retain(|name, schema| {
            if !is_plain(name) {
                patterns.insert(format!("^{}$", regex::escape(name)), schema.take());
            }
            is_plain(name)
        });
    }
    if !patterns.is_empty()
        && let Value::Object(all) = top.entry("patternProperties").or_insert(json!({}))
    {
        all.extend(patterns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_are_merged_and_only_what_all_of_them_need_is_required() {
        let shown = for_a_model(json!({
            "type": "object",
            "allOf": [{"properties": {"team": {}}, "required": ["team"]}],
            "oneOf": [
                {"$ref": "#/$defs/by_id"},
                {"properties": {"by": {"const": "name"}, "name": {}}, "required": ["by", "name"]},
            ],
            "$defs": {"by_id": {"properties": {"by": {"const": "id"}, "id": {}}, "required": ["by", "id"]}},
        }));
        let by = json!({"anyOf": [{"const": "id"}, {"const": "name"}]});
        assert_eq!(
            shown["properties"],
            json!({"team": {}, "by": by, "id": {}, "name": {}})
        );
        assert_eq!(shown["required"], json!(["team", "by"]));
        assert!(COMBINATORS.iter().all(|key| shown.get(key).is_none()));
        assert!(
            shown["description"]
                .as_str()
                .unwrap()
                .contains(r#""required":["by","name"]"#)
        );
    }

    #[test]
    fn a_schema_that_refers_to_itself_is_flattened_too() {
        let shown =
            for_a_model(json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}], "properties": {"a": {}}}));
        assert_eq!(shown["properties"], json!({"a": {}}));
    }

    #[test]
    fn an_odd_name_becomes_a_pattern_and_a_plain_schema_is_unchanged() {
        let plain = json!({"type": "object", "properties": {"a.b-c": {"anyOf": [{}]}}});
        assert_eq!(for_a_model(plain.clone()), plain);
        assert_eq!(
            for_a_model(json!({"properties": {"$top": {"type": "integer"}}})),
            json!({"properties": {}, "patternProperties": {r"^\$top$": {"type": "integer"}}})
        );
    }
}
