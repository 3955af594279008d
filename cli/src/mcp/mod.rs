//! `toolgate mcp`: the engine's tools, for any MCP client, over standard input and output.

mod call;
mod forms;
mod server;

use std::process::ExitCode;

use anyhow::Result;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;
use toolgate_engine::Engine;

use self::server::Server;
use crate::common::{Flags, Interrupts, ToolFlags, block_on};

const MAX_MESSAGE_BYTES: usize = 64 << 20;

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
    let transport = AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout());
    let transport = transport.with_max_line_length(MAX_MESSAGE_BYTES);
    match Server::new(engine.clone()).serve(transport).await {
        Ok(service) => drop(service.waiting().await?),
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
