//! The pipeline as far as the record, for a call that another agent will carry out.
//!
//! That agent, the client, asks the user itself. If the call is a command, it comes back to be run
//! with a [`Clearance`], which stands for the steps that were taken here.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_policy::Access;
use toolgate_sandboxes::Sandbox;

use super::call::Call;
use super::record;
use super::state::{CallState, Step};
use crate::audit::{Decider, Kind};
use crate::{Decision, Engine, Judge, Ruling, Subject, ToolResult, ToolUse, hooks};

/// A client's call in toolgate's terms.
#[derive(Clone, Debug)]
pub struct ClientCall {
    /// What it acts on, each with the tool whose rules judge that. The strictest verdict holds.
    pub subjects: Vec<(String, Subject)>,
    /// Whether it is the client's own affair, unless a rule names it.
    pub clients_own: bool,
    /// What the log should have in place of its input.
    pub logged: Option<serde_json::Value>,
}

/// A call that is decided, has been past the hooks and was not denied. It is not in the log yet.
#[must_use = "a review is recorded by `conclude` or `refuse`"]
pub struct Review {
    state: CallState,
    request: ToolUse,
    /// The real paths that the client will write.
    writes: Vec<PathBuf>,
    rewritten: bool,
    left_to_client: bool,
}

/// Stands for a [`Review`] whose command the client went on to run. Whoever can write one can skip
/// the hooks and the approver, so keep it where no sandbox reaches, and honour it once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clearance {
    kind: Kind,
    sandbox: String,
    by: Decider,
    reason: String,
}

impl Engine {
    /// Decides a call that a client will carry out, and consults the hooks. `read` says what the
    /// call acts on; it is asked again if a hook rewrites the input. An error is a recorded denial.
    pub async fn review(
        &self,
        request: ToolUse,
        read: impl Fn(&ToolUse) -> Result<ClientCall, String>,
    ) -> Result<Review, Box<ToolResult>> {
        let call = Call::unqueued(self);
        let mut review = Review::decide(&call, request, &read)?;
        let advice = hooks::before(self, &review.request).await;
        if let Some(input) = advice.input {
            review = Review::decide(
                &call,
                ToolUse {
                    input,
                    ..review.request
                },
                &read,
            )?;
            review.rewritten = true;
        }
        if let Some((decision, _)) = &advice.answer {
            review.left_to_client &= *decision == Decision::Allow;
        }
        review.state.notes = advice.notes;
        review.state.apply_hook_answer(advice.answer)?;
        Ok(review)
    }
}

impl Review {
    fn decide(
        call: &std::sync::Arc<Call>,
        request: ToolUse,
        read: impl Fn(&ToolUse) -> Result<ClientCall, String>,
    ) -> Step<Self> {
        let judge = call.engine.judge();
        let (mut logged, mut writes) = (request.clone(), Vec::new());
        let judged = read(&request).and_then(|reading| {
            if let Some(input) = reading.logged {
                logged.input = input;
            }
            let rulings = rule_on_each(&judge, reading.subjects, call)?;
            writes.extend(rulings.iter().filter_map(written));
            Ok((strictest(rulings)?, reading.clients_own))
        });
        let (ruling, clients_own) = match judged {
            Ok(judged) => judged,
            Err(cause) => {
                let reason = format!("Invalid input for {}: {cause}", request.name);
                let ruling = judge.rejection(reason.clone());
                return Err(CallState::new(call, logged, None, judge, ruling).reject(reason, false));
            }
        };
        let mut state = CallState::new(call, logged, None, judge, ruling);
        let left_to_client = is_left_to_client(&state, clients_own);
        match state.decision {
            _ if left_to_client => {
                let reason = "No rule names this call, so the agent's own rules decide.".to_owned();
                state.settle(Decision::Allow, Decider::Client, reason);
            }
            Decision::Deny => return Err(state.deny(Decider::Rule, state.reason.clone())),
            // A trial would have to ask halfway through, and by then the client cannot.
            Decision::Try => state.decision = Decision::Ask,
            Decision::Allow | Decision::Ask => {}
        }
        Ok(Self {
            state,
            request,
            writes,
            rewritten: false,
            left_to_client,
        })
    }

    /// `allow` or `ask`; `None` if toolgate has no opinion.
    pub fn decision(&self) -> Option<Decision> {
        (!self.left_to_client).then_some(self.state.decision)
    }

    /// Why.
    pub fn reason(&self) -> &str {
        &self.state.reason
    }

    /// What the policy said.
    pub fn ruling(&self) -> &Ruling {
        &self.state.ruling
    }

    /// The call, as the hooks left it.
    pub fn request(&self) -> &ToolUse {
        &self.request
    }

    /// What the hooks want the model to be told.
    pub fn notes(&self) -> &[String] {
        &self.state.notes
    }

    /// Whether a hook changed the input.
    pub fn is_rewritten(&self) -> bool {
        self.rewritten
    }

    /// The sandbox that the call would have if toolgate ran it.
    pub fn sandbox(&self) -> Sandbox {
        self.state
            .judge
            .sandboxes
            .sandbox(self.state.ruling.verdict.grant.clone())
    }

    /// The rule that would allow calls like this one.
    pub fn suggestion(&self) -> Option<String> {
        super::approve::suggestion(&self.state)
    }

