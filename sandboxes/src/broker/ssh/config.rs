//! What the user's SSH configuration says about a host. OpenSSH's own programs read it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::{User, getuid};
use ssh_key::PublicKey;
use toolgate_policy::grant::name_matches;

use super::binding;
use crate::broker::outside::{self, expand};
use crate::{Sandbox, sys};

/// Bounds the files that are read, since `Include` can form a cycle.
const MAX_FILES: usize = 256;

/// The output of `ssh -G` for one host.
pub struct Settings<'a> {
    sandbox: &'a Sandbox,
    listed: String,
    /// ssh takes the home from the user database, where toolgate and git take it from `$HOME`.
    account_home: PathBuf,
}

impl<'a> Settings<'a> {
    pub async fn of(sandbox: &'a Sandbox, name: &str, port: Option<u16>) -> io::Result<Self> {
        let home = &sandbox.grant().places.home;
        let account_home = User::from_uid(getuid())?.map_or_else(|| home.clone(), |user| user.dir);
        let mut ssh = outside::command(sandbox, "ssh")?;
        if account_home != *home {
            let file = home.join(".ssh/config");
            let file = if file.exists() { file } else { "none".into() };
            ssh.arg("-F").arg(file);
        }
        ssh.args(port.map(|port| format!("-p{port}")))
            .args(["-G", "--", name]);
        Ok(Self {
            sandbox,
            listed: outside::run(&mut ssh, b"").await?,
            account_home,
        })
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.listed
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    pub fn one(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    /// The existing files that a setting names, except any that a command could have written.
    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        let is_list = key.ends_with("knownhostsfile");
        let written = self
            .all(key)
            .flat_map(|value| value.split(move |it| is_list && it == ' '));
        let located = written.map(|path| {
            match Path::new(path).strip_prefix(self.account_home.join(".ssh")) {
                Ok(rest) => self.sandbox.grant().places.home.join(".ssh").join(rest),
                Err(_) => expand(self.sandbox, &path.replacen("%d/", "~/", 1)),
            }
        });
        // A key may be in the agent, with only its public half on disk.
        let is_there = |path: &Path| path.exists() || path.with_added_extension("pub").exists();
        let is_safe = |path: &Path| !outside::is_writable(self.sandbox, path);
        located
            .filter(|path| path.is_absolute() && is_there(path) && is_safe(path))
            .collect()
    }

    /// The user's agent.
    pub fn agent(&self) -> Option<PathBuf> {
        let variable = match self.one("identityagent") {
            "" | "SSH_AUTH_SOCK" => "SSH_AUTH_SOCK",
            named if named.starts_with('$') => named.trim_matches(['$', '{', '}']),
            _ => return self.paths("identityagent").pop(),
        };
        Some(self.sandbox.options().path_in(variable)?.to_owned())
    }

    /// The host's keys in the user's `known_hosts`, of which there is at least one.
    pub async fn host_keys(&self, port: u16) -> io::Result<Vec<PublicKey>> {
        let name = match (self.one("hostkeyalias"), self.one("hostname")) {
            ("", host) if port == 22 => host.to_owned(),
            ("", host) => format!("[{host}]:{port}"),
            (alias, _) => alias.to_owned(),
        };
        let (mut known, mut revoked) = (Vec::new(), Vec::new());
        let settings = ["userknownhostsfile", "globalknownhostsfile"];
        for file in settings.map(|key| self.paths(key)).concat() {
            let mut search = outside::command(self.sandbox, "ssh-keygen")?;
            // `ssh-keygen -F` fails when it finds nothing, so a failure counts as no keys.
            let found = outside::run(search.args(["-F", &name, "-f"]).arg(file), b"").await;
            for line in found.unwrap_or_default().lines() {
                let (list, kind, data) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["@revoked", _, kind, data, ..] => (&mut revoked, kind, data),
                    [hosts, kind, data, ..] if !hosts.starts_with(['@', '#']) => {
                        (&mut known, kind, data)
                    }
                    _ => continue,
                };
                list.extend(PublicKey::from_openssh(&format!("{kind} {data}")));
            }
        }
        known.retain(|key| !revoked.contains(key) && binding::can_verify(key.key_data()));
        if known.is_empty() {
            return Err(io::Error::other(format!(
                "known_hosts has no Ed25519, RSA, P-256 or P-384 key for {name}. \
                 The user can add one by connecting once, outside the sandbox"
            )));
        }
        Ok(known)
    }
}

/// The names on the `Host` lines of the user's configuration.
///
/// Fails if a command could change that configuration, since `ssh -G` runs its `Match exec` lines.
pub fn aliases(sandbox: &Sandbox) -> io::Result<Vec<String>> {
    let folder = sandbox.grant().places.home.join(".ssh");
    let (mut pending, mut names) = (vec![folder.join("config")], Vec::new());
    for _ in 0..MAX_FILES {
        let Some(file) = pending.pop() else {
            return Ok(names);
        };
        if outside::is_writable(sandbox, &file) {
            let file = file.display();
            let message = format!("commands can change {file}, which configures ssh");
            return Err(io::Error::other(message));
        }
        let (parent, name) = sys::split(&file);
        if let Ok(pattern) = str::from_utf8(name)
            && pattern.contains('*')
        {
            let entries = fs::read_dir(parent).into_iter().flatten().flatten();
            let matching =
                entries.filter(|entry| name_matches(pattern, &entry.file_name().to_string_lossy()));
            pending.extend(matching.map(|entry| entry.path()));
        }
        for line in fs::read_to_string(file).unwrap_or_default().lines() {
            let words = line.split([' ', '\t', '=', '"']);
            let mut words = words.filter(|word| !word.is_empty());
            match words.next().unwrap_or_default().to_lowercase().as_str() {
                "host" => names.extend(words.map(String::from)),
                "include" => pending.extend(words.map(|path| folder.join(expand(sandbox, path)))),
                _ => {}
            }
        }
    }
    let message = "the configuration of ssh includes too many files";
    Err(io::Error::other(message))
}
