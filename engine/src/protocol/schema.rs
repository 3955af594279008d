//! The protocol's JSON Schema, made from the types that are read and written.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::message::{Incoming, Outgoing, VERSION};
use crate::tool::drop_rust_format;

/// The schema of one line, in either direction. `Incoming` and `Outgoing` are among its `$defs`.
pub fn schema() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with_transform(RecursiveTransform(drop_rust_format));
    let meta_schema = settings.meta_schema.clone();
    // Input and output have separate generators: a field with a default is optional in one and always
    // present in the other.
    let mut reading = settings.clone().for_deserialize().into_generator();
    let mut writing = settings.for_serialize().into_generator();
    let lines = [
        reading.subschema_for::<Incoming>(),
        writing.subschema_for::<Outgoing<'_>>(),
    ];
    let mut definitions = reading.take_definitions(true);
    definitions.extend(writing.take_definitions(true));
    json!({
        "$schema": meta_schema,
        "$id": format!("urn:toolgate:exec:{VERSION}"),
        "title": format!("A line of `toolgate exec`, version {VERSION}"),
        "anyOf": lines,
        "$defs": definitions,
    })
}
