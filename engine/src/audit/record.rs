//! What the log says about a call.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use toolgate_policy::Decision;
use toolgate_sandboxes::journal::Outcome;
use toolgate_sandboxes::{Connection, MAX_ENTRIES, Refusal, Use};

/// Who is writing: the same in every record of a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The session's id.
    pub session: String,
    /// The session that started this one, for a subagent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The way in: `exec`, `run`, `wrap`, `hook`, `mcp`, `agent`, `changes`, `undo`, `remote`, `trust`
    /// or `library`.
    pub interface: String,
    /// The workspace.
    #[serde(serialize_with = "lossy")]
    pub workspace: PathBuf,
}

/// What a record is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Written before a call starts, or instead of starting it.
    Decision(Decided),
    /// Written after a call that started has ended.
    Outcome(Ended),
    /// Written before the user changes which rules are in force.
    Policy(Amended),
}

/// A change to the rules in force, or to who may answer for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Amended {
    /// What was done.
    pub action: Amendment,
    /// The files that were pinned, or the one that was added to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The statements that were saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
    /// The device that was paired or unpaired, with its id and its role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// The digest of the policy that results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// Who did it.
    pub approver: Respondent,
}

impl Amended {
    /// A change whose files, statements, device and policy the caller has yet to fill in.
    pub fn new(action: Amendment, approver: Respondent) -> Self {
        Self {
            action,
            files: Vec::new(),
            saved: None,
            device: None,
            policy: None,
            approver,
        }
    }
}

/// A way of changing the rules in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Amendment {
    /// A workspace's files were trusted.
    Trust,
    /// That trust was withdrawn.
    Revoke,
    /// A rule was saved at a prompt.
    Always,
    /// A device was paired for remote control.
    Pair,
    /// A device was unpaired.
    Unpair,
    /// A device was unpaired because it had not been used.
    Expire,
}

/// The [`Respondent::channel`] of an answer from a paired device.
pub const REMOTE_CHANNEL: &str = "remote";

/// Who answered a question, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Respondent {
    /// The account or the device. A program may name anyone: the log has only its word.
    pub name: String,
    /// The way that the answer came, such as `terminal` or `stdio`.
    pub channel: String,
    /// The reason that was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Respondent {
    /// This process's account, answering on `channel`.
    pub fn on(channel: &str) -> Self {
        Self {
            name: super::account::name(),
            channel: channel.to_owned(),
            reason: None,
        }
    }

    /// Joins the names of all who answered one call's questions. If `all` is empty, returns
    /// [`Respondent::on`] for `channel`.
    pub fn of_all(mut all: Vec<Self>, channel: &str) -> Self {
        all.dedup();
        let joined = all.into_iter().reduce(|first, next| Self {
            name: format!("{}, {}", first.name, next.name),
            ..next
        });
        joined.unwrap_or_else(|| Self::on(channel))
    }

    /// Whether a person or a program answered. toolgate cannot tell if a person stands behind a program.
    pub fn decider(&self) -> Decider {
        match self.channel.as_str() {
            "stdio" | "library" => Decider::Program,
            _ => Decider::Person,
        }
    }
}

/// Which permission a decision is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Running the call in its sandbox.
    Call,
    /// One thing more than the sandbox gives.
    Grant,
    /// Running with no sandbox.
    Unsandboxed,
    /// Applying what the call changed in protected paths, which has been held.
    Change,
}

/// Who had the last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decider {
    /// The policy.
    Rule,
    /// The approver, at a prompt.
    Person,
    /// The approver, which is a program.
    Program,
    /// A hook.
    Hook,
    /// The agent that toolgate guards, which was left to ask or to apply its own rules.
    Client,
    /// The engine: the input was invalid, nobody could be asked, or a step of the pipeline failed.
    Engine,
}

impl Decider {
    /// Whether it is the approver, of either kind.
    pub fn is_approver(self) -> bool {
        matches!(self, Self::Person | Self::Program)
    }
}

/// A decision. A trial that needs more, and a host approved mid-call, give one call several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    /// The call's number within its session.
    pub call: u64,
    /// The `tool_use` block's id.
    pub tool_use_id: String,
    /// The tool.
    pub tool: String,
    /// Its input, with file contents replaced by their digests.
    pub input: Value,
    /// The directory that relative paths start from.
    #[serde(serialize_with = "lossy")]
    pub cwd: PathBuf,
    /// Which permission was at stake.
    pub kind: Kind,
    /// What a grant request asked for, or a stopped trial wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<toolgate_policy::Permissions>,
    /// What the policy said.
    pub verdict: Decision,
    /// Whether the call goes on.
    pub allowed: bool,
    /// Who had the last word.
    pub by: Decider,
    /// Who answered, if the approver did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<Respondent>,
    /// The deciding rule, as `file:line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Why.
    pub reason: String,
    /// The policy's digest.
    pub policy: String,
    /// The sandbox's name; `none` for an escape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// The names of the variables that it got by an `env` grant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    /// `landlock`, `seccomp` or `wasi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    /// The digest of the code behind the tool, for a plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It did its work.
    #[default]
    Ok,
    /// It failed.
    Error,
    /// It ran out of time.
    TimedOut,
    /// It passed another limit.
    Limit,
    /// It was cancelled or stopped.
    Stopped,
    /// A trial was stopped because it needed more than `readonly`.
    NeedsMore,
}

/// What a call did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    /// The call's number within its session.
    pub call: u64,
    /// The `tool_use` block's id, if a guarded agent's own tool made the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_use_id: Option<String>,
    /// How it ended.
    pub status: Status,
    /// A command's exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Who answered, if the call was a question or a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<Respondent>,
    /// How long it ran.
    pub duration_us: u64,
    /// Its output, as `sha256:` and the digest.
    pub output: String,
    /// The programs that it started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
    /// The env files that it read stand-ins for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stand_ins: Vec<String>,
    /// The paths that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// How many paths it changed, including those cut from `changed`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub changed_count: usize,
    /// The id of its change in the journal, which has every path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
    /// The digest of that change's whole list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change_digest: Option<String>,
    /// Why that change cannot be wholly undone, if it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<String>,
    /// Its connections, made or refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// The credentials that were used for it, and the `only` patterns that it needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub used: Vec<Use>,
    /// What the sandbox refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refusal>,
    /// How many refusals there were, including those cut from `refused`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub refused_count: usize,
    /// Whether any list in this record was cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// A change in the journal, in short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changed {
    /// Its id, if it was kept.
    pub id: Option<String>,
    /// The digest of its whole list.
    pub digest: Option<String>,
    /// Its first 200 paths.
    pub paths: Vec<String>,
    /// How many paths it has.
    pub count: usize,
    /// Why it cannot be wholly undone, if it cannot.
    pub unsaved: Option<String>,
}

impl Changed {
    pub(crate) fn of(outcome: Outcome) -> Self {
        let (listed, change) = (outcome.paths.iter().take(MAX_ENTRIES), outcome.change);
        Self {
            id: change.as_ref().map(|change| change.id().to_owned()),
            digest: change.map(|change| change.summary.digest),
            paths: listed.map(|path| path.display().to_string()).collect(),
            count: outcome.paths.len(),
            unsaved: outcome.unsaved,
        }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Serializes a path lossily, so that a name that is not UTF-8 cannot make a record unwritable.
fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
