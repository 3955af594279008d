//! A conversation at a terminal.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use toolgate_agent::background::{Dispatch, Share, Work};
use toolgate_agent::{Agent, Choices, Conversation, Error, Host, Prompt};
use toolgate_engine::{Setup, visible};

use super::commands::{self, Command, Line};
use super::event_printer::EventPrinter;
use super::keyboard::{Keyboard, Typed};
use super::person::Person;
use super::view::View;
use super::{Args, background};
use crate::common::{Interrupts, exit};
use crate::style::{BOLD, DIM, WARY};

/// How many of a resumed conversation's last entries are shown.
const RECAP_ENTRIES: usize = 12;

/// The state that is kept from one conversation to the next, across `/clear`.
struct Console {
    choices: Choices,
    person: Arc<Person>,
    keyboard: Keyboard,
    /// Whether each conversation is shared with the paired devices.
    shares: bool,
    interrupts: Interrupts,
}

/// Why a conversation is left.
enum Leave {
    Exit(u8),
    Clear,
    Background(Option<String>),
}

pub async fn run(
    args: &Args,
    mut setup: Setup,
    mut first_line: Option<String>,
) -> Result<ExitCode> {
    let mut conversation = args.conversation(&setup)?;
    let keyboard = Keyboard::new(&setup.dirs);
    let printer = EventPrinter::new(anstream::stdout(), setup.workspace());
    let mut console = Console {
        choices: args.choices(),
        person: Arc::new(Person::new(printer, keyboard.is_terminal())),
        keyboard,
        shares: args.remote_control,
        interrupts: Interrupts::catch()?,
    };
    let mut plan = args.plan;
    loop {
        let mut agent = console.start(setup.clone(), conversation, plan).await?;
        let leave = console.converse(&mut agent, first_line.take()).await;
        let share = console.person.share.lock().take();
        let told = share.map_or(Ok(()), |share| share.pass_on_undos(&mut agent));
        agent.shutdown().await;
        told?;
        // The next conversation keeps any rule that "always" saved during this one.
        setup.sources = agent.engine.setup().sources.clone();
        plan = agent.engine.is_read_only();
        match leave? {
            Leave::Clear => conversation = Conversation::new(&setup),
            Leave::Exit(status) => {
                console.save_and_leave(&mut agent)?;
                return Ok(status.into());
            }
            Leave::Background(prompt) => {
                console.save_and_leave(&mut agent)?;
                let id = agent.conversation.id().to_owned();
                let name = agent.conversation.name().map(String::from);
                setup.cwd = agent.engine.cwd();
                // Release the conversation first, or the background worker could not open it.
                drop(agent);
                let work = Work::Continue { id, prompt };
                background::dispatch(Dispatch {
                    setup,
                    work,
                    name,
                    choices: console.choices,
                    plan,
                    in_place: true,
                })
                .await?;
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
}

impl Console {
    fn print(&self, lines: &str) {
        self.person.printer.print(lines);
    }

    async fn start(&self, setup: Setup, conversation: Conversation, plan: bool) -> Result<Agent> {
        let mut host = Host {
            choices: self.choices.clone(),
            plan,
            observer: Some(self.person.clone()),
            ..Host::default()
        };
        if self.person.has_terminal() || self.shares {
            host.approver = Some(self.person.clone());
        }
        let agent = Agent::start(setup, conversation, host).await?;
        let workspace = agent.engine.workspace();
        let (model, place) = (visible(agent.model()), workspace.to_string_lossy());
        self.print(&format!(
            "{BOLD}toolgate{BOLD:#} {DIM}· {model} · {} · /help{DIM:#}\n",
            visible(&place)
        ));

        let (mut view, entries) = (View::new(workspace), agent.conversation.entries());
        let earlier = entries.iter().map(|entry| view.replay(entry));
        let recap: Vec<_> = earlier.filter(|text| !text.is_empty()).collect();
        let latest = recap.rchunks(RECAP_ENTRIES).next().unwrap_or_default();
        self.print(&latest.concat());
        if self.shares {
            self.print(&self.share(&agent)?);
        }
        Ok(agent)
    }

    /// Shares the conversation, and says so.
    fn share(&self, agent: &Agent) -> Result<String> {
        let share = Share::of_agent(agent)?;
        let how = match share.is_reachable() {
            true => "/remote-control stops that",
            false => "they can reach it while `toolgate remote` runs",
        };
        *self.person.share.lock() = Some(Arc::new(share));
        Ok(format!(
            "{DIM}Shared with your paired devices; {how}.{DIM:#}\n"
        ))
    }

    fn toggle_sharing(&mut self, agent: &mut Agent) -> Result<String> {
        let share = self.person.share.lock().take();
        let said = match share {
            Some(share) => {
                share.pass_on_undos(agent)?;
                "This session is no longer shared.\n".to_owned()
            }
            None => self
                .share(agent)
                .unwrap_or_else(|it| commands::failure(&it)),
        };
        self.shares = self.person.share.lock().is_some();
        Ok(said)
    }

    /// Saves the mode and prints how to resume, unless the conversation is empty.
    fn save_and_leave(&self, agent: &mut Agent) -> Result<()> {
        if agent.conversation.has_begun() {
            agent.save_mode()?;
            let id = agent.conversation.id();
            self.print(&format!(
                "{DIM}Saved: toolgate agent --resume {id}{DIM:#}\n"
            ));
        }
        Ok(())
    }

    async fn converse(&mut self, agent: &mut Agent, first_line: Option<String>) -> Result<Leave> {
        let mut leave = match first_line {
            Some(line) => self.handle_line(agent, &line).await?,
            None => None,
        };
        loop {
            if let Some(leave) = leave {
                return Ok(leave);
            }
            leave = self.wait_at_prompt(agent).await?;
        }
    }

    /// Waits at the prompt, and handles what comes first: a key, news for the agent, an approval
    /// that needs the keyboard, or a signal.
    async fn wait_at_prompt(&mut self, agent: &mut Agent) -> Result<Option<Leave>> {
        let turn = tokio::select! {
            turn = Arc::clone(&self.person.turns.keyboard).lock_owned() => turn,
            status = self.interrupts.next() => return Ok((status != exit::INTERRUPTED).then_some(Leave::Exit(status))),
        };
        let is_planning = agent.engine.is_read_only();
        let prompt = if is_planning { "plan> " } else { "> " };
        let start = tokio::select! {
            start = self.keyboard.first_key(prompt) => Some(start?),
            woken = agent.wake() => woken.map(|()| None)?,
            () = self.person.turns.wanted.notified() => {
                drop(turn);
                // Lets the waiting approval take the keyboard before this prompt asks for it again.
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                return Ok(None);
            }
            status = self.interrupts.next() => return Ok(Some(Leave::Exit(status))),
        };
        let typed = match start {
            Some(start) => Some(self.keyboard.finish(start).await?),
            None => None,
        };
        drop(turn);
        match typed {
            None => Ok(self.work(agent).await),
            Some(Typed::Line(line)) => self.handle_line(agent, line.trim()).await,
            Some(Typed::End) => Ok(Some(Leave::Exit(0))),
            Some(Typed::Interrupt) => {
                self.print(&format!("{DIM}Ctrl-D or /exit leaves.{DIM:#}\n"));
                Ok(None)
            }
        }
    }

    async fn handle_line(&mut self, agent: &mut Agent, line: &str) -> Result<Option<Leave>> {
        let text = match commands::parse(line, agent) {
            Line::Prompt if line.is_empty() => return Ok(None),
            Line::Prompt => {
                agent.say(Prompt::new(line))?;
                return Ok(self.work(agent).await);
            }
            Line::Unknown(name) => commands::unknown(name) + "\n",
            Line::Command(Command::Report(report), _) => report(agent),
            Line::Command(Command::Compact, focus) => {
                let cancel = CancellationToken::new();
                let compacting = cancel.run_until_cancelled(commands::compact(agent, focus));
                let (done, signal) = self.interrupts.cancelling(&cancel, compacting).await;
                return Ok(self.conclude(done.unwrap_or(Err(Error::Interrupted)), signal));
            }
            Line::Command(Command::Undo, which) => commands::undo(agent, which).await?,
            Line::Command(Command::Plan, _) => {
                let on = !agent.engine.is_read_only();
                agent.engine.set_read_only(on);
                match on {
                    true => "Plan mode: only reading, until you accept a plan.\n".to_owned(),
                    false => "Plan mode is off.\n".to_owned(),
                }
            }
            Line::Command(Command::Background, "") if !agent.conversation.has_begun() => {
                "There is nothing to go on with. Try /bg TASK.\n".to_owned()
            }
            Line::Command(Command::Background, prompt) => {
                self.warn_of_jobs(agent, "cannot move to the background, and is ended");
                let prompt = (!prompt.is_empty()).then(|| prompt.to_owned());
                return Ok(Some(Leave::Background(prompt)));
            }
            Line::Command(Command::Clear, _) => {
                self.warn_of_jobs(agent, "is ended");
                return Ok(Some(Leave::Clear));
            }
            Line::Command(Command::RemoteControl, _) => self.toggle_sharing(agent)?,
            Line::Command(Command::Exit, _) => return Ok(Some(Leave::Exit(0))),
        };
        self.print(&text);
        Ok(None)
    }

    fn warn_of_jobs(&self, agent: &Agent, fate: &str) {
        for job in agent.running_jobs() {
            let job = visible(&job);
            self.print(&format!("{WARY}Task {job} {fate}.{WARY:#}\n"));
        }
    }

    /// Lets the model work until it is done, or Ctrl-C.
    async fn work(&mut self, agent: &mut Agent) -> Option<Leave> {
        let cancel = CancellationToken::new();
        let work = async {
            let begun = self.person.with_share(|share| {
                share.begin_work(&cancel);
                share.pass_on_undos(agent)
            });
            begun.transpose()?;
            agent.run(&cancel).await
        };
        let (done, signal) = self.interrupts.cancelling(&cancel, work).await;
        self.person.with_share(|share| share.end_work(&done));
        self.conclude(done.map(|_| "\n".to_owned()), signal)
    }

    /// Prints how the work ended. Any signal but Ctrl-C also ends the session.
    fn conclude(&self, done: Result<String, Error>, signal: Option<u8>) -> Option<Leave> {
        self.print(&match done {
            Ok(text) => text,
            Err(Error::Interrupted) => format!(
                "\n{WARY}Interrupted.{WARY:#} Say what to do instead, or /bg to let it go on.\n\n"
            ),
            Err(error) => commands::failure(&error) + "The conversation is kept.\n\n",
        });
        signal
            .filter(|status| *status != exit::INTERRUPTED)
            .map(Leave::Exit)
    }
}
