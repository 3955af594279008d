//! Hostile input gets a verdict or an error, on a small stack, and never a panic.

use toolgate_policy::{Decision, Layer, PRESETS, Source, format};

use crate::support::{Scratch, bash};

#[test]
fn a_line_past_a_limit_asks_even_where_everything_is_allowed() {
    let policy = Scratch::new().load("allow Bash");
    let nest =
        |open: &str, close: &str| format!("{}a{}", open.repeat(20_000), close.repeat(20_000));
    for line in [
        nest("echo $(", ")"),
        nest("( ", " )"),
        nest("{ ", "; }"),
        nest("echo \"${a:-", "}\""),
        nest("a=($(", "))"),
        format!("echo {}", nest("${a[", "]}")),
        format!("echo {}", nest("$((", "))")),
        nest("if ", "; then :; fi"),
        nest("f() { ", "; }"),
        nest("cat <<E\n$(", ")"),
        nest("eval ", ""),
        nest("nice ", ""),
        "find -exec ".repeat(5000),
        "a".repeat((1 << 20) + 1),
    ] {
        assert_eq!(
            bash(&policy, &line).decision,
            Decision::Ask,
            "{}",
            &line[..30]
        );
    }
}

#[test]
fn long_flat_lines_and_huge_braces_are_still_judged() {
    let policy = Scratch::new().load("use readonly\ndeny Bash \"rm ** a ** b *\" with \"-f\"");
    for (line, expected) in [
        ("ls; ".repeat(20_000), Decision::Allow),
        (
            format!("{}rm a b -f", "ls | ".repeat(20_000)),
            Decision::Deny,
        ),
        (format!("rm {}b -f", "a -x ".repeat(20_000)), Decision::Deny),
        (
            format!("echo {} {{1..4000000000}}", "{a,b}".repeat(60)),
            Decision::Allow,
        ),
        (format!("rm {}", "{a,b}".repeat(60)), Decision::Ask),
    ] {
        assert_eq!(bash(&policy, &line).decision, expected, "{}", &line[..30]);
    }
}

#[test]
fn a_policy_past_a_limit_is_refused() {
    let scratch = Scratch::new();
    let doubling: String = (0..15)
        .map(|level| {
            format!(
                "let a{level} = [{}]\n",
                vec![format!("a{}", level + 1); 9].join(", ")
            )
        })
        .collect();
    for (text, cause) in [
        ("#".repeat((4 << 20) + 1), "4 MiB"),
        (format!("{doubling}let a15 = \"x\""), "200000 values"),
        (format!("deny Bash \"{}\"", "a ".repeat(63)), "62 words"),
        (format!("deny Bash {}", "[".repeat(100_000)), "expected"),
    ] {
        assert!(
            scratch
                .try_load(&text)
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{cause}"
        );
    }
}

#[test]
fn a_chain_of_sandboxes_has_at_most_sixteen_in_any_order() {
    let scratch = Scratch::new();
    for length in [16, 17] {
        let link = |n| format!("sandbox s{n} from s{} {{}}\n", n - 1).replace("s0", "readonly");
        let mut chain: Vec<_> = (1..=length).map(link).collect();
        for seed in 0..4 {
            let error = scratch.try_load(&chain.concat()).err();
            let is_refused = error.is_some_and(|it| it.to_string().contains("more than 16"));
            assert_eq!(is_refused, length > 16, "{chain:?}");
            match seed {
                0 => chain.reverse(),
                _ => fastrand::Rng::with_seed(seed).shuffle(&mut chain),
            }
        }
    }
}

fn mutated(rng: &mut fastrand::Rng, text: &str) -> String {
    let noise: Vec<_> = "\"'`\\$(){}[]<>|&;#*=,~- \n\té\0".chars().collect();
    let mut chars: Vec<_> = text.chars().collect();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..chars.len().max(1)).min(chars.len());
        match rng.u8(..4) {
            0 if at < chars.len() => drop(chars.remove(at)),
            1 => chars.truncate(at),
            _ => chars.insert(at, noise[rng.usize(..noise.len())]),
        }
    }
    chars.into_iter().collect()
}

#[test]
fn damaged_policies_and_lines_never_panic() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(7));
    let texts = PRESETS
        .iter()
        .map(|preset| preset.text)
        .chain([include_str!("cases/denials.policy")]);
    let lines: Vec<_> = texts
        .flat_map(str::lines)
        .filter(|line| line.len() > 8)
        .collect();
    let policy = scratch.load("use git\ndeny Bash \"rm -rf *\" except \"rm -rf a\"");
    for _ in 0..1500 {
        let text = lines[rng.usize(..lines.len())];
        let text = mutated(&mut rng, text);
        match scratch.try_load(&text) {
            Ok(loaded) => {
                let tidy = format(&Source::new("a", &text, Layer::Trusted)).unwrap();
                assert_eq!(
                    scratch.load(&tidy).lint().len(),
                    loaded.lint().len(),
                    "{text}"
                );
            }
            Err(error) => assert!(error.to_string().contains("policy:"), "{text}"),
        }
        for line in text.split('"') {
            let explanation = policy.explain(line, &scratch.places.workspace);
            assert!(
                explanation
                    .parts
                    .iter()
                    .all(|part| line.get(part.span.clone()).is_some()),
                "{line:?}"
            );
        }
    }
}
