//! Reads the policy and the configuration from their three folders.

use std::path::{Path, PathBuf};

use toolgate_policy::grant::resolve;
use toolgate_policy::{Layer, Places, Source};

use super::config::CONFIG_FILE;
use super::dirs::{PROJECT_FOLDER, find_workspace};
use super::pins::{Trust, config_pins, policy_pins};
use super::{Config, Setup, SetupError, read_optional};
use crate::audit::{account, digest};
use crate::text::head;

/// The name of the policy file in each of the three folders.
pub const POLICY_FILE: &str = "policy";

impl Setup {
    /// Fills in `sources.layers`, from the farthest to the nearest.
    pub(super) fn load_policies(&mut self) -> Result<(), SetupError> {
        let mut managed = policy_in(&self.dirs.managed, Layer::Managed)?;
        if let Some(source) = &mut managed {
            source.usual_places = Some(self.usual_places()).filter(|it| *it != self.sources.places);
        }
        self.sources.layers = if let Some(path) = &self.options.policy {
            let chosen = Source::read(path, Layer::Trusted)?;
            managed.into_iter().chain([chosen]).collect()
        } else {
            let user = policy_in(&self.dirs.config, Layer::Trusted)?;
            let project = self.project_policy()?;
            let saved = policy_at(&self.personal_policy(), Layer::Trusted)?;
            let layers = [Some(Source::embedded()), managed, user, project, saved];
            layers.into_iter().flatten().collect()
        };
        Ok(())
    }

    /// The workspace and home as they would be without a wider `--workspace` or another `HOME`. Managed
    /// rules are applied to these too, so that the user cannot move a denial by changing either.
    fn usual_places(&self) -> Places {
        let Places { workspace, home } = &self.sources.places;
        let found = Some(find_workspace(&self.cwd)).filter(|found| found.starts_with(workspace));
        let is_project = |it: &&Path| it.join(PROJECT_FOLDER).exists() || it.join(".git").exists();
        Places {
            workspace: found.filter(is_project).unwrap_or(workspace).to_owned(),
            home: account::home().map_or_else(|| home.clone(), |home| resolve(&home)),
        }
    }

    /// The user's own rules for this workspace, which "always" adds to.
    pub fn personal_policy(&self) -> PathBuf {
        let folder = self.dirs.project.parent().unwrap_or(&self.dirs.project);
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let digest = digest(folder.as_os_str().as_encoded_bytes());
        let digits = head(digest.trim_start_matches("sha256:"), 32);
        let file = format!("{}-{digits}.policy", head(&name, 40));
        self.dirs.config.join("workspaces").join(file)
    }

    /// The files included by the policies that `--policy` replaces. Other sessions use those files,
    /// so this one may not change them. A replaced policy that does not load is skipped.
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

    /// The workspace's policy. It is trusted only if it and its includes match the trust record.
    pub(super) fn project_policy(&self) -> Result<Option<Source>, SetupError> {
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
            let is_trusted = |parsed: &Result<Config, _>| -> Result<bool, SetupError> {
                let Ok(config) = parsed else {
                    return Ok(false);
                };
                // A configuration that was never trusted does not get to choose files to be read.
                let pinned = Trust::read(&self.dirs)?.config;
                let pins = || config_pins(&path, &text, config, &self.project_places());
                Ok(!pinned.is_empty() && pinned == pins()?)
            };
            if *folder == self.dirs.managed {
                self.managed = Config::parse(&text, &path, &self.usual_places())?.into_managed();
                self.config = std::mem::take(&mut self.config).or(self.managed.clone());
            } else if *folder != self.dirs.project || is_trusted(&parsed)? {
                self.config = std::mem::take(&mut self.config).or(parsed?);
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

    /// Whether the workspace has a policy that can only tighten, because it is not trusted.
    pub fn has_untrusted_policy(&self) -> bool {
        let project = self.dirs.project.join(POLICY_FILE);
        let mut layers = self.sources.layers.iter();
        layers.any(|source| source.layer == Layer::Untrusted && is_from(source, &project))
    }

    /// This setup with `source` in place of the layer read from the same file, or else as the nearest.
    #[must_use]
    pub fn with_layer(mut self, source: Source) -> Self {
        let layers = &mut self.sources.layers;
        let same = |old: &Source| {
            old.layer != Layer::Managed && source.path.as_ref().is_some_and(|it| is_from(old, it))
        };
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
pub(super) fn policy_in(folder: &Path, layer: Layer) -> Result<Option<Source>, SetupError> {
    policy_at(&folder.join(POLICY_FILE), layer)
}

pub(super) fn policy_at(path: &Path, layer: Layer) -> Result<Option<Source>, SetupError> {
    if super::is_absent(path) {
        return Ok(None);
    }
    Ok(Some(Source::read(path, layer)?))
}
