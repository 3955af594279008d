//! `ExitPlanMode`: only the user's yes ends plan mode, whatever the policy says of this tool.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use toolgate_engine::audit::Status;
use toolgate_engine::{
    About, Approval, ApprovalRequest, Output, Permit, Tool, ToolError, ToolUse, WeakEngine,
};

const NAME: &str = "ExitPlanMode";

pub(crate) struct ExitPlanMode(pub(crate) WeakEngine);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Input {
    /// The plan, in Markdown: what you will change, and how you will check it.
    #[serde(default)]
    plan: String,
}

impl Tool for ExitPlanMode {
    type Input = Input;

    fn about(&self) -> About {
        About::new(
            NAME,
            "In plan mode, presents your plan and asks the user to let you carry it out. Use it at no other time.",
        )
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let engine = super::engine(&self.0)?;
        if !engine.is_read_only() {
            return Err(ToolError::new(
                "Plan mode is not on, so there is nothing to leave.",
            ));
        }
        let Some(approver) = permit.approver() else {
            return Err(ToolError::new(
                "Nobody can accept the plan, so plan mode stays on. Give the plan as your answer.",
            ));
        };
        let request = ApprovalRequest::new(
            ToolUse::new(permit.id(), NAME, json!({"plan": input.plan})),
            "Accepting the plan ends plan mode.".to_owned(),
            "each call of the plan is still decided by the policy".to_owned(),
        );
        let notice = engine.notify_user("permission_prompt", "A plan needs approval");
        let (approval, who) = tokio::join!(approver.respond(&request), notice).0?;
        let output = match approval {
            Approval::No(why) => {
                let why = why.unwrap_or_default();
                let text =
                    format!("The user did not accept the plan, so plan mode stays on. {why}");
                Output::ended(Status::Error, text)
            }
            Approval::Once | Approval::Always | Approval::Share => {
                engine.set_read_only(false);
                Output::text("The user approved the plan. Carry it out.")
            }
        };
        Ok(output.answered_by(who))
    }
}
