//! The compiled filter must do exactly what the rules say.

use super::*;

const VARIANTS: [bool; 2] = [false, true];

/// Runs a program as the kernel would.
fn run(program: &[sock_filter], architecture: u32, number: u32, arguments: [u64; 6]) -> u32 {
    let halves = arguments
        .into_iter()
        .flat_map(|argument| [argument as u32, (argument >> 32) as u32]);
    let data: Vec<u32> = [number, architecture, 0, 0]
        .into_iter()
        .chain(halves)
        .collect();
    let (mut next, mut value) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = program[next];
        let branch = |holds| usize::from(if holds { jt } else { jf });
        next += 1;
        match u32::from(code) {
            BPF_RET => return k,
            code if code == BPF_LD | BPF_W | BPF_ABS => value = data[k as usize / 4],
            code if code == libc::BPF_ALU | libc::BPF_AND => value &= k,
            code if code == BPF_JMP | BPF_JA => next += k as usize,
            code if code == BPF_JMP | BPF_JEQ => next += branch(value == k),
            code if code == BPF_JMP | BPF_JGE => next += branch(value >= k),
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}

/// Reads the rules as a person would.
fn expected(variant: bool, call: c_long, arguments: [u64; 6]) -> Action {
    let low = |at: u8| arguments[usize::from(at)] as c_int;
    let holds = |test: &Test| match *test {
        Test::Is(at, value) => low(at) == value,
        Test::IsNot(at, value) => low(at) != value,
        Test::Below(at, value) => (low(at) as u32) < value as u32,
        Test::Has(at, bits) => low(at) & bits == bits,
        Test::Masked(at, mask, value) => low(at) & mask == value,
        Test::NotNull(at) => arguments[usize::from(at)] != 0,
    };
    let matches = |rule: &&Rule| {
        (rule.only)(variant)
            && rule.calls.contains(&call)
            && (rule.when.is_empty() || rule.when.iter().any(|tests| tests.iter().all(holds)))
    };
    let otherwise = if call > NEWEST_KNOWN {
        Action::Fail(libc::ENOSYS)
    } else {
        Action::Allow
    };
    RULES
        .iter()
        .find(matches)
        .map_or(otherwise, |rule| rule.action)
}

/// Arguments that meet some of the tests on `call`, with noise in the bits that should not matter.
fn arguments(call: c_long, random: &mut fastrand::Rng) -> [u64; 6] {
    let mut arguments = [(); 6].map(|()| if random.bool() { 0 } else { random.u64(..) });
    let rules = RULES.iter().filter(|rule| rule.calls.contains(&call));
    let alternatives: Vec<_> = rules.flat_map(|rule| rule.when).collect();
    for test in random.choice(alternatives).copied().unwrap_or_default() {
        let (at, value) = match *test {
            Test::Is(at, value)
            | Test::IsNot(at, value)
            | Test::Below(at, value)
            | Test::Has(at, value)
            | Test::Masked(at, _, value) => (at, value),
            Test::NotNull(at) => (at, 0),
        };
        if random.u8(..4) > 0 {
            arguments[usize::from(at)] = random.u64(..2) << 32 | u64::from(value as u32);
        }
    }
    arguments
}

#[test]
fn the_program_does_what_the_rules_say() {
    let mut random = fastrand::Rng::with_seed(7);
    for variant in VARIANTS {
        let program = program(variant).unwrap();
        for call in (0..600).chain([0x4000_0000 | libc::SYS_openat, u32::MAX.into()]) {
            let has_tests = RULES
                .iter()
                .any(|rule| rule.calls.contains(&call) && !rule.when.is_empty());
            for _ in 0..if has_tests { 300 } else { 1 } {
                let arguments = arguments(call, &mut random);
                assert_eq!(
                    run(program, ARCHITECTURE.1, call as u32, arguments),
                    expected(variant, call, arguments).instruction().k,
                    "{variant:?}, call {call}, {arguments:x?}"
                );
            }
        }
    }
}

#[test]
fn a_call_in_another_architectures_numbering_is_fatal() {
    const I386: u32 = 0x4000_0003;
    for variant in VARIANTS {
        assert_eq!(
            run(program(variant).unwrap(), I386, 20, [0; 6]),
            libc::SECCOMP_RET_KILL_PROCESS
        );
    }
}

#[test]
fn the_threat_model_lists_every_call_that_has_a_rule() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/threat-model.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let words = include_str!("rules.rs").split(|c: char| !c.is_alphanumeric() && c != '_');
    let calls = words
        .filter_map(|word| word.strip_prefix("SYS_"))
        .map(str::to_lowercase);
    let missing: Vec<_> = calls
        .filter(|call| !manual.contains(&format!("`{call}`")))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}