    /// Denies the call after all, and records that.
    pub fn refuse(self, reason: String) -> Box<ToolResult> {
        self.state.deny(Decider::Engine, reason)
    }

    /// Records that the call goes back to the client. An error is a denial: the log cannot be written.
    pub fn conclude(mut self) -> Result<Clearance, Box<ToolResult>> {
        let sandbox = self.sandbox();
        let state = &mut self.state;
        if state.decision == Decision::Ask {
            (state.decision, state.by) = (Decision::Allow, Decider::Client);
        }
        record::handover(state).map_err(|error| state.reject(error.to_string(), true))?;
        for path in &self.writes {
            sandbox.promise_write(path);
        }
        Ok(Clearance {
            kind: state.ruling.kind,
            sandbox: state.ruling.sandbox().to_owned(),
            by: state.by,
            reason: state.reason.clone(),
        })
    }
}

impl Clearance {
    /// Answers for the hooks and the approver, as long as the question is still the same.
    pub(super) fn apply(&self, state: &mut CallState) -> Step<()> {
        let is_same = self.kind == state.ruling.kind && self.sandbox == state.ruling.sandbox();
        match self.by {
            Decider::Client | Decider::Hook if is_same => {
                state.settle(Decision::Allow, self.by, self.reason.clone());
                Ok(())
            }
            _ if state.decision == Decision::Allow => Ok(()),
            _ => {
                let reason = format!(
                    "The verdict is not what it was when the call was reviewed. {}",
                    state.reason
                );
                Err(state.deny(Decider::Engine, reason))
            }
        }
    }
}

fn rule_on_each(
    judge: &Judge,
    subjects: Vec<(String, Subject)>,
    call: &Call,
) -> Result<Vec<Ruling>, String> {
    let rulings = subjects.into_iter().map(|(tool, subject)| {
        if let Subject::Path { path, .. } = &subject {
            check_one_meaning(judge, path, &call.cwd)?;
        }
        let ruling = judge.rule_on(&tool, subject, &call.cwd)?;
        Ok(without_sandbox(judge, ruling))
    });
    rulings.collect()
}

/// The sandbox filter or check some files as they open them. The client would take those as they are.
fn without_sandbox(judge: &Judge, mut ruling: Ruling) -> Ruling {
    let verdict = &mut ruling.verdict;
    let sandbox = judge.sandboxes.sandbox(verdict.grant.clone());
    if let Subject::Path { path, access } = &ruling.subject
        && verdict.decision != Decision::Deny
        && let Err(refusal) = sandbox.judge_for_outsider(path, *access)
    {
        (verdict.decision, verdict.rule) = (Decision::Deny, None);
        verdict.reason = format!("{} is {}", refusal.target, refusal.why);
        ruling.refusal = Some(refusal);
    }
    ruling
}

fn written(ruling: &Ruling) -> Option<PathBuf> {
    match &ruling.subject {
        Subject::Path { path, access } if *access == Access::Write => Some(path.clone()),
        _ => None,
    }
}

/// Among equals a grant request ranks first, since no hook may answer that.
fn strictest(rulings: Vec<Ruling>) -> Result<Ruling, String> {
    let rulings = rulings.into_iter();
    let strictest =
        rulings.max_by_key(|ruling| (ruling.verdict.decision, ruling.kind != Kind::Call));
    strictest.ok_or_else(|| "it names nothing to act on".to_owned())
}

/// The client opens the path itself, so it must lead the client to the file that is judged here.
fn check_one_meaning(judge: &Judge, path: &Path, cwd: &Path) -> Result<(), String> {
    let real = judge.locate(path, cwd)?;
    if real.starts_with("/proc/self") || real.starts_with("/proc/thread-self") {
        return Err(format!(
            "{} leads into the agent's own process",
            path.display()
        ));
    }
    // Clients trim a path, and drop the name before a `..` even if it is a symlink.
    let text = path.to_string_lossy();
    let trimmed = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let mut tidied = PathBuf::new();
    for part in judge.anchor(trimmed.as_ref(), cwd).components() {
        match part {
            Component::ParentDir => _ = tidied.pop(),
            name => tidied.push(name),
        }
    }
    if tidied != real && judge.locate(&tidied, cwd)? != real {
        return Err(format!(
            "`{text}` could mean {} or {}; name one of them",
            real.display(),
            tidied.display()
        ));
    }
    Ok(())
}

/// A default is an opinion only on what toolgate understands, except that `deny` also holds for
/// every tool that a policy could allow by name.
fn is_left_to_client(state: &CallState, clients_own: bool) -> bool {
    let verdict = &state.ruling.verdict;
    let rule = verdict.rule.as_ref().map_or("", |rule| &rule.text);
    let is_extension = ["mcp__", "plugin__"]
        .iter()
        .any(|prefix| state.request.name.starts_with(prefix));
    let is_nameable =
        state.ruling.subject == Subject::None && toolgate_policy::is_tool(&state.request.name);
    let has_opinion = match verdict.decision {
        Decision::Deny => rule.starts_with("deny") || is_extension || is_nameable,
        Decision::Ask => rule.starts_with("ask"),
        Decision::Try => false,
        // For the client's own tools, such as leaving plan mode, a yes would skip its dialogue.
        Decision::Allow => rule.starts_with("allow") && is_extension,
    };
    clients_own && !has_opinion
}
