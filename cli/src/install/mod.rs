//! `toolgate install`: puts the hook into a client's settings, or takes it out.

mod asks;
pub mod entries;
mod json;
mod settings;

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use toolgate_engine::setup::{find_workspace, replace_file};
use toolgate_engine::{Judge, Options, Setup, visible_lines};
use toolgate_policy::grant::resolve;

use self::entries::{Entry, HookCommand};
use self::settings::Settings;
use crate::common::{self, Flags};
use crate::hook::{self, Client, hook_flags, text_of};

const MORE: &str = "\
Everything else in the file is kept, and running this again changes nothing. The policy and sandbox
flags are passed on to the hook; --workspace says whose settings are edited.

Examples:
  toolgate install claude
  toolgate install codex --user --default allow
  toolgate install gemini --remove";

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

/// A file that gets the hook.
struct Target {
    path: PathBuf,
    /// For an entry among the user's settings that stands for one workspace: that workspace.
    below: Option<String>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let options = args.flags.options();
    let setup = match common::load(&options) {
        // A hook that blocks everything because the setup is broken must still be removable.
        Err(_) if args.remove => None,
        setup => Some(setup?),
    };
    let (workspace, home) = match &setup {
        Some(setup) => (
            setup.workspace().to_owned(),
            setup.sources.places.home.clone(),
        ),
        None => {
            let here = std::env::current_dir()?;
            let workspace = options
                .workspace
                .as_deref()
                .unwrap_or(find_workspace(&here));
            (
                resolve(&here.join(workspace)),
                std::env::home_dir().unwrap_or_default(),
            )
        }
    };
    let setup = setup.filter(|_| !args.remove);
    let mut asks = Vec::new();
    if let Some(setup) = &setup {
        // A hook with a policy that does not load would block every call.
        let judge = Judge::new(setup)?;
        if args.client == Client::Claude {
            asks = asks::rules(&judge, args.user)?;
        }
    }
    let options = setup.as_ref().map_or(&options, |it| &it.options);

    // Every file is read, and its new text made, before any is written.
    let (mut edits, mut steps) = (Vec::new(), Vec::new());
    for target in args.targets(&workspace, &home)? {
        let name = target.path.display();
        let edited = args.edit(&target, options, &asks, &mut steps);
        edits.push((
            edited.with_context(|| format!("{name} is left as it is"))?,
            target,
        ));
    }
    let mut report = Vec::new();
    for (text, Target { path, below }) in edits {
        let name = path.display();
        let scope = below.map_or("", |_| ", for this workspace's subfolders");
        report.push(match (&text, args.remove) {
            (Some(_), false) => format!("Added the toolgate hook to {name}{scope}."),
            (None, false) => format!("The toolgate hook is in {name} already."),
            (Some(_), true) => format!("Removed the toolgate hook from {name}."),
            (None, true) if !report.is_empty() => continue,
            (None, true) => format!("{name} has no toolgate hook."),
        });
        if let Some(text) = text {
            save(&path, &text, &workspace).with_context(|| format!("cannot write {name}"))?;
        }
    }
    if let Some(setup) = &setup {
        hook::dropped::forget(args.client, setup)?;
        report.push("\nLeft to do:".to_owned());
        report.extend(
            args.left_to_do(setup)
                .chain(steps)
                .map(|step| format!("  - {step}")),
        );
    }
    writeln!(anstream::stdout(), "{}", visible_lines(&report.join("\n")))?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn targets(&self, workspace: &Path, home: &Path) -> Result<Vec<Target>> {
        let file = match self.client {
            Client::Claude | Client::Gemini => "settings.json",
            Client::Codex => "hooks.json",
            Client::Opencode => "plugins/toolgate.js",
            Client::Copilot => "hooks/toolgate.json",
        };
        let target = |path| Target { path, below: None };
        let users = self.client.user_folder(home).join(file);
        let folder = workspace.join(self.client.folder_name());
        if self.user || folder.join(file) == users {
            return Ok(vec![target(users)]);
        }
        let mut targets = vec![target(folder.join(file))];
        // Started in a subfolder, these two do not read that file. Claude Code does read the local
        // settings at the top of a git repository, and both always read the user's.
        let is_repository = workspace.join(".git").exists();
        if self.client == Client::Claude && (is_repository || self.remove) {
            targets.push(target(folder.join("settings.local.json")));
        }
        if self.client == Client::Gemini
            || (self.client == Client::Claude && (!is_repository || self.remove))
        {
            targets.push(Target {
                path: users,
                below: Some(text_of(workspace)?),
            });
        }
        Ok(targets)
    }

