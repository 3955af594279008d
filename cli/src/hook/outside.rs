//! The hook of a wrapped agent. It runs in the agent's sandbox, and forwards each event to `toolgate wrap`.
//!
//! `wrap` trusts nothing in an event. A command's ticket carries no verdict: the command is decided, and the approver
//! asked, when it is run. The agent's own tools stay confined by its sandbox, whatever is answered here.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use toolgate_engine::audit::Kind;
use toolgate_engine::wrap::{Command, HookEvent, HookReply, Wrap, forward_hook};
use toolgate_engine::{Decision, Engine, Judge, Subject, ToolUse};
use toolgate_policy::grant::resolve;

use super::client::Answer;
use super::event::Event;
use super::{Client, Denied, Guard, reading, rules, with_field, wrapper};

/// Set for an agent that `wrap` has given its hook, so that an installed one does not answer too.
pub const HOOKED_VARIABLE: &str = "TOOLGATE_WRAP_HOOKED";

const DROPPED: &str = "The agent ran a command itself, in place of the line that toolgate gave it, so no more are permitted. Tell the user to update it.";

/// Runs inside the sandbox: forwards `event`, whose JSON is `text`, and returns the reply to print.
pub fn forward(socket: &Path, event: &Event, text: String) -> Result<Option<String>> {
    if let Some(reason) = event.client.unfitness().filter(|_| event.took().is_none()) {
        let denial = event.client.reply(Answer::denial(reason));
        return Ok(denial.map(|reply| reply.to_string()));
    }
    // Copilot CLI drops a rewritten input when it asks.
    let can_ask = event.client != Client::Copilot && event.client.can_ask();
    let client = event.client.name();
    forward_hook(
        socket,
        HookEvent {
            client,
            can_ask,
            text,
        },
    )?
    .map_err(|why| anyhow!(why))
}

/// Answers the events of one wrapped agent.
pub struct Outside<'a> {
    wrap: &'a Wrap,
    /// Whether the agent has been seen to ignore a rewritten command.
    drops_rewrites: Cell<bool>,
}

impl<'a> Outside<'a> {
    pub fn new(wrap: &'a Wrap) -> Self {
        Self {
            wrap,
            drops_rewrites: Cell::new(false),
        }
    }

    pub async fn reply(&self, sent: HookEvent) -> HookReply {
        let reply = async {
            let client = Client::from_str(&sent.client, false).map_err(|why| anyhow!(why))?;
            let mut event = Event::parse(&sent.text, client)?;
            event.transcript_path = event.transcript_path.as_deref().map(resolve);
            if event.took().is_some() {
                let command = event.command().filter(|_| event.wrapped.is_none());
                if command.is_some_and(|line| self.wrap.is_unused(line)) {
                    self.drops_rewrites.set(true);
                    bail!(DROPPED);
                }
                return Ok(None);
            }
            if let Some(excess) = event.excess {
                self.wrap.engine().refuse_unread(event.request(), &excess);
                return Err(excess.into());
            }
            let answer = self.answer(&event, sent.can_ask).await;
            let answer = answer.unwrap_or_else(|Denied(why)| Some(Answer::denial(why)));
            Ok(answer
                .and_then(|it| client.reply(it))
                .map(|it| it.to_string()))
        };
        reply.await.map_err(|error| format!("{error:#}"))
    }

