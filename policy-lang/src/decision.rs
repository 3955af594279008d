//! The four decisions, and the policy statement that gives one.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The four answers, from the loosest to the strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Run it.
    Allow,
    /// Run it in `readonly`, and ask if it needs more.
    Try,
    /// Run it if the approver agrees.
    Ask,
    /// Do not run it.
    #[default]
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
