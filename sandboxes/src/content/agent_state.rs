//! Files that mix settings that start programs with state that an agent rewrites all the time: Claude
//! Code's `.claude.json` and opencode's `auth.json`. Under a `hold`, only a change to those settings
//! waits for a person.

use std::path::Path;

use serde_json::Value;
use toolgate_policy::grant::protected::HELD;

use super::format::{Edit, Format, Vetting, Writing};
use crate::fault::Cause;

const VETTING: Vetting = Vetting::new(HELD, Writing::Portable);

/// The keys that start a program, permit one, or say where the user's login is sent: at the top of
/// the file, and for each project.
#[rustfmt::skip]
const POWERFUL: &[&str] = &[
    "mcpServers", "enabledMcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers",
    "enableAllProjectMcpServers", "hooks", "env", "apiKeyHelper", "primaryApiKey", "statusLine", "permissions",
    "allowedTools", "hasTrustDialogAccepted", "hasTrustDialogHooksAccepted", "bypassPermissionsModeAccepted",
    "hasClaudeMdExternalIncludesApproved",
];

/// Each powerful key that is set, with the project or the provider that it is set for.
type Powers = Vec<(Option<String>, &'static str, Value)>;

/// The format of such a file. It holds the function that finds the file's powerful keys.
#[derive(Debug)]
struct AgentState(fn(&Value) -> Option<Powers>);

impl AgentState {
    /// `None` if the file cannot be read.
    fn powers(&self, text: &[u8]) -> Option<Powers> {
        if text.is_empty() {
            return Some(Vec::new());
        }
        let mut found = self.0(&crate::json::from_slice(text).ok()?)?;
        found.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        Some(found)
    }
}

/// The format of a path under a `hold`, if some changes to it need not wait.
pub fn when_held(path: &Path) -> Option<&'static dyn Format> {
    if path.ends_with(".claude.json") {
        Some(&AgentState(of_claude))
    } else if path.ends_with("opencode/auth.json") {
        Some(&AgentState(of_opencode))
    } else {
        None
    }
}

impl Format for AgentState {
    fn vetting(&self) -> Option<Vetting> {
        Some(VETTING)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let new = self.powers(edit.new);
        VETTING.admit(edit, new.is_some() && new == self.powers(edit.old))
    }

    fn is_inert(&self, _: &Path, stored: &[u8], _: &dyn super::Context) -> bool {
        self.powers(stored).is_some_and(|powers| powers.is_empty())
    }
}

/// Every login that is not an API key or an OAuth token is powerful: from a `wellknown` one, opencode
/// fetches settings, servers and plugins.
fn of_opencode(top: &Value) -> Option<Powers> {
    let kind = |login: &Value| login.get("type").cloned().unwrap_or_default();
    let logins = top.as_object()?.iter();
    let others = logins.filter(|(_, login)| kind(login) != "api" && kind(login) != "oauth");
    let power =
        |(provider, login): (&String, &Value)| (Some(provider.clone()), "type", login.clone());
    Some(others.map(power).collect())
}

fn of_claude(top: &Value) -> Option<Powers> {
    let projects = top.get("projects").and_then(Value::as_object).into_iter();
    let scopes = projects.flatten().map(|(name, scope)| (Some(name), scope));
    let is_set = |value: &&Value| match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => !matches!(other, Value::Null | Value::Bool(false)),
    };
    let mut found = Vec::new();
    for (project, scope) in scopes.chain([(None, top)]) {
        for key in POWERFUL {
            let value = scope.get(key).filter(is_set);
            found.extend(value.map(|value| (project.cloned(), *key, value.clone())));
        }
    }
    Some(found)
}
