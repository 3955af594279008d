//! `-p`: one task with nobody to ask. The JSON has the shape of Claude Code's.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolgate_agent::{
    Agent, Conversation, Entry, Error, Event, Host, Observer, Prompt, error_block, result_block,
};
use toolgate_engine::{Setup, visible_lines};

use super::event_printer::EventPrinter;
use super::{Args, commands};
use crate::common::{Interrupts, exit};
use crate::{denials, show, style};

/// The status of a task that started and did not finish.
const UNFINISHED: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The answer
    Text,
    /// One object, with the answer, the usage and the denials
    Json,
    /// An object for each message, and then that one
    StreamJson,
}

struct Printer {
    format: Format,
    partial_messages: bool,
    session: String,
    verbose: Option<EventPrinter>,
    /// Cancels the task when standard output can no longer be written.
    cancel: CancellationToken,
}

impl Printer {
    fn print(&self, mut line: Value) -> io::Result<()> {
        if let Value::Object(fields) = &mut line {
            fields.insert("session_id".into(), self.session.clone().into());
            fields.insert("uuid".into(), Conversation::new_id().into());
        }
        show::write_json(&mut io::stdout().lock(), line.to_string().as_bytes())
    }

    fn stream(&self, line: impl FnOnce() -> Option<Value>) {
        if self.format == Format::StreamJson && line().is_some_and(|line| self.print(line).is_err())
        {
            self.cancel.cancel();
        }
    }
}

impl Observer for Printer {
    fn observe(&self, parent: Option<&str>, event: Event<'_>) {
        match (&self.verbose, event) {
            (Some(printer), _) => printer.observe(parent, event),
            (None, Event::Remark(text)) => style::warning(text),
            (None, _) => {}
        }
        self.stream(|| match event {
            Event::Entry(entry) => message(entry, parent),
            Event::Stream(event) if self.partial_messages => {
                Some(json!({"type": "stream_event", "event": event, "parent_tool_use_id": parent}))
            }
            _ => None,
        });
    }
}

fn message(entry: &Entry, parent: Option<&str>) -> Option<Value> {
    let user = |block: Value, meta: Value| {
        let message = json!({"role": "user", "content": [block]});
        json!({"type": "user", "message": message, "parent_tool_use_id": parent, "tool_use_result": meta})
    };
    Some(match entry {
        Entry::Reply(reply) => {
            let mut message = json!(reply);
            message
                .as_object_mut()?
                .insert("role".into(), "assistant".into());
            json!({"type": "assistant", "message": message, "parent_tool_use_id": parent})
        }
        Entry::Result(result) => user(result_block(result), json!(result.meta)),
        Entry::Unanswered { id, text } => user(error_block(id, text), Value::Null),
        Entry::News(news) => {
            json!({"type": "system", "subtype": "task_notification", "task_id": news.task_id, "summary": news.text})
        }
        Entry::Summary(_) => json!({"type": "system", "subtype": "compact_boundary"}),
        _ => return None,
    })
}

pub async fn run(args: &Args, setup: Setup, prompt: String) -> Result<ExitCode> {
    let started = Instant::now();
    let conversation = args.conversation(&setup)?;
    let printer = Arc::new(Printer {
        format: args.output_format,
        partial_messages: args.include_partial_messages,
        session: conversation.id().to_owned(),
        verbose: (args.verbose && args.output_format == Format::Text)
            .then(|| EventPrinter::new(anstream::stderr(), setup.workspace())),
        cancel: CancellationToken::new(),
    });
    let host = Host {
        observer: Some(printer.clone()),
        choices: args.choices(),
        plan: args.plan,
        ..Host::default()
    };
    let mut agent = Agent::start(setup, conversation, host).await?;
    printer.stream(|| Some(init_message(&agent)));

    let mut interrupts = Interrupts::catch()?;
    let work = async {
        if let Some(report) = commands::run_unattended(&prompt, &mut agent).await? {
            return Ok(report);
        }
        agent.say(Prompt::new(prompt))?;
        agent.finish(&printer.cancel, args.wait_for_jobs).await
    };
    let (answer, signal) = interrupts.cancelling(&printer.cancel, work).await;
    agent.shutdown().await;

    match (args.output_format, &answer) {
        (Format::Text, Ok(text)) if io::stdout().is_terminal() => {
            writeln!(io::stdout(), "{}", visible_lines(text.trim_end()))?
        }
        (Format::Text, Ok(text)) => writeln!(io::stdout(), "{}", text.trim_end())?,
        (Format::Text, Err(_)) => {}
        (Format::Json | Format::StreamJson, _) => {
            printer.print(result_message(&agent, &answer, started))?
        }
    }
    if let Err(error) = &answer {
        style::remark(style::BAD, &error.to_string());
    }
    if answer.is_err() && agent.conversation.has_begun() {
        let id = agent.conversation.id();
        style::note(&format!(
            "the conversation is kept: toolgate agent --resume {id}"
        ));
    }
    let denied = args.fail_on_deny && denials::report(&agent.engine);
    let status = match (signal, answer) {
        (Some(status), _) => status,
        _ if denied => exit::DENIED,
        (None, Ok(_)) => 0,
        (None, Err(_)) => UNFINISHED,
    };
    Ok(status.into())
}

fn init_message(agent: &Agent) -> Value {
    let engine = &agent.engine;
    let tools: Vec<_> = engine.definitions().into_iter().map(|it| it.name).collect();
    let mut servers: Vec<_> = tools
        .iter()
        .filter_map(|name| Some(name.strip_prefix("mcp__")?.split_once("__")?.0))
        .collect();
    servers.dedup();
    let connected = |name| json!({"name": name, "status": "connected"});
    json!({
        "type": "system",
        "subtype": "init",
        "cwd": engine.cwd().to_string_lossy(),
        "tools": tools,
        "mcp_servers": servers.into_iter().map(connected).collect::<Value>(),
        "model": agent.model(),
        "permissionMode": if engine.is_read_only() { "plan" } else { "default" },
    })
}

fn result_message(agent: &Agent, answer: &Result<String, Error>, started: Instant) -> Value {
    let subtype = match answer {
        Ok(_) => "success",
        Err(Error::TurnLimit(_)) => "error_max_turns",
        Err(_) => "error_during_execution",
    };
    let (field, said) = match answer {
        Ok(text) => ("result", json!(text)),
        Err(error) => ("errors", json!([error.to_string()])),
    };
    let denials = agent.engine.denials().into_iter().map(|denial| {
        let call = denial.request;
        json!({"tool_name": call.name, "tool_use_id": call.id, "tool_input": call.input, "reason": denial.reason, "rule": denial.rule})
    });
    let spending = agent.spending();
    let by_model = spending.models.iter().map(|(model, usage)| {
        let counts = json!({
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "cacheReadInputTokens": usage.cache_read_input_tokens,
            "cacheCreationInputTokens": usage.cache_creation_input_tokens,
        });
        (model, counts)
    });
    json!({
        "type": "result",
        "subtype": subtype,
        "is_error": answer.is_err(),
        field: said,
        "stop_reason": agent.stop_reason,
        "num_turns": agent.turns,
        "duration_ms": started.elapsed().as_millis(),
        "duration_api_ms": spending.time.as_millis(),
        "usage": spending.usage(),
        "modelUsage": by_model.collect::<Value>(),
        "permission_denials": denials.collect::<Value>(),
    })
}
