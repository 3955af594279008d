//! The result of a call that ran.

use std::path::PathBuf;

use toolgate_policy::Decision;
use toolgate_policy::tools::{Operand, ToolSpec};
use toolgate_sandboxes::{MAX_ENTRIES, Refusal, Report};

use super::permit::Permit;
use super::record::{Effects, as_text};
use crate::audit::{AuditError, Status};
use crate::capture::Capture;
use crate::message::{Block, Content, Holding, Meta, ToolResult};
use crate::subject::Subject;
use crate::text::{head, shown_path, visible};
use crate::tool::{Fault, MAX_OUTPUT_CHARS, Output, ToolError};

/// The most refusals that a result's text lists. `meta.refused` has the rest.
const LISTED_REFUSALS: usize = 8;

const LISTED_HINTS: usize = 4;

const HOW_TO_ASK: &str = "If the task needs this, repeat the call with exactly that in `permissions` \
    (`read`, `write` or `net`), and the user will be asked. Do not look for a way around it.";

/// Redacts a tool's output and cuts it to the tool's `max_chars`. `returned` is `None` if the call was
/// cancelled.
pub(super) fn bounded(permit: &Permit, returned: Option<Result<Output, ToolError>>) -> Output {
    let mut output = match returned {
        Some(Ok(output)) => output,
        Some(Err(error)) => Output::ended(Status::Error, error.to_string()),
        None => Output::ended(Status::Stopped, "The call was cancelled."),
    };
    // Redact before cutting, since a cut could split a credential. Streamed output was redacted as it arrived.
    if output.streamed.is_none() && !output.is_redacted {
        permit.redactor().text(&mut output.text);
    }
    let about = permit.state.about.as_ref();
    let max_chars = about.map_or(MAX_OUTPUT_CHARS, |about| about.max_chars);
    if output.streamed.is_none() && output.text.len() > max_chars {
        let capture = Capture::new(&permit.session().overflow_files, max_chars);
        capture.push(output.text.as_bytes());
        output.text = capture.text();
        output.streamed = Some(capture.digest());
    }
    output
}

/// Adds the engine's notes to a tool's output: network hints, stand-ins, held changes and refusals.
fn add_notes(permit: &Permit, output: &mut Output, effects: &Effects) {
    let report = &effects.report;
    let has_used_network = !(report.connections.is_empty() && report.hints.is_empty());
    if has_used_network || !permit.grant().secrets.is_empty() {
        let gist = permit.state.request.gist();
        let hints = permit.network().hints(report, &gist, &output.text);
        for hint in hints.iter().take(LISTED_HINTS) {
            output.note(visible(hint));
        }
    }
    // A caller that streams has no model to tell, and shows `meta.refused` in its own way.
    let is_for_model = permit.streams().is_none();
    if is_for_model {
        output.notes.extend(describe_stand_ins(permit, report));
    }
    if let Some(held) = &effects.held {
        // A file tool's own text would claim that it wrote the file, so it is replaced.
        if held.holding != Holding::Applied && matches!(permit.subject(), Subject::Path { .. }) {
            *output = Output::ended(Status::Error, "");
        }
        output.notes.push(held.note.clone());
    }
    if is_for_model {
        let refusals = describe_refusals(permit, report, &output.text);
        output.notes.extend(refusals);
    }
    if let Some(cause) = &effects.changed.unsaved {
        let cause = visible(cause);
        output.note(format!("This call cannot be wholly undone: {cause}"));
    }
    // Any env file that the call tried to use is watched from now on, so that its values are redacted.
    let known = &permit.session().shared.credentials;
    let refused = report.refused.iter().map(|refusal| refusal.target.as_ref());
    for path in refused.chain(report.stand_ins.iter().map(PathBuf::as_path)) {
        known.note_path(path, permit.grant());
    }
    permit.redactor().notes(&mut output.notes);
}

/// The result of a run. `recorded` says whether its outcome reached the log.
pub(super) fn ran(
    permit: &Permit,
    mut output: Output,
    effects: Effects,
    recorded: Result<(), AuditError>,
) -> ToolResult {
    add_notes(permit, &mut output, &effects);
    if let Err(error) = &recorded {
        output.note(format!(
            "The call ran, but its end is not in the audit log: {error}"
        ));
    }
    let (report, changed, held) = (effects.report, effects.changed, effects.held);
    let mut meta = Meta {
        exit_code: output.exit_code,
        timed_out: output.status == Status::TimedOut,
        stand_ins: as_text(&report.stand_ins),
        holding: held.as_ref().map(|held| held.holding),
        held: held.map(|held| held.paths).unwrap_or_default(),
        changed: changed.paths,
        changed_count: changed.count,
        change: changed.id,
        unsaved: changed.unsaved,
        refused_count: report.refused_count,
        refused: report.refused,
        truncated: report.truncated,
        failed: output.fault.is_some() || recorded.is_err(),
        cwd: output.cwd.take(),
        ..permit.meta()
    };
    if output.fault == Some(Fault::BeforeStart) {
        meta.decision = Decision::Deny;
    }
    let is_error = output.status != Status::Ok || meta.failed;
    // The Messages API accepts only text in an error result.
    if is_error && !std::mem::take(&mut output.images).is_empty() {
        output.note("An error cannot carry images, so they are left out.");
    }
    ToolResult {
        tool_use_id: permit.id().to_owned(),
        is_error,
        content: content(output),
        meta,
    }
}

