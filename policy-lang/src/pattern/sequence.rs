//! Matches a row of words against a row of slots, in time proportional to their product.

use super::{Slot, Truth};
use crate::shell::{Spread, Word};

/// A word, and whether it is optional: an operand may turn out to be an option's value.
pub(super) type Step<'a> = (&'a Word, bool);

/// Tracks every way to match at once, as an NFA does: bit `n` is set if the words so far can fill
/// the first `n` slots.
pub(super) fn test<'a>(slots: &[&Slot], steps: impl IntoIterator<Item = Step<'a>>) -> Truth {
    // `rests` marks the slots that take any number of words. `sure` has the states that are reached
    // whatever the unknown words expand to, and `possible` those that some expansion reaches.
    let mut rests = 0_u64;
    for (at, slot) in slots.iter().enumerate() {
        rests |= u64::from(**slot == Slot::Rest) << at;
    }
    let skip_rests =
        |set: u64| (0..rests.count_ones()).fold(set, |set, _| set | (set & rests) << 1);
    let (mut sure, mut possible) = (skip_rests(1), skip_rests(1));
    for (word, optional) in steps {
        let (mut next_sure, mut next_possible) = (sure & rests, possible & rests);
        let repeats = word.spread() != Spread::One;
        for (at, slot) in slots.iter().enumerate() {
            let here = 1 << at;
            if possible & here == 0 {
                continue;
            }
            let truth = slot.test(word);
            if truth == Truth::Yes && sure & here != 0 {
                next_sure |= here << 1;
            }
            if truth != Truth::No {
                next_possible |= here << 1;
                possible |= if repeats { here << 1 } else { 0 };
            }
        }
        if optional || repeats {
            next_possible |= possible;
        }
        (sure, possible) = (skip_rests(next_sure), skip_rests(next_possible));
        if possible == 0 {
            return Truth::No;
        }
    }
    let end = 1 << slots.len();
    if sure & end != 0 {
        Truth::Yes
    } else {
        Truth::maybe_if(possible & end != 0)
    }
}
