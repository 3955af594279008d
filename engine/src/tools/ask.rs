//! `AskUserQuestion`: multiple-choice questions, put to whoever answers for the user.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::approval::Question;
use crate::pipeline::Permit;
use crate::tool::{About, Output, ToolError, bail, ensure};
use crate::toolbox::Tool;

const MAX_HEADER_CHARS: usize = 12;

const DESCRIPTION: &str = "\
Asks the user one to four multiple-choice questions, and returns the answers.

Use it when the work turns on a choice that only the user can make. Do not use it for what you can find out yourself, \
or to ask for permission: calls that need approval ask by themselves.
- The user can always answer in their own words, so give no \"Other\" option.
- Put the option that you recommend first, and say so in its label.
- Use `preview` when options are best compared as code or as a sketch.";

const CARRY_ON: &str = "Choose the most sensible option yourself, and say what you assumed.";

pub(super) struct AskUserQuestion;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// The questions.
    #[schemars(length(min = 1, max = 4))]
    questions: Vec<Question>,
    // Some hosts add the answers to the input. They are ignored, since the model could forge them.
    #[serde(rename = "answers")]
    #[schemars(skip)]
    _answers: Option<Value>,
}

impl Tool for AskUserQuestion {
    type Input = Input;

    fn about(&self) -> About {
        About::new("AskUserQuestion", DESCRIPTION)
    }

    fn validate(&self, Input { questions, .. }: &Input) -> Result<(), ToolError> {
        let is_few = (1..=4).contains(&questions.len());
        ensure!(is_few, "`questions` must hold 1 to 4 questions");
        let is_distinct = are_distinct(questions.iter().map(|it| &it.question));
        ensure!(is_distinct, "each `question` needs a text of its own");
        for (at, question) in questions.iter().enumerate() {
            if let Some(fault) = fault(question) {
                bail!("questions[{at}]: {fault}");
            }
        }
        Ok(())
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let unanswered = |why: &dyn std::fmt::Display| {
            ToolError::new(format!("Nobody can answer: {why}. {CARRY_ON}"))
        };
        let approver = permit.approver();
        let approver = approver.ok_or_else(|| unanswered(&"this session has no user to ask"))?;
        let notice = permit
            .session()
            .notify_user("elicitation_dialog", "The model has a question");
        let (answers, ()) = tokio::join!(approver.interview(permit.id(), &input.questions), notice);
        let (answers, who) = answers.map_err(|error| unanswered(&error))?;

        let answer = |question: &Question| {
            let given = answers.get(&question.question).map(|text| text.trim());
            given.filter(|text| !text.is_empty())
        };
        let has_answer = input.questions.iter().any(|it| answer(it).is_some());
        ensure!(has_answer, "The user chose not to answer. {CARRY_ON}");
        let mut text = "The user answered:".to_owned();
        for question in &input.questions {
            let given = answer(question).unwrap_or("(no answer)");
            text += &format!("\n- {} {given}", question.question);
        }
        Ok(Output::text(text).answered_by(who))
    }
}

fn fault(question: &Question) -> Option<String> {
    if question.header.chars().count() > MAX_HEADER_CHARS {
        Some(format!("shorten `header` to {MAX_HEADER_CHARS} characters"))
    } else if !(2..=4).contains(&question.options.len()) {
        Some("`options` must hold 2 to 4 options".to_owned())
    } else if !are_distinct(question.options.iter().map(|option| &option.label)) {
        Some("each option needs a `label` of its own".to_owned())
    } else {
        None
    }
}

/// Whether the texts are distinct and not blank. Answers are matched by them.
fn are_distinct<'a>(texts: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = BTreeSet::from([""]);
    texts.map(|text| text.trim()).all(|text| seen.insert(text))
}
