//! The `toolgate` command: arguments, printing, and the adapters between other programs and the engine.
#![forbid(unsafe_code)]

mod agent;
mod agents;
mod approver;
mod audit;
mod changes;
mod check;
mod common;
mod daemon;
mod denials;
mod doctor;
mod exec;
mod hook;
mod init;
mod install;
mod manual;
mod mcp;
mod plugin;
mod policy;
mod remote;
mod run;
mod show;
mod style;
mod trust;
mod wrap;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::common::exit;

const EXAMPLES: &str = "\
Examples:
  toolgate run -c 'cargo test'        Run one command under the policy
  toolgate check 'git push --force'   See the verdict and why, running nothing
  toolgate exec < calls.jsonl         Turn tool_use blocks into tool_result blocks
  toolgate install claude             Guard Claude Code in this workspace
  toolgate wrap claude                Run all of Claude Code in a sandbox
  toolgate undo                       Take back what the latest call changed
  toolgate audit show                 See what ran, and who allowed it";

/// Decides, confines, runs and records a coding agent's tool calls
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Only the chosen command's flags are built, since a hook pays for start-up on every call.
// A doc comment on a struct of flags would then replace the command's own, so those have plain comments.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run tool_use blocks from standard input, as one session
    Exec(exec::Args),

    /// Run one command
    Run(run::Args),

    /// Run a whole agent in a sandbox, and each of its commands in another
    Wrap(wrap::Args),

    /// Show the verdict on a command and why, running nothing
    Check(check::Args),

    /// Show what calls have changed in this workspace
    Changes(changes::Args),

    /// Take back what a call or a session changed
    Undo(changes::undo::Args),

    /// Write a first policy for this project
    Init(init::Args),

    /// Test, lint, format, show, import and learn policies
    #[command(subcommand)]
    Policy(policy::Command),

    /// Read, check and publish the audit log
    #[command(subcommand)]
    Audit(audit::Command),

    /// Make, add and remove WASI tools
    #[command(subcommand)]
    Plugin(plugin::Command),

    /// Guard a coding agent, by adding the hook to its settings
    Install(install::Args),

    /// Judge one call of a guarded agent, as its hook
    Hook(hook::Args),

    /// Serve the tools to an MCP client, on standard input and output
    Mcp(mcp::Args),

    /// Run the built-in coding agent
    Agent(Box<agent::Args>),

    /// Watch and steer the agent's background sessions
    Agents(agents::Args),

    /// Follow, answer and steer sessions from a phone
    Remote(remote::Args),

    /// Look at or stop the process that holds background sessions
    #[command(subcommand)]
    Daemon(daemon::Command),

    /// Let the workspace's own policy and configuration take full effect
    Trust(trust::Args),

    /// Try each protection, and show what holds on this machine
    Doctor(doctor::Args),

    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),

    /// Print the man page
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return common::usage_error(&error),
    };
    toolgate_sandboxes::lock::suspend_between_locks();
    let ended = match cli.command {
        Command::Exec(args) => exec::main(args),
        Command::Run(args) => run::main(args),
        Command::Wrap(args) => wrap::main(args),
        Command::Check(args) => check::main(&args),
        Command::Changes(args) => changes::main(&args),
        Command::Undo(args) => changes::undo::main(&args),
        Command::Init(args) => init::main(&args),
        Command::Policy(command) => policy::main(&command),
        Command::Audit(command) => audit::main(&command),
        Command::Plugin(command) => plugin::main(&command),
        Command::Doctor(args) => doctor::main(&args),
        Command::Install(args) => install::main(&args),
        Command::Hook(args) => hook::main(&args),
        Command::Mcp(args) => mcp::main(&args),
        Command::Agent(args) => agent::main(&args),
        Command::Agents(args) => agents::main(args),
        Command::Remote(args) => remote::main(&args),
        Command::Daemon(command) => daemon::main(&command),
        Command::Trust(args) => trust::main(&args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    };
    ended.unwrap_or_else(|error| {
        if common::is_broken_pipe(&error) {
            return exit::BROKEN_PIPE.into();
        }
        style::error(&error);
        exit::FAILED.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_sound_and_keeps_its_summary_once_built() {
        let summaries = |cli: &clap::Command| -> Vec<_> {
            let commands = cli.get_subcommands().filter(|c| c.get_name() != "help");
            commands.map(|c| c.get_about().unwrap().clone()).collect()
        };
        let mut cli = Cli::command();
        let listed = summaries(&cli);
        cli.build();
        assert_eq!(summaries(&cli), listed);
        cli.debug_assert();
    }
}
