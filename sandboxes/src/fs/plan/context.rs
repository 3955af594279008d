//! Answers what a format asks about the call while it vets a file.

use std::path::{Path, PathBuf};

use toolgate_policy::grant::within;
use toolgate_policy::{Access, Places};

use super::objects::Planner;
use crate::content::Context;
use crate::fault::Fault;
use crate::fs::decide;
use crate::protection::{Extent, Protection};
use crate::sys::{self, Kind};

impl Context for Planner {
    fn places(&self) -> &Places {
        &self.grant.places
    }

    fn may_write(&self, dir: &Path) -> bool {
        let object = self.object(dir.into(), Kind::Dir, Access::Write);
        object.is_ok_and(|object| decide::write(&self.grant, &object).is_ok())
    }

    fn is_the_workspaces(&self, dir: &Path) -> bool {
        let is_git_dir = self
            .session
            .host()
            .map_or(true, |host| host.git_dirs.iter().any(|own| own == dir));
        is_git_dir || within(&self.grant.places.workspace, dir)
    }

    fn protections_in(&self, dir: &Path) -> Option<Vec<Protection>> {
        Some(self.enclosing_dir(dir).ok()?.protections.clone())
    }

    fn would_activate(&self, git_dirs: &[PathBuf], top: &Path) -> bool {
        let activates = || -> Result<bool, Fault> {
            let protections = self
                .session
                .host()?
                .git_settings
                .in_repository(git_dirs, top)?;
            let mut prepared = Vec::new();
            for protection in &protections {
                match protection.extent {
                    Extent::Name => {}
                    Extent::Tree(_) | Extent::Scripts(_) => prepared
                        .extend(sys::find(&protection.path)?.map(|_| protection.path.clone())),
                    _ => {
                        let all = sys::tree(&protection.path)?
                            .into_iter()
                            .map(|(inner, _)| protection.path.join(inner));
                        prepared.extend(all.filter(|path| {
                            protection.covers(path) || path.ends_with("package.json")
                        }));
                    }
                }
            }
            // Only files that a command could have written are a danger. The rest are the user's
            // own.
            let is_commands = |path: &PathBuf| {
                let object = self.object(path.as_path().into(), Kind::File, Access::Write);
                within(path, top)
                    || !object.is_ok_and(|object| {
                        decide::direct_access(&self.grant, &object, Access::Write).is_err()
                    })
            };
            Ok(prepared.iter().any(is_commands))
        };
        activates().unwrap_or(true)
    }
}
