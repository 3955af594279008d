//! Questions about a path that open nothing for the caller, and record nothing.

use std::path::Path;

use toolgate_policy::Access;

use super::decide::{self, OUTSIDE, Reading, Zone};
use super::facts::Object;
use super::reader::Reader;
use super::{procfs, resolve};
use crate::content::{Writing, git};
use crate::fault::{Cause, Fault, PathError};
use crate::report::Refusal;
use crate::sys::{self, Kind};

const HOLDS_CREDENTIALS: Cause =
    Cause::protected("it holds credentials; a command can read it with those blanked");
const MAKES_REPOSITORY: Cause = Cause::protected(
    "it would make a git repository of files that were not vetted; use `git init`",
);
const SHARED_INODE: Cause = Cause::protected(
    "it is a hard link to a file elsewhere; change it with a command, which gets a copy",
);

impl Reader {
    /// Judges an absolute path, and the names that it leads through. Records nothing.
    ///
    /// Open the file through the sandbox even so: that is what leaves credentials out of it.
    pub fn judge(&self, path: &Path, access: Access) -> Result<(), Refusal> {
        self.judge_object(path, access, |_, _| Ok(())).map(drop)
    }

    /// [`Self::judge`] for a file tool, which can read a stand-in and have its change held.
    pub fn judge_for_tool(&self, path: &Path, access: Access) -> Result<(), Refusal> {
        let has_fallback = || -> Result<bool, Fault> {
            let resolved = resolve::locate(path, None)?;
            let has_fallback = |real| -> Result<bool, Fault> {
                let object = self.0.planner.object(real, Kind::File, access)?;
                Ok(match access {
                    Access::Read => decide::read(self.grant(), &object) == Ok(Reading::EnvFile),
                    Access::Write => decide::may_hold(self.grant(), &object),
                })
            };
            // The tool opens the real path, so that must be protected without the names on the way.
            Ok(has_fallback(resolved.real())? && has_fallback(resolved.path.as_path().into())?)
        };
        self.judge(path, access).or_else(|refusal| {
            has_fallback()
                .is_ok_and(|has_fallback| has_fallback)
                .then_some(())
                .ok_or(refusal)
        })
    }

    /// Judges a path that another program, such as a guarded agent, will open itself: with no
    /// filter, no vetting and no copy. Returns why a person must see the change first, if one must.
    pub fn judge_for_outsider(
        &self,
        path: &Path,
        access: Access,
    ) -> Result<Option<&'static str>, Refusal> {
        let planner = &self.0.planner;
        let object = self.judge_object(path, access, |object, zone| {
            let (path, writes) = (object.path.as_path(), access == Access::Write);
            let refuse = |cause: Cause| Err(cause.at(path, access).into());
            let mut missing = path.ancestors().take_while(|path| sys::pin(path).is_err());
            if planner.has_credentials(object)? {
                return refuse(HOLDS_CREDENTIALS);
            } else if writes && missing.any(git::makes_repository) {
                return refuse(MAKES_REPOSITORY);
            }
            match sys::find(path)?.filter(|stat| Kind::of(stat) == Kind::File) {
                Some(stat)
                    if writes
                        && stat.st_nlink > 1
                        && planner.other_names(path, &stat)?.is_none() =>
                {
                    refuse(SHARED_INODE)
                }
                Some(stat) => self.check_inode(object, zone, &stat, access),
                None => Ok(()),
            }
        })?;
        Ok(object.vetting.map(|vetting| vetting.why))
    }

    fn judge_object(
        &self,
        path: &Path,
        access: Access,
        more: impl Fn(&Object, Zone) -> Result<(), Fault>,
    ) -> Result<Object, Refusal> {
        let judge = || -> Result<Object, Fault> {
            let resolved = resolve::locate(path, None)?;
            let judge_as = |kind| -> Result<Object, Fault> {
                let object = self.0.planner.object(resolved.real(), kind, access)?;
                let object = self.0.planner.unless_plain(object, access);
                let zone = match object.vetting {
                    Some(vetting) if vetting.writing == Writing::Portable => {
                        decide::write(self.grant(), &object)
                    }
                    _ => decide::direct_access(self.grant(), &object, access),
                };
                let zone = zone.and_then(|zone| match zone {
                    Zone::Proc => procfs::check(&object.path, access, None).and(Ok(zone)),
                    Zone::Terminal => Err(OUTSIDE),
                    zone => Ok(zone),
                });
                more(
                    &object,
                    zone.map_err(|cause| cause.at(&object.path, access))?,
                )
                .and(Ok(object))
            };
            judge_as(Kind::File).or_else(|fault| {
                if sys::is_dir(&resolved.path) {
                    judge_as(Kind::Dir)
                } else {
                    Err(fault)
                }
            })
        };
        judge().map_err(|fault| match PathError::from(fault) {
            PathError::Refused(refusal) => refusal,
            PathError::Os(error) => Cause::Never(format!("it cannot be examined: {error}").into())
                .at(path, access)
                .into(),
        })
    }

    /// What this call would read at a real path if the file there held `content`; `None` if nothing.
    pub fn show(&self, path: &Path, content: Vec<u8>) -> Option<Vec<u8>> {
        let object = self
            .0
            .planner
            .object(path.into(), Kind::File, Access::Read)
            .ok()?;
        match decide::read(self.grant(), &object) {
            Err(Cause::Rule(_) | Cause::Protected(_) | Cause::Never(_)) => return None,
            Ok(Reading::EnvFile) if !self.0.planner.is_plain(&object, &content) => return None,
            _ => {}
        }
        let format = self.0.planner.shown_as(&object).ok()?;
        Some(
            format
                .and_then(|format| format.show(path, &content))
                .unwrap_or(content),
        )
    }

    /// Whether no grant could make a real path readable, because a `deny` rule covers it or it is
    /// toolgate's own.
    pub(crate) fn is_forbidden(&self, path: &Path) -> bool {
        let object = self.0.planner.object(path.into(), Kind::File, Access::Read);
        let ruling = object.map(|object| decide::read(self.grant(), &object));
        matches!(ruling, Err(_) | Ok(Err(Cause::Rule(_) | Cause::Never(_))))
    }
}