impl Permit {
    /// Answers the caller when the shell exits, and continues as a job with the processes that the
    /// shell left running. The call's changes are settled and recorded when those have ended too.
    pub(crate) fn answer_early(&self, exit: &Output, output: &Capture) -> Result<(), ToolError> {
        let job = self.become_job("", Some(output))?;
        let mut report = self.walls().recorder().report();
        report.refused.truncate(MAX_ENTRIES);
        let mut told = exit.clone();
        told.notes.extend(describe_stand_ins(self, &report));
        told.notes.extend(describe_refusals(self, &report, ""));
        self.redactor().notes(&mut told.notes);
        told.notes.push(format!(
            "The processes that it left running go on as task {}. Any change to a protected path is held until they end.",
            job.id
        ));
        self.state.call.reply(ToolResult {
            tool_use_id: self.id().to_owned(),
            is_error: exit.status != Status::Ok,
            content: content(told),
            meta: Meta {
                exit_code: exit.exit_code,
                task_id: Some(job.id.clone()),
                stand_ins: as_text(&report.stand_ins),
                refused_count: report.refused_count,
                refused: report.refused,
                ..self.meta()
            },
        });
        Ok(())
    }
}

fn content(output: Output) -> Content {
    let mut text = output.text;
    for note in output.notes {
        if !text.is_empty() {
            text += if text.ends_with('\n') { "\n" } else { "\n\n" };
        }
        text += &note;
    }
    if output.images.is_empty() {
        return Content::Text(text);
    }
    let words = (!text.trim().is_empty()).then_some(Block::Text { text });
    let images = output.images.into_iter();
    let images = images.map(|source| Block::Image { source });
    Content::Blocks(words.into_iter().chain(images).collect())
}

fn describe_stand_ins(permit: &Permit, report: &Report) -> Option<String> {
    let names = report.stand_ins.iter().take(LISTED_REFUSALS);
    let names = names.map(|path| shown_path(path, permit.workspace()));
    let names = names.collect::<Vec<_>>().join(", ");
    (!names.is_empty()).then(|| format!("Read as stand-ins: {names}. The keys are real; values that could be secrets are dummies. A tracked file reads as git has it, without later edits."))
}

/// Lists what the sandbox refused, since a command may have hidden the error or carried on. For any
/// other tool, refusals that its own text (`told`) already has are left out.
fn describe_refusals(permit: &Permit, report: &Report, told: &str) -> Option<String> {
    let is_command = matches!(permit.subject(), Subject::Line { .. });
    let is_news = |refusal: &&Refusal| is_command || !told.contains(&refusal.to_string());
    let refused: Vec<_> = report.refused.iter().filter(is_news).collect();
    if refused.is_empty() {
        return None;
    }
    let mut note = refusals_heading(permit.sandbox_name());
    for refusal in refused.iter().take(LISTED_REFUSALS) {
        note += &format!("\n  {}", head(&visible(&refusal.to_string()), 500));
    }
    let total = refused.len() + report.refused_count.saturating_sub(report.refused.len());
    if let Some(more @ 1..) = total.checked_sub(LISTED_REFUSALS) {
        note += &format!("\n  and {more} more");
    }
    let spec = ToolSpec::built_in(&permit.state.request.name);
    let can_ask = spec.is_some_and(|spec| spec.operand == Operand::Line);
    if can_ask && refused.iter().any(|refusal| refusal.grantable) {
        note += &format!("\n{HOW_TO_ASK}");
    }
    Some(note)
}

fn refusals_heading(sandbox: &str) -> String {
    format!("The sandbox `{sandbox}` refused:")
}

impl ToolResult {
    /// The text up to where it lists what the sandbox refused, if it does, for a host that shows
    /// `meta.refused` in its own way.
    pub fn text_before_refusals(&self) -> Option<&str> {
        let (Content::Text(text), [_, ..]) = (&self.content, self.meta.refused.as_slice()) else {
            return None;
        };
        let heading = refusals_heading(self.meta.sandbox.as_ref()?);
        Some(text.rsplit_once(&heading)?.0)
    }
}
