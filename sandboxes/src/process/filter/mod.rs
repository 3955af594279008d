//! Compiles the rules into a seccomp filter.
//!
//! A seccompiler program has one action, and tries calls one after another. The kernel runs a new
//! filter for every call number as it installs it, which for such a list costs more than starting
//! the shell. So a binary search settles the calls whose arguments do not matter, and hands the
//! rest to a chain of seccompiler programs, one for each run of rules with the same action.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::sync::OnceLock;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

pub use rules::{COPY_DESCRIPTORS, IOPRIO_WHO_PROCESS, SYS_FCHMODAT2, UDP_DESCRIPTORS};
use rules::{NEWEST_KNOWN, RULES, Rule};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: (seccompiler::TargetArch, u32) = (seccompiler::TargetArch::x86_64, 0xc000_003e);
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: (seccompiler::TargetArch, u32) =
    (seccompiler::TargetArch::aarch64, 0xc000_00b7);

/// What happens to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The kernel carries it out.
    Allow,
    /// It returns this errno, and does nothing.
    Fail(c_int),
    /// The supervisor decides.
    Trap,
}

impl Action {
    fn instruction(self) -> sock_filter {
        let value = match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
            Self::Trap => libc::SECCOMP_RET_USER_NOTIF,
        };
        statement(BPF_RET, value)
    }
}

/// A test of one argument, by its position. All but `NotNull` look at the low 32 bits only, as the
/// kernel does for these arguments, so that stray high bits cannot get a call past a rule.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    /// It has this value.
    Is(u8, c_int),
    /// It has any other value.
    IsNot(u8, c_int),
    /// It is less than this, unsigned.
    Below(u8, c_int),
    /// It has all of these bits.
    Has(u8, c_int),
    /// Under this mask, it has this value.
    Masked(u8, c_int, c_int),
    /// It is an address.
    NotNull(u8),
}

impl Test {
    fn condition(self) -> Result<SeccompCondition, BackendError> {
        use SeccompCmpArgLen::{Dword, Qword};
        use SeccompCmpOp::{Eq, Lt, MaskedEq, Ne};
        let bits = |value: c_int| u64::from(value as u32);
        match self {
            Self::Is(at, value) => SeccompCondition::new(at, Dword, Eq, bits(value)),
            Self::IsNot(at, value) => SeccompCondition::new(at, Dword, Ne, bits(value)),
            Self::Below(at, value) => SeccompCondition::new(at, Dword, Lt, bits(value)),
            Self::Has(at, set) => Self::Masked(at, set, set).condition(),
            Self::Masked(at, mask, value) => {
                SeccompCondition::new(at, Dword, MaskedEq(bits(mask)), bits(value))
            }
            Self::NotNull(at) => SeccompCondition::new(at, Qword, Ne, 0),
        }
    }
}

/// The filter, compiled on first use. `scoped` says that Landlock keeps signals inside the call.
pub fn program(scoped: bool) -> Result<&'static [sock_filter], BackendError> {
    static SCOPED: OnceLock<BpfProgram> = OnceLock::new();
    static UNSCOPED: OnceLock<BpfProgram> = OnceLock::new();
    let slot = if scoped { &SCOPED } else { &UNSCOPED };
    if let Some(program) = slot.get() {
        return Ok(program);
    }
    let program = compile(scoped)?;
    Ok(slot.get_or_init(|| program))
}

fn compile(scoped: bool) -> Result<BpfProgram, BackendError> {
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    let rules: Vec<&Rule> = RULES.iter().filter(|rule| (rule.only)(scoped)).collect();
    // A call's first rule settles it, unless that rule looks at arguments.
    let mut settled: BTreeMap<c_long, Option<Action>> = BTreeMap::new();
    for rule in &rules {
        for &call in rule.calls {
            settled
                .entry(call)
                .or_insert(rule.when.is_empty().then_some(rule.action));
        }
    }
    let mut program = vec![
        statement(BPF_LD | BPF_W | BPF_ABS, ARCH),
        jump(BPF_JEQ, ARCHITECTURE.1, 1),
        statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS),
        statement(BPF_LD | BPF_W | BPF_ABS, NUMBER),
    ];
    search(&ranges(&settled), &mut program)?;
    link(&mut program);
    for run in rules.chunk_by(|one, next| one.action == next.action) {
        chain(run, |call| settled.get(&call) == Some(&None), &mut program)?;
        link(&mut program);
    }
    program.push(Action::Allow.instruction());
    Ok(program)
}

