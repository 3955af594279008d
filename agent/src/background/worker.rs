//! A worker: the process in which a background session runs.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolgate_engine::hooks::Hooks;
use toolgate_engine::setup::Dirs;
use toolgate_engine::{CallOptions, Decision, Engine, Setup, Streams, ToolUse};

use super::launch::Launch;
use super::link::{Link, gist};
use super::protocol::{self, Incoming, Order, Outgoing, Report};
use super::record::ORPHANED;
use super::{Error, Record, Sessions, State};
use crate::api::raw;
use crate::{Agent, Archive, Conversation, Host, KEY_VARIABLE, Prompt, Secret, StoreError};

/// How long the worker of a daemon that died may take to let go of the conversation.
const HANDOVER: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The state that a session ends in, and a few words on how.
type End = (State, String);

struct Worker {
    record: Record,
    launch: Launch,
    link: Arc<Link>,
    cancel: CancellationToken,
    /// Why `cancel` was cancelled.
    cut_short: OnceLock<End>,
}

/// Runs as a worker of the daemon whose socket is on standard input, until its session ends.
pub async fn work() -> Result<(), Error> {
    let (mut orders, outgoing) =
        take_socket().map_err(Error::io("only the daemon starts a worker"))?;
    let first = orders.next().await;
    let (record, launch) = match first.map_err(Error::io("waiting for the daemon"))? {
        Order::Begin(record, launch) => (*record, *launch),
        Order::Announce(record, launch) => return announce(&record, launch.setup()?).await,
        _ => return Ok(()),
    };
    let (reports, queue) = mpsc::unbounded_channel();
    let writer = tokio::spawn(forward(queue, outgoing));
    let sessions = Sessions::new(&Dirs::of_this_user()?);
    let link = Arc::new(Link::new(reports, sessions, &record.id));
    let worker = Worker {
        record,
        launch,
        link,
        cancel: CancellationToken::new(),
        cut_short: OnceLock::new(),
    };

    let (to_agent, prompts) = mpsc::unbounded_channel();
    let ended = tokio::select! {
        ended = worker.run(prompts) => ended,
        never = worker.handle_orders(orders, to_agent) => match never {},
    };
    let (state, how) = match (ended, worker.cut_short.get()) {
        (Ok(end @ (State::Done, _)), _) | (Ok(end), None) => end,
        (_, Some(cut_short)) => cut_short.clone(),
        (Err(error), None) => (State::Failed, error.to_string()),
    };
    let mut record = worker.record;
    record.end(state, gist(&how));
    worker
        .link
        .report(Report::Ended(state, record.last_action.clone()));
    let _ = writer.await;
    match state {
        State::Stopped => Ok(()),
        _ => announce(&record, worker.launch.setup()?).await,
    }
}

/// Moves the socket off standard input, where a hook or a command would inherit it.
fn take_socket() -> io::Result<(Incoming, Outgoing)> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    protocol::adopt(socket)
}

/// Sends reports to the daemon until `Ended`. The API key is redacted, since the daemon stores them.
async fn forward(mut reports: mpsc::UnboundedReceiver<Report>, mut outgoing: Outgoing) {
    let secret = Secret::of_this_process();
    while let Some(report) = reports.recv().await {
        let line = secret.redact(raw(&report).to_string());
        if outgoing.send_line(line).await.is_err() || matches!(report, Report::Ended(..)) {
            return;
        }
    }
}

/// Fires the `Notification` hooks for a session that is done or has failed.
async fn announce(record: &Record, setup: Setup) -> Result<(), Error> {
    let (name, id, state) = (&record.name, &record.id, record.state);
    let kind = match state {
        State::Done => "agent_done",
        _ => "agent_failed",
    };
    let message = format!("{name} ({id}) {state}: {}", record.last_action);
    let hooks = Hooks::new(Arc::new(setup), &record.session_id);
    Ok(hooks.notify(kind, &message).await?)
}

impl Worker {
    /// Handles the manager's orders. On `Stop`, SIGTERM or a closed socket, it cancels the work.
    async fn handle_orders(
        &self,
        mut orders: Incoming,
        prompts: mpsc::UnboundedSender<Prompt>,
    ) -> std::convert::Infallible {
        let mut terminate = signal(SignalKind::terminate()).ok();
        let (state, how) = loop {
            let order = tokio::select! {
                order = orders.next() => order,
                Some(()) = async { terminate.as_mut()?.recv().await } => break (State::Failed, "Its worker was terminated."),
            };
            match order {
                Ok(Order::Say(prompt)) => drop(prompts.send(prompt)),
                Ok(Order::Answer(answered)) => _ = self.link.deliver(answered),
                Ok(_) => break (State::Stopped, "Stopped"),
                Err(_) => break (State::Failed, ORPHANED),
            }
        };
        self.cut_short.get_or_init(|| (state, how.to_owned()));
        self.cancel.cancel();
        std::future::pending().await
    }

