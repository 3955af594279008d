//! The hooks on either side of a call.

use futures_util::future::join_all;
use serde_json::{Value, json};
use toolgate_policy::Decision;
use toolgate_policy::tools::ToolSpec;

use super::reply::Reply;
use super::{Event, Hook, HookError, describe_reply};
use crate::message::{Block, Content, ToolResult, ToolUse};
use crate::session::Session;

/// What the `PreToolUse` hooks make of a call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    /// The strictest answer given, and its reason. A hook that failed has answered `deny`.
    pub(crate) answer: Option<(Decision, String)>,
    /// Whether a managed hook gave that answer.
    pub(crate) is_managed: bool,
    /// Input to use instead.
    pub(crate) input: Option<Value>,
    /// What they want the model to be told along with the result.
    pub(crate) notes: Vec<String>,
}

impl Advice {
    /// Merges in the advice of the managed hooks, which ran after these.
    fn merge_managed(mut self, managed: Self) -> Self {
        let strictness = |advice: &Self| advice.answer.as_ref().map(|(decision, _)| *decision);
        if managed.input.is_some() {
            // An `allow` was for input that a managed hook has since rewritten.
            self.answer
                .take_if(|(decision, _)| *decision == Decision::Allow);
            self.input.clone_from(&managed.input);
        }
        if managed.answer.is_some() && strictness(&managed) >= strictness(&self) {
            (self.answer, self.is_managed) = (managed.answer, true);
        }
        self.notes.extend(managed.notes);
        self
    }
}

/// Runs the `PreToolUse` hooks that match a call.
pub(crate) async fn before(session: &Session, request: &ToolUse) -> Advice {
    let Some(names) = names_if_hooked(session, Event::PreToolUse, request) else {
        return Advice::default();
    };
    let hooks = session.hooks();
    let fire = async |is_managed: bool, request: &ToolUse| {
        let input = &hooks.input(Event::PreToolUse, describe(session, request));
        let chosen = hooks.setup.config.hooks.iter();
        let chosen = chosen
            .filter(|it| it.is_managed == is_managed && it.applies(Event::PreToolUse, &names));
        combine(join_all(chosen.map(async |hook| (hook, hooks.call(hook, input).await))).await)
    };
    // Managed hooks go last, so that they judge the input as the others have left it.
    let both = async {
        let own = fire(false, request).await?;
        let mut request = request.clone();
        request.input = own.input.clone().unwrap_or(request.input);
        Ok(own.merge_managed(fire(true, &request).await?))
    };
    both.await.unwrap_or_else(|error: HookError| Advice {
        answer: Some((Decision::Deny, error.to_string())),
        ..Advice::default()
    })
}

/// Merges the answers of hooks that ran concurrently. The strictest wins, and any failure is an error.
fn combine(answers: Vec<(&Hook, Result<Reply, HookError>)>) -> Result<Advice, HookError> {
    let replies = answers.into_iter().map(|(hook, reply)| Ok((hook, reply?)));
    let replies = replies.collect::<Result<Vec<_>, HookError>>()?;
    let input = replies
        .iter()
        .find_map(|(_, reply)| reply.specific.updated_input.as_ref());
    let mut answer = None::<(Decision, String)>;
    for (hook, reply) in &replies {
        let own_input = reply.specific.updated_input.as_ref();
        if own_input.is_some() && own_input != input {
            return Err(HookError::of(
                hook,
                "another hook rewrote the input differently",
            ));
        }
        let (decision, what) = match reply.decision() {
            // This hook allowed the original input, and another has rewritten it.
            Some(Decision::Allow) if own_input != input => continue,
            Some(Decision::Allow) => (Decision::Allow, "allowed it"),
            Some(Decision::Deny) => (Decision::Deny, "blocked it"),
            Some(_) => (Decision::Ask, "wants it approved"),
            None => continue,
        };
        if answer.as_ref().is_none_or(|(so_far, _)| decision > *so_far) {
            answer = Some((decision, describe_reply(hook, what, reply)));
        }
    }
    let notes = replies.iter().filter_map(|(_, reply)| reply.note());
    Ok(Advice {
        answer,
        is_managed: false,
        notes: notes.collect(),
        input: input.cloned().map(Value::Object),
    })
}

/// Runs the `PostToolUse` hooks that match a call. One that objects or fails makes the result an error.
pub(crate) async fn after(session: &Session, request: &ToolUse, result: &mut ToolResult) {
    let Some(names) = names_if_hooked(session, Event::PostToolUse, request) else {
        return;
    };
    let mut fields = describe(session, request);
    if let Value::Object(fields) = &mut fields {
        fields.insert("tool_response".to_owned(), response(result));
    }
    let hooks = session.hooks();
    for (hook, reply) in hooks.fire(Event::PostToolUse, &names, fields).await {
        let (objection, context) = match reply {
            Err(error) => (Some(format!("The call ran. {error}")), None),
            Ok(reply) => {
                let objects = reply.decision() == Some(Decision::Deny);
                (
                    objects.then(|| describe_reply(hook, "objects", &reply)),
                    reply.note(),
                )
            }
        };
        result.is_error |= objection.is_some();
        for note in objection.into_iter().chain(context) {
            append(&mut result.content, &note);
        }
    }
}

/// The tool's name and aliases, if any hook for `event` matches one of them.
fn names_if_hooked<'a>(
    session: &Session,
    event: Event,
    request: &'a ToolUse,
) -> Option<Vec<&'a str>> {
    let setup = session.setup();
    let mut names = vec![request.name.as_str()];
    if let Some(spec) = ToolSpec::find(&request.name) {
        names.extend(spec.hooked_as);
    }
    let is_for_it = |hook: &Hook| hook.applies(event, &names);
    setup.config.hooks.iter().any(is_for_it).then_some(names)
}

/// The fields of a hook's input that describe the call.
fn describe(session: &Session, request: &ToolUse) -> Value {
    let mut input = request.input.clone();
    // Hook scripts compare `file_path` with prefixes, so they get the real path, however the model spelled it.
    if let Some(Value::String(path)) = input.get_mut("file_path")
        && let Ok(real) = session.judge().locate(path.as_ref(), &session.cwd())
    {
        *path = real.to_string_lossy().into_owned();
    }
    json!({"tool_name": request.name, "tool_input": input, "tool_use_id": request.id})
}

/// A result, under the names that scripts for Claude Code look for.
fn response(result: &ToolResult) -> Value {
    json!({
        "stdout": result.content.text(),
        "stderr": "",
        "interrupted": result.meta.timed_out,
        "success": !result.is_error,
        "meta": result.meta,
    })
}

/// Adds a hook's words to a result.
pub(crate) fn append(content: &mut Content, note: &str) {
    match content {
        Content::Text(text) if text.is_empty() => note.clone_into(text),
        Content::Text(text) => *text = format!("{}\n\n{note}", text.trim_end_matches('\n')),
        Content::Blocks(blocks) => blocks.push(Block::Text {
            text: note.to_owned(),
        }),
    }
}
