//! The logs that a session writes, and the policies that are kept with them.

use std::path::Path;

use toolgate_policy::grant::name_matches;
use toolgate_policy::{Policy, Snapshot};
use toolgate_sandboxes::process::is_sandboxed;

use super::policies::Policies;
use super::{Setup, SetupError};
use crate::audit::{Amended, Durability, Event, Log, Origin};
use crate::system::AtPath;

impl Setup {
    /// The logs that get every record: the administrator's, which nothing overrides, and then the chosen one.
    fn logs(&self) -> impl Iterator<Item = &Path> {
        let managed = self.managed.audit.path.as_deref();
        let other = Some(self.log.as_path()).filter(|log| Some(*log) != managed);
        managed.into_iter().chain(other)
    }

    pub(crate) fn open_log(&self) -> Result<Log, SetupError> {
        let explain = |error| match is_sandboxed() {
            true => SetupError::Nested(error),
            false => SetupError::Audit(error),
        };
        let open = |path: &Path| Log::open(path, &self.config.audit).map_err(explain);
        let chosen = open(&self.log)?;
        Ok(match self.logs().find(|log| *log != self.log) {
            Some(managed) => open(managed)?.copied_to(chosen),
            None => chosen,
        })
    }

    /// Where policies are kept if no folder can be made beside a log.
    fn fallback_policies(&self) -> Policies {
        Policies::beside(&self.dirs.state.join("audit.jsonl"))
    }

    /// Saves a policy's text beside each log, so that the digest in a record can be looked up later.
    pub(crate) fn keep(&self, policy: &Policy) -> Result<(), SetupError> {
        for log in self.logs() {
            let kept = Policies::beside(log).keep(policy);
            kept.or_else(|_| self.fallback_policies().keep(policy))
                .at(log)?;
        }
        Ok(())
    }

    /// The policy whose digest starts with `digest`: one that was kept, or the one in force.
    pub fn policy_with(&self, digest: &str) -> Result<Option<Snapshot>, SetupError> {
        let digest = digest.trim().trim_start_matches("sha256:").to_lowercase();
        let beside_logs = self.logs().map(Policies::beside);
        for folder in beside_logs.chain([self.fallback_policies()]) {
            if let Some(found) = folder.find(&digest).at(&self.log)? {
                return Ok(Some(found));
            }
        }
        let current = self.policy().ok();
        let current = current.filter(|it| it.digest().starts_with(&digest));
        Ok(current.map(|policy| policy.snapshot()))
    }

    /// Conceals the variables that any sandbox is granted, not just one call's: a model can copy a
    /// value from one call's output into another's input.
    pub(crate) fn conceal(&self, event: &mut Event, policy: &Policy) {
        let granted = policy.granted_variables();
        let variables = self.env.iter().take_while(|_| !granted.is_empty());
        let variables: Vec<_> = variables
            .map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()))
            .filter(|(name, _)| granted.iter().any(|pattern| name_matches(pattern, name)))
            .collect();
        event.conceal(&variables);
    }

    /// Records a change to the rules that is made outside any session, such as by `toolgate trust`.
    pub fn record_alone(
        &self,
        interface: &str,
        amended: Amended,
        policy: Option<&Policy>,
    ) -> Result<(), SetupError> {
        let origin = Origin {
            session: interface.to_owned(),
            parent: None,
            interface: interface.to_owned(),
            workspace: self.workspace().to_owned(),
        };
        self.record(&self.open_log()?, &origin, amended, policy)
    }

    /// Records a change to the rules that will lead to `policy`.
    pub(crate) fn record(
        &self,
        log: &Log,
        origin: &Origin,
        mut amended: Amended,
        policy: Option<&Policy>,
    ) -> Result<(), SetupError> {
        amended.policy = policy.map(|policy| policy.digest().to_owned());
        let mut event = Event::Policy(amended);
        if let Some(policy) = policy {
            self.keep(policy)?;
            self.conceal(&mut event, policy);
        }
        Ok(log.append(origin, &event, Durability::Synced)?)
    }
}