    async fn run(&self, prompts: mpsc::UnboundedReceiver<Prompt>) -> Result<End, Error> {
        let setup = self.launch.setup()?;
        match &self.record.command {
            Some(line) => self.run_command(setup, line).await,
            None => self.run_agent(setup, prompts).await,
        }
    }

    async fn run_agent(
        &self,
        setup: Setup,
        mut prompts: mpsc::UnboundedReceiver<Prompt>,
    ) -> Result<End, Error> {
        let starting = self.cancel.run_until_cancelled(self.start_agent(setup));
        let mut agent = starting.await.ok_or(crate::Error::Interrupted)??;
        self.link.report(Report::Started);
        let inbox = agent.inbox();
        tokio::spawn(async move {
            while let Some(prompt) = prompts.recv().await {
                let _ = inbox.send(prompt);
            }
        });
        let answer = match agent.conversation.is_at_rest() {
            true => Ok("Waiting for a reply".to_owned()),
            false => agent.finish(&self.cancel, Duration::MAX).await,
        };
        agent.shutdown().await;
        self.save_launch(&agent);
        Ok((State::Done, answer?))
    }

    async fn start_agent(&self, setup: Setup) -> Result<Agent, Error> {
        let mut conversation = self.conversation(&setup).await?;
        conversation.set_name(&self.record.name);
        let host = Host {
            choices: self.launch.choices.clone(),
            plan: self.launch.plan,
            approver: Some(self.link.clone()),
            observer: Some(self.link.clone()),
            durable: true,
        };
        let mut agent = Agent::start(setup, conversation, host).await?;
        if self.launch.plan {
            agent.save_mode()?;
            self.save_launch(&agent);
        }
        for prompt in &self.record.unread {
            // The previous worker may have died after it saved a prompt and before it reported that.
            match agent.conversation.history.prompts.contains(&prompt.id) {
                true => self.link.report(Report::Read(prompt.id.clone())),
                false => agent.say(prompt.clone())?,
            }
        }
        Ok(agent)
    }

    fn save_launch(&self, agent: &Agent) {
        let launch = self.launch.after(&agent.engine.setup());
        self.link.report(Report::Relaunch(Box::new(launch)));
    }

    async fn conversation(&self, setup: &Setup) -> Result<Conversation, StoreError> {
        let (id, since) = (&self.record.session_id, tokio::time::Instant::now());
        loop {
            let opened = match Archive::new(&setup.dirs).transcript(id).exists() {
                true => Conversation::resume(setup, id),
                false => Ok(Conversation::with_id(setup, id.clone())),
            };
            match opened {
                Err(StoreError::InUse(_)) if since.elapsed() < HANDOVER => {
                    tokio::time::sleep(POLL_INTERVAL).await
                }
                opened => return opened,
            }
        }
    }

    /// The command prints to this process's output, which is the session's log.
    async fn run_command(&self, setup: Setup, line: &str) -> Result<End, Error> {
        let engine = Engine::builder(setup)
            .interface("agent")
            .session(&self.record.session_id)
            .withhold(KEY_VARIABLE)
            .approver(self.link.clone())
            .build()?;
        let streams = Streams::inherited(Arc::default()).map_err(Error::io("opening the log"))?;
        let options = CallOptions {
            cancel: Some(self.cancel.clone()),
            streams: Some(streams),
            ..CallOptions::default()
        };
        self.link.doing(line);
        self.link.report(Report::Started);
        let call = ToolUse::new("command", "Bash", json!({"command": line}));
        let result = engine.call_with(call, options).await;
        engine.shutdown().await;

        let (meta, text) = (&result.meta, result.content.text());
        if meta.decision == Decision::Deny {
            self.link.report(Report::Denied);
        }
        for refusal in &meta.refused {
            let _ = writeln!(io::stdout(), "toolgate: refused: {refusal}");
        }
        if !text.is_empty() {
            let _ = writeln!(io::stdout(), "toolgate: {text}");
        }
        Ok(match meta.exit_code {
            Some(0) if !meta.failed => (State::Done, "Exit code 0".to_owned()),
            Some(code) => (State::Failed, format!("Exit code {code}")),
            None => (State::Failed, text.into_owned()),
        })
    }
}
