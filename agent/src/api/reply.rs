//! A model's reply, and how it is put together from the events of a stream.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolgate_engine::ToolUse;

use super::{ApiError, Rejection};

/// One message from the model. Serialises as the Messages API gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, tag = "type", rename = "message")]
pub struct Reply {
    /// The server's id for it.
    pub id: String,
    /// The model that wrote it.
    pub model: String,
    /// Its blocks. They stay JSON, so that thinking, and kinds yet unknown, go back unchanged.
    pub content: Vec<Value>,
    /// Why it ended.
    pub stop_reason: String,
    /// What it cost.
    pub usage: Usage,
    /// The ids of the calls whose input did not arrive as a whole JSON object.
    #[serde(skip)]
    pub(crate) garbled: Vec<String>,
}

/// Counts of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Read, and not cached.
    pub input_tokens: u64,
    /// Read, and put in the cache.
    pub cache_creation_input_tokens: u64,
    /// Read from the cache.
    pub cache_read_input_tokens: u64,
    /// Written.
    pub output_tokens: u64,
}

impl Usage {
    fn counts(&mut self) -> [(&'static str, &mut u64); 4] {
        let (stored, cached) = (
            &mut self.cache_creation_input_tokens,
            &mut self.cache_read_input_tokens,
        );
        [
            ("input_tokens", &mut self.input_tokens),
            ("cache_creation_input_tokens", stored),
            ("cache_read_input_tokens", cached),
            ("output_tokens", &mut self.output_tokens),
        ]
    }

    /// All that was read and written.
    pub fn total(mut self) -> u64 {
        self.counts()
            .into_iter()
            .fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// A stream's counts are running totals, and an event gives only some of them.
    fn update(&mut self, reported: &Value) {
        for (name, count) in self.counts() {
            *count = reported.get(name).and_then(Value::as_u64).unwrap_or(*count);
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, mut more: Self) {
        for ((_, count), (_, more)) in self.counts().into_iter().zip(more.counts()) {
            *count = count.saturating_add(*more);
        }
    }
}

impl Reply {
    /// Its text, without thinking or calls.
    pub fn text(&self) -> String {
        self.blocks("text")
            .map(|block| text_of(block, "text"))
            .collect()
    }

    /// The tools that it calls.
    pub fn calls(&self) -> Vec<ToolUse> {
        let calls = self.blocks("tool_use").map(ToolUse::deserialize);
        calls.filter_map(Result::ok).collect()
    }

    pub(crate) fn blocks<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.content
            .iter()
            .filter(move |block| text_of(block, "type") == kind)
    }
}

/// A field that should hold text; empty if it does not.
pub(crate) fn text_of<'a>(object: &'a Value, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or("")
}

/// A reply whose stream has not ended.
#[derive(Default)]
pub(super) struct PartialReply {
    reply: Reply,
    blocks: BTreeMap<u64, Block>,
}

struct Block {
    fields: Map<String, Value>,
    /// The pieces of a call's input so far.
    input: String,
}

impl PartialReply {
    /// Takes in one event, and says whether it was the last.
    pub(super) fn take(&mut self, event: &Value) -> Result<bool, ApiError> {
        let field = |pointer| event.pointer(pointer).unwrap_or(&Value::Null);
        let malformed = || ApiError::Malformed(format!("a stray `{}`", text_of(event, "type")));
        let index = || field("/index").as_u64().ok_or_else(malformed);
        match text_of(event, "type") {
            "message_start" => {
                self.reply.id = text_of(field("/message"), "id").to_owned();
                self.reply.model = text_of(field("/message"), "model").to_owned();
                self.reply.usage.update(field("/message/usage"));
            }
            "content_block_start" => {
                let fields = field("/content_block").as_object().ok_or_else(malformed)?;
                let (fields, input) = (fields.clone(), String::new());
                self.blocks.insert(index()?, Block { fields, input });
            }
            "content_block_delta" => {
                let block = self.blocks.get_mut(&index()?).ok_or_else(malformed)?;
                block.extend(field("/delta"));
            }
            "message_delta" => {
                if let Some(reason) = field("/delta/stop_reason").as_str() {
                    self.reply.stop_reason = reason.to_owned();
                }
                self.reply.usage.update(field("/usage"));
            }
            "message_stop" => return Ok(true),
            "error" => return Err(ApiError::Rejected(Rejection::from_event(event))),
            _ => {}
        }
        Ok(false)
    }

