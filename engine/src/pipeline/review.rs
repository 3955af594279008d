//! Decides calls that a guarded agent, the client, carries out itself.
//!
//! The client asks its own user. A command then comes back to be run with a [`Clearance`], which
//! replaces the hooks and the approver on that second pass.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use toolgate_policy::tools::is_extension;
use toolgate_policy::{Access, Basis, Decision};
use toolgate_sandboxes::Reader;
use toolgate_sandboxes::journal::Label;

use super::call::Call;
use super::clearance::Clearance;
use super::decide::decide;
use super::deny::Step;
use super::state::CallState;
use super::{approve, effects, record};
use crate::audit::{Decider, Durability, Kind};
use crate::judge::{Judge, Ruling};
use crate::message::{ToolResult, ToolUse};
use crate::session::Session;
use crate::subject::{InputError, Subject};

/// A client's call in toolgate's terms. Build it with `..ClientCall::default()`, since fields are
/// added. The default names nothing to act on, and is denied.
#[derive(Clone, Debug, Default)]
pub struct ClientCall {
    /// What the call acts on, each with the name of the tool whose rules apply. The strictest verdict holds.
    pub subjects: Vec<(String, Subject)>,
    /// Whether to leave the call to the client's own rules when no rule of the policy names it.
    pub defers_to_client: bool,
    /// What to log in place of the call's input.
    pub logged: Option<serde_json::Value>,
    /// For a tool that the policy has no rules for: strings in its input that look like paths, each
    /// with the most access that the tool may need. They can only tighten the verdict.
    pub mentions: Vec<(PathBuf, Access)>,
}

/// A call that the policy and the hooks did not deny. It is not in the log yet.
#[must_use = "a review is recorded by `conclude` or `refuse`"]
pub struct Review {
    state: CallState,
    /// The real paths that the client will write.
    writes: Vec<PathBuf>,
}

impl Review {
    pub(crate) async fn begin(
        session: &Arc<Session>,
        request: ToolUse,
        read: impl Fn(&ToolUse) -> Result<ClientCall, InputError>,
    ) -> Step<Self> {
        // Nothing will run, so the call needs no turn in the queue.
        let call = Arc::new(Call {
            approver: session.shared.approver.clone(),
            ..Call::new(session)
        });
        let read = |state: &mut CallState| rule_for_client(read(&state.request)?, state);
        let (state, writes) = decide(&call, request, read).await?;
        Ok(Self { state, writes })
    }

    /// `allow` or `ask`; `None` if toolgate has no opinion.
    pub fn decision(&self) -> Option<Decision> {
        (self.state.by != Decider::Client).then_some(self.state.decision)
    }

    /// The reason for the decision.
    pub fn reason(&self) -> &str {
        &self.state.reason
    }

    /// What the policy said.
    pub fn ruling(&self) -> &Ruling {
        &self.state.ruling
    }

    /// The call, as the hooks left it.
    pub fn request(&self) -> &ToolUse {
        &self.state.request
    }

    /// What the hooks want the model to be told.
    pub fn notes(&self) -> &[String] {
        &self.state.notes
    }

    /// Whether a hook changed the input.
    pub fn is_rewritten(&self) -> bool {
        self.state.is_rewritten
    }

    /// What the call could read if toolgate ran it.
    pub fn sandbox(&self) -> Reader {
        self.state
            .judge
            .reader_for(&self.state.ruling.verdict.grant)
    }

    /// The rule that would allow calls like this one.
    pub fn suggestion(&self) -> Option<String> {
        approve::suggestion(&self.state, false)
    }

    /// Says that the client runs in a sandbox, which journals its writes, so that `conclude` need not.
    pub fn confined(mut self) -> Self {
        self.writes.clear();
        self
    }

    /// Has the approver answer an `ask`, in place of the client's user. An error is a recorded denial.
    pub async fn ask_approver(&mut self) -> Result<(), Box<ToolResult>> {
        match self.decision() {
            Some(Decision::Ask) => {
                let preview = as_diff(&self.state.request.input);
                approve::ask(&mut self.state, |_| Ok(preview)).await
            }
            _ => Ok(()),
        }
    }

    /// Denies the call after all, and records that.
    pub fn refuse(self, reason: String) -> Box<ToolResult> {
        self.state.deny(Decider::Engine, reason)
    }

