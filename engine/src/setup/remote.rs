//! The `[remote]` table of `config.toml`: what paired devices may do, and who is notified.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::audit::Kind;
use crate::text::web_url;

const DEFAULT_TIMEOUT_SECONDS: u32 = 600;

/// The `[remote]` table. What any layer forbids is forbidden.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RemoteSettings {
    enabled: Option<bool>,
    escapes: Option<bool>,
    grants: Option<bool>,
    held_changes: Option<bool>,
    timeout: Option<NonZeroU32>,
    /// Where a device may start a task.
    pub workspaces: Vec<PathBuf>,
    /// An ntfy topic that is notified.
    pub ntfy: Option<WebAddress>,
    /// An address that is sent each notification as JSON.
    pub webhook: Option<WebAddress>,
    /// Web Push services besides those of the common browsers.
    pub push_services: Vec<WebAddress>,
}

/// An `http` or `https` address. It may hold a credential, so it is never shown.
#[derive(Clone)]
pub struct WebAddress(pub Url);

impl std::fmt::Debug for WebAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WebAddress").finish_non_exhaustive()
    }
}

impl<'de> Deserialize<'de> for WebAddress {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let url = web_url(&String::deserialize(field)?).map(Self);
        url.ok_or_else(|| de::Error::custom("expected an address that starts with https://"))
    }
}

/// A `[remote]` setting forbids the action. Holds the setting's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("config.toml forbids that through remote control, with `{0} = false` under `[remote]`")]
pub struct RemoteForbidden(&'static str);

impl RemoteSettings {
    /// Fails if there may be no remote control at all.
    pub fn check_enabled(&self) -> Result<(), RemoteForbidden> {
        check("enabled", self.enabled)
    }

    /// Fails if a device may not say yes to this kind of request.
    pub fn check_approval(&self, kind: Kind) -> Result<(), RemoteForbidden> {
        self.check_enabled()?;
        match kind {
            Kind::Call => Ok(()),
            Kind::Grant => check("grants", self.grants),
            Kind::Unsandboxed => check("escapes", self.escapes),
            Kind::Change => check("held_changes", self.held_changes),
        }
    }

    /// How long `--approver remote` waits for an answer.
    pub fn timeout(&self) -> Duration {
        let seconds = self.timeout.map_or(DEFAULT_TIMEOUT_SECONDS, u32::from);
        Duration::from_secs(seconds.into())
    }

    /// These settings, with those of a `lower` layer added.
    pub(super) fn or(self, lower: Self) -> Self {
        // `false` sorts before `true`, so a prohibition in either layer wins.
        let both = |a: Option<bool>, b: Option<bool>| a.into_iter().chain(b).min();
        Self {
            enabled: both(self.enabled, lower.enabled),
            escapes: both(self.escapes, lower.escapes),
            grants: both(self.grants, lower.grants),
            held_changes: both(self.held_changes, lower.held_changes),
            timeout: self.timeout.or(lower.timeout),
            workspaces: [self.workspaces, lower.workspaces].concat(),
            ntfy: self.ntfy.or(lower.ntfy),
            webhook: self.webhook.or(lower.webhook),
            push_services: [self.push_services, lower.push_services].concat(),
        }
    }
}

fn check(name: &'static str, setting: Option<bool>) -> Result<(), RemoteForbidden> {
    match setting {
        Some(false) => Err(RemoteForbidden(name)),
        _ => Ok(()),
    }
}