/// Groups all call numbers into ranges with one action. Each is given by its first number, and has `None`
/// if its calls' arguments matter.
fn ranges(settled: &BTreeMap<c_long, Option<Action>>) -> Vec<(u32, Option<Action>)> {
    let action = |call| settled.get(&call).copied().unwrap_or(Some(Action::Allow));
    let mut ranges: Vec<_> = (0..=NEWEST_KNOWN)
        .map(|call| (call as u32, action(call)))
        .collect();
    ranges.push((NEWEST_KNOWN as u32 + 1, Some(Action::Fail(libc::ENOSYS))));
    ranges.dedup_by_key(|(_, action)| *action);
    ranges
}

/// Appends a binary search of `ranges` for the call's number.
fn search(ranges: &[(u32, Option<Action>)], program: &mut BpfProgram) -> Result<(), BackendError> {
    match ranges.split_at(ranges.len() / 2) {
        ([], [(_, action)]) => program.push(action.map_or(onward(), Action::instruction)),
        (lower, upper @ [(middle, _), ..]) => {
            // A search of n ranges is n results and n - 1 comparisons.
            let length = 2 * lower.len() - 1;
            let skip = u8::try_from(length).map_err(|_| BackendError::FilterTooLarge(length))?;
            program.push(jump(BPF_JGE, *middle, skip));
            search(lower, program)?;
            search(upper, program)?;
        }
        (_, []) => {}
    }
    Ok(())
}

/// Appends seccompiler's program for the `unsettled` calls of rules that have one action.
fn chain(
    rules: &[&Rule],
    unsettled: impl Fn(c_long) -> bool,
    program: &mut BpfProgram,
) -> Result<(), BackendError> {
    let mut calls: BTreeMap<c_long, Vec<SeccompRule>> = BTreeMap::new();
    for rule in rules {
        for &call in rule.calls.iter().filter(|&&call| unsettled(call)) {
            let alternatives = calls.entry(call).or_default();
            for tests in rule.when {
                let conditions = tests.iter().map(|test| test.condition());
                alternatives.push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
            }
        }
    }
    let Some(first) = rules.first().filter(|_| !calls.is_empty()) else {
        return Ok(());
    };
    // seccompiler has no action that notifies, so its result is a marker that is then replaced.
    let matched = SeccompAction::Trace(1);
    let marker = statement(BPF_RET, matched.clone().into());
    let filter = SeccompFilter::new(calls, NO_MATCH, matched, ARCHITECTURE.0)?;
    let replace = |instruction| match instruction == marker {
        true => first.action.instruction(),
        false => instruction,
    };
    program.extend(BpfProgram::try_from(filter)?.into_iter().map(replace));
    Ok(())
}

/// The marker for a call that the program so far has not decided.
const NO_MATCH: SeccompAction = SeccompAction::Trace(0);

fn onward() -> sock_filter {
    statement(BPF_RET, NO_MATCH.into())
}

/// Sends the calls that are still undecided to whatever is appended next.
fn link(program: &mut BpfProgram) {
    let marker = onward();
    for (distance, instruction) in (0..).zip(program.iter_mut().rev()) {
        if *instruction == marker {
            *instruction = statement(BPF_JMP | BPF_JA, distance);
        }
    }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

/// Skips `skip` instructions if the comparison holds.
fn jump(comparison: u32, k: u32, skip: u8) -> sock_filter {
    sock_filter {
        jt: skip,
        ..statement(BPF_JMP | comparison, k)
    }
}
