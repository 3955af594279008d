//! Whether a call may read or write a real path.

use std::path::Path;

use toolgate_policy::Access;
use toolgate_policy::grant::protected::GIT_CONFIG;
use toolgate_policy::grant::{Base, Ruling, SHARED_DIRS, beneath, within};

use super::entries::ordinary;
use super::fault::Bar;
use super::git::{self, Role};
use super::guards::Guard;
use super::ledger::Standing;
use super::sys::{self, Kind};
use super::{Call, Sandbox, host, procfs};
use crate::Refusal;

pub(super) const OUTSIDE: Bar = Bar::Ungranted("outside the sandbox");
const READ_ONLY: Bar = Bar::Ungranted("the sandbox is read-only");
const FOREIGN_TEMP: Bar = Bar::Ungranted("another program made it");
const SHARED_REPOSITORY: Bar = Bar::Never("it would make a shared directory a git repository");
const OWN: Bar = Bar::Never("it is one of toolgate's own files");

/// The kind of place that an allowed path is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Zone {
    /// The workspace, its git directories, a granted path, or an own entry of a shared directory.
    Granted,
    /// `$TMPDIR` and the caches, where everything is the sandbox's own making.
    Scratch,
    /// The system and the toolchains, which no command changes.
    System,
    /// A name in a shared directory that nobody has taken, or a path under one.
    Vacant,
    /// A harmless device.
    Device,
    /// A pseudo-terminal, which is open only to the call that made it.
    Terminal,
    /// `/proc`, where the answer depends on who asks.
    Proc,
}

/// The terms on which a path may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) zone: Zone,
    /// Its role, if git takes orders from it: then only vetted content goes there.
    pub(super) vetted: Option<Role>,
}

impl Sandbox {
    /// Judges a real path. Notes nothing.
    ///
    /// Read a file through [`Sandbox::open`] even so: that is what leaves credentials out of configuration files.
    pub fn judge(&self, path: &Path, access: Access) -> Result<(), Refusal> {
        let call = &self.0;
        let judge_as = |kind| match call.allow(path, kind, access)? {
            Zone::Proc => procfs::check(path, access, None),
            Zone::Terminal => Err(OUTSIDE),
            _ => Ok(()),
        };
        judge_as(Kind::File)
            .or_else(|bar| {
                if is_dir(path) {
                    judge_as(Kind::Dir)
                } else {
                    Err(bar)
                }
            })
            .map_err(|bar| bar.refusal(path, access))
    }

    /// Whether a `deny` rule, or being toolgate's own, hides a real path, whatever is granted.
    pub(crate) fn is_forbidden(&self, path: &Path) -> bool {
        matches!(
            self.0.zone(path, Kind::File, Access::Read),
            Err(Bar::Rule(_) | Bar::Never(_))
        )
    }
}

pub(super) fn is_dir(path: &Path) -> bool {
    sys::pin_dir(path).is_ok()
}

/// The top-level entry of a shared directory that `path` is or lies under.
pub(super) fn shared_entry(path: &Path) -> Option<&Path> {
    let rest = SHARED_DIRS
        .iter()
        .find_map(|dir| beneath(path, Path::new(dir)))?;
    let below = rest.len() - memchr::memchr(b'/', rest).unwrap_or(rest.len());
    let (entry, _) = sys::bytes(path).split_at(sys::bytes(path).len() - below);
    (!rest.is_empty()).then(|| sys::as_path(entry))
}

impl Call {
    /// Judges reading, or writing with no vetting.
    pub(super) fn allow(&self, path: &Path, kind: Kind, access: Access) -> Result<Zone, Bar> {
        match access {
            Access::Read => self.readable(path, kind),
            Access::Write => match self.writable(path, kind)? {
                Terms { zone, vetted: None } => Ok(zone),
                Terms {
                    vetted: Some(role), ..
                } => Err(role.bar()),
            },
        }
    }

    pub(super) fn readable(&self, path: &Path, kind: Kind) -> Result<Zone, Bar> {
        // It may hold the next content of a file that this call cannot read.
        if kind == Kind::File && sys::is_temporary(path) {
            return Err(OWN);
        }
        let zone = self.zone(path, kind, Access::Read)?;
        if zone == Zone::Granted {
            self.heed(self.linked_guards(), path, Access::Read)?;
        }
        Ok(zone)
    }

    pub(super) fn writable(&self, path: &Path, kind: Kind) -> Result<Terms, Bar> {
        if shared_entry(path) == Some(path) && git::would_capture(path) {
            return Err(SHARED_REPOSITORY);
        }
        let role = git::role(path, kind, git::is_git_dir);
        let guarded = |terms: Terms| {
            if ordinary(terms.zone).is_ok() {
                self.heed(self.linked_guards(), path, Access::Write)?;
                self.heed(
                    &self.repository_guards(sys::split(path).0),
                    path,
                    Access::Write,
                )?;
            }
            Ok(terms)
        };
        match self.writable_by_name(path, kind, role).and_then(guarded) {
            Err(Bar::Protected(why)) if role.is_none() => self
                .checkout_terms(path, kind, why)
                .ok_or(Bar::Protected(why)),
            outcome => outcome,
        }
    }

    /// [`Self::writable`], without what the repositories around `path` add.
    pub(super) fn writable_by_name(
        &self,
        path: &Path,
        kind: Kind,
        role: Option<Role>,
    ) -> Result<Terms, Bar> {
        let zone = self.zone(path, kind, Access::Write);
        match role.filter(|role| {
            !self
                .grant
                .names(role.protected_path(path), path, Access::Write)
        }) {
            None => Ok(Terms {
                zone: zone?,
                vetted: None,
            }),
            Some(Role::Hook) => zone.and(Err(Role::Hook.bar())),
            vetted => {
                // The grant protects git's files outright. Vetting stands in for that.
                let zone = zone.or_else(|bar| match bar {
                    Bar::Protected(GIT_CONFIG) => {
                        self.zone(sys::split(path).0, Kind::Dir, Access::Write)
                    }
                    bar => Err(bar),
                })?;
                Ok(Terms { zone, vetted })
            }
        }
    }

