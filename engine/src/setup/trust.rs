//! Trusts a workspace's own files: shows what that would change, logs it, and then pins their digests.

use toolgate_policy::{Diff, Layer, Policy};

use super::config::CONFIG_FILE;
use super::layers::{POLICY_FILE, policy_in};
use super::pins::{Trust, config_pins, policy_pins};
use super::{Config, Setup, SetupError, read_optional};
use crate::audit::{Amended, Amendment, Respondent};

/// A workspace's files as they were read, about to be trusted.
#[derive(Debug)]
pub struct TrustReview<'a> {
    setup: &'a Setup,
    trust: Trust,
    policy: Policy,
    /// How its policy differs from the one that was last trusted, or else from having none.
    pub diff: Diff,
    /// What its configuration would do, a line each, if that is new or has changed.
    pub settings: Vec<String>,
}

impl Setup {
    /// Reads the workspace's policy and configuration, which must load. Nothing is trusted yet.
    pub fn review_trust(&self) -> Result<TrustReview<'_>, SetupError> {
        let (places, last) = (&self.sources.places, Trust::read(&self.dirs)?);
        let (mut trust, mut settings) = (Trust::default(), Vec::new());
        let mut without = self.clone();
        let project = Some(self.dirs.project.join(POLICY_FILE));
        without.sources.layers.retain(|layer| layer.path != project);
        let mut with = without.clone();
        if let Some(source) = policy_in(&self.dirs.project, Layer::Trusted)? {
            trust.policy = policy_pins(&source, places)?;
            let source = trust.source.insert(source.pin(places)?);
            with = self.clone().with_layer(source.clone());
        }
        let path = self.dirs.project.join(CONFIG_FILE);
        if let Some(text) = read_optional(&path)? {
            let config = Config::parse(&text, &path, places)?;
            trust.config = config_pins(&path, &text, &config, places)?;
            if trust.config != last.config {
                settings = config.effects();
            }
        }
        // What was trusted before may no longer load beside the other layers.
        let before = last
            .source
            .and_then(|it| self.clone().with_layer(it).policy().ok());
        let before = match before.or_else(|| without.policy().ok()) {
            Some(before) => before,
            // The user's policy for this workspace may use names that only the workspace's defines.
            None => {
                let personal = Some(self.personal_policy());
                without
                    .sources
                    .layers
                    .retain(|layer| layer.path != personal);
                without.policy()?
            }
        };
        let policy = with.policy()?;
        Ok(TrustReview {
            setup: self,
            diff: Diff::between(&before, &policy),
            trust,
            policy,
            settings,
        })
    }

    /// Pins the workspace's policy and configuration as they are now. Returns the files that were pinned.
    pub fn trust(&self) -> Result<Vec<String>, SetupError> {
        self.review_trust()?.pin()
    }

    /// Withdraws [`Setup::trust`], and says whether there was any.
    pub fn revoke_trust(&self) -> Result<bool, SetupError> {
        // Revoke before logging, since a log that cannot be written must not keep a workspace trusted.
        let was_trusted = Trust::revoke(&self.dirs)?;
        if was_trusted {
            let folder = self.dirs.project.display().to_string();
            self.record_trust(Amendment::Revoke, vec![folder], None)?;
        }
        Ok(was_trusted)
    }

    fn record_trust(
        &self,
        action: Amendment,
        files: Vec<String>,
        policy: Option<&Policy>,
    ) -> Result<(), SetupError> {
        let amended = Amended {
            files,
            ..Amended::new(action, Respondent::on("command"))
        };
        self.record_alone("trust", amended, policy)
    }
}

impl TrustReview<'_> {
    /// The files that would be pinned.
    pub fn files(&self) -> Vec<String> {
        let Trust { policy, config, .. } = &self.trust;
        policy.keys().chain(config.keys()).cloned().collect()
    }

    /// Trusts the files as they were when reviewed, and returns their names. An edit made since is not trusted.
    pub fn pin(self) -> Result<Vec<String>, SetupError> {
        let files = self.files();
        if !files.is_empty() {
            self.setup
                .record_trust(Amendment::Trust, files.clone(), Some(&self.policy))?;
            self.trust.write(&self.setup.dirs)?;
        }
        Ok(files)
    }
}
