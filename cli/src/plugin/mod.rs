//! `toolgate plugin`: making, adding, listing and removing WASI tools.

mod new;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use toolgate_engine::plugins::{Manifest, Store, TOOL_PREFIX};
use toolgate_engine::{Options, Setup, head, visible};

use crate::style::{self, BOLD, DIM};

/// Progress is shown only for a compile that takes longer than this.
const SLOW: Duration = Duration::from_millis(700);
/// `sha256:` and twelve digits.
const SHORT_DIGEST: usize = 19;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a small Rust plugin into a new folder
    New {
        /// The plugin's name, and the folder's
        name: String,
    },
    /// Copy, pin and compile a plugin, replacing any with its name
    Add {
        /// The folder that holds its plugin.toml
        dir: PathBuf,
    },
    /// Show the plugins that have been added, and check their digests
    List,
    /// Remove a plugin
    Remove {
        /// Its name, with or without plugin__
        name: String,
    },
}

pub fn main(command: &Command) -> Result<ExitCode> {
    let out = &mut anstream::stdout();
    match command {
        Command::New { name } => new::run(name, out)?,
        Command::Add { dir } => add(&store()?, dir, out)?,
        Command::List => return list(&store()?, out),
        Command::Remove { name } => remove(&store()?, name, out)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn store() -> Result<Store> {
    Ok(Store::new(&Setup::load(&Options::default())?.dirs.data))
}

fn add(store: &Store, path: &Path, out: &mut impl Write) -> Result<()> {
    let beside_manifest = path.parent().filter(|_| path.ends_with(Manifest::FILE));
    let folder = beside_manifest.unwrap_or(path);
    let plugin = with_progress("compiling the module", || store.add(folder))?;
    let (name, digest) = (plugin.manifest.tool_name(), &plugin.digest);
    writeln!(out, "Added {BOLD}{name}{BOLD:#}, pinned to {digest}")?;
    writeln!(
        out,
        "\nIt has been granted nothing. To allow it what it asks for, put this in a policy:\n"
    )?;
    for line in plugin.manifest.suggested_rule().lines() {
        writeln!(out, "    {line}")?;
    }
    Ok(())
}

/// If `work` is slow, says what it is, and on a terminal counts the seconds.
fn with_progress<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (working, done) = channel::<()>();
    let waits = move |time| done.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if !waits(SLOW) {
                return;
            }
            style::note(&format!("{what}, which is done once…"));
            let spinner = ProgressBar::new_spinner();
            if let Ok(look) = ProgressStyle::with_template("{spinner} {elapsed}") {
                spinner.set_style(look);
            }
            while waits(Duration::from_millis(100)) {
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        let _working = working;
        work()
    })
}

fn list(store: &Store, out: &mut impl Write) -> Result<ExitCode> {
    let plugins = store.list();
    if plugins.is_empty() {
        style::note("no plugins; `toolgate plugin add DIR` adds one");
    }
    let mut status = ExitCode::SUCCESS;
    for plugin in plugins {
        let plugin = match plugin.and_then(|plugin| plugin.module().map(|_| plugin)) {
            Ok(plugin) => plugin,
            Err(error) => {
                style::error(&error.into());
                status = ExitCode::FAILURE;
                continue;
            }
        };
        let manifest = &plugin.manifest;
        let version = manifest.version.as_deref();
        let version = version.map_or(String::new(), |label| format!(" {}", visible(label)));
        let (name, digest) = (manifest.tool_name(), head(&plugin.digest, SHORT_DIGEST));
        writeln!(out, "{BOLD}{name}{BOLD:#}{version}  {DIM}{digest}{DIM:#}")?;
        // The description is not cut, since it could hide instructions for the model at its end.
        for line in manifest.description.trim().lines() {
            writeln!(out, "    {}", visible(line))?;
        }
    }
    Ok(status)
}

fn remove(store: &Store, name: &str, out: &mut impl Write) -> Result<()> {
    let name = name.strip_prefix(TOOL_PREFIX).unwrap_or(name);
    if !store.remove(name)? {
        bail!("there is no plugin `{name}`; `toolgate plugin list` shows those there are");
    }
    Ok(writeln!(out, "Removed {TOOL_PREFIX}{name}")?)
}
