//! A session's state, and what it asks.

use std::cmp::Reverse;

use serde_json::{Value, json};
use toolgate_agent::background::{Ask, Place, Record, State, Topic};
use toolgate_engine::audit::Kind;
use toolgate_engine::setup::RemoteSettings;
use toolgate_engine::{ApprovalRequest, Question, ToolUse, visible, visible_lines};

use super::shortened;
use crate::board::Listed;

const LINE_CHARS: usize = 200;
/// The most of a preview that is shown. A held change is never cut, since approving applies all of it.
const PREVIEW_CHARS: usize = 200_000;

/// A row for each session. Those that need a person come first, then those at work, then the newest.
pub(crate) fn list(all: &[Listed]) -> Value {
    let mut records: Vec<_> = all.iter().map(|listed| &listed.record).collect();
    records.sort_by_key(|it| Reverse((it.state == State::Blocked, it.state.is_live(), it.started)));
    records.into_iter().map(row).collect()
}

/// The name of the session's workspace folder. The user chose it, so it is safe to put in a notification.
pub(crate) fn project(record: &Record) -> Option<String> {
    let name = record.workspace.as_ref()?.file_name()?;
    Some(visible(&name.to_string_lossy()).into_owned())
}

fn row(record: &Record) -> Value {
    let action = match record.waiting.as_ref().map(|ask| &ask.topic) {
        Some(Topic::Question(question)) => question.question.clone(),
        Some(Topic::Approval(request)) => {
            let call = ToolUse::new("", "", request.input.clone());
            format!("{} {}", request.name, shortened(&call.gist(), LINE_CHARS))
        }
        None => record.last_action.clone(),
    };
    let kind = match (record.interface.as_deref(), &record.command) {
        (None, None) => "background",
        (None, Some(_)) => "command",
        (Some("agent"), _) => "terminal",
        (Some(_), _) => "job",
    };
    json!({
        "id": record.id,
        "name": visible(&record.name),
        "state": record.state,
        "kind": kind,
        "interface": record.interface,
        "project": project(record),
        "started": record.started,
        "action": shortened(&action, LINE_CHARS),
        "denials": record.denials,
    })
}

/// All that is shown of the session that is open.
pub(crate) fn detail(record: &Record, settings: &RemoteSettings) -> Value {
    let branch = match &record.place {
        Place::Worktree(worktree) => Some(&worktree.branch),
        Place::InPlace | Place::Supplied(_) => None,
    };
    let unread = record.unread.iter().map(|it| visible_lines(&it.text));
    json!({
        "row": row(record),
        "folder": visible(&record.cwd.to_string_lossy()),
        "branch": branch,
        "command": record.command.as_deref().map(visible_lines),
        "unread": unread.collect::<Vec<_>>(),
        "ask": record.waiting.as_ref().map(|it| ask(it, settings)),
    })
}

fn ask(Ask { token, topic }: &Ask, settings: &RemoteSettings) -> Value {
    match topic {
        Topic::Approval(it) => json!({"token": token, "approval": approval(it, settings)}),
        Topic::Question(it) => json!({"token": token, "question": question(it)}),
    }
}

/// All that the terminal shows. The command is never cut.
fn approval(request: &ApprovalRequest, settings: &RemoteSettings) -> Value {
    let lines = |lines: &[String]| lines.iter().map(|it| json!(visible(it))).collect::<Value>();
    let preview = request.preview.as_deref().map(|text| match request.kind {
        Kind::Change => visible_lines(text).into_owned(),
        _ => shortened(text, PREVIEW_CHARS),
    });
    let says = request.input.get("description").and_then(Value::as_str);
    json!({
        "kind": request.kind,
        "tool": visible(&request.name),
        "says": says.map(|text| shortened(&visible(text), 300)),
        "action": visible_lines(&request.action()),
        "preview": preview,
        "reason": visible(&request.reason),
        "rule": request.rule.as_deref().map(visible),
        "wants": lines(&request.wants()),
        "sandbox": visible(&request.sandbox),
        "allows": lines(&request.allows),
        "suggestion": request.suggestion.as_deref().map(visible_lines),
        "forbidden": settings.check_approval(request.kind).err().map(|it| it.to_string()),
    })
}

fn question(question: &Question) -> Value {
    let options = question.options.iter().map(|option| {
        json!({
            "label": visible(&option.label),
            "description": visible(&option.description),
            "preview": option.preview.as_deref().map(visible_lines),
        })
    });
    json!({
        "header": visible(&question.header),
        "text": visible(&question.question),
        "multiple": question.multi_select,
        "options": options.collect::<Value>(),
    })
}
