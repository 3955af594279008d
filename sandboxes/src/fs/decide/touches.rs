//! What the journal is told of an approved operation: each path that it changes, and what becomes
//! of the content there.

use toolgate_policy::grant::within;
use toolgate_policy::{Access, Grant};

use super::access::{Zone, write};
use crate::fs::facts::{Effect, Object, Step};
use crate::observer::{Fate, Touch};
use crate::sys::Kind;

/// The paths outside scratch space that `steps` change. `zones` has the zone of each step.
pub fn touches(grant: &Grant, steps: &[Step], zones: &[Zone]) -> Vec<Touch> {
    let has = |is_it: fn(&Effect) -> bool| steps.iter().any(|step| is_it(&step.effect));
    let is_move = has(|effect| matches!(effect, Effect::MoveAway));
    let moves_children = has(|effect| matches!(effect, Effect::MoveWithParent(_)));
    let is_placeholder = has(|effect| matches!(effect, Effect::Placeholder));
    // Changes in scratch space are not observed, so content that goes there must be saved first.
    let goes_to_scratch = std::iter::zip(steps, zones)
        .any(|(step, zone)| matches!(step.effect, Effect::Create) && *zone == Zone::Scratch);

    let mut touches = Vec::new();
    let mut touch = |object: &Object, fate| {
        if is_program_state(grant, object, is_move) {
            return;
        }
        // Undo runs in a sandbox too, which is given only the protected paths that are marked here.
        let is_guarded = object.vetting.is_some()
            || is_placeholder
            || (moves_children && write(grant, object).is_err())
            || object.counterpart.is_some()
            || grant.names(&object.path, &object.path, Access::Write);
        touches.push(Touch {
            path: object.path.clone(),
            fate: object.inode.as_ref().map_or(Fate::Absent, |_| fate),
            is_guarded,
        });
    };
    for (Step { object, effect }, zone) in steps.iter().zip(zones) {
        if let Effect::MoveWithParent(moved) = effect
            && write(grant, &moved.to) != Ok(Zone::Scratch)
        {
            touch(&moved.to, Fate::Kept);
        }
        if matches!(zone, Zone::Granted | Zone::Unclaimed)
            && !object.is_own_shared_memory
            && let Some(fate) = fate(effect, goes_to_scratch)
        {
            touch(object, fate);
        }
    }
    touches
}

/// What an effect does to the content at its path; `None` if nothing.
fn fate(effect: &Effect, goes_to_scratch: bool) -> Option<Fate> {
    use Effect::*;
    match effect {
        Open | Rewrite => Some(Fate::Overwritten),
        MoveAway | Link | MoveWithParent(_) if goes_to_scratch => Some(Fate::Overwritten),
        Create | Store(_) | Placeholder | Remove => Some(Fate::Unlinked),
        SetMetadata | SetHarmlessMetadata | MoveAway | MoveWithParent(_) => Some(Fate::Kept),
        Read | Link | Expose | Forbidden(_) => None,
    }
}

/// Whether an object belongs to a wrapped program's own state, which is not journalled.
fn is_program_state(grant: &Grant, object: &Object, is_move: bool) -> bool {
    // A folder that is created above the state could not be removed without it.
    let is_new_folder = object.kind == Kind::Dir && object.inode.is_none() && !is_move;
    let mut roots = grant.state.iter().chain(&grant.held);
    // Under a `hold`, only bookkeeping is changed directly. A held change that the user accepts is
    // applied under another grant, and is journalled then.
    grant.holds(&object.path, object.case)
        || (is_new_folder && roots.any(|it| within(it.root(), &object.path)))
}
