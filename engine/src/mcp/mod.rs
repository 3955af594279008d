//! The tools of the MCP servers that `config.toml` names. Each server runs in a sandbox or is
//! reached from one, and calls to its tools go through the same pipeline as any other call.

mod http;
mod server;
mod stdio;
mod tool;

use std::sync::Arc;

use futures_util::future::join_all;

use self::server::Server;
pub use self::stdio::Stdio;
use self::tool::Remote;
use crate::engine::Engine;
pub use crate::setup::{ServerName, ServerSettings};
use crate::toolbox::Tool;

/// Starts the servers, side by side, and adds their tools. Returns what the user should be told.
pub(crate) async fn add_to(engine: &Engine) -> Vec<String> {
    let setup = engine.setup();
    let servers = setup.config.mcp_servers.iter();
    let wanted = servers.filter(|(name, _)| engine.toolbox.admits_any(&name.prefix()));
    let started = join_all(wanted.map(|(name, settings)| async move {
        let tools = async {
            let server = Arc::new(Server::new(&engine.session, name, settings)?);
            let tools = server.list(&engine.session).await?;
            Ok::<_, String>((server, tools))
        };
        (name, tools.await)
    }));

    let mut warnings = Vec::new();
    for (name, started) in started.await {
        let (server, tools) = match started {
            Ok(started) => started,
            Err(cause) => {
                warnings.push(format!("the MCP server `{name}` is left out: {cause}"));
                continue;
            }
        };
        for tool in tools {
            let server = Arc::clone(&server);
            let tool = Remote { server, tool };
            // Names are sanitized and can collide. A rule for the first tool must not allow the second.
            match tool.about().name {
                taken if engine.has_tool(&taken) => warnings.push(format!(
                    "the MCP server `{name}` has a second tool called {taken}, which is left out"
                )),
                _ => engine.add_tool(tool),
            }
        }
    }
    warnings
}
