//! Hooks: programs that `config.toml` has toolgate call. They read and write Claude Code's JSON, but
//! here a hook that fails counts as a denial.

mod process;
mod reply;
mod tool_use;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use toolgate_policy::Decision;
use toolgate_sandboxes::process::{Launcher, LauncherOptions};

pub use crate::setup::hooks::{Event, Hook};
pub(crate) use tool_use::{after, append, before};

use self::reply::Reply;
use crate::session::Session;
use crate::setup::Setup;
use crate::text::head;

/// Calls the hooks of one session.
#[derive(Clone, Debug)]
pub struct Hooks {
    setup: Arc<Setup>,
    launcher: Launcher,
    session: String,
    cwd: PathBuf,
    read_only: bool,
    transcript: PathBuf,
}

/// A hook crashed, ran out of time or gave an answer that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The {event} hook `{command}` failed: {cause}")]
pub struct HookError {
    event: Event,
    command: String,
    cause: String,
}

impl HookError {
    fn of(hook: &Hook, cause: impl Into<String>) -> Self {
        Self {
            event: hook.event,
            command: label(hook).to_owned(),
            cause: cause.into(),
        }
    }
}

/// Enough of a hook's command to tell it from the others.
fn label(hook: &Hook) -> &str {
    head(hook.command.trim().lines().next().unwrap_or_default(), 60)
}

impl Hooks {
    /// The hooks of a session that has no [`Engine`](crate::Engine) yet, or none any more.
    pub fn new(setup: Arc<Setup>, session: impl Into<String>) -> Self {
        Self {
            launcher: Launcher::new(LauncherOptions::default()),
            session: session.into(),
            cwd: setup.cwd.clone(),
            read_only: setup.options.read_only,
            transcript: PathBuf::new(),
            setup,
        }
    }

    /// Runs the `Notification` hooks for `kind`, such as `permission_prompt`.
    pub async fn notify(&self, kind: &str, message: &str) -> Result<(), HookError> {
        let fields = json!({"notification_type": kind, "title": "toolgate", "message": message});
        let answers = self.fire(Event::Notification, &[kind], fields).await;
        answers
            .into_iter()
            .try_for_each(|(_, reply)| reply.map(drop))
    }

    /// Asks the `Stop` hooks whether a turn may end, and returns their objections if not.
    /// `already_blocked` tells them that they have prolonged this turn before, so that they can avoid
    /// looping.
    pub async fn stop(
        &self,
        already_blocked: bool,
        last_message: &str,
    ) -> Result<Option<String>, HookError> {
        let fields =
            json!({"stop_hook_active": already_blocked, "last_assistant_message": last_message});
        let (mut reasons, mut managed_objects) = (Vec::new(), false);
        for (hook, reply) in self.fire(Event::Stop, &[], fields).await {
            let reply = reply?;
            // Managed hooks are listed first, and no other hook overrules their objection.
            if reply.halts() && (hook.is_managed || !managed_objects) {
                return Ok(None);
            }
            if reply.decision() == Some(Decision::Deny) {
                managed_objects |= hook.is_managed;
                reasons.push(describe_reply(hook, "is not satisfied yet", &reply));
            }
        }
        Ok((!reasons.is_empty()).then(|| reasons.join("\n")))
    }

    /// Has the first `WorktreeCreate` hook, if there is one, make a checkout. Returns its folder.
    pub async fn create_worktree(&self, name: &str) -> Result<Option<PathBuf>, HookError> {
        let event = Event::WorktreeCreate;
        let hooks = &self.setup.config.hooks;
        let Some(hook) = hooks.iter().find(|hook| hook.event == event) else {
            return Ok(None);
        };
        let reply = self
            .call(hook, &self.input(event, json!({"name": name})))
            .await?;
        if reply.decision() == Some(Decision::Deny) {
            return Err(HookError::of(hook, reply.reason().unwrap_or("it refused")));
        }
        let printed = reply.specific.worktree_path.unwrap_or_default();
        let folder = self.setup.project_places().workspace.join(printed.trim());
        match folder.canonicalize() {
            Ok(real) if real.is_dir() && !printed.trim().is_empty() => Ok(Some(real)),
            _ => Err(HookError::of(
                hook,
                format!("it must print the folder that it made, and printed `{printed}`"),
            )),
        }
    }

