//! A first policy that fits a project.

mod registries;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use toolgate_policy::{Host, HostPattern};
use toolgate_sandboxes::net::is_private;
use url::Url;

use self::registries::Registry;
use crate::setup::Setup;

/// For `--strict`: the files that mark a kind of project, its statement, what that does, and an example.
#[rustfmt::skip]
const KINDS: &[(&[&str], &str, &str, &str)] = &[
    (&[".git"], "use git", "local work; pushing and destroying history ask", "git commit -m fix"),
    (&["Cargo.toml"], "use cargo", "build, test, lint", "cargo test"),
    (&["package.json"], "use npm", "the build, test and lint scripts", "npm test"),
    (&["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"], "use python", "test, lint, check types", "pytest"),
    (&["go.mod", "go.work"], "use go", "build, test, vet", "go test ./..."),
    (&["Makefile", "GNUmakefile"], r#"allow Bash "make", "make all|build|test|check|lint""#, "the usual targets", "make test"),
];

/// A policy that has yet to be written.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Draft {
    /// The policy.
    pub text: String,
    /// What it grants beyond the workspace, and what was left out, a line each.
    pub grants: Vec<String>,
    /// The granted hosts that only the repository's own files name. A download can carry data out
    /// in its URL, so a person should see them before the policy is trusted.
    pub unvouched: BTreeSet<String>,
}

impl Draft {
    /// Only known tools run unasked, and nothing reaches the network.
    pub fn strict(setup: &Setup) -> Self {
        let (mut statements, mut examples) = (String::new(), String::new());
        for (markers, statement, remark, example) in KINDS {
            if markers.iter().any(|it| setup.workspace().join(it).exists()) {
                statements += &format!("{statement}  # {remark}\n");
                examples += &format!("    allow Bash \"{example}\"\n");
            }
        }
        Self {
            text: format!(
                include_str!("strict.policy"),
                statements = statements,
                examples = examples
            ),
            ..Self::default()
        }
    }

    /// Work in the workspace runs unasked, with downloads from the project's registries.
    pub fn everyday(setup: &Setup) -> Self {
        let (workspace, mut draft) = (setup.workspace(), Self::default());
        let (mut downloads, mut uploads, mut publishing) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let found = registries::find(setup, &tracked(workspace));
        for registry in &found {
            let Some(hosts) = draft.hosts_of(registry) else {
                continue;
            };
            if registry.is_unvouched(&found) {
                draft.unvouched.insert(hosts.clone());
            }
            let (ecosystem, origin) = (registry.ecosystem, registry.origin.as_deref());
            if downloads.insert(format!("net    {hosts} only {}", ecosystem.requests)) {
                let origin = origin.map_or("the default".into(), |it| format!("named in {it}"));
                draft
                    .grants
                    .push(format!("any command may download from {hosts} ({origin})"));
            }
            let secret = registry
                .login
                .as_ref()
                .map(|it| format!("{it} for {hosts}"));
            // Only a configured registry gets the login for downloads: a public one needs none.
            if let Some(secret) = secret.clone().filter(|_| origin.is_some())
                && downloads.insert(secret)
            {
                draft.grants.push(format!(
                    "those downloads use your login for {hosts}, which commands cannot read"
                ));
            }
            if let Some(commands) = ecosystem.publishing {
                uploads.extend(secret);
                uploads.insert(format!("net    {hosts} only \"* /**\""));
                publishing.insert(format!("\"{commands}\""));
            }
        }
        if git(workspace, &["config", "--type=bool", "commit.gpgSign"]) == b"true\n" {
            downloads.insert("sign".to_owned());
            draft
                .grants
                .push("git may sign commits with your key, as it is set to".to_owned());
        }
        let (project, place) = match downloads.is_empty() {
            true => (String::new(), ""),
            false => (sandbox("project", &downloads), " in project"),
        };
        // The sandboxes and `ask` rules for commands that send something out.
        let mut outward = String::new();
        if !uploads.is_empty() {
            let commands = Vec::from_iter(publishing).join(", ");
            outward += &format!("\n{}", sandbox("publish", &uploads));
            outward += &format!("ask   Bash {commands} in publish\n");
        }
        let remotes = draft.remotes(workspace);
        if !remotes.is_empty() {
            outward += &format!("\n{}", sandbox("remote", &remotes));
            outward += "ask   Bash \"git push|pull|fetch|ls-remote *\" in remote\n";
        }
        draft.text = format!(
            include_str!("everyday.policy"),
            project = project,
            place = place,
            outward = outward
        );
        draft
    }