    /// Records that the call goes back to the client. An error is a denial: the log cannot be written.
    pub fn conclude(mut self) -> Result<Clearance, Box<ToolResult>> {
        let state = &mut self.state;
        let grant = Arc::clone(&state.ruling.verdict.grant);
        let sandbox = state.judge.sandboxes.sandbox(grant);
        if state.decision == Decision::Ask {
            (state.decision, state.by) = (Decision::Allow, Decider::Client);
        }
        // The journal saves the files now, so that the client's own write can be undone.
        if !self.writes.is_empty() {
            let label = Label {
                is_outside: true,
                ..effects::label(state)
            };
            sandbox.journal().describe(label, None);
            if let Some(cause) = sandbox.expect_writes(&self.writes) {
                state.reason += &format!(" It cannot be wholly undone: {cause}");
            }
        }
        // A command gets a second, synced record when it comes back to be run.
        record::decision(state, Durability::Written)
            .map_err(|error| state.fail(error.to_string()))?;
        Ok(Clearance::of(state))
    }
}

/// A preview for the approver: the text that an edit removes and adds, if `input` is an edit.
fn as_diff(input: &serde_json::Value) -> Option<String> {
    let mut diff = String::new();
    for (field, sign) in [("old_string", '-'), ("new_string", '+'), ("content", '+')] {
        let text = input.get(field).and_then(|it| it.as_str()).unwrap_or("");
        diff.extend(text.lines().map(|line| format!("{sign}{line}\n")));
    }
    let is_repeated = input.get("replace_all").is_some_and(|it| it == true);
    let heading = if is_repeated { "Everywhere:\n" } else { "" };
    (!diff.is_empty()).then(|| format!("{heading}{diff}"))
}

/// Gives `state` the strictest of the rulings on a call's subjects. Returns the paths that it writes.
fn rule_for_client(call: ClientCall, state: &mut CallState) -> Result<Vec<PathBuf>, InputError> {
    (state.logged_input, state.about) = (call.logged, None);
    let (judge, cwd) = (&state.judge, &state.call.cwd);
    let (mut rulings, mut writes) = (Vec::new(), Vec::new());
    for (tool, subject) in call.subjects {
        if let Subject::Path { path, .. } = &subject {
            check_unambiguous(judge, path, cwd)?;
        }
        let ruling = judge.rule_on(&tool, subject, cwd)?;
        if let Subject::Path { path, access } = &ruling.subject
            && *access == Access::Write
        {
            writes.push(path.clone());
        }
        rulings.push(tighten_for_client(judge, ruling));
    }
    let mut objections = Vec::new();
    for (path, access) in call.mentions {
        objections.extend(objection_to(judge, &path, Access::Read, cwd)?);
        if access == Access::Write {
            objections.extend(objection_to(judge, &path, access, cwd)?);
        }
    }
    let is_deferred = |it: &Ruling| call.defers_to_client && !has_opinion(&state.request.name, it);
    let defers = objections.is_empty() && rulings.iter().all(is_deferred);
    if !objections.is_empty() {
        rulings.retain(|ruling| !is_deferred(ruling));
        rulings.extend(objections);
    }
    // Among equal decisions a grant request ranks first, then a managed one, since fewer hooks may
    // answer those.
    let strictness = |it: &Ruling| (it.verdict.decision, it.kind != Kind::Call, it.is_managed);
    let strictest = rulings.into_iter().max_by_key(strictness);
    state.set_ruling(
        strictest.ok_or_else(|| InputError::Rejected("it names nothing to act on".into()))?,
    );
    if defers {
        let reason = "No rule names this call, so the agent's own rules decide.".to_owned();
        state.set_decision(Decision::Allow, Decider::Client, reason);
    } else if state.decision == Decision::Try {
        // A trial may have to ask after it has started, and a client can ask its user only beforehand.
        state.decision = Decision::Ask;
    }
    Ok(writes)
}

