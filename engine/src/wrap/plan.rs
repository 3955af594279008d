//! What each side of a wrapped session may reach: the program's own process, and its commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_policy::grant::{Base, PathPattern, SecretSource};
use toolgate_policy::{Decision, Grant, Layer, Policy, Source, Verdict, quote_string};

use super::profile::PROFILE_SANDBOX;
use crate::setup::Setup;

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
    pub(super) fn grant(
        &self,
        setup: &Setup,
        policy: &Policy,
        verdict: &Verdict,
        read_only: bool,
    ) -> Option<Grant> {
        // A default of `deny` is about commands that nobody has thought of, which an agent with a profile is not.
        if verdict.decision == Decision::Deny && (verdict.is_explicit() || !self.has_profile) {
            return None;
        }
        let mut grant = Grant::clone(&*match self.has_profile {
            true => policy.with_standing(policy.sandbox(PROFILE_SANDBOX)?),
            false => verdict.grant.clone(),
        });
        if read_only {
            grant.base = Base::Readonly;
            grant
                .write
                .retain(|it| grant.state.contains(it) || grant.held.contains(it));
        }
        // A profile names each variable that may hold the key. A dummy in an unused one would be sent.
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
        grant.env.extend_from_slice(&self.variables);
        Some(grant)
    }
}

/// `setup` for the commands of a program that runs under `grant`: without its keys, and with its
/// state and settings out of reach, whatever the policy grants.
pub(super) fn for_commands(mut setup: Setup, grant: &Grant) -> Setup {
    let is_key = |name: &OsString| grant.secrets.iter().any(|secret| *name == *secret.name);
    setup.env.retain(|(name, _)| !is_key(name));
    let mut rules = String::new();
    for (access, patterns) in [("read", &grant.state), ("write", &grant.held)] {
        // Agents keep worktrees among their own files.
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

/// The tree that holds a program's code: its package with those beside it, or else the file alone.
pub(super) fn installation(program: &Path) -> PathBuf {
    let real = toolgate_policy::grant::resolve(program);
    let packages = real.ancestors().filter(|it| it.ends_with("node_modules"));
    packages.last().unwrap_or(&real).to_owned()
}