    async fn answer(&self, event: &Event, can_ask: bool) -> Result<Option<Answer>, Denied> {
        let read_only = event.is_planning() && reading::can_change(&event.tool_name);
        let cwd = event.cwd.clone().filter(|cwd| cwd.is_dir());
        let cwd = cwd.unwrap_or_else(|| self.wrap.engine().cwd());
        let guard = Guard {
            blocks: Vec::new(),
            client: event.client,
            event,
            engine: self.wrap.engine().for_one_call(&cwd, read_only),
            rules: Vec::new(),
            asks_next: false,
        };
        let (request, engine) = (guard.request(), &guard.engine);
        if self.is_own_file(&request, event, engine) {
            return Ok(None);
        }
        let objection = match event.command() {
            Some(_) => self.objection(&request, event, engine).map_err(failed)?,
            None => None,
        };
        let is_denied = || {
            let ruling = engine.judge().rule(&request.name, &request.input, &cwd);
            !ruling.is_ok_and(|it| it.verdict.decision != Decision::Deny)
        };
        if let Some(line) = event
            .command()
            .filter(|_| objection.is_none() && !is_denied())
        {
            return Ok(Some(self.rewrite(event, line, read_only).map_err(failed)?));
        }

        let read = |request: &_| reading::read(request, event, engine);
        let mut review = engine.review(request, read).await?.confined();
        let ruling = review.ruling();
        let objection = objection.or(match &ruling.subject {
            Subject::Line { .. } => Some("This command cannot be run as it is.".to_owned()),
            Subject::Path { path, access } if ruling.kind == Kind::Grant && !self.wrap.gives(path, *access) => {
                let path = path.display();
                Some(format!("{path} is outside the agent's sandbox. If the task needs it, tell the user, who can add it to the profile."))
            }
            _ => None,
        });
        if let Some(reason) = objection {
            return Err(review.refuse(reason).into());
        }
        // The agent may ask about an edit itself, as its prompt shows one best. A new host widens
        // the agent's sandbox, so toolgate's approver must decide that.
        let subject = review.ruling().subject.clone();
        if !can_ask || self.wrap.has_approver_elsewhere() || matches!(subject, Subject::Host { .. })
        {
            review.ask_approver().await?;
        }
        if let (Subject::Host { host, port }, Some(Decision::Allow)) = (subject, review.decision())
        {
            self.wrap.admit(&host, port);
        }
        guard.answer_to(review, |_, _| None).map(Some)
    }

    /// Whether a call touches only the agent's own notes or temporary files, which it may use and commands may not.
    fn is_own_file(&self, request: &ToolUse, event: &Event, engine: &Engine) -> bool {
        reading::read(request, event, engine).is_ok_and(|call| {
            let is_own = |(_, subject): &(_, Subject)| match subject {
                Subject::Path { path, .. } => {
                    let real = resolve(&engine.cwd().join(path));
                    call.defers_to_client || real.starts_with(&self.wrap.folder().temp_dir)
                }
                _ => false,
            };
            !call.subjects.is_empty() && call.subjects.iter().all(is_own)
        })
    }

    /// Why a command may not go on, for a cause that the policy does not know.
    fn objection(
        &self,
        request: &ToolUse,
        event: &Event,
        engine: &Engine,
    ) -> Result<Option<String>> {
        if self.drops_rewrites.get() {
            return Ok(Some(DROPPED.to_owned()));
        } else if event.opencode_rules.is_empty() {
            return Ok(None);
        }
        // opencode sends its rules with each call. Compiled alone under `default allow`, any other verdict is theirs.
        let (mut setup, cwd) = ((*engine.setup()).clone(), engine.cwd());
        let rules = rules::load(Client::Opencode, &cwd, &event.opencode_rules, None, &setup)?;
        setup.sources.layers = rules.iter().map(rules::Layer::source).collect();
        setup.sources.default = Some(Decision::Allow);
        let verdict = Judge::new(&setup)?
            .rule(&request.name, &request.input, &cwd)?
            .verdict;
        Ok(
            (verdict.is_explicit() && verdict.decision != Decision::Allow)
                .then_some(verdict.reason),
        )
    }

    fn rewrite(&self, event: &Event, line: &str, read_only: bool) -> Result<Answer> {
        let request = event.request();
        let ticket = self.wrap.issue(Command {
            input: toolgate_engine::ticket::as_bash_input(&request),
            id: request.id,
            read_only,
        });
        let line = wrapper::line(event.client, line, &ticket)?;
        let input = with_field(request.input, "command", line);
        Ok(Answer {
            decision: Some(Decision::Allow),
            reason: "It is judged and run outside the agent's sandbox.".to_owned(),
            input: Some(match &event.translation {
                Some(translation) => translation.undo(input),
                None => input,
            }),
            notes: Vec::new(),
            is_command: true,
        })
    }
}

fn failed(error: anyhow::Error) -> Denied {
    Denied(format!("Nothing ran: {error:#}"))
}
