//! `TaskOutput`, `TaskStop` and `TaskList`: the handles on background jobs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::jobs::{Job, JobSummary};
use crate::pipeline::Permit;
use crate::tool::{About, Output, ToolError};
use crate::toolbox::Tool;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_secs(600);

pub(super) struct TaskOutput;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OutputInput {
    /// The task's id.
    task_id: String,
    /// Wait for the task to end first.
    #[serde(default)]
    block: bool,
    /// How long `block` waits, in milliseconds: 30000 by default and 600000 at most.
    timeout: Option<u64>,
}

impl Tool for TaskOutput {
    type Input = OutputInput;

    fn about(&self) -> About {
        let description = "Returns a background task's state, and the output that it has made since you last \
            read it. You are notified when a task ends, so do not call this in a loop; set `block` only when \
            you can do nothing else meanwhile.";
        About::new("TaskOutput", description)
    }

    async fn run(&self, input: &OutputInput, permit: &Permit) -> Result<Output, ToolError> {
        let job = permit.session().jobs.find(&input.task_id)?;
        if input.block {
            let wait = input
                .timeout
                .map_or(DEFAULT_WAIT, Duration::from_millis)
                .min(MAX_WAIT);
            // Running out of time is not a failure: the state below says that the task goes on.
            let _ = tokio::time::timeout(wait, job.ended()).await;
        }
        report(&job, "(no new output)")
    }
}

pub(super) struct TaskStop;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StopInput {
    /// The task's id.
    task_id: String,
}

impl Tool for TaskStop {
    type Input = StopInput;

    fn about(&self) -> About {
        let description = "Ends a background task and every process that it started. Its output can still be read.";
        About::new("TaskStop", description)
    }

    async fn run(&self, input: &StopInput, permit: &Permit) -> Result<Output, ToolError> {
        let job = permit.session().jobs.find(&input.task_id)?;
        job.stop();
        job.ended().await;
        let state = state(&job.summary());
        Ok(Output::text(format!("Task {} {state}.", job.id)))
    }
}

pub(super) struct TaskList;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListInput {}

impl Tool for TaskList {
    type Input = ListInput;

    fn about(&self) -> About {
        let description = "Lists this session's background tasks, with their ids and states.";
        About::new("TaskList", description).deferred()
    }

    async fn run(&self, _: &ListInput, permit: &Permit) -> Result<Output, ToolError> {
        let line = |job: &JobSummary| format!("{} ({}) {}", job.id, job.description, state(job));
        let lines: Vec<_> = permit.session().jobs.summaries().iter().map(line).collect();
        Ok(Output::text(match lines.is_empty() {
            true => "No background tasks.".to_owned(),
            false => lines.join("\n"),
        }))
    }
}

/// A job's state, then the output that has not been read yet, or else `if_none`.
pub(super) fn report(job: &Job, if_none: &str) -> Result<Output, ToolError> {
    // The state is read before the output, so that "ended" is never reported with output missing.
    let state = state(&job.summary());
    let news = job.read_unread()?;
    let mut notes = Vec::new();
    if let Some(redactor) = job.redactor.lock().as_ref().filter(|_| !news.is_empty()) {
        redactor.notes(&mut notes);
    }
    let news = if news.is_empty() { if_none } else { &news };
    Ok(Output {
        notes,
        is_redacted: true,
        ..Output::text(format!("Task {} {state}.\n{news}", job.id))
    })
}

fn state(job: &JobSummary) -> String {
    match &job.end {
        Some(end) => format!("has ended: {end}"),
        None => format!("is running, for {} s so far", job.age.as_secs()),
    }
}
