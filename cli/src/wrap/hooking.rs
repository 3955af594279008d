//! Gives an agent the hook for one run, by flags and variables alone.
//!
//! The agent's own sandbox is turned off, since it cannot be built inside toolgate's. So are
//! updates and telemetry, which would be refused.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use toolgate_engine::audit::digest;
use toolgate_engine::wrap::{Folder, Program};

use crate::hook::rules::{self, parse};
use crate::hook::{Client, HOOKED_VARIABLE, text_of};
use crate::install::entries::{Entry, HookCommand};

/// How long a hook may wait for the approver. Codex runs a call whose hook has timed out.
const CODEX_TIMEOUT_SECONDS: u32 = 2_000_000;

pub fn hook(client: Client, program: &mut Program, folder: &Folder, home: &Path) -> Result<()> {
    let command = HookCommand::new(vec!["--via".to_owned(), text_of(&folder.socket)?])?;
    let write = |name: &str, text: String| -> Result<String> {
        let path = folder.hooks.join(name);
        fs::write(&path, text)?;
        text_of(&path)
    };
    let (mut flags, mut env) = (Vec::new(), vec![(HOOKED_VARIABLE, "1".to_owned())]);
    match (client, command.entry(client)?) {
        (Client::Claude, Entry::Groups(groups)) => {
            let mut settings = take_claudes_settings(&mut program.argv)?;
            add_hooks(&mut settings, groups)?;
            *at(&mut settings, &["disableAllHooks"])? = false.into();
            *at(&mut settings, &["sandbox", "enabled"])? = false.into();
            flags.extend([
                "--settings".to_owned(),
                write("settings.json", settings.to_string())?,
            ]);
            env.push((
                "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
                "1".into(),
            ));
            env.push(("CLAUDE_CODE_TMPDIR", text_of(&folder.temp_dir)?));
            env.push(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()));
        }
        (Client::Codex, Entry::Groups(groups)) => {
            let settings = codex_settings(groups)?;
            flags.extend(settings.into_iter().flat_map(|it| ["-c".to_owned(), it]));
        }
        (Client::Gemini, Entry::Groups(groups)) => {
            let usual = client.user_folder(home);
            let text = rules::read(&usual.join("settings.json"))?.unwrap_or_default();
            let mut settings = parse(&text, "Gemini CLI's settings.json")?;
            add_hooks(&mut settings, groups)?;
            *at(&mut settings, &["general", "enableAutoUpdate"])? = false.into();
            *at(&mut settings, &["general", "enableAutoUpdateNotification"])? = false.into();
            *at(&mut settings, &["privacy", "usageStatisticsEnabled"])? = false.into();
            *at(&mut settings, &["hooksConfig", "enabled"])? = true.into();
            let settings = write("settings.json", settings.to_string())?;
            let own_home = folder.temp_dir.join("home");
            mirror_gemini(&usual, &own_home.join(".gemini"), settings.as_ref())?;
            env.push(("GEMINI_CLI_HOME", text_of(&own_home)?));
            let trusted = "GEMINI_CLI_TRUSTED_FOLDERS_PATH";
            if std::env::var_os(trusted).is_none() {
                env.push((trusted, text_of(&usual.join("trustedFolders.json"))?));
            }
            env.push(("GEMINI_SANDBOX", "false".into()));
        }
        (Client::Opencode, Entry::File(plugin)) => {
            const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
            let mut settings = parse(&std::env::var(VARIABLE).unwrap_or_default(), VARIABLE)?;
            push(
                at(&mut settings, &["plugin"])?,
                write("toolgate.js", plugin)?.into(),
            )?;
            // opencode keeps snapshots in a git repository whose settings the sandbox would refuse.
            // The journal does the same job.
            *at(&mut settings, &["snapshot"])? = false.into();
            env.push((VARIABLE, settings.to_string()));
            env.push(("OPENCODE_DISABLE_AUTOUPDATE", "1".into()));
        }
        (Client::Copilot, Entry::File(hooks)) => {
            write("hooks.json", hooks)?;
            write(
                "plugin.json",
                json!({"name": "toolgate", "hooks": "hooks.json"}).to_string(),
            )?;
            flags.extend(["--plugin-dir".to_owned(), text_of(&folder.hooks)?]);
            env.push(("COPILOT_AUTO_UPDATE", "false".into()));
        }
        _ => bail!(
            "{} has no hook that can be given for one run",
            client.title()
        ),
    }
    program.argv.splice(1..1, flags);
    program.env.extend(
        env.into_iter()
            .map(|(name, value)| (name.to_owned(), value.into())),
    );
    Ok(())
}

