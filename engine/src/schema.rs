//! Makes a JSON Schema from a plugin or an MCP server fit to be shown to a model.
//!
//! The Messages API refuses every request that offers a schema with `allOf`, `anyOf` or `oneOf` at
//! its top, or with an odd name among its properties. What is shown instead takes at least the same
//! inputs. The tool itself still checks a call against the real one.

use serde_json::{Map, Value, json};

use crate::text::head;

type Object = Map<String, Value>;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The most subschemas that are visited, since references can form a cycle, and the most required names.
const MAX_BRANCHES: usize = 256;
const MAX_QUOTED_CHARS: usize = 4000;
const MAX_NAME_CHARS: usize = 64;

pub(crate) fn for_a_model(mut schema: Value) -> Value {
    let is_combined = COMBINATORS.iter().any(|key| schema.get(key).is_some());
    let merged = is_combined.then(|| {
        let mut fields = Fields::default();
        let required = fields.collect(&schema, &schema);
        (fields.allowed, Value::from(required))
    });
    if let Some(top) = schema.as_object_mut() {
        if let Some((allowed, required)) = merged {
            flatten(top, allowed, required);
        }
        move_odd_names(top);
    }
    schema
}

/// The properties that an object may have under any branch of a schema.
///
/// The schema is untrusted and may refer to itself, so no step may be quadratic in its size.
#[derive(Default)]
struct Fields<'a> {
    /// For each property, an array of its schemas, of which there are several if branches differ.
    allowed: Object,
    visited: Vec<&'a Value>,
}

impl<'a> Fields<'a> {
    /// Adds the properties of `schema` and its subschemas. Returns the names that it requires.
    fn collect(&mut self, schema: &'a Value, root: &'a Value) -> Vec<&'a str> {
        if self.visited.len() == MAX_BRANCHES {
            return Vec::new();
        }
        if !self.visited.iter().any(|seen| std::ptr::eq(*seen, schema)) {
            let properties = schema.get("properties").and_then(Value::as_object);
            for (name, field) in properties.into_iter().flatten() {
                self.allow(name, field);
            }
        }
        self.visited.push(schema);
        let list = |key| {
            let items = schema.get(key).and_then(Value::as_array);
            items.into_iter().flatten().take(MAX_BRANCHES)
        };
        let mut required = Vec::new();
        require(&mut required, list("required").filter_map(Value::as_str));
        let reference = schema.get("$ref").and_then(Value::as_str);
        let referenced = reference.and_then(|it| root.pointer(it.strip_prefix('#')?));
        for part in referenced.into_iter().chain(list("allOf")) {
            require(&mut required, self.collect(part, root));
        }
        for key in ["anyOf", "oneOf"] {
            let branches = list(key).map(|branch| self.collect(branch, root));
            let common = branches.reduce(|mut common, branch| {
                common.retain(|name| branch.contains(name));
                common
            });
            require(&mut required, common.unwrap_or_default());
        }
        required
    }

    fn allow(&mut self, name: &str, schema: &Value) {
        if let Value::Array(schemas) = self.allowed.entry(name).or_insert(json!([]))
            && !schemas.contains(schema)
        {
            schemas.push(schema.clone());
        }
    }
}

/// Adds `names` to `required`, within bounds. Leaving a name out only lets the schema take more.
fn require<'a>(required: &mut Vec<&'a str>, names: impl IntoIterator<Item = &'a str>) {
    for name in names {
        let fits = required.len() < MAX_BRANCHES && name.len() <= MAX_NAME_CHARS;
        if fits && !required.contains(&name) {
            required.push(name);
        }
    }
}

/// Lists the properties of all branches together, and quotes the branches in the description.
fn flatten(top: &mut Object, allowed: Object, required: Value) {
    let removed = |key: &str| Some((key.to_owned(), top.shift_remove(key)?));
    let branches = Value::Object(COMBINATORS.into_iter().filter_map(removed).collect());
    let said = top.get("description").and_then(Value::as_str).unwrap_or("");
    let branches = branches.to_string();
    let description = format!(
        "{said}\nThe input must also match: {}",
        head(&branches, MAX_QUOTED_CHARS)
    );
    let property = |(name, schemas): (String, Value)| match schemas.as_array().map(Vec::as_slice) {
        Some([only]) => (name, only.clone()),
        _ => (name, json!({"anyOf": schemas})),
    };
    top.insert("description".into(), description.trim_start().into());
    top.insert(
        "properties".into(),
        allowed.into_iter().map(property).collect(),
    );
    top.insert("required".into(), required);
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

    #[test]
    fn a_wide_schema_that_refers_to_itself_keeps_every_property_and_bounds_the_rest() {
        let names: Vec<_> = (0..500).map(|n| format!("p{n}")).collect();
        let properties: Value = names.iter().map(|name| (name, json!({}))).collect();
        let shown = for_a_model(
            json!({"anyOf": [{"$ref": "#"}], "properties": properties, "required": names}),
        );
        assert_eq!(shown["properties"], properties);
        assert_eq!(shown["required"], json!(names[..MAX_BRANCHES]));
    }
}
