//! `toolgate mcp`: the engine's tools, for any MCP client, over standard input and output.

mod call;
mod forms;
mod server;

use std::process::ExitCode;

use anyhow::{Result, bail};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use serde_json::Value;
use toolgate_engine::mcp::Stdio;
use toolgate_engine::{Engine, ToolUse};

use self::server::Server;
use crate::approver::{self, Kind};
use crate::common::{Flags, ToolFlags, block_on};

const EXAMPLES: &str = "\
A call that needs approval is put to the user through elicitation, and denied if the client has none.
Only calls made through this server are guarded: adding it leaves the client's own shell and file
tools on, so turn those off.

Examples:
  claude mcp add toolgate -- toolgate mcp
  codex mcp add toolgate -- toolgate mcp --tools Bash,Read,Grep";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Who answers when the policy says to ask: remote or none [default: the client's user]
    #[arg(long, value_enum, hide_possible_values = true)]
    approver: Option<Kind>,

    #[command(flatten)]
    tools: ToolFlags,

    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut builder = Engine::builder(args.flags.setup()?).interface("mcp");
    match args.approver {
        None | Some(Kind::None) => {}
        Some(Kind::Remote) => {
            let devices = approver::remote(builder.setup(), "mcp")?;
            builder = builder.approver(devices);
        }
        Some(_) => bail!("`mcp` asks through its client, or with `--approver remote`"),
    }
    let serve = async |engine: &Engine| serve(engine, args.approver.is_none()).await;
    let (_, status) = block_on(args.tools.serve(builder, serve))?;
    Ok(status.into())
}

/// Answers the client until it hangs up.
async fn serve(engine: &Engine, asks_client: bool) -> Result<()> {
    let recorder = engine.clone();
    let record = move |request: &Value, cause: &str| {
        if let Some(call) = call_in(request) {
            recorder.refuse_unread(call, &cause);
        }
    };
    let transport = Stdio::new(tokio::io::stdin(), tokio::io::stdout(), record);
    let server = Server::new(engine.clone(), asks_client);
    match server.serve(transport).await {
        Ok(service) => drop(service.waiting().await?),
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// The call in the outline of a request, if that is a `tools/call`.
fn call_in(request: &Value) -> Option<ToolUse> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let part = |pointer| request.pointer(pointer).unwrap_or(&Value::Null);
    (part("/method") == "tools/call").then(|| {
        let input = part("/params/arguments").clone();
        ToolUse::new(text(part("/id")), text(part("/params/name")), input)
    })
}
