//! What each side of a wrapped session may reach: the program's own process, and its commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_policy::grant::{Base, Denial, PathPattern, SecretSource};
use toolgate_policy::{Decision, Grant, Layer, Policy, Rule, Source, Verdict, quote_string};

use super::profile::PROFILE_SANDBOX;
use crate::setup::Setup;

/// The suffixes that mark a variable as a credential.
const CREDENTIALS: [&str; 4] = ["_KEY", "_TOKEN", "_SECRET", "_HEADERS"];

/// What the program needs beyond its profile, or beyond the sandbox that the policy gives it.
pub(super) struct Needs {
    /// Its own code, toolgate's, and the files that hook it.
    pub(super) read: Vec<PathBuf>,
    pub(super) socket: PathBuf,
    pub(super) temp_dir: PathBuf,
    /// The variables that are set for it.
    pub(super) variables: Vec<String>,
    pub(super) has_profile: bool,
}

impl Needs {
    /// The program's sandbox; `None` if the policy denies the program.
    pub(super) fn grant(&self, setup: &Setup, policy: &Policy, verdict: &Verdict) -> Option<Grant> {
        // `default deny` is meant for unforeseen commands, so it does not stop an agent that has a profile.
        if verdict.decision == Decision::Deny && (verdict.is_explicit() || !self.has_profile) {
            return None;
        }
        let mut grant = Grant::clone(&*match self.has_profile {
            true => policy.with_standing(policy.sandbox(PROFILE_SANDBOX)?),
            false => verdict.grant.clone(),
        });
        if setup.options.read_only {
            grant.base = Base::Readonly;
            grant
                .write
                .retain(|it| grant.state.contains(it) || grant.held.contains(it));
        }
        // A profile names every variable that may hold the key. Unset ones get no dummy, or the agent
        // would send it.
        let is_set =
            |name: &str| (setup.env.iter()).any(|(set, value)| set == name && !value.is_empty());
        grant
            .secrets
            .retain(|it| it.source != SecretSource::Variable || is_set(&it.name));
        grant
            .read
            .extend(self.read.iter().map(|path| PathPattern::exact(path)));
        grant.sockets.push(PathPattern::exact(&self.socket));
        grant.write.push(PathPattern::exact(&self.temp_dir));
        grant.state.push(PathPattern::exact(&self.temp_dir));
        grant.temp_dir = Some(self.temp_dir.clone());
        grant.env.extend_from_slice(&self.variables);
        if self.has_profile {
            withhold_credentials(setup, &mut grant);
        }
        Some(grant)
    }
}

/// Denies each credential variable that the profile does not name in full. Its wildcards are meant for
/// settings.
fn withhold_credentials(setup: &Setup, grant: &mut Grant) {
    let is_credential = |name: &&str| CREDENTIALS.iter().any(|end| name.ends_with(end));
    let is_named = |name: &str| {
        grant.env.iter().any(|it| it == name) || grant.secrets.iter().any(|it| it.name == name)
    };
    let names = setup.env.iter().filter_map(|(name, _)| name.to_str());
    let unnamed = names.filter(is_credential).filter(|name| !is_named(name));
    let denial = Denial {
        patterns: unnamed.map(String::from).collect(),
        except: Vec::new(),
        rule: Rule {
            file: "wrap".into(),
            line: 1,
            text: "deny env".into(),
            because: Some("the profile does not name it".into()),
        },
    };
    Arc::make_mut(&mut grant.denials).env.push(denial);
}

/// `setup` for the commands of a program that runs under `grant`: without its keys, and with its
/// state and settings out of reach, whatever the policy grants.
pub(super) fn for_commands(mut setup: Setup, grant: &Grant) -> Setup {
    let is_key = |name: &OsString| grant.secrets.iter().any(|secret| *name == *secret.name);
    setup.env.retain(|(name, _)| !is_key(name));
    let mut rules = String::new();
    // A single file under `hold` is hidden too, since it may have a login among its settings.
    let is_file = |it: &&PathPattern| it.literal().is_some_and(|path| !path.is_dir());
    let files = grant.held.iter().filter(is_file);
    let hidden: Vec<_> = grant.state.iter().chain(files).cloned().collect();
    for (access, patterns) in [("read", &hidden), ("write", &grant.held)] {
        // A pattern that covers the workspace is skipped: agents keep worktrees among their own files.
        for pattern in patterns.iter().filter(|it| !it.matches(setup.workspace())) {
            let pattern = quote_string(&pattern.to_string());
            rules +=
                &format!("deny {access} {pattern} because \"it is the wrapped agent's own\"\n");
        }
    }
    let rules = Source::new("wrap", rules, Layer::Untrusted);
    setup.sources.layers.push(rules);
    setup
}

/// What a program needs to read of its installation: the outermost `node_modules` above it, or else its file.
pub(super) fn installation(program: &Path) -> PathBuf {
    let real = toolgate_policy::grant::resolve(program);
    let packages = real.ancestors().filter(|it| it.ends_with("node_modules"));
    packages.last().unwrap_or(&real).to_owned()
}
