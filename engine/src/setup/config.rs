//! `config.toml`: the settings that are not permissions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toolgate_policy::Places;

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
    /// The `[model]` table.
    pub model: super::ModelSettings,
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
        Ok(config)
    }

    /// Takes in a layer that ranks lower. Lists add up; where both set a value, this one's stays.
    pub(super) fn absorb(&mut self, lower: Self) {
        let Self {
            audit,
            model,
            hooks,
            mcp_servers,
        } = lower;
        self.audit = std::mem::take(&mut self.audit).or(audit);
        self.model = std::mem::take(&mut self.model).or(model);
        self.hooks.extend(hooks);
        for (name, server) in mcp_servers {
            self.mcp_servers.entry(name).or_insert(server);
        }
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