    pub(super) fn heed(&self, guards: &[Guard], path: &Path, access: Access) -> Result<(), Bar> {
        let stops = |guard: &&Guard| {
            guard.covers(path, access) && !self.grant.names(&guard.path, path, access)
        };
        guards
            .iter()
            .find(stops)
            .map_or(Ok(()), |guard| Err(Bar::Protected(guard.why)))
    }

    /// Whether something protected or granted is reached through `path`, so that a symlink there would move it.
    pub(super) fn shelters(&self, path: &Path) -> bool {
        let host = self.session.host();
        let patterns = self
            .grant
            .read
            .iter()
            .chain(&self.grant.write)
            .chain(&self.grant.sockets);
        let mut trusted = patterns
            .map(|pattern| pattern.root())
            .chain(host.readable());
        let repositories = self.repository_guards(sys::split(path).0);
        let mut guards = repositories
            .iter()
            .chain(self.linked_guards())
            .chain(&host.guards);
        self.grant.shelters(path)
            || guards.any(|guard| within(&guard.path, path))
            || (!within(path, &self.grant.places.workspace)
                && trusted.any(|root| within(root, path)))
    }

    /// Whether the sandbox stands on `path`, which therefore stays where it is.
    pub(super) fn is_foundation(&self, path: &Path) -> bool {
        let mut foundations = self
            .session
            .host()
            .git_dirs
            .iter()
            .filter(|dir| !within(dir, &self.grant.places.workspace));
        within(&self.grant.places.workspace, path)
            || foundations.any(|dir| within(dir, path))
            || self.session.scratch_roots().any(|dir| within(dir, path))
    }

    fn zone(&self, path: &Path, kind: Kind, access: Access) -> Result<Zone, Bar> {
        let ruling = match kind {
            Kind::Dir => self.grant.directory(path, access),
            _ => self.grant.path(path, access),
        };
        match ruling {
            Ruling::Denied(rule) => return Err(Bar::Rule(rule)),
            Ruling::Own => return Err(OWN),
            _ => {}
        }
        if let Some(zone) = self.fixed_zone(path, access) {
            return zone;
        }
        self.heed(&self.session.host().guards, path, access)?;
        match ruling {
            Ruling::Granted => Ok(Zone::Granted),
            Ruling::Protected(why) => self.unpacking_zone(path, access).ok_or(Bar::Protected(why)),
            _ => self.host_zone(path, access),
        }
    }

    /// The places where grants and protected names make no difference.
    fn fixed_zone(&self, path: &Path, access: Access) -> Option<Result<Zone, Bar>> {
        let session = &self.session;
        let is_under = |root: Option<&Path>| root.is_some_and(|root| within(path, root));
        let zone = if within(path, Path::new("/proc")) {
            Ok(Zone::Proc)
        } else if host::DEVICES
            .iter()
            .any(|device| device.as_bytes() == sys::bytes(path))
        {
            Ok(Zone::Device)
        } else if within(path, Path::new("/dev/pts")) {
            Ok(Zone::Terminal)
        } else if is_under(session.made_temp_dir()) {
            Ok(Zone::Scratch)
        } else if is_under(session.made_output_dir()) {
            (access == Access::Read).then_some(Zone::Scratch).ok_or(OWN)
        } else if is_under(session.made_caches().map(|caches| caches.root())) {
            self.by_base(access, Zone::Scratch)
        } else if session.is_private(path) {
            Err(OWN)
        } else {
            return None;
        };
        Some(zone)
    }

    /// A directory that a command made in `/tmp` can take a checkout or an archive, dotfiles and all.
    fn unpacking_zone(&self, path: &Path, access: Access) -> Option<Zone> {
        let is_below_entry = shared_entry(path).is_some_and(|entry| entry != path);
        let places = &self.grant.places;
        let is_elsewhere = !within(path, &places.workspace) && !within(path, &places.home);
        (access == Access::Write && is_below_entry && is_elsewhere)
            .then(|| self.shared_zone(path, access)?.ok())?
    }

    /// What the machine gives where the policy is silent.
    fn host_zone(&self, path: &Path, access: Access) -> Result<Zone, Bar> {
        let host = self.session.host();
        if within(path, &self.grant.places.workspace)
            || host.git_dirs.iter().any(|dir| within(path, dir))
        {
            return self.by_base(access, Zone::Granted);
        }
        if access == Access::Read && host.is_readable(path) {
            return Ok(Zone::System);
        }
        self.shared_zone(path, access).unwrap_or(Err(OUTSIDE))
    }

    fn shared_zone(&self, path: &Path, access: Access) -> Option<Result<Zone, Bar>> {
        Some(match self.session.ledger().standing(shared_entry(path)?) {
            Standing::Own => self.by_base(access, Zone::Granted),
            Standing::Vacant => self.by_base(access, Zone::Vacant),
            Standing::Foreign => Err(FOREIGN_TEMP),
        })
    }

    /// `zone`, for a place that `workspace` writes and `readonly` only reads.
    fn by_base(&self, access: Access, zone: Zone) -> Result<Zone, Bar> {
        (access == Access::Read || self.grant.base == Base::Workspace)
            .then_some(zone)
            .ok_or(READ_ONLY)
    }
}