    /// The new text of a file, if that differs; no text stands for no file. Adds to `steps` what in
    /// it gets in the hook's way.
    fn edit(
        &self,
        target: &Target,
        options: &Options,
        asks: &[String],
        steps: &mut Vec<String>,
    ) -> Result<Option<String>> {
        let old = common::read_settings(&target.path)?.unwrap_or_default();
        // Whatever is wrong with a file that has no entry, it need not stop the others' removal.
        let has = |word: &str| old.windows(word.len()).any(|it| it == word.as_bytes());
        if self.remove && !has("hook") && !has("toolgate") {
            return Ok(None);
        }
        let old = String::from_utf8(old).context("it is not UTF-8; save it in that encoding")?;
        let command = HookCommand::new(hook_flags(options, target.below.as_deref())?)?;
        let entry = command.entry(self.client)?;
        // A checkout can bring a link to any file of the user's. Only existing settings are added to through one.
        let is_projects = !self.user && target.below.is_none();
        let would_replace = matches!(entry, Entry::File(_)) || !target.path.exists();
        if is_projects && !self.remove && target.path.is_symlink() && would_replace {
            anyhow::bail!(
                "it is a symlink, and what it leads to would be written; remove the link"
            );
        }
        let groups = match entry {
            Entry::Groups(groups) => groups,
            Entry::File(text) => {
                let text = if self.remove { String::new() } else { text };
                return Ok(Some(text).filter(|text| *text != old));
            }
        };
        let (mut settings, mut is_changed) = (Settings::parse(&old, self.client)?, false);
        for (event, group) in groups.iter().chain(&command.before_prompt(self.client)) {
            let group = Some(group).filter(|_| !self.remove);
            is_changed |= settings.set_hook(event, target.below.as_deref(), group)?;
        }
        is_changed |= settings.set_asks(target.below.as_deref(), asks)?;
        let [(before, _), _] = groups;
        let name = target.path.display();
        if settings.get("/disableAllHooks") == true || settings.get("/hooksConfig/enabled") == false
        {
            steps.push(format!(
                "Turn hooks back on in {name}. Until then NOTHING is guarded."
            ));
        }
        if settings.get("/sandbox/enabled") == true || settings.get("/tools/sandbox") == true {
            steps.push(format!("Turn off the sandbox in {name}. toolgate's takes its place, and cannot start inside it."));
        }
        if settings.has_other_hooks(before) {
            steps.push(format!(
                "Make sure that no other {before} hook in {name} rewrites commands: its rewrite could replace the sandbox. Move such a hook to toolgate's config.toml."
            ));
        }
        if is_changed && settings.is_blank() && !target.path.is_symlink() {
            return Ok(Some(String::new()));
        }
        Ok(Some(settings.text()).filter(|text| is_changed || (!self.remove && *text != old)))
    }

    fn left_to_do(&self, setup: &Setup) -> impl Iterator<Item = String> {
        let own: &[&str] = match self.client {
            Client::Claude => &[
                "Start Claude Code again; `/hooks` lists the hook.",
                "Do not let it bypass permissions: it could then look into files outside the workspace before the hook runs. `\"disableBypassPermissionsMode\": \"disable\"` under `permissions` makes sure.",
            ],
            Client::Codex => &[
                "Start Codex, open `/hooks` and trust the hook. Until then Codex skips it, and NOTHING is guarded.",
                "Set sandbox_mode = \"danger-full-access\" in the config.toml beside that file, once the hook is trusted. toolgate's sandbox takes its place, and cannot start inside it.",
            ],
            Client::Gemini => &[
                "Start Gemini CLI again, and trust the folder. In one that is not trusted it skips hooks, and NOTHING is guarded.",
                "When it first asks about a `toolgate` command, allow those for the session. What toolgate wants asked is still asked.",
            ],
            Client::Opencode => {
                &["Start opencode again. With `--pure` it skips plugins, and NOTHING is guarded."]
            }
            Client::Copilot if self.user => &["Start Copilot CLI again; `/env` lists the hook."],
            Client::Copilot => &[
                "Start Copilot CLI again, and trust the folder. Until then it skips the hook, and NOTHING is guarded.",
            ],
        };
        let has_own_policy = setup
            .sources
            .layers
            .iter()
            .any(|layer| layer.path.is_some());
        let needs_repository = matches!(self.client, Client::Codex | Client::Copilot);
        let steps = [
            (
                needs_repository && !self.user && !setup.workspace().join(".git").exists(),
                "Install with `--user` too. This is not the top of a git repository, so elsewhere in it the agent does not find that file, and is NOT guarded.",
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
        let steps = steps
            .into_iter()
            .filter_map(|(applies, step)| applies.then_some(step));
        let unreadable =
            hook::rules::load(self.client, setup.workspace(), &[], Some(&[]), setup).err();
        let unreadable = unreadable
            .map(|error| format!("Until this is mended, every call is blocked: {error:#}"));
        own.iter()
            .copied()
            .chain(steps)
            .map(String::from)
            .chain(unreadable)
    }
}

/// Replaces a file in one step. A link into someone's dotfiles stays a link. With no text the file
/// is removed, and so are the folders in the workspace that held nothing else.
fn save(path: &Path, text: &str, workspace: &Path) -> std::io::Result<()> {
    if text.is_empty() {
        fs::remove_file(path)?;
        let is_inside = |folder: &&Path| folder.starts_with(workspace) && *folder != workspace;
        let mut folders = path.ancestors().skip(1).take_while(is_inside);
        // The first that is not empty ends it.
        let _ = folders.try_for_each(fs::remove_dir);
        return Ok(());
    }
    let path = resolve(path);
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    let mode = path.metadata().map_or(0o644, |old| old.mode());
    replace_file(&path, text.as_bytes(), mode)
}
