//! `toolgate agents attach`: follows and answers a background session. Leaving does not stop it.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use toolgate_agent::background::{Answer, Ask, Client, Record, State, Topic};
use toolgate_engine::setup::Dirs;
use toolgate_engine::{Approver, visible};

use super::log::{self, Log, REFRESH};
use crate::agent::keyboard::{self, Keyboard, Typed};
use crate::approver::terminal::{PAUSE_AFTER_OTHERS_ANSWER, Terminal};
use crate::common::Interrupts;
use crate::style::{self, BOLD, DIM};

const HELP: &str = "Type to reply. /stop stops it. Ctrl-D, Ctrl-C or /exit leaves it running.";

pub async fn run(client: &Client, id: &str) -> Result<()> {
    let record = client.sessions.get(id)?;
    let mut interrupts = Interrupts::catch()?;
    if matches!(record.state, State::Failed | State::Stopped) && record.command.is_none() {
        client.respawn(id).await?;
    }
    let log = Log::new(&record)?;
    let keyboard = Keyboard::new(&Dirs::of_this_user()?);
    let place = record.cwd.to_string_lossy();
    print(&format!(
        "{BOLD}{}{BOLD:#} {DIM}· {id} · {}\n{HELP}{DIM:#}\n",
        visible(&record.name),
        visible(&place)
    ))?;
    tokio::select! {
        left = converse(client, id, log, keyboard) => left,
        _ = interrupts.next() => Ok(()),
    }
}

fn print(text: &str) -> Result<()> {
    if !text.is_empty() {
        keyboard::erase_prompt();
        write!(anstream::stdout(), "{text}")?;
    }
    Ok(())
}

async fn converse(client: &Client, id: &str, mut log: Log, mut keyboard: Keyboard) -> Result<()> {
    let terminal = Terminal::open(Arc::default())
        .ok()
        .filter(|_| keyboard.is_terminal());
    let mut shown_status = String::new();
    loop {
        let record = client.sessions.get(id)?;
        print(&log.news(&record)?)?;
        if let (Some(ask), Some(terminal)) = (&record.waiting, &terminal) {
            tokio::select! {
                answer = ask_at(terminal, ask) => show_failure(client.answer(id, &ask.token, answer?).await),
                // Someone else has answered, or the call was cancelled.
                changed = changes(client, &record, None) => {
                    changed?;
                    print(&format!("\n  {DIM}That was settled elsewhere.{DIM:#}\n"))?;
                    tokio::time::sleep(PAUSE_AFTER_OTHERS_ANSWER).await;
                }
            }
            continue;
        }
        let status_line = log::status_line(&record);
        if status_line != shown_status {
            print(&status_line)?;
            shown_status = status_line;
        }
        let start = tokio::select! {
            start = keyboard.first_key("> ") => start?,
            changed = changes(client, &record, Some(&log)) => {
                changed?;
                continue;
            }
        };
        let Typed::Line(line) = keyboard.finish(start).await? else {
            return Ok(());
        };
        match line.trim() {
            "" => {}
            "/exit" | "/quit" | "/bg" => return Ok(()),
            "/stop" => show_failure(client.stop(id).await),
            text if crate::agent::is_command(text) => print(&format!("{DIM}{HELP}{DIM:#}\n"))?,
            text => {
                if keyboard.is_terminal() {
                    log.typed.push(text.to_owned());
                }
                shown_status.clear();
                // `record` is the session as it was shown, so a request that came since is not answered unseen.
                show_failure(super::reply(client, &record, text).await.map(drop));
            }
        }
    }
}

/// Asks with the same prompts as a foreground session.
async fn ask_at(terminal: &Terminal, ask: &Ask) -> Result<Answer> {
    Ok(match &ask.topic {
        Topic::Approval(request) => Answer::Verdict(terminal.approve(request).await?),
        Topic::Question(question) => {
            let answers = terminal.answer("", std::slice::from_ref(question)).await?;
            Answer::Words(answers.into_values().collect())
        }
    })
}

/// Waits until there is something new to show.
async fn changes(client: &Client, shown: &Record, log: Option<&Log>) -> Result<()> {
    loop {
        tokio::time::sleep(REFRESH).await;
        let now = client.sessions.get(&shown.id)?;
        if (now.state, &now.waiting) != (shown.state, &shown.waiting)
            || log.is_some_and(Log::has_news)
        {
            return Ok(());
        }
    }
}

/// Shows a failed request to the daemon, and stays attached.
fn show_failure(done: Result<(), impl Into<anyhow::Error>>) {
    if let Err(error) = done {
        style::error(&error.into());
    }
}
