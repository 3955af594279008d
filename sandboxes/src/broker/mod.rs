//! The user's credentials, used on a call's behalf and never handed to it.
//!
//! | Grant | The command has | toolgate keeps |
//! |---|---|---|
//! | `secret` | a dummy | the value, which the proxy gets from [`Broker::credentials`] |
//! | `ssh` | a wrapper around `ssh`, and an agent that signs logins to one host | the keys |
//! | `sign` | a signing program that passes the commit on | the key, and the real program |
//!
//! The programs on the command's side are one script, `helper.sh`. It runs in the sandbox and is
//! trusted with nothing: each request that it makes is judged here as if a command had forged it.

mod environment;
mod logins;
mod outside;
#[cfg(feature = "http")]
mod roots;
mod sign;
mod sources;
#[cfg(feature = "ssh")]
pub mod ssh;

use std::sync::OnceLock;

use tokio::sync::OnceCell;
use toolgate_policy::grant::{Secret, SecretSource};
use toolgate_policy::{Host, HostPattern};

pub use self::logins::{Login, is_localhost};
pub use self::sign::Signer;
use self::sources::Value;
pub use self::sources::{known_values, values_from_git};
use crate::Sandbox;
use crate::secrets::dummy;

/// What one call is lent. Making one costs nothing: each source is read on first use.
pub struct Broker {
    sandbox: Sandbox,
    /// One for each of the grant's secrets.
    values: OnceLock<Vec<Value>>,
    /// The logins of each secret, in the same order. They are loaded by the first request that needs them,
    /// since finding git's can run a credential helper.
    logins: Vec<OnceCell<Result<Vec<Login>, String>>>,
    stand_ins: OnceLock<Vec<(Secret, Vec<u8>)>>,
}

/// A secret's value, for one endpoint. It has no `Debug`, so it cannot be logged.
pub struct Credential<'a> {
    pub secret: &'a Secret,
    pub real: &'a [u8],
    /// The dummy that the command was given.
    pub given: &'a [u8],
    /// Set if the value is a login that tools would have sent unasked, had it not been blanked.
    pub login: Option<&'a Login>,
}

impl Credential<'_> {
    /// What replaces the value in a response: as long as the value, so that no length changes.
    pub fn shown(&self) -> Vec<u8> {
        match self.given.len() == self.real.len() {
            true => self.given.to_vec(),
            false => disguise(&self.secret.name, self.real),
        }
    }
}

/// A dummy that differs even from a value that looks harmless, since the policy has called the value a secret.
pub fn disguise(name: &str, value: &[u8]) -> Vec<u8> {
    Some(dummy(name, value))
        .filter(|shown| shown != value)
        .unwrap_or_else(|| dummy(&format!("{name}_SECRET"), value))
}

impl Broker {
    pub fn new(sandbox: Sandbox) -> Self {
        Self {
            logins: vec![OnceCell::new(); sandbox.grant().secrets.len()],
            sandbox,
            values: OnceLock::new(),
            stand_ins: OnceLock::new(),
        }
    }

    /// Each secret of the grant, and what its source holds.
    fn values(&self) -> impl Iterator<Item = (&Secret, &Value)> {
        let secrets = &self.sandbox.grant().secrets;
        let value = |secret| Value::of(secret, &self.sandbox);
        let read = || secrets.iter().map(value).collect();
        secrets.iter().zip(self.values.get_or_init(read))
    }

    /// The values that a request for `path` at an endpoint may carry, or why one cannot be had.
    /// `site` is the host that the request names.
    pub async fn credentials(
        &self,
        (host, port): (&Host, u16),
        site: &Host,
        path: &str,
    ) -> Result<Vec<Credential<'_>>, String> {
        let mut found = Vec::new();
        for ((secret, value), logins) in self.values().zip(&self.logins) {
            if !secret.is_for(host, port) {
                continue;
            }
            let unusable = |why: &str| format!("the secret {} cannot be used: {why}", secret.name);
            let is_for_site = |it: &HostPattern| it.covers(host, port) && it.serves_site(site);
            let (real, login) = match &value.real {
                Some(real) if secret.hosts.iter().any(is_for_site) => (real, None),
                Some(_) => continue,
                None => {
                    let logins = logins.get_or_init(|| value.logins(secret, &self.sandbox));
                    let logins = logins.await.as_ref().map_err(|why| unusable(why))?;
                    let is_gits = secret.source == SecretSource::Git;
                    let Some(login) = Login::best(logins, (site, port, path), is_gits) else {
                        let (name, place) = (&secret.name, https_authority(site, port));
                        let hint = format!(
                            "The secret {name} has no login for {place}, so none was sent."
                        );
                        self.sandbox.recorder().hint(hint);
                        continue;
                    };
                    (&login.password, Some(login))
                }
            };
            // A line break in the value would allow header injection.
            if real.iter().any(u8::is_ascii_control) {
                let why = "its value has a line break or another control character";
                return Err(unusable(why));
            }
            found.push(Credential {
                secret,
                real,
                given: &value.dummy,
                login,
            });
        }
        Ok(found)
    }

    /// The secrets that have no value, each with the reason.
    pub fn missing(&self) -> impl Iterator<Item = (&Secret, &String)> {
        self.values()
            .filter_map(|(secret, value)| Some((secret, value.stored.as_ref().err()?)))
    }

    /// The dummies that the call was given for its secrets.
    pub fn granted(&self) -> impl Iterator<Item = (&Secret, &[u8])> {
        self.values()
            .map(|(secret, value)| (secret, &value.dummy[..]))
    }

    /// The dummies in the workspace's env files, each with a secret that has no hosts yet.
    pub fn stand_ins(&self) -> impl Iterator<Item = (&Secret, &[u8])> {
        let read = || sources::stand_ins(&self.sandbox);
        let found = self.stand_ins.get_or_init(read);
        found.iter().map(|(secret, dummy)| (secret, &dummy[..]))
    }

    /// The `secret` grant that would lend this secret to an endpoint, or `None` if the call has it already.
    pub fn grant_for(&self, secret: &Secret, host: &Host, port: u16) -> Option<Secret> {
        let is_same_source = |own: &Secret| match (&own.source, &secret.source) {
            (SecretSource::File(own), SecretSource::File(other)) => own.root() == other.root(),
            (own, other) => own == other,
        };
        let mut granted = self.sandbox.grant().secrets.iter();
        if granted.any(|it| it.name == secret.name && is_same_source(it) && it.is_for(host, port)) {
            return None;
        }
        let mut wanted = secret.clone();
        wanted.hosts = vec![HostPattern::parse(&https_authority(host, port)).ok()?];
        Some(wanted)
    }

    /// The answer to one of git's prompts, such as `Password for 'https://me@example.com': `.
    pub fn answer_git(&self, prompt: &str) -> Option<Vec<u8>> {
        let url = url::Url::parse(prompt.split('\'').nth(1)?).ok()?;
        let (host, port) = (Host::parse(url.host_str()?)?, url.port_or_known_default()?);
        let (_, value) = self.values().find(|(it, _)| it.is_for(&host, port))?;
        // GitHub asks for this name with an app's token, and other forges ignore the name.
        Some(match prompt.starts_with("Username") {
            true => b"x-access-token".to_vec(),
            false => value.dummy.clone(),
        })
    }
}

fn https_authority(host: &Host, port: u16) -> String {
    match port {
        443 => host.to_string(),
        _ => format!("{host}:{port}"),
    }
}
