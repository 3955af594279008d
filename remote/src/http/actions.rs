//! What a device can do to a session. Each is what `toolgate agents` does, through the same client.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_agent::Choices;
use toolgate_agent::background::{Answer, Dispatch, Sessions, Topic, Work};
use toolgate_engine::Approval;

use super::auth::Controller;
use super::reading::Which;
use super::run_blocking;
use crate::context::{Context, settings_of};
use crate::devices::setup_in;
use crate::{Error, changes};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reply {
    /// The token of the request that the device showed, so that the answer cannot land on a later one.
    token: String,
    answer: Choice,
    #[serde(default)]
    text: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Allow,
    Always,
    Deny,
    /// `text` answers a question.
    Words,
}

/// Answers a request. The session checks the token again, since only it can settle a race between two answers.
pub(super) async fn answer(
    State(context): State<Arc<Context>>,
    Controller(who): Controller,
    Path(id): Path<String>,
    Json(reply): Json<Reply>,
) -> Result<(), Error> {
    let (client, record) = context.reach(&id, &who.device)?;
    let ask = record
        .waiting
        .as_ref()
        .filter(|ask| ask.token == reply.token);
    let ask = ask.ok_or_else(|| Error::refused("the session no longer waits for that answer"))?;
    let text = Some(reply.text.trim().to_owned()).filter(|text| !text.is_empty());
    let (answer, verb) = match (reply.answer, &ask.topic, text) {
        (Choice::Deny, _, why) => {
            // A device can always deny, but its reason goes to the model, and so would steer it.
            let may_steer =
                settings_of(&client, &record).is_ok_and(|it| it.check_enabled().is_ok());
            (
                Answer::Verdict(Approval::No(why.filter(|_| may_steer))),
                "denied",
            )
        }
        (Choice::Words, Topic::Question(_), Some(words)) => {
            settings_of(&client, &record)?.check_enabled()?;
            (Answer::Words(words), "answered")
        }
        (Choice::Allow, Topic::Approval(request), _) => {
            settings_of(&client, &record)?.check_approval(request.kind)?;
            (Answer::Verdict(Approval::Once), "allowed")
        }
        (Choice::Always, Topic::Approval(request), _) if request.suggestion.is_some() => {
            settings_of(&client, &record)?.check_approval(request.kind)?;
            (Answer::Verdict(Approval::Always), "allowed, for good,")
        }
        _ => return Err(Error::refused("that is no answer to this request")),
    };
    client.answer(&id, &ask.token, answer).await?;
    context.note(&who.device, &format!("{verb} a request of session {id}"));
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Message {
    text: String,
}

pub(super) async fn say(
    State(context): State<Arc<Context>>,
    Controller(who): Controller,
    Path(id): Path<String>,
    Json(message): Json<Message>,
) -> Result<(), Error> {
    let (client, record) = context.reach(&id, &who.device)?;
    settings_of(&client, &record)?.check_enabled()?;
    client.say(&id, &message.text).await?;
    context.note(&who.device, &format!("sent a message to session {id}"));
    Ok(())
}

pub(super) async fn stop(
    State(context): State<Arc<Context>>,
    Controller(who): Controller,
    Path(id): Path<String>,
) -> Result<(), Error> {
    context.reach(&id, &who.device)?.0.stop(&id).await?;
    context.note(&who.device, &format!("stopped session {id}"));
    Ok(())
}

pub(super) async fn respawn(
    State(context): State<Arc<Context>>,
    Controller(who): Controller,
    Path(id): Path<String>,
) -> Result<(), Error> {
    let (client, record) = context.reach(&id, &who.device)?;
    settings_of(&client, &record)?.check_enabled()?;
    client.respawn(&id).await?;
    context.note(&who.device, &format!("respawned session {id}"));
    Ok(())
}

pub(super) async fn undo(
    State(context): State<Arc<Context>>,
    Controller(who): Controller,
    Path(id): Path<String>,
    Json(Which { change }): Json<Which>,
) -> Result<(), Error> {
    let (client, record) = context.reach(&id, &who.device)?;
    let by = who.device.respondent();
    run_blocking(async move { changes::undo(&client, &record, change.as_deref(), by).await })
        .await?;
    context.note(&who.device, &format!("undid changes of session {id}"));
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Task {
    workspace: PathBuf,
    text: String,
    #[serde(default)]
    plan: bool,
}

/// A device chooses the task and one of the listed folders. The policy is that folder's own.
pub(super) async fn start(
    State(context): State<Arc<Context>>,
    Controller(who): Controller,
    Json(task): Json<Task>,
) -> Result<Json<Value>, Error> {
    if !context.workspaces(&who.settings).contains(&task.workspace) {
        return Err(Error::NotFound("workspace in the list"));
    }
    let mut setup = setup_in(&task.workspace)?;
    // A sandbox that writes a folder above the listed one could have put a symlink in its place.
    if setup.options.cwd.as_ref() != Some(&task.workspace) {
        return Err(Error::refused(
            "that workspace is reached through a symlink or `..`; list its real path",
        ));
    }
    setup.config.remote.check_enabled()?;
    setup.sources.own.frozen.push(context.program.clone());
    let dispatch = Dispatch {
        setup,
        work: Work::Task(task.text),
        name: None,
        choices: Choices::default(),
        plan: task.plan,
        in_place: false,
    };
    let client = context.client(Sessions::new(&context.dirs), &who.device);
    let id = run_blocking(async move { Ok(client.dispatch(dispatch).await?.id) }).await?;
    context.note(&who.device, &format!("started session {id}"));
    Ok(Json(json!({"id": id})))
}
