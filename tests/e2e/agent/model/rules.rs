//! What the Messages API refuses. Where the agent acts on a message, these have the API's own words.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::KEY;

/// Binds thinking to the tools, the system prompt and the `count` messages before it.
pub fn signature(request: &Value, count: usize, thinking: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (
        &request["tools"],
        &request["system"],
        &request["messages"].as_array().unwrap()[..count],
        thinking,
    )
        .hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| fault.to_owned())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn check(head: &str, request: &Value, bytes: usize) -> Result<(), String> {
    require(bytes <= 32_000_000, "the request is too large")?;
    require(head.starts_with("POST /v1/messages "), "the wrong address")?;
    require(
        head.contains(&format!("x-api-key: {KEY}\r")),
        "the wrong key",
    )?;
    require(head.contains("anthropic-version: "), "no version")?;
    require(
        request["model"].is_string() && request["max_tokens"].is_u64(),
        "no model or max_tokens",
    )?;
    require(
        request["stream"] == true && !request["system"].is_null(),
        "no stream or system",
    )?;
    check_tools(items(&request["tools"]))?;
    check_images(items(&request["messages"]))?;
    let messages = request["messages"].as_array().ok_or("no messages")?;
    require(
        messages
            .first()
            .is_some_and(|first| first["role"] == "user"),
        "the user must speak first",
    )?;
    let mut open: Vec<&Value> = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        let blocks = message["content"]
            .as_array()
            .filter(|blocks| !blocks.is_empty())
            .ok_or("an empty message")?;
        let results = blocks
            .iter()
            .take_while(|block| block["type"] == "tool_result");
        require(
            results
                .map(|result| &result["tool_use_id"])
                .eq(open.iter().copied()),
            "calls and results do not match",
        )?;
        require(
            blocks[open.len()..]
                .iter()
                .all(|block| block["type"] != "tool_result"),
            "a result after text",
        )?;
        require(
            at == 0 || message["role"] != "user" || messages[at - 1]["role"] != "user",
            "the user speaks twice",
        )?;
        blocks
            .iter()
            .try_for_each(|block| check_block(block, request, at))?;
        require(
            blocks[blocks.len() - 1]["type"] != "thinking",
            "a message ends in thinking",
        )?;
        open = blocks
            .iter()
            .filter(|block| block["type"] == "tool_use")
            .map(|call| &call["id"])
            .collect();
    }
    let last = &messages[messages.len() - 1];
    let is_paused = last["content"]
        .as_array()
        .unwrap()
        .iter()
        .any(|block| block["type"] == "server_tool_use");
    require(
        open.is_empty() && (last["role"] == "user" || is_paused),
        "the last word is the model's",
    )
}

fn check_block(block: &Value, request: &Value, at: usize) -> Result<(), String> {
    match block["type"].as_str().ok_or("a block with no type")? {
        "text" => require(
            block["text"]
                .as_str()
                .is_some_and(|text| !text.trim().is_empty()),
            "empty text",
        ),
        "tool_use" => require(block["input"].is_object(), "input that is not an object"),
        "tool_result" => {
            let known = ["type", "tool_use_id", "content", "is_error"];
            require(
                block
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| known.contains(&key.as_str())),
                "an unknown field",
            )?;
            require(block["content"] != "", "an empty result")?;
            let parts = items(&block["content"]);
            let count = |kind| parts.iter().filter(|part| part["type"] == kind).count();
            require(
                block["is_error"] != true || count("text") == parts.len(),
                "an error result holds more than text",
            )?;
            require(
                [0, parts.len()].contains(&count("tool_reference")),
                "references are mixed with other content",
            )?;
            parts
                .iter()
                .try_for_each(|part| check_block(part, request, at))
        }
        "tool_reference" => require(
            items(&request["tools"])
                .iter()
                .any(|tool| tool["name"] == block["tool_name"]),
            &format!(
                "Tool reference {} not found in available tools",
                block["tool_name"]
            ),
        ),
        "thinking" => require(
            block["signature"] == signature(request, at, block["thinking"].as_str().unwrap()),
            &format!(
                "messages.{at}.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
            ),
        ),
        _ => Ok(()),
    }
}

fn is_name(name: &str, longest: usize, also: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || also.contains(c);
    (1..=longest).contains(&name.len()) && name.chars().all(is_allowed)
}

fn check_tools(tools: &[Value]) -> Result<(), String> {
    require(
        tools.is_empty() || tools.iter().any(|tool| tool["defer_loading"] != true),
        "all tools are deferred",
    )?;
    for (at, tool) in tools.iter().enumerate() {
        require(
            is_name(tool["name"].as_str().unwrap(), 128, "_-"),
            "a tool with an odd name",
        )?;
        require(
            tools[..at]
                .iter()
                .all(|other| other["name"] != tool["name"]),
            "two tools with one name",
        )?;
        if tool["type"].is_string() {
            continue;
        }
        let schema = &tool["input_schema"];
        let require =
            |holds, fault| require(holds, &format!("tools.{at}.custom.input_schema: {fault}"));
        require(schema["type"] == "object", "no object")?;
        for key in ["oneOf", "allOf", "anyOf"] {
            require(
                schema.get(key).is_none(),
                "oneOf, allOf or anyOf at the top level",
            )?;
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            require(is_name(name, 64, "_.-"), "a property with an odd name")?;
            // The commonest way in which an older draft of JSON Schema is not valid as 2020-12.
            require(!field["items"].is_array(), "JSON schema is invalid")?;
        }
    }
    Ok(())
}

/// Tests send no other format than PNG, which has its width and height at a fixed place.
fn check_images(messages: &[Value]) -> Result<(), String> {
    let blocks = messages
        .iter()
        .flat_map(|message| items(&message["content"]));
    let parts = blocks.flat_map(|block| items(&block["content"]));
    let images: Vec<_> = parts.filter(|part| part["type"] == "image").collect();
    require(images.len() <= 100, "too many images")?;
    let most_pixels = if images.len() > 20 { 2000 } else { 8000 };
    for image in images {
        let data = image["source"]["data"].as_str().unwrap();
        require(data.len() <= 5 << 20, "an image exceeds 5 MB")?;
        let bytes = BASE64_STANDARD
            .decode(data)
            .map_err(|_| "an image is not Base64")?;
        require(
            image["source"]["media_type"] == "image/png" && bytes.starts_with(b"\x89PNG"),
            "an image does not match its media type",
        )?;
        require(
            bytes.ends_with(b"IEND\xaeB`\x82"),
            "Could not process image",
        )?;
        let mut sides = bytes[16..24].as_chunks().0.iter();
        require(
            sides.all(|side| u32::from_be_bytes(*side) <= most_pixels),
            "an image's dimensions exceed the most that is allowed",
        )?;
    }
    Ok(())
}
