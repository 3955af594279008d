//! `--path`: whether a run changed a path. If the record's list was cut short, the journal's is read.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use toolgate_engine::audit::Ended;
use toolgate_engine::changes::Viewer;
use toolgate_engine::{Judge, Setup};
use toolgate_policy::grant::resolve;

/// A path, and the journal that can say who changed it.
pub struct PathFilter {
    /// The path with only its parent resolved, and fully resolved. They differ if it is a symlink.
    paths: [PathBuf; 2],
    viewer: Viewer,
}

impl PathFilter {
    pub fn new(path: &Path, setup: &Setup) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let own = path.parent().zip(path.file_name());
        let own = own.map_or_else(|| resolve(&path), |(dir, name)| resolve(dir).join(name));
        Ok(Self {
            paths: [own, resolve(&path)],
            viewer: Viewer::new(&Judge::new(setup)?),
        })
    }

    /// The paths at or under this one that a run changed. An error says why that is not known.
    pub fn changed_by(&self, ended: &Ended) -> Result<Vec<String>> {
        let is_under = |path: &Path| self.paths.iter().any(|ours| path.starts_with(ours));
        if ended.changed_count <= ended.changed.len() {
            let listed = ended.changed.iter().filter(|path| is_under(path.as_ref()));
            return Ok(listed.cloned().collect());
        }
        let id = ended.change.as_deref().unwrap_or_default();
        let change = self.viewer.store().in_any_workspace(id)?;
        ensure!(
            ended.change_digest.as_ref() == Some(&change.summary.digest),
            "the journal's list for change {id} is not the one whose digest the log pins"
        );
        let paths = change.entries()?.into_iter().map(|entry| entry.path);
        Ok(paths
            .filter(|path| is_under(path))
            .map(|path| path.display().to_string())
            .collect())
    }
}
