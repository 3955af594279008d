//! Whether an operation that changes files may happen: each of its steps must pass.

use toolgate_policy::grant::within;
use toolgate_policy::{Access, Grant};

use super::access::{FOREIGN, OUTSIDE, Zone, direct_access, inode, is_lifted, may_hold, write};
use super::touches::touches;
use crate::content::Writing;
use crate::fault::{Cause, Refused};
use crate::fs::facts::{ChildMove, Effect, Object, Plan, Step};
use crate::observer::Touch;
use crate::protection::{Extent, Protection};
use crate::sys::Kind;

const LEADS_TO_PROTECTED: Cause = Cause::protected("a protected path leads through it");
const HOLDS_SANDBOX_ROOT: Cause = Cause::never("the sandbox stands on it");
const HOLDS_CREDENTIALS: Cause = Cause::protected("it holds credentials");

/// A plan that may be carried out. Only [`change`] makes one, and `execute` takes nothing else.
#[must_use]
pub struct Approved<'a> {
    plan: Plan<'a>,
    touches: Vec<Touch>,
}

impl<'a> Approved<'a> {
    /// The plan, and the paths outside scratch space that it changes.
    pub fn into_parts(self) -> (Plan<'a>, Vec<Touch>) {
        (self.plan, self.touches)
    }
}

/// Approves a plan if every one of its steps is allowed.
pub fn change<'a>(grant: &Grant, plan: Plan<'a>) -> Result<Approved<'a>, Refused> {
    let zones = plan.steps.iter().map(|step| self::step(grant, step));
    let zones = zones.collect::<Result<Vec<_>, _>>()?;
    let touches = touches(grant, &plan.steps, &zones);
    Ok(Approved { plan, touches })
}

/// Judges one effect on one object: first by its path, then by its inode.
pub fn step(grant: &Grant, Step { object, effect }: &Step) -> Result<Zone, Refused> {
    let access = if matches!(effect, Effect::Read) {
        Access::Read
    } else {
        Access::Write
    };
    let zone =
        match effect {
            Effect::Read => direct_access(grant, object, access),
            Effect::Open => open(grant, object),
            Effect::Create => create(grant, object),
            Effect::Store(verdict) => write(grant, object)
                .and_then(|zone| verdict.clone().and(check_name_can_go(grant, object, zone))),
            Effect::Placeholder if may_hold(grant, object) => Ok(Zone::Granted),
            Effect::Placeholder => write(grant, object),
            Effect::Remove | Effect::MoveAway => remove_or_alter(grant, object)
                .and_then(|zone| check_name_can_go(grant, object, zone)),
            Effect::Link if object.is_written(Writing::Lock) => remove_or_alter(grant, object),
            Effect::Link | Effect::Rewrite => direct_access(grant, object, access)
                .and_then(|zone| check_no_credentials(object, zone)),
            // `chmod` is allowed on the unreadable directory itself, since that is how it becomes
            // readable again.
            Effect::SetMetadata | Effect::SetHarmlessMetadata
                if object.unreadable.as_ref() == Some(&object.path) =>
            {
                write(
                    grant,
                    &Object {
                        unreadable: None,
                        ..object.clone()
                    },
                )
            }
            Effect::SetMetadata => remove_or_alter(grant, object),
            Effect::SetHarmlessMetadata => write(grant, object),
            Effect::MoveWithParent(moved) => return move_with_parent(grant, object, moved),
            Effect::Expose => expose(grant, object),
            Effect::Forbidden(cause) => Err(cause.clone()),
        };
    let checked = zone.and_then(|zone| match (zone, &object.inode) {
        (Zone::Terminal, _)
            if matches!(effect, Effect::SetMetadata | Effect::SetHarmlessMetadata) =>
        {
            Ok(zone)
        }
        // Devices and `/proc` can be written to, but their names and metadata stay.
        (Zone::Device | Zone::Terminal | Zone::Proc, _) => Err(OUTSIDE),
        // Another program created the entry between the two lookups.
        (Zone::Unclaimed, Some(_)) => Err(FOREIGN),
        (_, None) => Ok(zone),
        _ if matches!(effect, Effect::Create | Effect::Remove | Effect::Expose) => Ok(zone),
        (_, Some(found)) => inode(grant, &object.path, zone, found, access).and(Ok(zone)),
    });
    checked.map_err(|cause| cause.at(&object.path, access))
}

/// Whether an object may be moved by copying it: all of it can be read, and it can be removed or its removal held.
pub fn movable(grant: &Grant, object: &Object) -> Result<(), Cause> {
    let zone = direct_access(grant, object, Access::Read)?;
    match may_hold(grant, object) {
        true => check_no_credentials(object, zone).map(drop),
        false => remove_or_alter(grant, object).map(drop),
    }
}

/// Judges opening an object for writing. A vetted file can be opened only where a draft can replace
/// it.
fn open(grant: &Grant, object: &Object) -> Result<Zone, Cause> {
    let zone = write(grant, object)?;
    let Some(vetting) = object.vetting else {
        return check_no_credentials(object, zone);
    };
    let may_open = match (vetting.writing, &object.inode) {
        (Writing::Never, _) | (Writing::Lock, Some(_)) => false,
        (_, None) => true,
        (Writing::ByRename, Some(found)) => found.kind == Kind::File && found.is_empty,
        (_, Some(found)) => found.kind == Kind::File,
    };
    may_open.then_some(zone).ok_or(vetting.cause())
}

