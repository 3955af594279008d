//! The loop: ask the model, run its calls, and go on until it has nothing more to do.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio_util::sync::CancellationToken;
use toolgate_engine::tools::loaded_tools;
use toolgate_engine::{CallOptions, ToolResult, ToolUse};

use crate::api::{self, Request};
use crate::{Agent, Entry, Error, Event, Reply};

/// How many truncated or unusable replies in a row are tolerated.
const MAX_SETBACKS: u32 = 3;
/// How many times a `Stop` hook may keep one run going.
const MAX_OBJECTIONS: u32 = 8;

/// The longest line of a `ToolSearch` result that counts as toolgate's remark, and not as a definition.
const MAX_REMARK_BYTES: usize = 8000;

const GO_ON: &str =
    "Your reply was cut off at the output limit. Go on from where it stops, in smaller steps.";
const CUT_OFF: &str =
    "Not run: the reply was cut off at the output limit. Make the call again, in smaller pieces.";
const GARBLED: &str = "Not run: the input was not a JSON object. Make the call again.";

/// The state of one call of [`Agent::run`].
#[derive(Default)]
struct Progress {
    /// The text of the answer, which may take several replies.
    answer: String,
    setbacks: u32,
    objections: u32,
}

/// What follows a reply.
enum Next {
    /// Run these calls, which may be none, and send another request.
    Calls(Vec<ToolUse>),
    /// The conversation does not fit: compact it, and ask again.
    Compact,
    /// The model is done.
    Stop,
}

impl Agent {
    /// Answers all that has been said, and returns the model's final answer. Cancelling ends the
    /// running calls and keeps the conversation; dropping the future leaves them unanswered.
    pub async fn run(&mut self, cancel: &CancellationToken) -> Result<String, Error> {
        let mut progress = Progress::default();
        loop {
            if let Some(limit) = self.settings.max_turns.filter(|limit| self.turns >= *limit) {
                return Err(Error::TurnLimit(limit));
            }
            match unless_cancelled(cancel, self.take_turn(&mut progress)).await? {
                Next::Calls(calls) => self.call(calls, cancel).await?,
                Next::Compact => unless_cancelled(cancel, self.make_room()).await?,
                Next::Stop if unless_cancelled(cancel, self.may_stop(&mut progress)).await? => {
                    let jobs = !self.running_jobs().is_empty();
                    self.add(Entry::Rested { jobs })?;
                    return Ok(progress.answer);
                }
                Next::Stop => progress.answer.clear(),
            }
        }
    }

    /// Calls [`Agent::run`], and again after each notification from a job, until no job is left or
    /// all have been silent for `timeout`.
    pub async fn finish(
        &mut self,
        cancel: &CancellationToken,
        timeout: Duration,
    ) -> Result<String, Error> {
        loop {
            let answer = self.run(cancel).await?;
            // List the jobs first: a job queues its last notification before it shows as ended, so none is missed.
            let running = self.running_jobs();
            if self.catch_up()? {
                continue;
            }
            if running.is_empty() || timeout.is_zero() {
                return Ok(answer);
            }
            let running = running.join(", ");
            self.emit(Event::Remark(&format!("waiting for task {running}")));
            match tokio::time::timeout(timeout, unless_cancelled(cancel, self.wake())).await {
                Ok(woken) => woken?,
                Err(_) => return Ok(answer),
            }
        }
    }

    /// Gets one reply, and saves what is worth keeping of it.
    async fn take_turn(&mut self, progress: &mut Progress) -> Result<Next, Error> {
        self.catch_up()?;
        let history = &self.conversation.history;
        if history.has_replies() && history.tokens() >= self.settings.compaction_threshold() {
            return Ok(Next::Compact);
        }
        if history.ends_in_reply() && self.stop_reason.as_deref() != Some("pause_turn") {
            self.add(Entry::Note(
                "toolgate was interrupted. Go on, or say that you are done.".into(),
            ))?;
        }
        let reply = match self.request().await {
            Err(Error::Api(error)) if error.is_overflow() => return Ok(Next::Compact),
            Err(Error::Api(error)) => return self.recover(error).map(|()| Next::Calls(Vec::new())),
            reply => reply?,
        };
        self.turns += 1;
        self.stop_reason = Some(reply.stop_reason.clone());
        self.handle_reply(reply, progress)
    }

