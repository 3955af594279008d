//! `Skill`: gives the model the body of a skill that it knows by one line.

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_engine::{About, MAX_NOTES_BYTES, Output, Permit, Tool, ToolError, WeakEngine, head};

use crate::Skill;

pub(crate) struct LoadSkill(pub(crate) WeakEngine);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Input {
    /// The skill's name, from the list of skills.
    skill: String,
    /// What to apply it to.
    args: Option<String>,
}

impl Tool for LoadSkill {
    type Input = Input;

    fn about(&self) -> About {
        let about = About::new(
            "Skill",
            "Loads the instructions of a listed skill, for you to follow. It grants no permission.",
        );
        About {
            max_chars: MAX_NOTES_BYTES,
            ..about
        }
    }

    async fn run(&self, input: &Input, _: &Permit) -> Result<Output, ToolError> {
        let mut skills = Skill::all(&super::engine(&self.0)?);
        skills.retain(|skill| skill.is_for_the_model);
        let wanted = input.skill.trim_start_matches('/');
        if let Some(skill) = skills.iter().find(|skill| skill.name == wanted) {
            return Ok(Output::text(
                skill.instructions(input.args.as_deref().unwrap_or("")),
            ));
        }
        let names: Vec<_> = skills.iter().map(|skill| skill.name.as_str()).collect();
        let known = match names.is_empty() {
            true => "none".to_owned(),
            false => names.join(", "),
        };
        let wanted = head(wanted, 100);
        let unknown = format!("There is no skill `{wanted}`. The skills are: {known}.");
        Err(ToolError::new(unknown))
    }
}
