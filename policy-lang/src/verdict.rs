//! What a policy answers.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Grant;

/// The four answers, from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Run it.
    Allow,
    /// Run it in `readonly`, and ask if it needs more.
    Try,
    /// Run it if the approver agrees.
    Ask,
    /// Do not run it.
    Deny,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Try => "try",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// A statement of a policy, and where it was written. Displays as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The name of the file or preset.
    pub file: Arc<str>,
    /// The line, counted from 1.
    pub line: usize,
    /// The statement as written.
    pub text: Arc<str>,
    /// The text of its `because` clause.
    pub because: Option<Arc<str>>,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A decision, with its cause and the terms on which the call may run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verdict {
    /// What to do.
    pub decision: Decision,
    /// The statement that decided, if one did.
    pub rule: Option<Rule>,
    /// Why, in a sentence for a person or a model. It includes the rule's `because`.
    pub reason: String,
    /// The sandbox of an allowed or approved run. A trial runs in [`Policy::readonly`] instead.
    ///
    /// [`Policy::readonly`]: crate::Policy::readonly
    pub grant: Arc<Grant>,
}
