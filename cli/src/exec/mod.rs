//! `toolgate exec`: `tool_use` blocks in, `tool_result` blocks out.

mod printer;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use toolgate_engine::protocol::{PeerApprover, schema, serve};
use toolgate_engine::{Decision, Engine};

use self::printer::{Format, Printer};
use crate::approver::{self, Kind, Terminal};
use crate::common::{Flags, ToolFlags, block_on, exit, one_of};
use crate::denials;

const EXAMPLES: &str = r#"Examples:
  echo '{"type":"tool_use","id":"1","name":"Bash","input":{"command":"ls"}}' | toolgate exec
  toolgate exec --policy ci.policy --fail-on-deny < calls.jsonl"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Who answers when the policy says to ask
    #[arg(long, value_enum, default_value = "none")]
    approver: Kind,

    /// How results are printed [default: text on a terminal, else json]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Exit with 126, after a summary, if any call was denied or its sandbox refused something
    #[arg(long)]
    fail_on_deny: bool,

    /// As --default, but only if there is no policy file
    #[arg(long, value_name = "VERDICT", value_parser = one_of::<Decision>(&["allow", "try", "ask", "deny"]))]
    fallback: Option<Decision>,

    /// Print the JSON Schema of the messages, and exit
    #[arg(long, exclusive = true)]
    schema: bool,

    #[command(flatten)]
    tools: ToolFlags,

    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: Args) -> Result<ExitCode> {
    if args.schema {
        writeln!(io::stdout(), "{:#}", schema())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut setup = args.flags.setup()?;
    if setup.sources.layers.iter().all(|it| it.path.is_none()) {
        setup.sources.default = setup.sources.default.or(args.fallback);
    }
    let for_a_person = io::stdout().is_terminal() && args.approver != Kind::Stdio;
    let format = args.format.or(for_a_person.then_some(Format::Text));
    let format = format.unwrap_or(Format::Json);
    let printer = Arc::new(Printer::new(format, setup.workspace().to_owned()));

    let mut builder = Engine::builder(setup).interface("exec");
    let mut stdio = None;
    match args.approver {
        Kind::None => {}
        Kind::Remote => {
            let devices = approver::remote(builder.setup(), "exec")?;
            builder = builder.approver(devices);
        }
        Kind::Terminal => {
            anyhow::ensure!(
                !io::stdin().is_terminal(),
                "--approver terminal needs the calls to come from a file or a pipe"
            );
            let terminal =
                Terminal::open(Arc::default()).context("--approver terminal needs a terminal")?;
            builder = builder.approver(Arc::new(terminal));
        }
        Kind::Stdio => {
            let approver = stdio.insert(Arc::new(PeerApprover::new(Arc::clone(&printer))));
            builder = builder.approver(approver.clone());
        }
    }

    let serve =
        async |engine: &Engine| Ok(serve(engine, io::stdin(), &*printer, stdio.as_deref()).await?);
    let (engine, status) = block_on(args.tools.serve(builder, serve))?;
    match args.fail_on_deny && denials::report(&engine) {
        true if status == 0 => Ok(exit::DENIED.into()),
        _ => Ok(status.into()),
    }
}
