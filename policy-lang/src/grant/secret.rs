//! `secret`: a credential that commands use without holding it.

use std::fmt;

use super::PathPattern;
use crate::{Host, HostPattern, quote_string};

/// One `secret NAME from SOURCE for HOST, …`. Displays as a policy writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// The variable that holds its dummy, and its key in an env file.
    pub name: String,
    /// Where its value is.
    pub source: SecretSource,
    /// The hosts that are sent the value.
    pub hosts: Vec<HostPattern>,
}

/// Where a secret's value is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    /// In toolgate's own environment.
    Variable,
    /// In an env file, or a file of logins. The pattern has no wildcard.
    File(PathPattern),
    /// With git: in a remote's URL, or a credential helper.
    Git,
}

impl Secret {
    /// Whether this endpoint may be sent the value.
    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|own| own.covers(host, port))
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "secret {}", quote_string(&self.name))?;
        match &self.source {
            SecretSource::Variable => {}
            SecretSource::File(path) => write!(f, " from {}", quote_string(&path.to_string()))?,
            SecretSource::Git => f.write_str(" from \"git\"")?,
        }
        let hosts: Vec<_> = self
            .hosts
            .iter()
            .map(|host| format!("\"{host}\""))
            .collect();
        write!(f, " for {}", hosts.join(", "))
    }
}