    async fn request(&self) -> Result<Reply, Error> {
        let history = &self.conversation.history;
        let open = history.open_message();
        let request = Request {
            stream: true,
            model: &self.settings.model,
            max_tokens: self.settings.max_tokens,
            options: self.settings.request_options(),
            tools: self.offer.list(),
            system: history.system(),
            messages: history.closed().chain(open.as_deref()).collect(),
        };
        let tell = |progress: api::Progress<'_>| match progress {
            api::Progress::Stream(event) => self.emit(Event::Stream(event)),
            api::Progress::Retry(text) => self.emit(Event::Remark(text)),
        };
        Ok(self.shared.client.send(&request, &tell).await?)
    }

    /// Saves or discards a reply, by its stop reason, and picks the next step.
    fn handle_reply(&mut self, reply: Reply, progress: &mut Progress) -> Result<Next, Error> {
        let reason = reply.stop_reason.clone();
        let is_cut = reason == "max_tokens";
        let is_setback = is_cut
            || reason == "schema_enforcement_failed"
            || reason == "model_context_window_exceeded";
        progress.setbacks = match is_setback {
            true => progress.setbacks + 1,
            false => 0,
        };
        match reason.as_str() {
            _ if progress.setbacks > MAX_SETBACKS => return Err(Error::Stuck(reason)),
            "refusal" => return Err(Error::Refused),
            "model_context_window_exceeded" => return Ok(Next::Compact),
            "schema_enforcement_failed" => return Ok(Next::Calls(Vec::new())),
            _ => {}
        }
        let garbled = reply.garbled.clone();
        let mut calls = Vec::new();
        if !reply.content.is_empty() {
            self.add(Entry::Reply(reply))?;
            // Read back from the conversation, where the API key has been redacted.
            if let Some(Entry::Reply(saved)) = self.conversation.entries().last() {
                progress.answer += &saved.text();
                calls = saved.calls();
            }
        }
        if calls.is_empty() {
            if is_cut {
                self.add(Entry::Note(GO_ON.to_owned()))?;
            } else if reason != "pause_turn" {
                return Ok(Next::Stop);
            }
            return Ok(Next::Calls(calls));
        }
        progress.answer.clear();
        // A truncated input may still parse, so no call from a reply that was cut off is run.
        let unusable: Vec<_> = calls
            .extract_if(.., |call| is_cut || garbled.contains(&call.id))
            .collect();
        for call in unusable {
            let text = if is_cut { CUT_OFF } else { GARBLED }.to_owned();
            self.add(Entry::Unanswered { id: call.id, text })?;
        }
        Ok(Next::Calls(calls))
    }

    /// Hands all calls to the engine at once. It runs those that only read side by side.
    async fn call(&mut self, calls: Vec<ToolUse>, cancel: &CancellationToken) -> Result<(), Error> {
        if self.shared.durable {
            self.conversation.sync()?;
        }
        let start = |call: ToolUse| {
            let loads_tools = call.name == "ToolSearch";
            let options = CallOptions {
                cancel: Some(cancel.clone()),
                ..CallOptions::default()
            };
            let result = self.engine.call_with(call, options);
            async move { (result.await, loads_tools) }
        };
        let mut results: FuturesOrdered<_> = calls.into_iter().map(start).collect();
        while let Some((result, loads_tools)) = results.next().await {
            let loading = loads_tools.then(|| self.loading(&result));
            self.add(Entry::Result(Box::new(result)))?;
            for entry in loading.unwrap_or_default() {
                self.add(entry)?;
            }
        }
        self.save_mode()
    }

    /// The entries that load the deferred tools which a call of `ToolSearch` found.
    fn loading(&self, found: &ToolResult) -> Vec<Entry> {
        let text = found.content.text();
        let mut tools = loaded_tools(&text);
        tools.retain(|name| self.offer.deferred().any(|deferred| deferred == name));
        if tools.is_empty() || found.is_error {
            return Vec::new();
        } else if !self.loads_by_reference() {
            return vec![Entry::Loaded(tools)];
        }
        // References replace the whole result, so its trailing remarks are sent as a note. A long line
        // is a truncated definition: that is an MCP server's text, and must not pass for toolgate's.
        let is_remark =
            |line: &&str| line.len() <= MAX_REMARK_BYTES && loaded_tools(line).is_empty();
        let mut remarks: Vec<_> = text.lines().rev().take_while(is_remark).collect();
        remarks.reverse();
        let remarks = remarks.join("\n");
        let rest = remarks.trim();
        let id = found.tool_use_id.clone();
        let mut entries = vec![Entry::Referenced { id, tools }];
        entries.extend((!rest.is_empty()).then(|| Entry::Note(format!("ToolSearch: {rest}"))));
        entries
    }

    /// Asks the `Stop` hooks. If one objects, the model is told why.
    async fn may_stop(&mut self, progress: &mut Progress) -> Result<bool, Error> {
        // A subagent has no transcript, and its end is not the session's.
        if self.conversation.path().is_none() {
            return Ok(true);
        }
        let (hooks, has_objected) = (self.engine.hooks(), progress.objections > 0);
        let Some(why) = hooks.stop(has_objected, &progress.answer).await? else {
            return Ok(true);
        };
        if progress.objections == MAX_OBJECTIONS {
            return Err(Error::Objection(MAX_OBJECTIONS, why));
        }
        progress.objections += 1;
        self.emit(Event::Remark(&format!("a Stop hook says: {why}")));
        self.add(Entry::Note(format!(
            "A Stop hook says that you are not done: {why}"
        )))?;
        Ok(false)
    }
}

/// Runs a step, unless it is cancelled first.
async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    cancel
        .run_until_cancelled(step)
        .await
        .unwrap_or(Err(Error::Interrupted))
}
