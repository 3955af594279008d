//! `config.toml`: the settings that are not permissions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toolgate_policy::Places;
use toolgate_sandboxes::journal::JournalSettings;

use super::SetupError;
use super::hooks::Hook;
use super::servers::{ServerName, ServerSettings};
use crate::audit;

/// The name of the settings file in each of the three folders.
pub const CONFIG_FILE: &str = "config.toml";

/// The settings of all layers together.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The `[audit]` table.
    pub audit: audit::Settings,
    /// The `[journal]` table.
    pub journal: JournalSettings,
    /// The `[model]` table.
    pub model: super::ModelSettings,
    /// The `[remote]` table.
    pub remote: super::RemoteSettings,
    /// The `[[hooks]]` tables.
    pub hooks: Vec<Hook>,
    /// The `[mcp_servers.NAME]` tables.
    pub mcp_servers: BTreeMap<ServerName, ServerSettings>,
}

impl Config {
    /// Reads the text of the file at `path`.
    pub(super) fn parse(text: &str, path: &Path, places: &Places) -> Result<Self, SetupError> {
        let mut config: Self = toml::from_str(text).map_err(|source| SetupError::Config {
            path: path.to_owned(),
            source: Box::new(source),
        })?;
        let folder = path.parent().unwrap_or(path);
        config.audit.anchor(folder, &places.home);
        config.remote.anchor(folder, places);
        Ok(config)
    }

    /// Takes in a layer that ranks lower. Lists add up; where both set a value, this one's stays.
    pub(super) fn absorb(&mut self, lower: Self) {
        let Self {
            audit,
            journal,
            model,
            remote,
            hooks,
            mcp_servers,
        } = lower;
        self.audit = std::mem::take(&mut self.audit).or(audit);
        self.journal = std::mem::take(&mut self.journal).or(journal);
        self.model = std::mem::take(&mut self.model).or(model);
        self.remote = std::mem::take(&mut self.remote).or(remote);
        self.hooks.extend(hooks);
        for (name, server) in mcp_servers {
            self.mcp_servers.entry(name).or_insert(server);
        }
    }

    /// These settings, marked as the administrator's.
    pub(super) fn into_managed(mut self) -> Self {
        self.hooks
            .iter_mut()
            .for_each(|hook| hook.is_managed = true);
        self.mcp_servers
            .values_mut()
            .for_each(|server| server.is_managed = true);
        self
    }

    /// What these settings start or redirect, a line each.
    pub(super) fn effects(&self) -> Vec<String> {
        let hooks = self
            .hooks
            .iter()
            .map(|it| format!("runs a hook, with no sandbox: {it}"));
        let servers = self.mcp_servers.iter().map(|(name, it)| {
            let (sandbox, command, args) = (&it.sandbox, &it.command, it.args.join(" "));
            match &it.url {
                Some(url) => format!("reaches the MCP server {name} from `{sandbox}`: {url}"),
                None => format!("starts the MCP server {name} in `{sandbox}`: {command} {args}"),
            }
        });
        let log = self.audit.path.iter();
        let log = log.map(|path| format!("writes the log to {}", path.display()));
        hooks.chain(servers).chain(log).collect()
    }

    /// The files that toolgate would run, unasked, because these settings name them.
    pub(super) fn programs(&self, places: &Places) -> Vec<PathBuf> {
        let hooks = self.hooks.iter().flat_map(|hook| hook.code(places));
        let servers = self.mcp_servers.values();
        hooks
            .chain(servers.flat_map(|server| server.code(places)))
            .collect()
    }
}
