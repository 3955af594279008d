//! Reads the policy and the configuration from their three folders, and keeps the workspace's trusted.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use toolgate_policy::grant::resolve;
use toolgate_policy::{Layer, Source};

use super::config::CONFIG_FILE;
use super::trust::{Trust, config_pins, policy_pins};
use super::{Config, Setup, SetupError, read_optional};

/// The name of the policy file in each of the three folders.
pub const POLICY_FILE: &str = "policy";

impl Setup {
    /// Fills in `sources.layers`, from the farthest to the nearest.
    pub(super) fn load_policies(&mut self) -> Result<(), SetupError> {
        let managed = policy_in(&self.dirs.managed, Layer::Managed)?;
        self.sources.layers = if let Some(path) = &self.options.policy {
            let chosen = Source::read(path, Layer::Trusted)?;
            managed.into_iter().chain([chosen]).collect()
        } else {
            let user = policy_in(&self.dirs.config, Layer::Trusted)?;
            let project = self.project_policy()?;
            let layers = [Some(Source::embedded()), managed, user, project];
            layers.into_iter().flatten().collect()
        };
        Ok(())
    }

    /// What the policies that `--policy` replaces include. Other sessions use those files, so
    /// this one may not change them. A replaced policy that does not load is skipped.
    pub(super) fn replaced_includes(&self) -> Vec<PathBuf> {
        if self.options.policy.is_none() {
            return Vec::new();
        }
        let replaced = [
            policy_in(&self.dirs.config, Layer::Trusted),
            policy_in(&self.dirs.project, Layer::Untrusted),
        ];
        let sources = replaced.into_iter().flatten().flatten();
        sources
            .flat_map(|source| source.includes(&self.sources.places).unwrap_or_default())
            .collect()
    }

    fn project_policy(&self) -> Result<Option<Source>, SetupError> {
        let Some(mut source) = policy_in(&self.dirs.project, Layer::Untrusted)? else {
            return Ok(None);
        };
        let pinned = Trust::read(&self.dirs)?.policy;
        if !pinned.is_empty() && pinned == policy_pins(&source, &self.sources.places)? {
            source.layer = Layer::Trusted;
        }
        Ok(Some(source))
    }

    /// Fills in `config`, and returns the files that it came from. The administrator's settings
    /// rank first, then the workspace's, then the user's.
    pub(super) fn load_config(&mut self) -> Result<Vec<PathBuf>, SetupError> {
        let mut files = Vec::new();
        for folder in [&self.dirs.managed, &self.dirs.project, &self.dirs.config] {
            let path = folder.join(CONFIG_FILE);
            let Some(text) = read_optional(&path)? else {
                continue;
            };
            let parsed = Config::parse(&text, &path, &self.sources.places);
            if *folder != self.dirs.project || self.trusts_config(&path, &text, &parsed)? {
                self.config.absorb(parsed?);
            } else {
                self.warnings.push(format!(
                    "{} is ignored, because it is new or has changed; read it, then run `toolgate trust`",
                    path.display()
                ));
            }
            files.push(path);
        }
        Ok(files)
    }

    fn trusts_config(
        &self,
        path: &Path,
        text: &str,
        parsed: &Result<Config, SetupError>,
    ) -> Result<bool, SetupError> {
        let Ok(config) = parsed else {
            return Ok(false);
        };
        let pins = config_pins(path, text, config, &self.project_places())?;
        Ok(Trust::read(&self.dirs)?.config == pins)
    }

    /// Whether the workspace has a policy that can only tighten, because it is not trusted.
    pub fn has_untrusted_policy(&self) -> bool {
        let project = self.dirs.project.join(POLICY_FILE);
        let mut layers = self.sources.layers.iter();
        layers.any(|source| source.layer == Layer::Untrusted && is_from(source, &project))
    }

    /// Pins the workspace's policy and configuration as they are now, once they are known to load.
    /// Returns the files that were pinned.
    pub fn trust(&self) -> Result<Vec<String>, SetupError> {
        let places = &self.sources.places;
        let mut trust = Trust::default();
        if let Some(source) = policy_in(&self.dirs.project, Layer::Trusted)? {
            trust.policy = policy_pins(&source, places)?;
            self.clone().with_layer(source).policy()?;
        }
        let path = self.dirs.project.join(CONFIG_FILE);
        if let Some(text) = read_optional(&path)? {
            trust.config =
                config_pins(&path, &text, &Config::parse(&text, &path, places)?, places)?;
        }
        let pinned = trust.policy.keys().chain(trust.config.keys());
        let files: Vec<_> = pinned.cloned().collect();
        if !files.is_empty() {
            trust.write(&self.dirs)?;
        }
        Ok(files)
    }

    /// Withdraws [`Setup::trust`], and says whether there was any.
    pub fn revoke_trust(&self) -> Result<bool, SetupError> {
        Trust::revoke(&self.dirs)
    }

    /// The file that "always allow" adds to. An untrusted policy is not one: pinning the addition
    /// would trust all the rest of it.
    pub(crate) fn file_for_saved_rules(&self) -> Option<PathBuf> {
        match &self.options.policy {
            Some(chosen) => chosen.is_file().then(|| chosen.clone()),
            None if self.has_untrusted_policy() => None,
            None => Some(self.dirs.project.join(POLICY_FILE)),
        }
    }

    /// Adds `rule` to [`Setup::file_for_saved_rules`], and returns this setup with it in force.
    pub(crate) fn save_rule(&self, rule: &str, path: &Path) -> Result<Self, SetupError> {
        let in_project = self.options.policy.is_none();
        // Read afresh: the file may have been changed, and so have lost its trust, since the session began.
        let current = if in_project {
            self.project_policy()?
        } else {
            Some(Source::read(path, Layer::Trusted)?)
        };
        let text = match current {
            Some(source) if source.layer == Layer::Untrusted => return Err(SetupError::Untrusted),
            Some(source) => source.text,
            None => String::new(),
        };
        let is_open = !text.is_empty() && !text.ends_with('\n');
        let separator = if is_open { "\n" } else { "" };
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        append(path, &format!("{separator}{rule}{newline}")).map_err(SetupError::at(path))?;

        let source = Source::read(path, Layer::Trusted)?;
        if in_project {
            let mut trust = Trust::read(&self.dirs)?;
            trust.policy = policy_pins(&source, &self.sources.places)?;
            trust.write(&self.dirs)?;
        }
        Ok(self.clone().with_layer(source))
    }

    /// This setup with `source` in place of the layer read from the same file, or else as the nearest.
    #[must_use]
    pub fn with_layer(mut self, source: Source) -> Self {
        let layers = &mut self.sources.layers;
        let same = |old: &Source| source.path.as_ref().is_some_and(|path| is_from(old, path));
        match layers.iter_mut().find(|old| same(old)) {
            Some(old) => *old = source,
            None => layers.push(source),
        }
        self
    }
}

fn is_from(source: &Source, path: &Path) -> bool {
    source.path.as_deref().map(resolve) == Some(resolve(path))
}

/// The policy in `folder`, if there is one. One that is there but cannot be read is an error,
/// since its denials would vanish.
fn policy_in(folder: &Path, layer: Layer) -> Result<Option<Source>, SetupError> {
    let path = folder.join(POLICY_FILE);
    if super::is_absent(&path) {
        return Ok(None);
    }
    Ok(Some(Source::read(&path, layer)?))
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(text.as_bytes())
}
