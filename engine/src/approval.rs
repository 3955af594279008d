//! The [`Approver`] trait, its requests and its answers.

use std::collections::BTreeMap;
use std::io;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_policy::Permissions;
use toolgate_policy::tools::{Operand, ToolSpec};

use crate::audit::{Kind, Respondent};
use crate::message::{ToolUse, tagged};

/// An [`Approver`]'s answer, which is yet to come.
pub type Awaited<'a, T> = BoxFuture<'a, io::Result<T>>;

/// Whoever answers for the user. With none, whatever needs an answer is denied at once.
///
/// The futures are dropped when their call is cancelled, and several may be waiting at once.
pub trait Approver: Send + Sync + 'static {
    /// Says whether a call may run. An error denies it.
    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval>;

    /// The channel's name in the log. `stdio` and `library` are logged as a program's answer, any other
    /// as a person's.
    fn channel(&self) -> &'static str {
        "library"
    }

    /// [`Approver::approve`], and who answered. By default that is this process's account.
    fn respond<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, (Approval, Respondent)> {
        Box::pin(async { Ok((self.approve(request).await?, Respondent::on(self.channel()))) })
    }

    /// Answers the questions that the call `id` puts to the user.
    fn answer<'a>(&'a self, _id: &'a str, _questions: &'a [Question]) -> Awaited<'a, Answers> {
        let unable = io::Error::new(io::ErrorKind::Unsupported, "this host takes no questions");
        Box::pin(std::future::ready(Err(unable)))
    }

    /// [`Approver::answer`], and who answered. By default that is this process's account.
    fn interview<'a>(
        &'a self,
        id: &'a str,
        questions: &'a [Question],
    ) -> Awaited<'a, (Answers, Respondent)> {
        Box::pin(async {
            Ok((
                self.answer(id, questions).await?,
                Respondent::on(self.channel()),
            ))
        })
    }
}

/// What an approver is asked. All of its text may be the model's: show it through [`visible`](crate::visible).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "approval_request")]
#[non_exhaustive]
#[schemars(rename = "ApprovalRequest", transform = tagged("approval_request"))]
#[schemars(description = "A call waits for an `approval`. All of the text may be the model's.")]
pub struct ApprovalRequest {
    /// The `tool_use` block's id.
    pub id: String,
    /// Which permission is at stake.
    pub kind: Kind,
    /// The tool.
    pub name: String,
    /// Its input, as it will run.
    pub input: Value,
    /// Why it needs an answer.
    pub reason: String,
    /// The rule that says to ask, as `file:line`.
    pub rule: Option<String>,
    /// The sandbox that it would run in; `none` for an escape.
    pub sandbox: String,
    /// What that sandbox allows, a line each.
    pub allows: Vec<String>,
    /// What a grant request asks for, or a stopped trial wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<Permissions>,
    /// What it would do, such as a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// The statements that an answer of "always" would save, a line each, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl ApprovalRequest {
    /// A request about a call as a whole, with no rule, preview or suggestion.
    pub fn new(request: ToolUse, reason: String, sandbox: String) -> Self {
        let ToolUse { id, name, input } = request;
        Self {
            id,
            kind: Kind::Call,
            name,
            input,
            reason,
            rule: None,
            sandbox,
            allows: Vec::new(),
            wanted: None,
            preview: None,
            suggestion: None,
        }
    }

    /// What a person must be shown in full: the command or the file; for any other tool, its whole input.
    pub fn action(&self) -> String {
        let field = match ToolSpec::built_in(&self.name).map(|spec| spec.operand) {
            Some(Operand::Line | Operand::FixedLine) => "command",
            Some(Operand::File(field, _)) if self.preview.is_some() => field,
            _ if self.name == "apply_patch" => "command",
            _ if self.name == "ExitPlanMode" => "plan",
            _ => return format!("{:#}", self.input),
        };
        let text = self.input.get(field).and_then(Value::as_str);
        text.map_or_else(|| self.input.to_string(), String::from)
    }

    /// What a grant request asks for, a phrase each, such as `to reach example.com:443`.
    pub fn wants(&self) -> Vec<String> {
        let Some(wanted) = self.wanted.as_ref().filter(|_| self.kind == Kind::Grant) else {
            return Vec::new();
        };
        let lists = [
            ("read", &wanted.read),
            ("write", &wanted.write),
            ("reach", &wanted.net),
        ];
        let items = lists
            .into_iter()
            .flat_map(|(verb, list)| list.iter().map(move |item| format!("to {verb} {item}")));
        let signing = (wanted.sign).then(|| "to sign commits and tags as you".to_owned());
        items.chain(signing).collect()
    }
}

/// An approver's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    /// Run this one call.
    Once,
    /// Run it, and save the request's suggestion, if it has one, for this user.
    Always,
    /// As `Always`, but save it in the workspace's policy, for everyone who shares that.
    Share,
    /// Do not run it. The model is told the text, if there is any.
    No(Option<String>),
}

/// A question for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// The whole question, ending in a question mark.
    pub question: String,
    /// A label of at most 12 characters, such as "Library".
    pub header: String,
    /// Whether several options may be chosen.
    #[serde(default, rename = "multiSelect")]
    pub multi_select: bool,
    /// The options. "Other" is always offered, so leave it out.
    #[schemars(length(min = 2, max = 4))]
    pub options: Vec<Choice>,
}

/// One answer that the user can choose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// The option, in a few words.
    pub label: String,
    /// What choosing it means.
    #[serde(default)]
    pub description: String,
    /// Code or a sketch that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// Each question's text, and the labels chosen (joined with `, `) or the user's own words.
pub type Answers = BTreeMap<String, String>;
