//! A page of a conversation, or of a command's output, as the items that the page draws.

use serde_json::{Value, json};
use toolgate_agent::Entry;
use toolgate_agent::background::Record;
use toolgate_engine::{Decision, ToolResult, ToolUse, visible, visible_lines};

use super::shortened;
use crate::feed::Page;

/// The most that is shown of a call's input, of what it said, and of its lists.
const CALL_CHARS: usize = 4000;
const RESULT_CHARS: usize = 6000;
const LISTED: usize = 12;
const MESSAGE_CHARS: usize = 100_000;

pub(crate) fn page(page: &Page, record: &Record) -> Value {
    let items: Vec<_> = match record.command {
        Some(_) => {
            let text = String::from_utf8_lossy(&page.bytes).replace("\r\n", "\n");
            let text = shortened(&text, 2 << 20);
            Vec::from_iter((!text.is_empty()).then(|| json!({"type": "output", "text": text})))
        }
        None => {
            let lines = page.bytes.split(|byte| *byte == b'\n');
            let entries = lines.filter_map(|line| serde_json::from_slice(line).ok());
            let folder = format!("{}/", record.cwd.display());
            entries.flat_map(|it| items(&it, &folder)).collect()
        }
    };
    json!({"items": items, "continues": page.continues, "earlier": page.earlier, "end": page.end})
}

/// The page's items for one transcript entry. Paths under `folder` are shown relative to it.
fn items(entry: &Entry, folder: &str) -> Vec<Value> {
    let note = |text: &str| json!({"type": "note", "text": shortened(text, RESULT_CHARS)});
    vec![match entry {
        Entry::Prompt(prompt) => json!({
            "type": "prompt",
            "text": shortened(prompt.text.trim(), MESSAGE_CHARS),
            "device": prompt.device,
        }),
        Entry::Reply(reply) => {
            let text = shortened(reply.text().trim(), MESSAGE_CHARS);
            let said = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
            let calls = reply.calls().into_iter().map(|it| call(&it, folder));
            return said.into_iter().chain(calls).collect();
        }
        Entry::Result(it) => result(it, folder),
        Entry::Unanswered { id, text } => {
            json!({"type": "result", "id": id, "outcome": "not run", "text": visible_lines(text)})
        }
        Entry::News(news) => note(&news.text),
        Entry::Undone(_) => note("Changes were undone."),
        Entry::Summary(_) => note("The conversation was compacted."),
        Entry::Planning(true) => note("Plan mode is on."),
        Entry::Planning(false) => note("Plan mode is off."),
        _ => return Vec::new(),
    }]
}

fn relative(text: &str, folder: &str) -> String {
    match folder {
        "//" => text.to_owned(),
        _ => text.replace(folder, "./"),
    }
}

fn call(call: &ToolUse, folder: &str) -> Value {
    // A command is shown verbatim, with no paths shortened.
    let gist = match call.input.get("command") {
        Some(_) => call.gist().into_owned(),
        None => relative(&call.gist(), folder),
    };
    json!({"type": "call", "id": call.id, "tool": visible(&call.name), "text": shortened(&gist, CALL_CHARS)})
}

fn result(result: &ToolResult, folder: &str) -> Value {
    let (meta, content) = (&result.meta, result.content.text());
    let said = result.text_before_refusals().unwrap_or(&content);
    let line = |text: &str| visible(&relative(text, folder)).into_owned();
    let paths = |paths: &[String]| Vec::from_iter(paths.iter().take(LISTED).map(|it| line(it)));
    let refused = meta.refused.iter().take(LISTED);
    let refused = refused.map(|it| line(&format!("{} {}: {}", it.op, it.target, it.why)));
    let is_by_rule = meta.verdict == meta.decision;
    json!({
        "type": "result",
        "id": result.tool_use_id,
        "outcome": meta.outcome(),
        "rule": meta.rule.as_deref().filter(|_| is_by_rule).map(line),
        "sandbox": meta.sandbox.as_deref().filter(|_| meta.decision == Decision::Allow),
        "failed": result.is_error,
        "exit_code": meta.exit_code,
        "text": shortened(relative(said, folder).trim_end(), RESULT_CHARS),
        "refused": refused.collect::<Vec<_>>(),
        "changed": paths(&meta.changed),
        "changed_count": meta.changed_count,
        "change": meta.change,
        "held": paths(&meta.held),
        "holding": meta.holding,
    })
}
