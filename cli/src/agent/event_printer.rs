//! Shows an agent's work as it happens.

use std::io::Write;
use std::path::Path;

use parking_lot::Mutex;
use toolgate_agent::{Entry, Event, Observer};
use toolgate_engine::{Decision, ToolUse, head, visible, visible_lines};

use super::keyboard::{self, Prompting};
use super::view::View;
use crate::style::{BAD, DIM, WARY, labelled};

/// Prints an agent's events to standard output or standard error.
pub struct EventPrinter(Mutex<State>);

struct State {
    output: Box<dyn Write + Send>,
    view: View,
    /// Whether streamed text has left the cursor within a line.
    mid_line: bool,
}

impl EventPrinter {
    pub fn new(output: impl Write + Send + 'static, workspace: &Path) -> Self {
        Self(Mutex::new(State {
            output: Box::new(output),
            view: View::new(workspace),
            mid_line: false,
        }))
    }

    /// Shows whole lines of toolgate's own.
    pub fn print(&self, lines: &str) {
        self.0.lock().print(lines);
    }
}

impl State {
    fn print(&mut self, lines: &str) {
        if self.mid_line {
            self.write("\n");
        }
        self.write(lines);
        self.mid_line = false;
    }

    /// Errors are ignored: if the terminal has gone, the next read of the keyboard ends the session.
    fn write(&mut self, text: &str) {
        if !text.is_empty() {
            keyboard::erase_prompt();
            let _ = self.output.write_all(text.as_bytes());
            let _ = self.output.flush();
            self.mid_line = !text.ends_with('\n');
        }
    }
}

impl Observer for EventPrinter {
    fn observe(&self, parent: Option<&str>, event: Event<'_>) {
        let mut state = self.0.lock();
        match event {
            // A subagent in the background must not write over what the user is typing.
            _ if parent.is_some() && Prompting::is_on() => {}
            Event::Remark(text) => state.print(&labelled(WARY, text)),
            Event::Entry(entry) if parent.is_some() => state.print(&of_subagent(entry)),
            Event::Entry(entry) => {
                let lines = state.view.follow(entry);
                state.print(&lines);
            }
            Event::Stream(_) if parent.is_some() => {}
            Event::Stream(raw)
                if let Some(kind) = raw.pointer("/content_block/type")
                    && kind == "thinking" =>
            {
                state.print(&format!("{DIM}thinking…{DIM:#}\n"));
            }
            Event::Stream(_) => state.write(&visible_lines(event.text().unwrap_or(""))),
        }
    }
}

/// A line for each of a subagent's calls, and for each denial.
fn of_subagent(entry: &Entry) -> String {
    match entry {
        Entry::Reply(reply) => {
            let line = |call: &ToolUse| {
                let summary = format!("{} {}", call.name, head(&call.gist(), 100));
                format!("  {DIM}↳ {}{DIM:#}\n", visible(&summary))
            };
            reply.calls().iter().map(line).collect()
        }
        Entry::Result(result) if result.meta.decision == Decision::Deny => {
            let text = result.content.text();
            format!(
                "  {DIM}↳{DIM:#} {BAD}{}{BAD:#}\n",
                visible(head(&text, 200))
            )
        }
        _ => String::new(),
    }
}