/// Takes the user's own `--settings` out of `argv`, since Claude Code heeds only one.
fn take_claudes_settings(argv: &mut Vec<String>) -> Result<Value> {
    let (mut words, mut given) = (std::mem::take(argv).into_iter(), String::new());
    while let Some(word) = words.next() {
        match word.strip_prefix("--settings") {
            Some("") => given = words.next().context("--settings needs a value")?,
            Some(rest) if rest.starts_with('=') => given = rest.replacen('=', "", 1),
            _ if word == "--" => argv.extend([word].into_iter().chain(words.by_ref())),
            _ => argv.push(word),
        }
    }
    if !given.is_empty() && !given.trim_start().starts_with('{') {
        let text = rules::read(given.as_ref())?;
        given = text.with_context(|| format!("there is no file {given}"))?;
    }
    parse(&given, "--settings")
}

/// Gemini CLI takes no settings from a flag. This makes `mirror`, a folder of symlinks to the
/// entries of `usual`, in which `settings.json` leads to `settings`.
fn mirror_gemini(usual: &Path, mirror: &Path, settings: &Path) -> Result<()> {
    fs::create_dir_all(mirror)?;
    for state in ["tmp", "history"] {
        fs::create_dir_all(usual.join(state))?;
    }
    for entry in fs::read_dir(usual)? {
        let name = entry?.file_name();
        if name != "settings.json" {
            symlink(usual.join(&name), mirror.join(&name))?;
        }
    }
    Ok(symlink(settings, mirror.join("settings.json"))?)
}

/// Codex's settings as its `-c` takes them. It runs only hooks whose digest it has been given.
fn codex_settings(groups: [(&str, Value); 2]) -> Result<Vec<String>> {
    let (mut settings, mut trusted) = (Vec::new(), serde_json::Map::new());
    for ((event, mut group), key) in groups.into_iter().zip(["pre_tool_use", "post_tool_use"]) {
        let command = group.pointer("/hooks/0/command").cloned();
        // Codex hashes the hook with every default filled in and the keys sorted, so this must match that form.
        let hooks = json!([{"async": false, "command": command, "timeout": CODEX_TIMEOUT_SECONDS, "type": "command"}]);
        let identity = json!({"event_name": key, "hooks": hooks, "matcher": group.get("matcher")});
        let trust = json!({"trusted_hash": digest(identity.to_string().as_bytes())});
        trusted.insert(format!("/<session-flags>/config.toml:{key}:0:0"), trust);
        *at(&mut group, &["hooks"])? = hooks;
        settings.push(format!("hooks.{event}={}", toml::Value::try_from([group])?));
    }
    settings.push(format!("hooks.state={}", toml::Value::try_from(trusted)?));
    let fixed = [
        "features.hooks=true",
        "sandbox_mode=\"danger-full-access\"",
        "check_for_update_on_startup=false",
        "analytics.enabled=false",
    ];
    settings.extend(fixed.map(String::from));
    Ok(settings)
}

fn add_hooks(settings: &mut Value, groups: [(&str, Value); 2]) -> Result<()> {
    let add = |(event, group)| push(at(settings, &["hooks", event])?, group);
    groups.into_iter().try_for_each(add)
}

/// The setting under these keys, which is made if it is missing.
fn at<'a>(settings: &'a mut Value, keys: &[&str]) -> Result<&'a mut Value> {
    keys.iter().try_fold(settings, |value, key| {
        if value.is_null() {
            *value = json!({});
        }
        let fields = value.as_object_mut();
        let fields = fields.with_context(|| format!("the setting `{key}` must be in an object"))?;
        Ok(fields.entry(*key).or_insert(Value::Null))
    })
}

fn push(list: &mut Value, item: Value) -> Result<()> {
    match list {
        Value::Null => *list = json!([item]),
        Value::Array(items) => items.push(item),
        other => bail!("the setting {other} must be a list"),
    }
    Ok(())
}
