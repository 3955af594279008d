//! `toolgate install`: puts the hook into a client's settings, or takes it out.

mod settings;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use toolgate_engine::{Setup, visible_lines};

use self::settings::{AFTER, BEFORE, Settings};
use crate::common::{self, Flags};
use crate::hook::Client;

const MORE: &str = "\
Everything else in the file is kept, and running this again changes nothing. The policy and sandbox
flags are passed on to the hook; --workspace says whose settings are edited.

Examples:
  toolgate install claude
  toolgate install codex --user --default allow
  toolgate install claude --remove";

#[derive(clap::Args)]
#[command(after_help = MORE)]
pub struct Args {
    /// The agent to guard
    #[arg(value_enum)]
    client: Client,

    /// Edit your own settings, which hold in every workspace, instead of this workspace's
    #[arg(long)]
    user: bool,

    /// Take the hook out again
    #[arg(long)]
    remove: bool,

    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = common::load(&args.flags.options());
    let path = match &setup {
        Ok(setup) => args.settings_file(setup.workspace(), &setup.sources.places.home),
        // A hook that blocks everything because the setup is broken must still be removable.
        Err(_) if args.remove => {
            let here = std::env::current_dir()?;
            let workspace = args
                .flags
                .workspace
                .as_deref()
                .unwrap_or(toolgate_engine::setup::find_workspace(&here));
            args.settings_file(workspace, &std::env::home_dir().unwrap_or_default())
        }
        Err(_) => return setup.map(|_| ExitCode::FAILURE),
    };
    let name = path.display();
    let mut settings = Settings::read(&path).with_context(|| format!("{name} is left as it is"))?;
    let mut report = Vec::new();
    if args.remove {
        settings.replace_hook(BEFORE, None)?;
        settings.replace_hook(AFTER, None)?;
        report.push(match settings.save()? {
            true => format!("Removed the toolgate hook from {name}."),
            false => format!("{name} has no toolgate hook."),
        });
    } else {
        let setup = setup?;
        // A hook with a policy that does not load would block every call.
        setup.policy()?;
        let [before, after] = handlers(args.client, &setup)?;
        let group = |matcher, handler| Some(json!({"matcher": matcher, "hooks": [handler]}));
        settings.replace_hook(BEFORE, group("*", before))?;
        settings.replace_hook(AFTER, group(args.client.file_tools(), after))?;
        report.push(match settings.save()? {
            true => format!("Added the toolgate hook to {name}."),
            false => format!("The toolgate hook is in {name} already."),
        });
        report.push("\nLeft to do:".to_owned());
        for step in args.left_to_do(&setup, &settings) {
            report.push(format!("  - {step}"));
        }
    }
    writeln!(anstream::stdout(), "{}", visible_lines(&report.join("\n")))?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn settings_file(&self, workspace: &Path, home: &Path) -> PathBuf {
        let folder = match self.user {
            true => self.client.user_folder(home),
            false => workspace.join(self.client.folder_name()),
        };
        folder.join(match self.client {
            Client::Claude => "settings.json",
            Client::Codex => "hooks.json",
        })
    }

    fn left_to_do(&self, setup: &Setup, settings: &Settings) -> Vec<&'static str> {
        let (claude, codex) = (self.client == Client::Claude, self.client == Client::Codex);
        let has_own_policy = setup
            .sources
            .layers
            .iter()
            .any(|layer| layer.path.is_some());
        let steps = [
            (claude, "Start Claude Code again; `/hooks` lists the hook."),
            (
                claude && !self.user,
                "Start it in the workspace's top folder: elsewhere it does not read this file, and is NOT guarded. `--user` holds everywhere.",
            ),
            (
                codex,
                "Start Codex, open `/hooks` and trust the hook. Until then Codex skips it, and NOTHING is guarded.",
            ),
            (
                codex,
                "Set sandbox_mode = \"danger-full-access\" in the config.toml beside that file, once the hook is trusted. toolgate's sandbox takes its place, and cannot start inside it.",
            ),
            (
                settings.is_on("/disableAllHooks"),
                "Remove `disableAllHooks` from that file. Until then NOTHING is guarded.",
            ),
            (
                settings.is_on("/sandbox/enabled"),
                "Turn off `sandbox.enabled`. toolgate's sandbox takes its place, and cannot start inside it.",
            ),
            (
                settings.has_other_hooks(),
                "Make sure that no other PreToolUse hook there rewrites commands: its rewrite could replace the sandbox. Move such a hook to toolgate's config.toml.",
            ),
            (
                !has_own_policy,
                "Run `toolgate init` to write a policy. Without one, only reading needs no approval.",
            ),
            (
                setup.has_untrusted_policy(),
                "Read .toolgate/policy and run `toolgate trust`. Until then it can only tighten.",
            ),
            (
                !self.user,
                "If you commit the file: the hook names toolgate by its path here, and blocks every call where that path is missing.",
            ),
        ];
        steps
            .into_iter()
            .filter_map(|(applies, step)| applies.then_some(step))
            .collect()
    }
}

/// The entries that call this very program, before a call and after one.
/// A bare name could be taken by a file in the workspace.
fn handlers(client: Client, setup: &Setup) -> Result<[Value; 2]> {
    let text = |path: &Path| {
        path.to_str()
            .map(String::from)
            .with_context(|| format!("{} is not UTF-8", path.display()))
    };
    let program = text(&std::env::current_exe()?)?;
    let options = &setup.options;
    let mut args = vec!["hook".to_owned()];
    let mut pass = |flag: &str, value: Option<String>| {
        args.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value]))
    };
    pass(
        "--client",
        (client == Client::Codex).then(|| "codex".to_owned()),
    );
    pass("--policy", options.policy.as_deref().map(text).transpose()?);
    pass("--audit", options.audit.as_deref().map(text).transpose()?);
    pass("--default", options.default.map(|it| it.to_string()));
    pass("--tier", options.tier.map(|tier| tier.to_string()));
    args.extend(options.read_only.then(|| "--read-only".to_owned()));

    Ok(match client {
        Client::Claude => [
            json!({"type": "command", "command": program, "args": args, "onFailure": "block"}),
            json!({"type": "command", "command": program, "args": args}),
        ],
        Client::Codex => {
            let line = shlex::try_join([&program].into_iter().chain(&args).map(String::as_str))?;
            // Releases that do not know `onFailure` still block on this status.
            [
                json!({"type": "command", "command": format!("{line} || exit 2"), "onFailure": "block"}),
                json!({"type": "command", "command": line}),
            ]
        }
    })
}
