//! Why a part of a call was judged as it was, and how to say so.

use std::path::PathBuf;

use crate::decision::{Decision, Rule};
use crate::grant::{Access, Ruling};
use crate::policy::Policy;
use crate::rules::{Head, READONLY};
use crate::verdict::Basis;

/// How much of a command a reason quotes, in characters.
const QUOTED: usize = 80;

pub(crate) enum Cause<'p> {
    Rule(&'p Head),
    MayMatch(&'p Head),
    /// Text that may run anything, and a rule that it might therefore match.
    Doubt(&'static str, Option<&'p Head>),
    OverLimit(&'static str),
    Unmatched,
    Setting(String),
    /// The command needs no rule.
    Passive,
    /// The rule that allows the command's wrapper covers the command too.
    Covered,
    /// The line's sandbox cannot write this.
    Unwritable(PathBuf),
    Connects,
    Refused(Ruling, Access, PathBuf),
    HostDenied(&'p Rule),
    /// The line's sandbox, which is named, has a privilege that this command's own lacks.
    Borrows(String),
    ReadOnly,
    /// An escape that no rule allows.
    Escape(&'static str),
    /// An escape would get round this managed rule.
    Managed(&'p Rule),
}

impl Cause<'_> {
    /// The decision that this cause gives. `None` means the policy's default.
    pub fn decision(&self) -> Option<Decision> {
        Some(match self {
            Self::Rule(head) => head.decision,
            Self::Passive | Self::Covered => Decision::Allow,
            Self::MayMatch(_) | Self::Doubt(_, Some(_)) | Self::OverLimit(_) => Decision::Ask,
            Self::Borrows(_) | Self::Escape(_) => Decision::Ask,
            Self::Refused(..) | Self::HostDenied(_) => Decision::Deny,
            Self::ReadOnly | Self::Managed(_) => Decision::Deny,
            Self::Unmatched | Self::Doubt(_, None) | Self::Setting(_) => return None,
            Self::Unwritable(_) | Self::Connects => return None,
        })
    }

    /// Among findings with the same decision, the cause with the highest weight is the one reported.
    pub fn weight(&self) -> u8 {
        match self {
            Self::Passive | Self::Covered => 0,
            Self::Rule(head) if head.decision == Decision::Allow => {
                1 + u8::from(head.sandbox != READONLY)
            }
            Self::Unmatched
            | Self::Setting(_)
            | Self::Unwritable(_)
            | Self::Connects
            | Self::Escape(_) => 3,
            _ => 4,
        }
    }

    /// What decided, and the statement to cite for it.
    pub fn basis<'a>(&'a self, policy: &'a Policy) -> (Basis, Option<&'a Rule>) {
        match self {
            Self::Rule(head) | Self::MayMatch(head) | Self::Doubt(_, Some(head)) => {
                (Basis::Rule(head.decision), Some(&head.rule))
            }
            Self::Refused(Ruling::Denied(rule), ..) => (Basis::Rule(Decision::Deny), Some(rule)),
            Self::HostDenied(rule) | Self::Managed(rule) => {
                (Basis::Rule(Decision::Deny), Some(rule))
            }
            _ if self.decision().is_none() => (Basis::Default, policy.default_decision().1),
            _ => (Basis::BuiltIn, None),
        }
    }

    pub fn rule<'a>(&'a self, policy: &'a Policy) -> Option<&'a Rule> {
        self.basis(policy).1
    }

    pub fn sentence(&self, subject: &str, policy: &Policy) -> String {
        let line = subject.trim().lines().next().unwrap_or_default();
        let mut shown: String = line.chars().take(QUOTED).collect();
        // Cut between words, because the log's masking would not recognize half of a credential.
        if shown.len() < line.len() {
            shown.truncate(shown.rfind(' ').map_or(shown.len(), |space| space + 1));
        }
        let is_cut = shown.len() < subject.trim().len();
        let more = if is_cut { "…" } else { "" };
        match shown.as_str() {
            "" => format!("an empty line {}", self.phrase(policy)),
            _ => format!("`{shown}{more}` {}", self.phrase(policy)),
        }
    }

    pub fn phrase(&self, policy: &Policy) -> String {
        let default = policy.default_decision().0;
        let mut phrase = match self {
            Self::Rule(Head { decision, rule, .. }) => match decision {
                Decision::Allow => format!("is allowed by {rule}"),
                Decision::Deny => format!("is denied by {rule}"),
                Decision::Ask | Decision::Try => format!("needs approval under {rule}"),
            },
            Self::MayMatch(Head { decision, rule, .. }) => {
                format!("may match the {decision} at {rule}")
            }
            Self::Doubt(what, Some(Head { decision, rule, .. })) => {
                format!("is not understood ({what}), so it may match the {decision} at {rule}")
            }
            Self::Doubt(what, None) => {
                format!("is not understood ({what}), and the default is {default}")
            }
            Self::OverLimit(what) => format!("is too much to read: {what}"),
            Self::Unmatched => format!("matches no rule, and the default is {default}"),
            Self::Setting(name) => format!(
                "sets {name}, which may change what commands do, and the default is {default}"
            ),
            Self::Passive => "needs no rule of its own".into(),
            Self::Covered => "is covered by the rule for the command that starts it".into(),
            Self::Unwritable(path) => format!(
                "writes {}, which the line's sandbox cannot, and the default is {default}",
                path.display()
            ),
            Self::Connects => format!("opens a network connection, and the default is {default}"),
            Self::Refused(ruling, access, path) => {
                format!(
                    "{}s {}, which {}",
                    access.verb(),
                    path.display(),
                    refusal(ruling)
                )
            }
            Self::HostDenied(rule) => format!("reaches a host that is denied by {rule}"),
            Self::Borrows(sandbox) => format!(
                "would share what sandbox {sandbox} grants to another command; run the two separately"
            ),
            Self::ReadOnly => "needs more than --read-only gives".into(),
            Self::Escape(why) => format!("would run with no sandbox, and {why}"),
            Self::Managed(rule) => {
                format!("cannot leave the sandbox, which enforces the managed rule at {rule}")
            }
        };
        if let Some(because) = self.rule(policy).and_then(|rule| rule.because.as_deref()) {
            phrase.extend([": ", because]);
        }
        phrase
    }
}

pub(super) fn is_refusal(ruling: &Ruling) -> bool {
    matches!(
        ruling,
        Ruling::Denied(_) | Ruling::Protected(_) | Ruling::Own
    )
}

fn refusal(ruling: &Ruling) -> String {
    match ruling {
        Ruling::Denied(rule) => format!("is denied by {rule}"),
        Ruling::Protected(why) => format!("is protected: {why}"),
        Ruling::Own => "is one of toolgate's own files".into(),
        Ruling::Granted | Ruling::Unmentioned => "is outside the sandbox".into(),
    }
}
