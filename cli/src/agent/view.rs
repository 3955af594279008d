//! A conversation's entries, drawn for a person: live, in a log or on the board.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anstyle::Style;
use toolgate_agent::{Entry, Prompt};
use toolgate_engine::{ToolUse, visible, visible_lines};

use crate::show;
use crate::style::{BOLD, DIM, WARY};

const NEWS_LINES: usize = 6;

/// Draws entries in order. Each call is announced when those before it have their results, so
/// that a result always stands under its call.
pub struct View {
    workspace: PathBuf,
    /// The calls with no result yet. The first has been announced.
    calls: VecDeque<ToolUse>,
}

impl View {
    pub fn new(workspace: &Path) -> Self {
        Self {
            workspace: workspace.to_owned(),
            calls: VecDeque::new(),
        }
    }

    /// Draws an entry in full, for a conversation that is shown after the fact.
    pub fn replay(&mut self, entry: &Entry) -> String {
        let said = match entry {
            Entry::Prompt(prompt) if prompt.device.is_none() => said_by_user(prompt),
            Entry::Reply(reply) if !reply.text().is_empty() => {
                format!("{}\n", visible_lines(reply.text().trim()))
            }
            _ => String::new(),
        };
        said + &self.follow(entry)
    }

    /// Draws a live entry, leaving out the typed or streamed text that is on the screen already.
    pub fn follow(&mut self, entry: &Entry) -> String {
        match entry {
            Entry::Prompt(prompt) if prompt.device.is_some() => said_by_user(prompt),
            Entry::Reply(reply) => {
                self.calls = reply.calls().into();
                self.announce()
            }
            Entry::Result(result) => {
                self.settle(&result.tool_use_id, show::result(result, &self.workspace))
            }
            Entry::Unanswered { id, text } => {
                self.settle(id, format!("  {WARY}{}{WARY:#}\n", visible(text)))
            }
            Entry::News(news) => {
                let (first, rest) = news.text.split_once('\n').unwrap_or((&news.text, ""));
                format!(
                    "{WARY}◆{WARY:#} {}\n{}",
                    visible(first),
                    show::gutter(rest, NEWS_LINES, |_| Style::new())
                )
            }
            Entry::Summary(_) => format!("{DIM}── the conversation was compacted ──{DIM:#}\n"),
            _ => String::new(),
        }
    }

    fn announce(&self) -> String {
        self.calls.front().map(show::call).unwrap_or_default()
    }

    fn settle(&mut self, id: &str, outcome: String) -> String {
        let Some(position) = self.calls.iter().position(|call| call.id == id) else {
            return outcome;
        };
        let call = self.calls.remove(position);
        let unannounced = call.iter().filter(|_| position > 0).map(show::call);
        unannounced.chain([outcome, self.announce()]).collect()
    }
}

fn said_by_user(prompt: &Prompt) -> String {
    let lines = visible_lines(prompt.text.trim()).replace('\n', "\n  ");
    let device = prompt.device.as_deref().map(visible);
    let device = device.map_or_else(String::new, |it| format!("  {DIM}from {it}{DIM:#}"));
    format!("\n{BOLD}> {lines}{BOLD:#}{device}\n\n")
}
