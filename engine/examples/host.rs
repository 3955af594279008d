//! A host with a policy, an approver and a tool of its own: `cargo run -p toolgate-engine --example host`.

use std::fs::File;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use serde_json::json;
use toolgate_engine::{
    About, Approval, ApprovalRequest, Approver, Engine, Options, Output, Permit, Setup, Tool,
    ToolError, ToolUse, visible,
};

const POLICY: &str = r#"
use readonly
allow plugin__count_lines in readonly
deny Bash "rm *" because "this host keeps everything"
"#;

struct CountLines;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    /// The file to count.
    file: String,
}

impl Tool for CountLines {
    type Input = Input;

    fn about(&self) -> About {
        About::new("plugin__count_lines", "Counts the lines of a file.").read_only()
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        // Opened through the sandbox, the file is under the same policy as it is for `cat`.
        let path = permit.cwd().join(&input.file);
        let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK;
        let file = permit
            .walls()
            .open(path.as_path().into(), flags, Mode::empty())?;
        let lines = io::read_to_string(File::from(file))?.lines().count();
        Ok(Output::text(format!("{lines} lines")))
    }
}

/// A real host would ask its user.
struct Agreeable;

impl Approver for Agreeable {
    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> BoxFuture<'a, io::Result<Approval>> {
        println!("  approving: {}", visible(&request.reason));
        Box::pin(async { Ok(Approval::Once) })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scratch = tempfile::tempdir()?;
    std::fs::write(scratch.path().join("host.policy"), POLICY)?;
    std::fs::write(scratch.path().join(".env"), "KEY=dummy\n")?;
    let setup = Setup::load(&Options {
        cwd: Some(scratch.path().into()),
        workspace: Some(".".into()),
        policy: Some("host.policy".into()),
        audit: Some("audit.jsonl".into()),
        ..Options::default()
    })?;
    let engine = Engine::builder(setup)
        .tool(CountLines)
        .approver(Arc::new(Agreeable))
        .build()?;

    for (tool, input) in [
        ("Bash", json!({"command": "seq 3 > numbers"})),
        ("plugin__count_lines", json!({"file": "numbers"})),
        ("plugin__count_lines", json!({"file": ".env"})),
        ("Bash", json!({"command": "rm numbers"})),
    ] {
        println!("{tool} {input}");
        let result = engine.call(ToolUse::new("1", tool, input)).await;
        println!(
            "  {}: {}",
            result.meta.decision,
            visible(&result.content.text())
        );
    }
    engine.shutdown().await;
    Ok(())
}
