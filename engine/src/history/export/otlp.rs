//! Records as OpenTelemetry log records, in the JSON encoding of OTLP.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::audit::{Event, Kind, Record, mask, mask_json};
use crate::history::words;
use crate::visible;

/// Members that have a name in OpenTelemetry's conventions. The rest become `toolgate.NAME`.
const CONVENTIONS: &[(&str, &str)] = &[
    ("user", "user.name"),
    ("session", "session.id"),
    ("pid", "process.pid"),
    ("tool", "gen_ai.tool.name"),
    ("tool_use_id", "gen_ai.tool.call.id"),
    ("exit_code", "process.exit.code"),
    ("hash", "log.record.uid"),
];

/// Identifiers, which look like tokens and are needed to join records.
const UNMASKED: &[&str] = &["session", "parent", "tool_use_id", "prev", "seal", "hash"];

/// The characters kept of a member, and of an entry in a list. A collector refuses a large request
/// every time, so without a bound one huge command would stop the export for good.
const MAX_MEMBER: usize = 32_000;
const MAX_ENTRY: usize = 1000;

/// The `LogRecord` for a record, whose line is `text`. Whatever looks like a token is masked.
pub fn log_record(text: &[u8], record: &Record, now: Timestamp) -> serde_json::Result<Value> {
    let mut members: Map<String, Value> = serde_json::from_slice(&crate::json::abridged(text))?;
    members.shift_remove("time");
    for (name, value) in &mut members {
        if !UNMASKED.contains(&name.as_str()) {
            mask_json(value);
        }
    }
    let masked_input = members.get("input").unwrap_or(&Value::Null);
    let (event, body, is_notable) = summarize(record, masked_input);
    // The input is sent as one string: the model chooses its members, and backends make a column of each.
    if let Some(input) = members.get_mut("input") {
        *input = input.to_string().into();
    }
    let attributes = members.iter().map(|(member, value)| {
        let convention = CONVENTIONS.iter().find(|(name, _)| name == member);
        let name =
            convention.map_or_else(|| format!("toolgate.{member}"), |(_, name)| (*name).into());
        attribute(&name, value, MAX_MEMBER)
    });
    let (severity, severity_name) = match is_notable {
        true => (13, "WARN"),
        false => (9, "INFO"),
    };
    Ok(json!({
        "timeUnixNano": record.time.as_nanosecond().max(0).to_string(),
        "observedTimeUnixNano": now.as_nanosecond().to_string(),
        "severityNumber": severity,
        "severityText": severity_name,
        "eventName": format!("toolgate.{event}"),
        "body": any_value(&body.into(), MAX_ENTRY),
        "attributes": attributes.collect::<Vec<_>>(),
    }))
}

/// A record's event name, its one-line body, and whether it has the severity `WARN`.
fn summarize(record: &Record, masked_input: &Value) -> (&'static str, String, bool) {
    match &record.event {
        Some(Event::Decision(decided)) => {
            let (result, tool) = (words::result(decided), &decided.tool);
            let subject = words::subject(tool, masked_input);
            let is_notable = !decided.allowed || decided.kind == Kind::Unsandboxed;
            (
                "decision",
                format!("{result} {}: {subject}", mask(tool)),
                is_notable,
            )
        }
        Some(Event::Outcome(ended)) => {
            let body = words::ending(ended).to_string();
            ("outcome", body, !ended.refused.is_empty())
        }
        Some(Event::Policy(amended)) => {
            let (word, what) = words::amendment(amended);
            ("policy", format!("{word} {}", mask(&what)), true)
        }
        None => ("torn", "a write was interrupted".to_owned(), true),
    }
}

/// The `ExportLogsServiceRequest` that carries `records` from the machine described by `resource`.
pub fn request(resource: &BTreeMap<String, String>, records: Vec<Value>) -> Value {
    let attribute = |(name, value): (&String, &String)| attribute(name, &json!(value), MAX_ENTRY);
    let attributes: Value = resource.iter().map(attribute).collect();
    let scope = json!({"name": "toolgate.audit", "version": env!("CARGO_PKG_VERSION")});
    json!({"resourceLogs": [{
        "resource": {"attributes": attributes},
        "scopeLogs": [{"scope": scope, "logRecords": records}],
    }]})
}

fn attribute(name: &str, value: &Value, limit: usize) -> Value {
    json!({"key": visible(name), "value": any_value(value, limit)})
}

fn any_value(value: &Value, limit: usize) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        // Protobuf's JSON writes 64-bit integers as strings.
        Value::Number(number) if number.is_i64() => json!({"intValue": number.to_string()}),
        Value::Number(number) => json!({"doubleValue": number}),
        Value::String(text) => json!({"stringValue": visible(&words::shortened(text, limit))}),
        Value::Array(items) => {
            let values = items.iter().map(|item| any_value(item, MAX_ENTRY));
            json!({"arrayValue": {"values": values.collect::<Value>()}})
        }
        Value::Object(members) => {
            let values = members
                .iter()
                .map(|(name, it)| attribute(name, it, MAX_ENTRY));
            json!({"kvlistValue": {"values": values.collect::<Value>()}})
        }
    }
}
