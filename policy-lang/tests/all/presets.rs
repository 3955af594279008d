//! The presets, parsed whole and loaded lazily.

use toolgate_policy::{Layer, PRESETS, PROGRAMS, Source, format};

use crate::support::{Scratch, holds};

#[test]
fn each_passes_its_own_tests_when_parsed_whole() {
    PRESETS.iter().for_each(|preset| holds(preset.text));
}

#[test]
fn each_passes_them_when_loaded_lazily() {
    for preset in PRESETS {
        let (_, tests) = preset.text.split_once("\ntest ").unwrap();
        holds(&format!("use {}\ntest {tests}", preset.name));
    }
}

#[test]
fn their_rules_have_the_shape_that_lazy_loading_needs() {
    for preset in PRESETS {
        let (rules, tests) = preset.text.split_once("\ntest ").unwrap();
        assert!(tests.lines().skip(1).all(|line| line.is_empty()
            || line.starts_with([' ', '}'])
            || line.starts_with("test ")));
        for rule in rules
            .lines()
            .filter_map(|line| line.strip_prefix("allow Bash \""))
        {
            let (pattern, rest) = rule.split_once('"').unwrap();
            assert!(!rest.starts_with(','), "one pattern to a rule: {rule}");
            assert!(
                !pattern
                    .split(' ')
                    .next()
                    .unwrap()
                    .contains(['*', '\\', '\'', '=']),
                "{rule}"
            );
        }
        assert!(!rules.contains("\nsandbox ") && !rules.contains("\nlet "));
    }
}

#[test]
fn they_are_formatted() {
    for text in PRESETS.iter().map(|preset| preset.text).chain([PROGRAMS]) {
        assert_eq!(
            format(&Source::new("preset", text, Layer::Trusted)).unwrap(),
            text
        );
    }
}

#[test]
fn the_knowledge_of_programs_loads_as_a_policy() {
    assert!(Scratch::new().try_load(PROGRAMS).is_ok());
}
