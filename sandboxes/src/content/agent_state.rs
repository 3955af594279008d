//! `.claude.json`, where Claude Code keeps the servers that it starts beside counters that it
//! rewrites all the time. Under a `hold`, only a change to the former waits for a person.

use std::path::Path;

use serde_json::Value;
use toolgate_policy::grant::protected::HELD;

use super::format::{Edit, Format, Vetting, Writing};
use crate::fault::Cause;

const VETTING: Vetting = Vetting {
    why: HELD,
    writing: Writing::Portable,
};

/// The keys that start a program, permit one, or say where the user's login is sent: at the top of
/// the file, and for each project.
#[rustfmt::skip]
const POWERFUL: &[&str] = &[
    "mcpServers", "enabledMcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers",
    "enableAllProjectMcpServers", "hooks", "env", "apiKeyHelper", "primaryApiKey", "statusLine", "permissions",
    "allowedTools", "hasTrustDialogAccepted", "hasTrustDialogHooksAccepted", "bypassPermissionsModeAccepted",
    "hasClaudeMdExternalIncludesApproved",
];

#[derive(Debug)]
pub struct ClaudeState;

/// The format of a path under a `hold`, if some changes to it need not wait.
pub fn when_held(path: &Path) -> Option<&'static dyn Format> {
    path.ends_with(".claude.json").then_some(&ClaudeState)
}

impl Format for ClaudeState {
    fn vetting(&self) -> Option<Vetting> {
        Some(VETTING)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let is_same = powers(edit.new).is_some_and(|new| Some(new) == powers(edit.old));
        is_same.then(|| edit.new.to_vec()).ok_or(VETTING.cause())
    }

    fn is_inert(&self, _: &Path, stored: &[u8], _: &dyn super::Context) -> bool {
        powers(stored).is_some_and(|powers| powers.is_empty())
    }
}

/// Each powerful key that is set, with its project. `None` if the file cannot be read.
fn powers(text: &[u8]) -> Option<Vec<(Option<String>, &'static str, Value)>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let top: Value = crate::json::from_slice(text).ok()?;
    let projects = top.get("projects").and_then(Value::as_object).into_iter();
    let scopes = projects.flatten().map(|(name, scope)| (Some(name), scope));
    let is_set = |value: &&Value| match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => !matches!(other, Value::Null | Value::Bool(false)),
    };
    let mut found = Vec::new();
    for (project, scope) in scopes.chain([(None, &top)]) {
        for key in POWERFUL {
            let value = scope.get(key).filter(is_set);
            found.extend(value.map(|value| (project.cloned(), *key, value.clone())));
        }
    }
    found.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
    Some(found)
}
