//! The ways to ask a person.

pub mod terminal;

pub use terminal::Terminal;

/// Who answers when the policy says to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Nobody: what needs approval is denied at once
    None,
    /// The person at the terminal
    Terminal,
    /// The program at the other end of standard input and output
    Stdio,
}
