//! Whether a call may read or write one object.

use std::path::Path;

use toolgate_policy::grant::protected::{ENV_FILE, GIT_CONFIG, GIT_HOOKS, HELD};
use toolgate_policy::grant::{Base, Ruling, within};
use toolgate_policy::{Access, Grant};

use crate::content::Writing;
use crate::fault::Cause;
use crate::fs::facts::{Alias, Inode, Object, Place};
use crate::protection::{Extent, Protection};
use crate::scratch::shared::{Owner, entry_of};
use crate::sys::{self, Kind};

pub const OUTSIDE: Cause = Cause::Ungranted("outside the sandbox");
pub const FOREIGN: Cause = Cause::Ungranted("another program made it");
pub const TOO_LARGE: Cause =
    Cause::protected("a protected file of more than 16 MiB cannot be held");
pub const READ_ONLY: Cause = Cause::Ungranted("the sandbox is read-only");
const OWN: Cause = Cause::never("it is one of toolgate's own files");
const DEVICE: Cause = Cause::protected("it is a device");
const NOT_PUBLIC: Cause = Cause::protected("the system keeps it from other users");

/// The kind of place that an allowed object is in, which decides how it is opened and whether
/// changes to it are journalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// The workspace, its git directories, a granted path, or an own entry of a shared directory.
    Granted,
    /// `$TMPDIR`, the caches and a sandbox's `state` paths. Commands made all that is there, so
    /// changes are not journalled.
    Scratch,
    /// The system and the toolchains, which no command changes.
    System,
    /// A name in a shared directory that nobody has taken, or a path under one.
    Unclaimed,
    /// A harmless device.
    Device,
    /// A pseudo-terminal, which is open only to the call that made it.
    Terminal,
    /// `/proc`, where the answer depends on who asks.
    Proc,
}

/// What a call gets when it reads an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The object, through its format's filter if it has one.
    Object(Zone),
    /// Only a stand-in for it.
    StandIn,
    /// A stand-in for an env file, unless a command made it.
    EnvFile,
}

/// Whether the call may read an object, and what it then gets.
pub fn read(grant: &Grant, object: &Object) -> Result<Reading, Cause> {
    // toolgate's temporary file may hold the next content of a file that this call cannot read.
    if object.kind == Kind::File && sys::is_temporary(&object.path) {
        return Err(OWN);
    }
    match judge(grant, object, Access::Read) {
        Err(Cause::Protected(_)) if object.has_stand_in => Ok(Reading::StandIn),
        Err(Cause::Protected(why))
            if why == ENV_FILE
                && object.kind == Kind::File
                && object.unreadable.is_none()
                && zone(grant, object, Access::Read) == Ok(Zone::Granted) =>
        {
            Ok(Reading::EnvFile)
        }
        zone => zone.map(Reading::Object),
    }
}

/// Whether the call may write an object, as far as its path goes. A vetted file's bytes are judged apart.
pub fn write(grant: &Grant, object: &Object) -> Result<Zone, Cause> {
    judge(grant, object, Access::Write)
}

/// Whether the call may use an object as it is: with no stand-in, and no vetting.
pub fn direct_access(grant: &Grant, object: &Object, access: Access) -> Result<Zone, Cause> {
    let zone = judge(grant, object, access)?;
    match (access, object.vetting) {
        (Access::Write, Some(vetting)) => Err(vetting.cause()),
        (Access::Write, None) => Ok(zone),
        (Access::Read, _) => read(grant, object).and(Ok(zone)),
    }
}

/// Whether a change to an object, if it is refused, can be held for a person instead.
pub fn may_hold(grant: &Grant, object: &Object) -> bool {
    // A person must be able to judge the change from its diff. That rules out `.git` pointer files
    // and git's saved state, whose effect a diff does not show.
    let is_reviewable = object.vetting.map(|vetting| match vetting.writing {
        Writing::Lock => false,
        // In a temporary repository, hooks are stored as comments but shown as written, so a diff
        // would not match what is stored.
        _ if object.place.is_own_temporary() && !object.is_own_env_file => false,
        Writing::Portable => true,
        _ => {
            [GIT_CONFIG, GIT_HOOKS, ENV_FILE].contains(&vetting.why) || object.counterpart.is_some()
        }
    });
    let is_protected = match write(grant, object) {
        Ok(_) => is_reviewable == Some(true),
        Err(Cause::Protected(_)) => is_reviewable != Some(false),
        // The workspace's `.toolgate/` is toolgate's own, but can be held.
        Err(cause) => cause == OWN && object.place == Place::Project && read(grant, object).is_ok(),
    };
    // A draft starts from the blanked copy, and only git's configuration has its credentials merged
    // back in.
    let would_lose_credentials = object.has_credentials && object.vetting.is_none();
    let is_denied = |alias: &Alias| {
        alias.applies_deny_rules
            && matches!(
                grant.rule(
                    &alias.path,
                    object.kind == Kind::Dir,
                    Access::Write,
                    object.case
                ),
                Ruling::Denied(_)
            )
    };
    is_protected
        && zone(grant, object, Access::Write) == Ok(Zone::Granted)
        && !(would_lose_credentials
            || object.holds_sandbox_root
            || object.unreadable.is_some()
            || object.aliases.iter().any(is_denied))
}