    /// Calls the hooks that match, concurrently.
    async fn fire(
        &self,
        event: Event,
        names: &[&str],
        fields: Value,
    ) -> Vec<(&Hook, Result<Reply, HookError>)> {
        let input = &self.input(event, fields);
        let hooks = self.setup.config.hooks.iter();
        let hooks = hooks.filter(|hook| hook.applies(event, names));
        join_all(hooks.map(|hook| async move { (hook, self.call(hook, input).await) })).await
    }

    /// The JSON line for a hook's standard input: the fields common to all events, then `fields`.
    fn input(&self, event: Event, fields: Value) -> String {
        let mut input = json!({
            "session_id": self.session,
            "transcript_path": self.transcript.to_string_lossy(),
            "cwd": self.cwd.to_string_lossy(),
            "permission_mode": if self.read_only { "plan" } else { "default" },
            "hook_event_name": event.to_string(),
        });
        if let (Value::Object(input), Value::Object(fields)) = (&mut input, fields) {
            input.extend(fields);
        }
        format!("{input}\n")
    }
}

/// A sentence that says `what` a hook did, with the hook's own reason if it gave one.
fn describe_reply(hook: &Hook, what: &str, reply: &Reply) -> String {
    let subject = format!("The {} hook `{}` {what}", hook.event, label(hook));
    match reply.reason() {
        Some(reason) => format!("{subject}: {reason}"),
        None => format!("{subject}."),
    }
}

impl Session {
    pub(crate) fn hooks(&self) -> Hooks {
        let setup = self.setup();
        Hooks {
            launcher: self.shared.launcher.clone(),
            session: self.origin.session.clone(),
            cwd: self.cwd(),
            read_only: setup.options.read_only || self.is_read_only(),
            transcript: self.shared.transcript.clone(),
            setup,
        }
    }

    pub(crate) async fn notify_user(&self, kind: &str, message: &str) {
        // No decision depends on a notification, so its failure is ignored.
        let _ = self.hooks().notify(kind, message).await;
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Options;

    fn hooks_in(folder: &Path, event: &str, command: &str) -> Hooks {
        let options = Options {
            cwd: Some(folder.into()),
            workspace: Some(folder.into()),
            ..Options::default()
        };
        let env = [("HOME", folder), ("PATH", "/usr/bin:/bin".as_ref())];
        let mut setup = Setup::load_in(
            &options,
            env.map(|(name, value)| (name.into(), value.into())).into(),
        )
        .unwrap();
        setup.config.hooks =
            vec![serde_json::from_value(json!({"event": event, "command": command})).unwrap()];
        Hooks::new(Arc::new(setup), "session")
    }

    #[tokio::test]
    async fn a_stop_hook_can_prolong_a_turn_and_knows_when_it_has() {
        let folder = tempfile::tempdir().unwrap();
        let line = r#"grep -q '"stop_hook_active":true' || { echo run the tests >&2; exit 2; }"#;
        let hooks = hooks_in(folder.path(), "Stop", line);
        assert!(
            matches!(hooks.stop(false, "").await, Ok(Some(why)) if why.ends_with(": run the tests"))
        );
        assert_eq!(hooks.stop(true, "").await, Ok(None));
        assert!(
            hooks_in(folder.path(), "Stop", "exit 1")
                .stop(false, "")
                .await
                .is_err()
        );
    }

    #[tokio::test]
    async fn a_worktree_hook_must_print_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let made = async |event, line| {
            hooks_in(folder.path(), event, line)
                .create_worktree("w")
                .await
        };
        let expected = folder.path().canonicalize().unwrap().join("w");
        assert_eq!(
            made("WorktreeCreate", "echo copying; mkdir w; echo w").await,
            Ok(Some(expected))
        );
        assert!(made("WorktreeCreate", "true").await.is_err());
        assert_eq!(made("Stop", "true").await, Ok(None));
    }
}