/// Judges putting something new at a path, perhaps over what is there.
fn create(grant: &Grant, object: &Object) -> Result<Zone, Cause> {
    let leads_to_grant = || {
        grant
            .write
            .iter()
            .any(|pattern| within(pattern.root(), &object.path))
    };
    let zone = match direct_access(grant, object, Access::Write) {
        // The directories above a granted path may be made.
        Err(Cause::Ungranted(_))
            if object.kind == Kind::Dir && object.inode.is_none() && leads_to_grant() =>
        {
            return Ok(Zone::Granted);
        }
        zone => zone?,
    };
    let zone = check_no_credentials(object, check_new_symlink(grant, object, zone)?)?;
    if object.inode.is_some() {
        check_name_can_go(grant, object, zone)
    } else {
        Ok(zone)
    }
}

/// Refuses a symlink in place of an ancestor of a protected path, which would redirect that path.
fn check_new_symlink(grant: &Grant, object: &Object, zone: Zone) -> Result<Zone, Cause> {
    let is_exempt =
        || zone == Zone::Scratch || grant.lifted().any(|(named, _)| named == object.path);
    // A `state` path is resolved when the policy loads, so the next load would grant whatever the
    // link leads to.
    let leads_to_state = || grant.state.iter().any(|it| within(it.root(), &object.path));
    if object.kind == Kind::Symlink
        && ((object.leads_to_protected && !is_exempt()) || leads_to_state())
    {
        return Err(LEADS_TO_PROTECTED);
    }
    Ok(zone)
}

/// Judges removing an object, moving it away, or changing its mode.
fn remove_or_alter(grant: &Grant, object: &Object) -> Result<Zone, Cause> {
    let zone = write(grant, object)?;
    match object.vetting {
        Some(vetting) if !object.is_inert => Err(vetting.cause()),
        _ => check_no_credentials(object, zone),
    }
}

/// Refuses a file whose credentials are blanked when read. Under another name it would be read
/// unblanked, and writing back what was read would erase them.
fn check_no_credentials(object: &Object, zone: Zone) -> Result<Zone, Cause> {
    if object.has_credentials {
        Err(HOLDS_CREDENTIALS)
    } else {
        Ok(zone)
    }
}

/// Refuses to take away a name that the sandbox, or a protected path, depends on.
fn check_name_can_go(grant: &Grant, object: &Object, zone: Zone) -> Result<Zone, Cause> {
    let keeps = |protection: &&Protection| {
        protection.extent == Extent::Name
            && !is_lifted(grant, protection, &object.path, Access::Write)
    };
    match object.protections.iter().find(keeps) {
        _ if object.holds_sandbox_root => Err(HOLDS_SANDBOX_ROOT),
        Some(protection) => Err(Cause::Protected(
            format!("a protected path leads through it ({})", protection.why).into(),
        )),
        None => Ok(zone),
    }
}

/// Refuses a new symlink's target if it is harmless where it is, but would have a protected name
/// when reached through the link.
fn expose(grant: &Grant, object: &Object) -> Result<Zone, Cause> {
    let own_name = Object {
        aliases: Vec::new(),
        ..object.clone()
    };
    match (write(grant, &own_name), write(grant, object)) {
        (before, Err(Cause::Protected(why))) if !matches!(before, Err(Cause::Protected(_))) => Err(
            Cause::Protected(format!("a link would bring it into the workspace, and {why}").into()),
        ),
        _ => Ok(Zone::Scratch),
    }
}

/// An object may move with its directory if it is free at both ends, or protected alike at both.
fn move_with_parent(grant: &Grant, old: &Object, moved: &ChildMove) -> Result<Zone, Refused> {
    let new = &moved.to;
    let at = |object: &Object| {
        let path = object.path.clone();
        move |cause: Cause| cause.at(&path, Access::Write)
    };
    for object in [old, new] {
        // These protections come from outside the moved directory, such as an enclosing
        // repository's hooks, and would not follow it.
        let binds =
            |protection: &&Protection| !is_lifted(grant, protection, &object.path, Access::Write);
        if let Some(protection) = object.protections.iter().find(binds) {
            return Err(at(object)(Cause::protected(protection.why)));
        }
    }
    // A repository may move whole. Apart from that, a vetted file moves only if it is inert, and an
    // unvetted file never becomes a vetted one by moving.
    match (old.vetting, new.vetting) {
        (_, Some(vetting)) if vetting.writing == Writing::Portable => {}
        (_, Some(vetting)) if old.vetting.is_none() || vetting.writing == Writing::Lock => {
            return Err(at(new)(vetting.cause()));
        }
        (Some(vetting), _) if !moved.is_in_whole_repository && !old.is_inert => {
            return Err(at(old)(vetting.cause()));
        }
        _ => {}
    }
    let rulings = |object| {
        (
            direct_access(grant, object, Access::Read).err(),
            write(grant, object),
        )
    };
    let is_protection =
        |cause: Option<&Cause>| cause.is_none_or(|cause| matches!(cause, Cause::Protected(_)));
    let (zone, new_zone) = match (rulings(old), rulings(new)) {
        ((None, Ok(zone)), (_, Ok(new_zone))) => (zone, new_zone),
        // The protected name lies wholly inside the directory, as in `app/.env`, so the move does
        // not shed it.
        (before, after)
            if before == after
                && !moved.dir_leads_to_protected
                && is_protection(before.0.as_ref())
                && is_protection(before.1.as_ref().err()) =>
        {
            return Ok(Zone::Granted);
        }
        ((Some(cause), _) | (_, Err(cause)), _) => return Err(at(old)(cause)),
        (_, (_, Err(cause))) => return Err(at(new)(cause)),
    };
    if !old.leads_to_protected || moved.dir_leads_to_protected {
        check_new_symlink(grant, new, new_zone).map_err(at(new))?;
    }
    if moved.keeps_filter {
        Ok(zone)
    } else {
        check_no_credentials(old, zone).map_err(at(old))
    }
}
