//! `toolgate mcp`: the engine's tools, for any MCP client, over standard input and output.

mod call;
mod forms;
mod server;

use std::process::ExitCode;

use anyhow::Result;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use serde_json::Value;
use toolgate_engine::mcp::Stdio;
use toolgate_engine::{Engine, ToolUse};

use self::server::Server;
use crate::common::{Flags, Interrupts, ToolFlags, block_on};

const EXAMPLES: &str = "\
A call that needs approval is put to the user through elicitation, and denied if the client has none.

Examples:
  claude mcp add toolgate -- toolgate mcp
  codex mcp add toolgate -- toolgate mcp --tools Bash,Read,Grep";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tools: ToolFlags,

    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let builder = Engine::builder(args.flags.setup()?).interface("mcp");
    block_on(async {
        let mut interrupts = Interrupts::catch()?;
        let engine = args.tools.start(builder).await?;
        let status = tokio::select! {
            served = serve(&engine) => served.map(|()| 0),
            status = interrupts.next() => Ok(status),
        };
        engine.shutdown().await;
        Ok(status?.into())
    })
}

/// Answers the client until it hangs up.
async fn serve(engine: &Engine) -> Result<()> {
    let recorder = engine.clone();
    let record = move |request: &Value, cause: &str| {
        if let Some(call) = call_in(request) {
            recorder.refuse_unread(call, &cause);
        }
    };
    let transport = Stdio::new(tokio::io::stdin(), tokio::io::stdout(), record);
    match Server::new(engine.clone()).serve(transport).await {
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
