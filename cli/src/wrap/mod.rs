//! `toolgate wrap`: a whole agent, or any program, in a sandbox.

mod hooking;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use tokio_util::sync::CancellationToken;
use toolgate_engine::wrap::{Folder, Profile, Program, SOCKET_VARIABLE, Wrap};
use toolgate_engine::{Layer, Op, Refusal, Source, prompt_mark_file};

use crate::approver::{self, Kind};
use crate::common::{Flags, Interrupts, block_on};
use crate::hook::{self, Client};
use crate::run;
use crate::style::{self, DIM};

const EXAMPLES: &str = "\
toolgate's own flags come first. Exits as `run` does.

Examples:
  toolgate wrap claude
  toolgate wrap --default allow codex exec 'Fix the build'
  toolgate wrap --profile aider.policy -- aider";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// claude, codex, gemini, opencode or copilot, and its arguments; or `--` and any program
    #[arg(required = true, trailing_var_arg = true, value_name = "AGENT")]
    argv: Vec<String>,

    /// A policy whose `sandbox agent` is the program's own, or adds to an agent's
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,

    /// Print the profile, and run nothing
    #[arg(long)]
    show_profile: bool,

    /// Who answers when the policy says to ask: terminal, remote or none [default: the terminal, if there is one]
    #[arg(long, value_enum, hide_possible_values = true)]
    approver: Option<Kind>,

    #[command(flatten)]
    flags: Flags,
}

impl Args {
    /// The agent that is named; `None` for a program after `--`, which clap does not tell apart.
    fn client(&self) -> Result<Option<Client>> {
        let before = std::env::args_os().rev().nth(self.argv.len());
        let name = self.argv.first().map_or("", String::as_str);
        match Client::from_str(name, false) {
            _ if before.is_some_and(|word| word == "--") => Ok(None),
            Ok(client) => Ok(Some(client)),
            Err(_) => bail!(
                "there is no profile for `{name}`; for any program, use `toolgate wrap -- {name}`"
            ),
        }
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    if std::env::var_os(SOCKET_VARIABLE).is_some() {
        bail!("this is a wrapped program's sandbox already; use `toolgate run`");
    }
    let (client, mut setup) = (args.client()?, args.flags.setup()?);
    let built_in = client.and_then(|client| Profile::find(&client.name()));
    let mut program = Program {
        profile: built_in.map_or(Ok(Vec::new()), |it| it.sources(&setup))?,
        read: vec![std::env::current_exe()?],
        argv: args.argv,
        ..Program::default()
    };
    if let Some(file) = &args.profile {
        let file = std::path::absolute(file)?;
        program.profile.push(Source::read(&file, Layer::Trusted)?);
    }
    if args.show_profile {
        let texts = program
            .profile
            .iter()
            .map(|it| format!("# {}\n{}", it.name, it.text));
        let text = texts.collect::<Vec<_>>().join("\n");
        std::io::stdout().write_all(text.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let folder = Folder::new().context("the folder for the program's socket")?;
    if let Some(client) = client {
        let rules = hook::rules::load(client, &setup.cwd, &[], Some(&program.argv), &setup)?;
        setup
            .sources
            .layers
            .extend(rules.iter().map(|it| it.source()));
        hooking::hook(client, &mut program, &folder, &setup.sources.places.home)?;
    }
    let (streams, approver) = approver::for_command(args.approver, None, &setup, "wrap")?;
    if streams.is_interactive()
        && approver
            .as_ref()
            .is_some_and(|it| it.channel() == "terminal")
    {
        // Name the file and not the mark: on the screen, the agent could draw a fake prompt around it.
        let file = prompt_mark_file(&setup.dirs.state)?;
        let file = file.display();
        style::remark(
            DIM,
            &format!("a prompt is toolgate's only if it is headed by the word in {file}"),
        );
    }
    block_on(async {
        let mut interrupts = Interrupts::catch()?;
        let wrap = Wrap::new(setup, program, folder, approver)?;
        let (cancel, hook) = (CancellationToken::new(), hook::Outside::new(&wrap));
        let running = wrap.run(streams, cancel.clone(), async |event| {
            hook.reply(event).await
        });
        let (result, signal) = interrupts.cancelling(&cancel, running).await;
        let mut result = result?;
        // Runtimes try to list each ancestor of their directory, so refused listings are not worth reporting.
        let is_probe = |it: &Refusal| it.op == Op::Read && Path::new(&it.target).is_dir();
        result.meta.refused.retain(|it| !is_probe(it));
        run::explain(&result, wrap.engine().workspace());
        Ok(signal.unwrap_or_else(|| run::status_of(&result)).into())
    })
}
