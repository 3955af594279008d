//! What the commands share: the common flags, exit statuses, the runtime and signals.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde_json::Value;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use toolgate_engine::system::{if_present, read_bounded};
use toolgate_engine::{Builder, Decision, Engine, Options, Setup, Tier};
use toolgate_sandboxes::lock;

use crate::style;

/// The statuses that toolgate itself exits with.
pub mod exit {
    pub const TIMED_OUT: u8 = 124;
    pub const FAILED: u8 = 125;
    pub const DENIED: u8 = 126;
    /// A shell's way of saying that a signal ended a program: this, plus the signal's number.
    pub const SIGNALLED: u8 = 128;
    pub const INTERRUPTED: u8 = SIGNALLED + 2;
    pub const BROKEN_PIPE: u8 = SIGNALLED + 13;
}

// The flags of every command that applies a policy.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Policy and sandbox")]
pub struct Flags {
    /// Use this policy in place of all but the managed one
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,

    /// The workspace [default: the nearest folder upward with .toolgate, else the git root, else here]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,

    /// The audit log [default: $XDG_STATE_HOME/toolgate/audit.jsonl]
    #[arg(long, value_name = "FILE")]
    pub audit: Option<PathBuf>,

    /// The verdict on calls that no rule matches
    #[arg(long, value_name = "VERDICT", value_parser = one_of::<Decision>(&["allow", "try", "ask", "deny"]))]
    pub default: Option<Decision>,

    /// Run everything in the readonly sandbox, and deny what needs more
    #[arg(long)]
    pub read_only: bool,

    /// How commands are confined [default: the best that the kernel has]
    #[arg(long, value_parser = one_of::<Tier>(&["landlock", "seccomp"]))]
    pub tier: Option<Tier>,
}

/// Parses a flag's value by the names that its type has in JSON.
pub fn one_of<T>(names: impl Into<PossibleValuesParser>) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    names
        .into()
        .try_map(|name| T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(name)))
}

impl Flags {
    pub fn options(&self) -> Options {
        Options {
            policy: self.policy.clone(),
            workspace: self.workspace.clone(),
            audit: self.audit.clone(),
            default: self.default,
            read_only: self.read_only,
            tier: self.tier,
            ..Options::default()
        }
    }

    /// Reads the policy's layers and the settings, and prints any warning.
    pub fn setup(&self) -> Result<Setup> {
        let setup = load(&self.options())?;
        setup.warnings.iter().for_each(|text| style::warning(text));
        Ok(setup)
    }
}

/// [`Setup::load`], with this program protected too: hooks and the daemon run it unconfined.
pub fn load(options: &Options) -> Result<Setup> {
    let mut setup = Setup::load(options)?;
    setup.sources.own.frozen.extend(std::env::current_exe());
    Ok(setup)
}

/// A client's settings file, if there is one.
pub fn read_settings(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_present(read_bounded(path, 16))
}

/// An object without the members that are null.
pub fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| !value.is_null());
    }
    object
}

// The flag of every command that offers tools.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ToolFlags {
    /// Let only these tools exist, such as Read,Grep
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
}

impl ToolFlags {
    /// The chosen tools. Commas or spaces may separate them.
    pub fn names(&self) -> Option<Vec<String>> {
        let names = self.tools.as_ref()?.join(" ");
        Some(names.split_whitespace().map(String::from).collect())
    }

    /// Starts a session with the chosen tools, plugins and MCP servers among them, and has `serve`
    /// use it until that ends or a signal comes. Returns the session, shut down, and the status.
    pub async fn serve(
        &self,
        mut builder: Builder,
        serve: impl AsyncFnOnce(&Engine) -> Result<()>,
    ) -> Result<(Engine, u8)> {
        let mut interrupts = Interrupts::catch()?;
        if let Some(names) = self.names() {
            builder = builder.only_tools(&names);
        }
        let engine = builder.build()?;
        if engine.has_tool("Bash") {
            engine.tier()?;
        }
        for text in engine.add_extensions().await {
            style::warning(&text);
        }
        if let Some(name) = engine.missing_tools().first() {
            bail!("--tools names `{name}`, and there is no such tool");
        }
        let status = tokio::select! {
            served = serve(&engine) => served.map(|()| 0),
            status = interrupts.next() => Ok(status),
        };
        engine.shutdown().await;
        Ok((engine, status?))
    }
}

/// Runs `work` on a runtime with one thread, which starts faster than a pool and hands work over sooner.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.context("the runtime did not start")?;
    let done = runtime.block_on(work);
    // A thread may be stuck writing to a reader that has stopped reading.
    runtime.shutdown_background();
    done
}

/// The signals that ask toolgate to stop. Once this exists they no longer end the process.
pub struct Interrupts([(u8, Signal); 4]);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        let catch = |number: u8| {
            // The runtime cannot see a signal while its thread waits for a file lock, so this cuts that wait short.
            signal_hook::flag::register(number.into(), Arc::clone(&lock::HURRY))?;
            signal(SignalKind::from_raw(number.into())).map(|caught| (number, caught))
        };
        let (hangup, interrupt, quit, terminate) = (1, 2, 3, 15);
        Ok(Self([
            catch(hangup)?,
            catch(interrupt)?,
            catch(quit)?,
            catch(terminate)?,
        ]))
    }

    /// Runs `work` to its end. A signal meanwhile cancels `cancel`, and its status is returned too.
    pub async fn cancelling<T>(
        &mut self,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> (T, Option<u8>) {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            done = &mut work => (done, None),
            status = self.next() => {
                cancel.cancel();
                (work.await, Some(status))
            }
        }
    }

    /// Waits for a signal, and returns the status to exit with. Cancel-safe.
    pub async fn next(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            let came =
                signals.find_map(|(n, signal)| signal.poll_recv(context).is_ready().then_some(*n));
            came.map_or(std::task::Poll::Pending, |number| {
                (exit::SIGNALLED + number).into()
            })
        })
        .await
    }
}

/// Prints what clap has to say. `run` exits with its command's status, so there a mistake in the
/// arguments must not look like one; elsewhere it is the usual 2, which also makes a hook block.
pub fn usage_error(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    let command = std::env::args_os().nth(1).unwrap_or_default();
    match error.use_stderr() {
        false => ExitCode::SUCCESS,
        true if command == "run" || command == "wrap" => exit::FAILED.into(),
        true => 2.into(),
    }
}

/// Prints an error and exits with 1, for commands that run no call. 124 to 126 are kept for how a call ended.
pub fn failing_with_1(status: Result<u8>) -> Result<ExitCode> {
    match status {
        Err(error) if !is_broken_pipe(&error) => {
            style::error(&error);
            Ok(ExitCode::FAILURE)
        }
        other => other.map(ExitCode::from),
    }
}

/// Whether the reader of standard output has gone, which is no reason to complain.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