/// The ruling on a path that a tool's input seems to name, if a rule or the sandbox is against it.
fn objection_to(
    judge: &Judge,
    path: &Path,
    access: Access,
    cwd: &Path,
) -> Result<Option<Ruling>, InputError> {
    let tool = match access {
        Access::Read => "Read",
        Access::Write => "Write",
    };
    let subject = Subject::Path {
        path: path.to_owned(),
        access,
    };
    let judged =
        check_unambiguous(judge, path, cwd).and_then(|()| judge.rule_on(tool, subject, cwd));
    let mut ruling = match judged {
        Err(InputError::Path(_, error)) if leads_nowhere(&error) => return Ok(None),
        judged => tighten_for_client(judge, judged?),
    };
    // The text may not be a local path at all, as with `/v1/users`. It counts as one if it exists,
    // or for a write if any ancestor but `/` does.
    let spelled = judge.policy.places().anchor(path, cwd);
    let exists = |path: &Path| path.parent().is_some() && path.exists();
    let is_local = match access {
        Access::Read => exists(&spelled),
        Access::Write => spelled.ancestors().any(exists),
    };
    let verdict = &mut ruling.verdict;
    let is_by_rule = verdict.is_explicit();
    let is_restricted = ruling.refusal.is_some() || verdict.basis != Basis::Default;
    if verdict.decision == Decision::Allow || !(is_by_rule || is_local && is_restricted) {
        return Ok(None);
    }
    // That the tool would write the file is only a guess, so a person is asked rather than the call denied.
    if access == Access::Write && !is_by_rule {
        verdict.decision = Decision::Ask;
    }
    Ok(Some(ruling))
}

/// Whether the path itself is at fault, so that the client cannot open it either. Any other error,
/// such as a lack of descriptors, leaves unknown what the client would reach.
fn leads_nowhere(error: &io::Error) -> bool {
    use Errno::{EACCES, EINVAL, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR};
    matches!(
        error.raw_os_error().map(Errno::from_raw),
        Some(EACCES | EINVAL | ELOOP | ENAMETOOLONG | ENOENT | ENOTDIR)
    )
}

/// Tightens the ruling on a file that the sandbox would filter or vet by its content, since the client
/// opens files itself and bypasses that step. Such a file is denied, or asked about if it is only
/// partly vetted.
fn tighten_for_client(judge: &Judge, mut ruling: Ruling) -> Ruling {
    let verdict = &mut ruling.verdict;
    let sandbox = judge.reader_for(&verdict.grant);
    if let Subject::Path { path, access } = &ruling.subject
        && verdict.decision != Decision::Deny
    {
        match sandbox.judge_for_outsider(path, *access) {
            Ok(None) => {}
            Ok(Some(why)) => {
                verdict.decision = Decision::Ask;
                verdict.reason = format!("{} needs a look: {why}", path.display());
            }
            Err(refusal) => {
                verdict.overrule(None, format!("{} is {}", refusal.target, refusal.why));
                ruling.refusal = Some(refusal);
            }
        }
    }
    ruling
}

/// Rejects a path that could lead the client to a different file from the one that is judged here.
fn check_unambiguous(judge: &Judge, path: &Path, cwd: &Path) -> Result<(), InputError> {
    let real = judge.locate(path, cwd)?;
    if real.starts_with("/proc/self") || real.starts_with("/proc/thread-self") {
        return Err(InputError::OwnProcess(path.to_owned()));
    }
    // Clients trim whitespace, and resolve `..` lexically, even after a symlink.
    let text = path.to_string_lossy();
    let trimmed = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let mut tidied = PathBuf::new();
    let spelled = judge.policy.places().anchor(trimmed.as_ref(), cwd);
    for part in spelled.components() {
        match part {
            Component::ParentDir => _ = tidied.pop(),
            name => tidied.push(name),
        }
    }
    if tidied != real && judge.locate(&tidied, cwd)? != real {
        return Err(InputError::Ambiguous(path.to_owned(), real, tidied));
    }
    Ok(())
}

/// Whether the policy has anything to say about a call that would otherwise be left to the client.
fn has_opinion(tool: &str, ruling: &Ruling) -> bool {
    let (verdict, subject) = (&ruling.verdict, &ruling.subject);
    let is_nameable = *subject == Subject::None && toolgate_policy::is_tool(tool);
    match verdict.decision {
        // `default deny` covers every tool that the policy could have allowed by name.
        Decision::Deny => verdict.is_explicit() || is_extension(tool) || is_nameable,
        Decision::Ask => verdict.is_explicit(),
        Decision::Try => false,
        // An `allow` for one of the client's own tools, such as leaving plan mode, would skip its dialogue.
        Decision::Allow => verdict.is_explicit() && is_extension(tool),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_path_itself_spares_it_a_ruling() {
        for errno in [Errno::ELOOP, Errno::ENAMETOOLONG, Errno::ENOTDIR] {
            assert!(leads_nowhere(&errno.into()), "{errno}");
        }
        for errno in [Errno::EMFILE, Errno::ENOMEM, Errno::EIO] {
            assert!(!leads_nowhere(&errno.into()), "{errno}");
        }
    }
}
