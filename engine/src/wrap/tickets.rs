//! Commands that a wrapped agent's hook has announced, kept until the agent runs them.
//!
//! A ticket carries a command's id, its description and the agent's plan mode. It grants nothing, so
//! guessing or reusing one is harmless.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::channel::Command;

/// The most tickets, and bytes of input, that are kept. The oldest are dropped first.
const MAX_TICKETS: usize = 256;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Tickets(Mutex<VecDeque<Ticket>>);

struct Ticket {
    number: u64,
    command: Command,
    bytes: usize,
    is_used: bool,
}

impl Ticket {
    fn is_for(&self, line: &str) -> bool {
        self.command
            .input
            .get("command")
            .is_some_and(|own| own == line)
    }
}

impl Tickets {
    pub(super) fn issue(&self, command: Command) -> u64 {
        let mut tickets = self.0.lock();
        let number = tickets.back().map_or(1, |last| last.number + 1);
        while tickets.len() >= MAX_TICKETS
            || tickets.iter().map(|it| it.bytes).sum::<usize>() > MAX_BYTES
        {
            tickets.pop_front();
        }
        tickets.push_back(Ticket {
            number,
            bytes: command.input.to_string().len() + command.id.len(),
            command,
            is_used: false,
        });
        number
    }

    /// The command that ticket `number` was issued for, provided that its line is `line`.
    pub(super) fn redeem(&self, number: u64, line: &str) -> Option<Command> {
        let mut tickets = self.0.lock();
        let ticket = (tickets.iter_mut()).find(|it| it.number == number && it.is_for(line))?;
        ticket.is_used = true;
        Some(ticket.command.clone())
    }

    /// Whether the latest ticket for `line` has not been used.
    pub(super) fn is_unused(&self, line: &str) -> bool {
        let tickets = self.0.lock();
        (tickets.iter().rfind(|it| it.is_for(line))).is_some_and(|it| !it.is_used)
    }
}
