//! What a warm call to a small plugin costs: `cargo bench -p toolgate-sandboxes --bench plugin`.
//!
//! Each call makes fresh sandbox and a fresh store. A bare `true` is timed in the same run, so that
//! machines can be compared by the ratio.

use std::error::Error;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use toolgate_policy::grant::Base;
use toolgate_policy::{Grant, Places};
use toolgate_sandboxes::net::Network;
use toolgate_sandboxes::wasi::{End, Program};
use toolgate_sandboxes::{SandboxSession, SessionOptions};

const COMPONENT: &[u8] = include_bytes!("../../fixtures/plugins/probe/probe.wasm");
const MODULE: &[u8] = include_bytes!("../../fixtures/plugins/word_count/word_count.wasm");

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let root = tempfile::tempdir()?;
    let root = root.path().canonicalize()?;
    let places = Places {
        workspace: root.join("work"),
        home: root.join("home"),
    };
    std::fs::create_dir(&places.workspace)?;
    std::fs::write(places.workspace.join("a.txt"), "hello world\n")?;
    let sandboxes = SandboxSession::new(SessionOptions {
        places: places.clone(),
        state_dir: root.join("state"),
        cache_dir: root.join("cache"),
        env: Vec::new(),
    });
    let grant = Arc::new(Grant::builtin(
        Base::Readonly,
        places.into(),
        Arc::default(),
    ));

    let process = median(200, async || Ok(Command::new("true").status()?.success())).await?;
    println!("{:<30} {process:>8.1?}", "a bare process");
    for (label, module, input) in [
        ("component, no files", COMPONENT, r#"{"do":""}"#),
        (
            "component, reads a file",
            COMPONENT,
            r#"{"do":"read a.txt"}"#,
        ),
        ("preview 1, reads a file", MODULE, r#"{"file":"a.txt"}"#),
    ] {
        let program = Program::compile(module)?;
        let call = median(5000, async || {
            let network = Network::new(sandboxes.sandbox(Arc::clone(&grant)), None);
            Ok(program.run(Vec::new(), input.into(), network).await.end == End::Exited(0))
        });
        let call = call.await?;
        let ratio = call.div_duration_f64(process);
        println!("{label:<30} {call:>8.1?}  {ratio:.2} of a process");
    }
    Ok(())
}

async fn median(runs: usize, succeeds: impl AsyncFn() -> Result<bool>) -> Result<Duration> {
    let mut times = Vec::with_capacity(runs);
    for _ in 0..runs {
        let start = Instant::now();
        if !succeeds().await? {
            return Err("a call failed".into());
        }
        times.push(start.elapsed());
    }
    Ok(*times.select_nth_unstable(runs / 2).1)
}