    /// The reply, without the blocks that the API would reject in a later request.
    pub(super) fn finish(self) -> Result<Reply, ApiError> {
        let mut reply = self.reply;
        let mut ids = Vec::new();
        for mut block in self.blocks.into_values() {
            let is_whole = block.parse_input();
            let block = Value::Object(block.fields);
            match text_of(&block, "type") {
                "text" if text_of(&block, "text").trim().is_empty() => continue,
                "tool_use" => {
                    let id = text_of(&block, "id").to_owned();
                    if id.is_empty() || ids.contains(&id) || text_of(&block, "name").is_empty() {
                        let cause = "a call lacks a name, or an id of its own";
                        return Err(ApiError::Malformed(cause.to_owned()));
                    }
                    reply.garbled.extend((!is_whole).then(|| id.clone()));
                    ids.push(id);
                }
                _ => {}
            }
            reply.content.push(block);
        }
        // No message may end in thinking, or in a search that a cut left without its result.
        let is_cut = reply.stop_reason == "max_tokens";
        let dangles = |block: &mut Value| match text_of(block, "type") {
            "thinking" | "redacted_thinking" => true,
            kind => is_cut && kind == "server_tool_use",
        };
        while reply.content.pop_if(dangles).is_some() {}
        Ok(reply)
    }
}

impl Block {
    fn extend(&mut self, delta: &Value) {
        match text_of(delta, "type") {
            "text_delta" => self.append("text", delta),
            "thinking_delta" => self.append("thinking", delta),
            "signature_delta" => self.append("signature", delta),
            "input_json_delta" => self.input += text_of(delta, "partial_json"),
            "citations_delta" => {
                let citation = delta.get("citation").cloned();
                match self.fields.entry("citations").or_insert(Value::Null) {
                    Value::Array(citations) => citations.extend(citation),
                    none => *none = citation.into_iter().collect(),
                }
            }
            _ => {}
        }
    }

    fn append(&mut self, field: &str, delta: &Value) {
        match self.fields.entry(field).or_insert(Value::Null) {
            Value::String(text) => *text += text_of(delta, field),
            none => *none = text_of(delta, field).into(),
        }
    }

    /// Parses a call's streamed input. If that is not a JSON object, sets `{}` and returns false.
    fn parse_input(&mut self) -> bool {
        let kind = self.fields.get("type").and_then(Value::as_str);
        if !kind.is_some_and(|kind| kind.ends_with("tool_use")) {
            return true;
        }
        let input = self.fields.entry("input").or_insert(json!({}));
        if !self.input.trim().is_empty() {
            *input = toolgate_engine::json::from_str(&self.input).unwrap_or_default();
        }
        let is_whole = input.is_object();
        if !is_whole {
            *input = json!({});
        }
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assemble(blocks: &[(Value, &[Value])], stop_reason: &str) -> Result<Reply, ApiError> {
        let mut partial = PartialReply::default();
        partial.take(&json!({"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}))?;
        for (index, (block, deltas)) in blocks.iter().enumerate() {
            partial.take(
                &json!({"type": "content_block_start", "index": index, "content_block": block}),
            )?;
            for delta in *deltas {
                partial.take(&json!({"type": "ping"}))?;
                partial.take(
                    &json!({"type": "content_block_delta", "index": index, "delta": delta}),
                )?;
            }
        }
        let usage = json!({"input_tokens": null, "output_tokens": 5});
        partial.take(&json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}))?;
        partial.finish()
    }

    fn call(id: &str) -> Value {
        json!({"type": "tool_use", "id": id, "name": "Read", "input": {}})
    }

    fn piece(text: &str) -> Value {
        json!({"type": "input_json_delta", "partial_json": text})
    }

    #[test]
    fn blocks_are_joined_and_unknown_ones_kept() {
        let signature = json!({"type": "signature_delta", "signature": "s"});
        let novel = json!({"type": "novel", "z": 1, "a": [2]});
        let reply = assemble(
            &[
                (json!({"type": "thinking", "thinking": ""}), &[signature]),
                (novel.clone(), &[]),
                (json!({"type": "text", "text": "\n"}), &[]),
                (call("a"), &[piece("{\"k\""), piece(":1}")]),
                (call("b"), &[piece("")]),
            ],
            "tool_use",
        )
        .unwrap();
        assert_eq!(
            reply.content[..2],
            [
                json!({"type": "thinking", "thinking": "", "signature": "s"}),
                novel
            ]
        );
        let inputs: Vec<_> = reply.calls().into_iter().map(|call| call.input).collect();
        assert_eq!(inputs, [json!({"k": 1}), json!({})]);
        assert_eq!(
            (
                reply.content.len(),
                reply.garbled.len(),
                reply.usage.total()
            ),
            (4, 0, 12)
        );
    }

    #[test]
    fn what_a_cut_leaves_is_made_fit_to_send_back() {
        let reply = assemble(&[(call("a"), &[piece("{\"k\":\"ab")])], "max_tokens").unwrap();
        assert_eq!(
            (reply.content, reply.garbled),
            (vec![call("a")], vec!["a".to_owned()])
        );
        let reply = assemble(
            &[(json!({"type": "thinking", "thinking": "hm"}), &[])],
            "max_tokens",
        );
        assert!(reply.unwrap().content.is_empty());
    }

    #[test]
    fn two_calls_with_one_id_could_not_be_answered() {
        let twice = assemble(&[(call("a"), &[]), (call("a"), &[])], "tool_use");
        assert!(matches!(twice, Err(ApiError::Malformed(_))));
    }
}
