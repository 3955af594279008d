//! Approval requests and questions as elicitation forms, and their answers.

use std::io;

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Value, json};
use toolgate_engine::{Answers, Approval, ApprovalRequest, Question, visible};

use crate::show;

/// The form has a field because some clients accept an empty one without showing it.
pub fn approval(request: &ApprovalRequest) -> io::Result<ElicitRequestParams> {
    let message = anstream::adapter::strip_str(&show::approval(request)).to_string();
    form(
        &message,
        json!({"allow": {"type": "boolean", "title": "Allow this call", "default": true}}),
    )
}

pub fn read_approval(answer: ElicitResult) -> io::Result<Approval> {
    let allow = answer.content.as_ref().and_then(|it| it.get("allow"));
    match answer.action {
        ElicitationAction::Accept if allow.is_none_or(|allow| allow == true) => Ok(Approval::Once),
        ElicitationAction::Accept | ElicitationAction::Decline => Ok(Approval::No(None)),
        _ => Err(io::Error::other("the client dismissed the question")),
    }
}

/// Each answer is free text, since a form cannot offer both a choice and "other".
pub fn questions(questions: &[Question]) -> io::Result<ElicitRequestParams> {
    let fields = questions.iter().enumerate().map(|(index, question)| {
        let options = question.options.iter().map(|option| format!("{}: {}", option.label, option.description));
        let options = options.collect::<Vec<_>>().join("; ");
        let field = json!({"type": "string", "title": visible(&question.question), "description": visible(&options)});
        (field_name(index), field)
    });
    form("The agent has a question for you.", fields.collect())
}

pub fn read_answers(questions: &[Question], answer: &ElicitResult) -> io::Result<Answers> {
    let content = answer
        .content
        .as_ref()
        .filter(|_| answer.action == ElicitationAction::Accept);
    let answers = questions.iter().enumerate().map(|(index, question)| {
        let text = content?.get(field_name(index))?.as_str()?;
        Some((question.question.clone(), text.to_owned()))
    });
    answers
        .collect::<Option<_>>()
        .ok_or_else(|| io::Error::other("the user did not answer"))
}

fn field_name(index: usize) -> String {
    format!("answer{}", index + 1)
}

fn form(message: &str, properties: Value) -> io::Result<ElicitRequestParams> {
    let schema = json!({"type": "object", "properties": properties});
    let form = json!({"mode": "form", "message": message, "requestedSchema": schema});
    Ok(serde_json::from_value(form)?)
}