/// Refuses, for an allowed path, what only its inode reveals: a device, a hard link to a secret, or
/// a file in `/etc` that only root may read.
pub fn inode(
    grant: &Grant,
    path: &Path,
    zone: Zone,
    inode: &Inode,
    access: Access,
) -> Result<(), Cause> {
    let protected_link = inode
        .protected_link
        .as_ref()
        .filter(|protected_link| applies(protected_link, access));
    let cause = match (inode.kind, zone, protected_link) {
        (_, Zone::Device | Zone::Terminal, _) => return Ok(()),
        (Kind::Device, ..) => DEVICE,
        (Kind::File, Zone::System, _) if !inode.is_public && within(path, Path::new("/etc")) => {
            NOT_PUBLIC
        }
        (Kind::File, _, Some(protected_link)) => Cause::protected(protected_link.why),
        _ => return Ok(()),
    };
    grant.names(path, path, access).then_some(()).ok_or(cause)
}

/// Judges the object's path and its aliases. A `deny` rule wins over a protection, and a protection
/// over what is granted.
fn judge(grant: &Grant, object: &Object, access: Access) -> Result<Zone, Cause> {
    // Under its temporary name, a file that an undo is moving has lost the protection of its own.
    if !grant.denials.own.is_waived && sys::is_parked(&object.path) {
        return Err(OWN);
    }
    let rule = |path| grant.rule(path, object.kind == Kind::Dir, access, object.case);
    let mut why = match rule(&object.path) {
        Ruling::Denied(rule) => return Err(Cause::Rule(rule)),
        Ruling::Own => return Err(OWN),
        // Vetting replaces these protections: the content is judged instead of the name.
        Ruling::Protected(GIT_CONFIG) if access == Access::Write && object.vetting.is_some() => {
            None
        }
        Ruling::Protected(HELD) if object.vetting.is_some_and(|it| it.why == HELD) => None,
        Ruling::Protected(ENV_FILE) if object.is_own_env_file => None,
        Ruling::Protected(why) if !allows_protected_names(grant, object, access) => Some(why),
        _ => None,
    };
    // An alias's protection is lifted by a grant that names the object. If the caller spelled the
    // alias itself, any grant without wildcards that covers the object is enough.
    let is_named = |is_spelled| {
        grant.names(
            if is_spelled {
                Path::new("/")
            } else {
                &object.path
            },
            &object.path,
            access,
        )
    };
    for alias in &object.aliases {
        match rule(&alias.path) {
            Ruling::Denied(rule) if alias.applies_deny_rules => return Err(Cause::Rule(rule)),
            Ruling::Protected(GIT_CONFIG) if object.vetting.is_some() => {}
            Ruling::Protected(other) if !is_named(alias.applies_deny_rules) => {
                why = why.or(Some(other));
            }
            _ => {}
        }
    }
    let binds = |protection: &&Protection| {
        applies(protection, access) && !is_lifted(grant, protection, &object.path, access)
    };
    let why = why.or_else(|| {
        object
            .protections
            .iter()
            .find(binds)
            .map(|protection| protection.why)
    });
    let zone = zone(grant, object, access);
    match (why, &object.unreadable) {
        _ if zone == Err(OWN) => zone,
        // A second checkout may hold an exact copy of what the workspace has.
        (Some(why), _) if access == Access::Read || object.counterpart.is_none() => {
            Err(Cause::protected(why))
        }
        (_, Some(blocked)) => zone.and(Err(Cause::unknown(blocked))),
        _ => zone,
    }
}

/// Whether a protection restricts this kind of access.
fn applies(protection: &Protection, access: Access) -> bool {
    match protection.extent {
        Extent::Name => false,
        Extent::Tree(Access::Read) => true,
        _ => access == Access::Write,
    }
}

/// Whether a grant names what is protected, without wildcards.
pub fn is_lifted(grant: &Grant, protection: &Protection, path: &Path, access: Access) -> bool {
    match protection.extent {
        Extent::Tree(_) => grant.names(&protection.path, path, access),
        _ => grant.names(path, path, access),
    }
}

/// Whether an object is in a place where the host acts on no file, so that protected names are
/// allowed. A directory that a command made in `/tmp` can thus take a checkout or an archive with
/// its dotfiles, though secrets there cannot be read.
fn allows_protected_names(grant: &Grant, object: &Object, access: Access) -> bool {
    match object.place {
        Place::Project | Place::Elsewhere | Place::Shared(Owner::OtherProgram) => false,
        Place::Shared(_) => {
            access == Access::Write
                && entry_of(&object.path) != Some(&object.path)
                && !within(&object.path, &grant.places.home)
        }
        _ => true,
    }
}

/// What the grant and the machine give, protections aside.
fn zone(grant: &Grant, object: &Object, access: Access) -> Result<Zone, Cause> {
    let reads = access == Access::Read;
    let by_base = |zone| {
        (reads || grant.base == Base::Workspace || object.is_own_shared_memory)
            .then_some(zone)
            .ok_or(READ_ONLY)
    };
    match object.place {
        Place::Proc => Ok(Zone::Proc),
        Place::Device => Ok(Zone::Device),
        Place::Terminal => Ok(Zone::Terminal),
        Place::Temp => Ok(Zone::Scratch),
        Place::Output if reads => Ok(Zone::Scratch),
        Place::Output | Place::Private => Err(OWN),
        Place::Cache => by_base(Zone::Scratch),
        _ if grant.is_state(&object.path) => Ok(Zone::Scratch),
        _ if grant.gives(&object.path, access) => Ok(Zone::Granted),
        Place::Project => by_base(Zone::Granted),
        _ if reads && object.is_system => Ok(Zone::System),
        Place::Shared(Owner::Workspace) => by_base(Zone::Granted),
        Place::Shared(Owner::Nobody) => by_base(Zone::Unclaimed),
        Place::Shared(Owner::OtherProgram) => Err(FOREIGN),
        Place::Elsewhere => Err(OUTSIDE),
    }
}