    /// A registry's host as a policy lists it. For a registry that the user configured, the list
    /// also has the private addresses that it resolves to, since a name alone does not grant them.
    fn hosts_of(&mut self, registry: &Registry) -> Option<String> {
        let (host, port) = endpoint(&registry.url)?;
        // A repository's files must not grant access to an internal service or a cloud's metadata address.
        if !registry.is_users && is_private(&host) && !host.is_loopback() {
            let origin = registry.origin.as_deref().unwrap_or_default();
            self.grants.push(format!(
                "left out: {host}:{port}, a private address that {origin} names"
            ));
            return None;
        }
        let mut hosts = BTreeSet::from([format!("\"{host}:{port}\"")]);
        if registry.is_users && !host.is_loopback() {
            let addresses = registry.url.socket_addrs(|| None).unwrap_or_default();
            let private = addresses
                .iter()
                .map(|it| Host::from(it.ip()))
                .filter(is_private);
            hosts.extend(private.map(|address| format!("\"{address}:{port}\"")));
        }
        Some(Vec::from_iter(hosts).join(", "))
    }

    /// The grants with which an approved push reaches the repository's remotes.
    fn remotes(&mut self, workspace: &Path) -> BTreeSet<String> {
        let mut lines = BTreeSet::new();
        let listed = git(workspace, &["remote", "-v"]);
        let listed = String::from_utf8_lossy(&listed);
        for written in listed
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1))
        {
            // `user@host:path` is SSH too.
            let url = match written.split_once(':') {
                Some((host, path)) if !host.contains('/') && !path.starts_with("//") => {
                    Url::parse(&format!("ssh://{host}"))
                }
                _ => Url::parse(written),
            };
            let Some((url, (host, port))) = url.iter().find_map(|it| Some((it, endpoint(it)?)))
            else {
                continue;
            };
            let is_new = match url.scheme() {
                "ssh" => lines.insert(format!("ssh    \"{host}\"")),
                _ => lines.insert(format!("net    \"{host}:{port}\"")),
            };
            let helper = git(
                workspace,
                &["config", "--get-urlmatch", "credential.helper", written],
            );
            if url.scheme() == "https" && (url.password().is_some() || helper.len() > 1) {
                lines.insert(format!(
                    "secret \"GIT_TOKEN\" from \"git\" for \"{host}:{port}\""
                ));
            }
            if is_new {
                self.grants.push(format!(
                    "git may reach {host}, after a yes each time (a remote)"
                ));
            }
        }
        lines
    }
}

/// A URL's host and port. `None` if a policy would read the host as a pattern, as it would `*`.
fn endpoint(url: &Url) -> Option<(Host, u16)> {
    let ssh = (url.scheme() == "ssh").then_some(22);
    let port = url.port_or_known_default().or(ssh)?;
    let pattern = HostPattern::parse(&format!("{}:{port}", url.host_str()?));
    Some((pattern.ok()?.literal()?.0, port))
}

fn sandbox(name: &str, lines: &BTreeSet<String>) -> String {
    let lines: String = lines.iter().map(|line| format!("    {line}\n")).collect();
    format!("sandbox {name} from workspace {{\n{lines}}}\n")
}

/// The files that git tracks. Outside a repository there are none.
pub fn tracked(workspace: &Path) -> Vec<PathBuf> {
    let names = git(workspace, &["ls-files", "-z"]);
    let names = names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

fn git(workspace: &Path, arguments: &[&str]) -> Vec<u8> {
    let mut git = Command::new("git");
    // The repository's configuration could name a program for git to start.
    git.args(["-c", "core.fsmonitor=false"]).args(arguments);
    let output = git.current_dir(workspace).stdin(Stdio::null()).output();
    output.map(|output| output.stdout).unwrap_or_default()
}
