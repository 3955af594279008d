//! Decides a call without running it: the policy's verdict, and which permission is at stake.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use toolgate_policy::grant::Ruling as PathRuling;
use toolgate_policy::{Access, Basis, Decision, Grant, Permissions, Policy, Verdict};
use toolgate_sandboxes::{Op, Reader, Refusal, SandboxSession};

use crate::audit::Kind;
use crate::setup::{Setup, SetupError};
use crate::subject::{InputError, Subject};

/// The logged reason when `TaskInput` inherits the verdict that started its job.
pub(crate) const FOLLOWS_JOB: &str = "The policy allowed the command that started its job.";

/// What a policy makes of one call.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Ruling {
    /// What the call acts on. A path has its symlinks resolved.
    pub subject: Subject,
    /// Which permission is at stake.
    pub kind: Kind,
    /// The verdict on that permission.
    pub verdict: Verdict,
    /// What a grant request asks for.
    pub wanted: Option<Permissions>,
    /// What the sandbox would refuse, if that is why the call is not simply allowed.
    pub refusal: Option<Refusal>,
    /// Whether the managed layer alone would not allow the call. Then no hook but a managed one may allow it.
    pub is_managed: bool,
}

impl Ruling {
    /// The name of the sandbox that an allowed or approved run gets; `none` for an escape.
    pub fn sandbox(&self) -> &str {
        match self.kind {
            Kind::Unsandboxed => "none",
            Kind::Call | Kind::Grant | Kind::Change => &self.verdict.grant.name,
        }
    }
}

/// A policy on this machine. It runs nothing and records nothing.
#[derive(Clone, Debug)]
pub struct Judge {
    pub(crate) policy: Policy,
    pub(crate) sandboxes: SandboxSession,
}

impl Judge {
    /// Compiles the policy of `setup`.
    pub fn new(setup: &Setup) -> Result<Self, SetupError> {
        Ok(Self {
            policy: setup.policy()?,
            sandboxes: setup.sandboxes(),
        })
    }

    /// The compiled policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// A view of the files as `grant` allows them, which cannot write.
    pub(crate) fn reader_for(&self, grant: &Arc<Grant>) -> Reader {
        self.sandboxes.reader(Arc::clone(grant))
    }

    /// The variables that every sandboxed command gets, which are therefore no secrets.
    pub fn common_environment(&self) -> std::io::Result<Vec<(OsString, OsString)>> {
        self.reader().environment()
    }

    /// What the `readonly` sandbox can read.
    pub fn reader(&self) -> Reader {
        self.sandboxes.reader(self.policy.readonly())
    }

    /// Judges a tool's input, or says what is wrong with it. Relative paths start from `cwd`.
    pub fn rule(&self, tool: &str, input: &Value, cwd: &Path) -> Result<Ruling, InputError> {
        self.rule_with_job(tool, input, None, cwd)
    }

    /// As [`Self::rule`]. For `TaskInput`, `job_verdict` is the verdict that let the job start unasked.
    /// It replaces a default `ask`, since the job's line could have piped in the same input.
    pub(crate) fn rule_with_job(
        &self,
        tool: &str,
        input: &Value,
        job_verdict: Option<Verdict>,
        cwd: &Path,
    ) -> Result<Ruling, InputError> {
        let mut ruling = self.rule_on(tool, Subject::of(tool, input)?, cwd)?;
        let Verdict {
            decision, basis, ..
        } = ruling.verdict;
        if let Some(started) = job_verdict
            && (decision, basis, ruling.is_managed) == (Decision::Ask, Basis::Default, false)
        {
            ruling.verdict = Verdict {
                reason: FOLLOWS_JOB.to_owned(),
                ..started
            };
        }
        if let ("TaskInput", Some(Value::String(text))) = (tool, input.get("text")) {
            self.judge_typed(&mut ruling, text, cwd)?;
        }
        Ok(ruling)
    }

    /// Typed text may reach a shell, so Bash's `deny` and `ask` rules apply to it: to the whole text,
    /// and to each line in case the whole is in another language.
    fn judge_typed(&self, ruling: &mut Ruling, text: &str, cwd: &Path) -> Result<(), InputError> {
        for line in std::iter::once(text).chain(text.lines().filter(|line| *line != text)) {
            let subject = Subject::of("Bash", &serde_json::json!({ "command": line }))?;
            let as_line = self.rule_on("Bash", subject, cwd)?;
            if as_line.verdict.is_explicit() && as_line.verdict.decision > ruling.verdict.decision {
                (ruling.verdict, ruling.is_managed) = (as_line.verdict, as_line.is_managed);
            }
        }
        Ok(())
    }

