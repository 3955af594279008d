//! `toolgate daemon`: the process that holds background sessions.

use std::io::Write;
use std::os::fd::RawFd;
use std::process::ExitCode;

use anyhow::Result;
use toolgate_agent::background;
use toolgate_engine::visible;

use crate::agent::background::client;
use crate::common::block_on;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether it runs, its version and how many workers it has; exits with 1 if it does not run
    Status,

    /// Stop every background session, and then the daemon
    Stop,

    /// Be the daemon. Any command that needs one starts it
    #[command(hide = true)]
    Serve,

    /// Be one of the daemon's workers
    #[command(hide = true)]
    Work,
}

pub fn main(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Serve => detach()?,
        // Started as `/proc/self/exe`, it would be listed as `exe`.
        Command::Work => nix::sys::prctl::set_name(c"toolgate")?,
        Command::Status | Command::Stop => {}
    }
    let client = client()?;
    block_on(async {
        let mut out = std::io::stdout();
        match command {
            Command::Serve => background::serve(client.sessions).await?,
            Command::Work => background::work().await?,
            Command::Stop if client.stop_daemon().await? => {
                writeln!(out, "The daemon has stopped.")?
            }
            Command::Stop => writeln!(out, "The daemon was not running.")?,
            Command::Status => {
                let Some(status) = client.status().await? else {
                    let when = "It starts when a session needs it.";
                    writeln!(out, "The daemon is not running. {when}")?;
                    return Ok(ExitCode::FAILURE);
                };
                writeln!(out, "The daemon is running and reachable.")?;
                writeln!(out, "version  {}", visible(&status.version))?;
                writeln!(out, "pid      {}", status.pid)?;
                writeln!(out, "workers  {}", status.workers)?;
                writeln!(out, "socket   {}", client.sessions.socket().display())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Leaves the terminal's session and closes inherited descriptors above 2: the reader of an inherited pipe
/// would wait for as long as the daemon lives. It must run before this process opens anything itself.
fn detach() -> Result<()> {
    // This fails only for a group's leader, which is a daemon that was started by hand.
    let _ = nix::unistd::setsid();
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = open
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // Errors are ignored: the descriptor that listed `/proc/self/fd` is in the list, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}
