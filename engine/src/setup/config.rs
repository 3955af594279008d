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
use crate::text::count;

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
        let Self { audit, remote, .. } = &mut config;
        let paths = audit.path.iter_mut().chain(&mut audit.seal_key);
        for path in paths.chain(&mut remote.workspaces) {
            *path = places.anchor(path, folder);
        }
        Ok(config)
    }

    /// These settings over a layer that ranks `lower`. Lists add up; where both set a value, this one's stays.
    pub(super) fn or(self, lower: Self) -> Self {
        Self {
            audit: self.audit.or(lower.audit),
            journal: self.journal.or(lower.journal),
            model: self.model.or(lower.model),
            remote: self.remote.or(lower.remote),
            hooks: [self.hooks, lower.hooks].concat(),
            mcp_servers: lower
                .mcp_servers
                .into_iter()
                .chain(self.mcp_servers)
                .collect(),
        }
    }

    /// These settings, marked as the administrator's.
    pub(super) fn into_managed(mut self) -> Self {
        let hooks = self.hooks.iter_mut().map(|it| &mut it.is_managed);
        let servers = self.mcp_servers.values_mut().map(|it| &mut it.is_managed);
        hooks
            .chain(servers)
            .for_each(|is_managed| *is_managed = true);
        self
    }

    /// What these settings start, and what they do to the log and the journal, a line each, for `trust`
    /// to show.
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
        let Self { audit, journal, .. } = self;
        let for_all = |bytes| format!("limits all workspaces' journals to {bytes}");
        let records = [
            (audit.path.as_ref()).map(|log| format!("writes the log to {}", log.display())),
            (audit.seal_key.as_ref()).map(|key| format!("seals the log with {}", key.display())),
            (journal.enabled == Some(false)).then(|| "turns the journal off, and so undo".into()),
            (journal.max_bytes).map(|bytes| for_all(count(bytes, "byte"))),
            (journal.max_days).map(|days| format!("keeps changes for {}", count(days, "day"))),
        ];
        let records = records.into_iter().flatten();
        hooks.chain(servers).chain(records).collect()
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
