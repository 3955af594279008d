//! Saves the rule that the user accepted by answering "always".

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use toolgate_policy::grant::resolve;
use toolgate_policy::{Layer, Source};

use super::layers::{POLICY_FILE, policy_at};
use super::pins::{Trust, policy_pins};
use super::{Setup, SetupError};
use crate::system::AtPath;

/// A rule that is about to be saved.
pub(crate) struct PendingRule {
    /// The setup with the rule in force.
    pub(crate) setup: Setup,
    /// The file that the rule is appended to.
    pub(crate) path: PathBuf,
    text: String,
    /// If `path` is the workspace's policy, its new text, which is pinned again so that it stays trusted.
    shared: Option<Source>,
}

impl Setup {
    /// Whether there is a file for "always" to add to. The administrator's is not one.
    pub(crate) fn can_save_rules(&self) -> bool {
        let managed = resolve(&self.dirs.managed);
        let chosen = self.options.policy.as_ref();
        chosen.is_none_or(|file| file.is_file() && !resolve(file).starts_with(managed))
    }

    /// Prepares to add `rule` to the `--policy` file, or else to the user's own file for this
    /// workspace or, to `share` it, the workspace's policy.
    pub(crate) fn add_rule(&self, rule: &str, share: bool) -> Result<PendingRule, SetupError> {
        let share = share && self.options.policy.is_none();
        let path = match &self.options.policy {
            Some(chosen) => chosen.clone(),
            None if share => self.dirs.project.join(POLICY_FILE),
            None => self.personal_policy(),
        };
        // Read afresh: the file may have been changed, and so have lost its trust, since the session began.
        let current = match share {
            true => self.project_policy()?,
            false => policy_at(&path, Layer::Trusted)?,
        };
        let mut source = match current {
            // Pinning the file with the new rule would also trust its unreviewed contents.
            Some(source) if source.layer == Layer::Untrusted => return Err(SetupError::Untrusted),
            Some(source) => source,
            // A checkout could link the folder to the user's own, whose policy holds in every workspace.
            None if share && self.dirs.project.is_symlink() => {
                let refusal =
                    io::Error::other("its folder is a symlink, so no rule is saved there");
                return Ok(Err(refusal).at(&path)?);
            }
            None => Source::new(path.display().to_string(), "", Layer::Trusted),
        };
        let lacks_newline = !source.text.is_empty() && !source.text.ends_with('\n');
        let is_crlf = source.text.contains("\r\n");
        let newline = if is_crlf { "\r\n" } else { "\n" };
        let text =
            format!("{}{rule}\n", if lacks_newline { "\n" } else { "" }).replace('\n', newline);
        source.text += &text;
        source.path = Some(path.clone());
        Ok(PendingRule {
            shared: share.then(|| source.clone()),
            setup: self.clone().with_layer(source),
            path,
            text,
        })
    }
}

impl PendingRule {
    pub(crate) fn save(self) -> Result<(), SetupError> {
        let path = &self.path;
        path.parent().map_or(Ok(()), fs::create_dir_all).at(path)?;
        let file = File::options().append(true).create(true).open(path);
        file.at(path)?.write_all(self.text.as_bytes()).at(path)?;
        let Some(source) = self.shared else {
            return Ok(());
        };
        let (dirs, places) = (&self.setup.dirs, &self.setup.sources.places);
        let mut trust = Trust::read(dirs)?;
        trust.policy = policy_pins(&source, places)?;
        trust.source = Some(source.pin(places)?);
        trust.write(dirs)
    }
}
