//! Lets ssh log in to a granted host with keys that it never sees.
//!
//! The wrapper names a host. toolgate works out from the user's configuration where that is and
//! which host keys are known for it, and gives the command's ssh a configuration of its own: an
//! address that leads there, and an `agent` that signs logins to those host keys alone.

mod agent;
mod binding;
mod config;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};
use ssh_key::{Algorithm, PublicKey};
use toolgate_policy::{Host, HostPattern};

use self::config::Settings;
use super::environment::publish;
use crate::Sandbox;

/// A host that a call may log in to.
#[derive(PartialEq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
    /// The call's `ssh` grants, plus the real host if a grant names its alias.
    pub granted: Vec<HostPattern>,
    user: String,
    host_keys: Vec<PublicKey>,
    key_files: Vec<PathBuf>,
    /// `IdentitiesOnly`: whether the agent's other keys are left untried.
    only_key_files: bool,
    agent: Option<PathBuf>,
}

impl Destination {
    /// Where `ssh -p PORT -i ~/.ssh/KEY NAME` leads, or `None` if no `ssh` grant covers that.
    pub async fn find(
        sandbox: &Sandbox,
        name: &str,
        port: Option<u16>,
        key: &str,
    ) -> io::Result<Option<Self>> {
        // The name is passed to `ssh -G` outside the sandbox, which may expand it into a shell command or resolve it.
        let is_plain = |text: &str| {
            let is_safe = |it: char| it.is_ascii_alphanumeric() || "._-:".contains(it);
            text.starts_with(|it: char| it.is_ascii_alphanumeric() || it == ':')
                && text.chars().all(is_safe)
        };
        let mut granted = sandbox.grant().ssh.clone();
        let Some(alias) = Host::parse(name).filter(|_| is_plain(name) && !granted.is_empty())
        else {
            return Ok(None);
        };
        let may_be_granted = HostPattern::parse(&alias.to_string())
            .is_ok_and(|any_port| granted.iter().any(|pattern| pattern.overlaps(&any_port)));
        let aliases = config::aliases(sandbox)?;
        if !may_be_granted && !aliases.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            return Ok(None);
        }

        let settings = Settings::of(sandbox, name, port).await?;
        let host = Host::parse(settings.one("hostname"));
        let Some((host, real_port)) = host.zip(settings.one("port").parse().ok()) else {
            return Ok(None);
        };
        if granted.iter().any(|it| it.names(&alias, real_port)) {
            granted.extend(HostPattern::parse(&format!("{host}:{real_port}")));
        }
        if !granted.iter().any(|it| it.covers(&host, real_port)) {
            return Ok(None);
        }
        let named = is_plain(key).then(|| sandbox.grant().places.home.join(".ssh").join(key));
        Ok(Some(Self {
            host,
            port: real_port,
            granted,
            user: settings.one("user").to_owned(),
            host_keys: settings.host_keys(real_port).await?,
            key_files: [Vec::from_iter(named), settings.paths("identityfile")].concat(),
            only_key_files: settings.one("identitiesonly") == "yes",
            agent: settings.agent(),
        }))
    }

    /// Writes the configuration for a command's ssh, and returns its path.
    pub fn configure(
        &self,
        sandbox: &Sandbox,
        address: IpAddr,
        agent: &Path,
    ) -> io::Result<PathBuf> {
        let write = |text: String| {
            let name = format!("ssh-{}", hex::encode(Sha256::digest(&text)));
            publish(sandbox, &name, |path| fs::write(path, text))
        };
        let known = self
            .host_keys
            .iter()
            .filter_map(|key| Some(format!("* {}\n", key.to_openssh().ok()?)));
        // Pin the algorithms, or ssh may negotiate a host key or a certificate that the agent cannot verify.
        let algorithms = self.host_keys.iter().map(|key| match key.algorithm() {
            Algorithm::Rsa { .. } => "rsa-sha2-512,rsa-sha2-256".to_owned(),
            other => other.to_string(),
        });
        write(format!(
            "HostName {address}\nUser \"{}\"\nHostKeyAlias {}\nHostKeyAlgorithms {}\nUserKnownHostsFile \"{}\"\n\
             IdentityAgent {}\nIdentityFile none\nGlobalKnownHostsFile none\nStrictHostKeyChecking yes\n\
             UpdateHostKeys no\nCheckHostIP no\nBatchMode yes\n",
            self.user,
            self.host,
            algorithms.collect::<Vec<_>>().join(","),
            write(known.collect())?.display(),
            agent.display(),
        ))
    }
}