    /// Judges `subject` by the rules for `tool`.
    pub fn rule_on(
        &self,
        tool: &str,
        mut subject: Subject,
        cwd: &Path,
    ) -> Result<Ruling, InputError> {
        let mut spelled = PathBuf::new();
        if let Subject::Path { path, .. } = &mut subject {
            spelled = self.policy.places().anchor(path, cwd);
            *path = self.locate(path, cwd)?;
        }
        let (kind, verdict) = match &subject {
            Subject::Line {
                text, escape: true, ..
            } => (Kind::Unsandboxed, self.policy.decide_escape(text, cwd)),
            Subject::Line { text, wanted, .. } if !wanted.is_empty() => {
                (Kind::Call, self.policy.decide_wanting(text, cwd, wanted))
            }
            _ => (Kind::Call, self.policy.decide(&subject.as_call(tool, cwd))),
        };
        let objects = |managed: Policy| {
            managed.decide(&subject.as_call(tool, cwd)).decision != Decision::Allow
        };
        let mut ruling = Ruling {
            is_managed: verdict.decision != Decision::Allow
                && self.policy.managed().is_some_and(objects),
            subject,
            kind,
            verdict,
            wanted: None,
            refusal: None,
        };
        match &ruling.subject {
            Subject::Line { wanted, .. } if kind == Kind::Call && !wanted.is_empty() => {
                let wanted = wanted.clone();
                self.request_grant(&mut ruling, wanted, cwd);
            }
            Subject::Path { path, access } => {
                let (path, access) = (path.clone(), *access);
                self.check_path(&mut ruling, [&spelled, &path], access, cwd);
            }
            _ => {}
        }
        Ok(ruling)
    }

    /// The ruling on a call that never reached the policy.
    pub(crate) fn unjudged(&self) -> Ruling {
        Ruling {
            subject: Subject::None,
            kind: Kind::Call,
            verdict: Verdict::denial(String::new(), self.policy.readonly()),
            wanted: None,
            refusal: None,
            is_managed: false,
        }
    }

    /// Turns `ruling` into a ruling on a request for `wanted`, unless a `grant` statement gives that.
    /// One answer then covers both the call and the grant, so any reason for asking about the call is
    /// kept.
    pub(crate) fn request_grant(&self, ruling: &mut Ruling, wanted: Permissions, cwd: &Path) {
        let call = &ruling.verdict;
        if call.decision == Decision::Deny {
            return;
        }
        if let Some(wider) = self.policy.standing_grant(&call.grant, &wanted, cwd) {
            ruling.verdict.grant = wider;
            return;
        }
        let mut grant = self.policy.decide_grant(&call.grant, &wanted, cwd);
        if call.decision == Decision::Ask && grant.decision != Decision::Deny {
            grant.reason = format!("{} {}", sentence(&call.reason), grant.reason);
            (grant.basis, grant.rule) = (call.basis, call.rule.clone());
        }
        ruling.kind = Kind::Grant;
        ruling.verdict = grant;
        ruling.wanted = Some(wanted);
    }

    /// Checks a file tool's path against its sandbox. A path that the grant does not mention becomes a
    /// grant request. A protected path is denied, since naming it is not a request to lift the
    /// protection. The spelled path is needed beside the real one, because a symlink on the way may
    /// have a protected name.
    fn check_path(
        &self,
        ruling: &mut Ruling,
        [spelled, path]: [&Path; 2],
        access: Access,
        cwd: &Path,
    ) {
        let grant = Arc::clone(&ruling.verdict.grant);
        let Err(refusal) = self.reader_for(&grant).judge_for_tool(spelled, access) else {
            return;
        };
        let unmentioned = grant.path(path, access) == PathRuling::Unmentioned;
        if unmentioned && access == Access::Read && path.try_exists().is_ok_and(|exists| !exists) {
            // A missing file has nothing to hide, so the tool is left to report that it is missing.
            return;
        }
        match path.to_str() {
            _ if ruling.verdict.decision == Decision::Deny => {}
            Some(text) if unmentioned && refusal.grantable => {
                let mut wanted = Permissions::default();
                match access {
                    Access::Read => wanted.read.push(text.to_owned()),
                    Access::Write => wanted.write.push(text.to_owned()),
                }
                self.request_grant(ruling, wanted, cwd);
                if ruling.kind == Kind::Call {
                    return;
                }
            }
            _ => {
                let verb = match refusal.op {
                    Op::Read => "read",
                    _ => "written",
                };
                let rule = match grant.path(path, access) {
                    PathRuling::Denied(rule) => Some(rule),
                    _ => None,
                };
                let reason = format!("{} cannot be {verb}: {}", refusal.target, refusal.why);
                ruling.verdict.overrule(rule, reason);
            }
        }
        ruling.refusal = Some(refusal);
    }

    /// The real path that a tool's input spells.
    pub(crate) fn locate(&self, path: &Path, cwd: &Path) -> Result<PathBuf, InputError> {
        let spelled = self.policy.places().anchor(path, cwd);
        let located = self.reader().locate(spelled.as_path().into());
        located.map_err(|error| InputError::Path(path.to_owned(), error))
    }
}

/// `text` with a full stop, so that another sentence can follow it.
pub(crate) fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}
