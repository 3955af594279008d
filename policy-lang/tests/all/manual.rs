//! The examples in the manual load, are laid out, and pass their own tests.

use toolgate_policy::{Layer, Source, format};

use crate::support::{Scratch, passes_its_tests};

const PAGES: [&str; 7] = [
    "rollout.md",
    "secrets.md",
    "terminals.md",
    "wrap.md",
    "policy.md",
    "policy-commands.md",
    "policy-tools.md",
];

#[test]
fn every_example_holds() {
    for page in PAGES {
        let text =
            std::fs::read_to_string(format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let examples: Vec<_> = text
            .split("```policy\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .collect();
        assert!(!examples.is_empty(), "{page}");
        for example in examples {
            assert_eq!(
                format(&Source::new(page, example, Layer::Trusted)).unwrap(),
                example
            );
            let policy = Scratch::new().load(example);
            if example.contains("\ntest \"") {
                passes_its_tests(&policy);
            }
        }
    }
}
