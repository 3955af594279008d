//! How long it takes to load a policy and to decide a line, and how that grows with the number of rules.
//!
//! `cargo bench -p toolgate-policy --bench decide [-- FILE]`, where each line of `FILE` is a JSON
//! object with a `command`. Without one, a small sample of what agents type is used.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use toolgate_policy::{Call, Places, Policy, Source, Sources, Target};

const ROUNDS: usize = 30;
const SAMPLE: &[&str] = &[
    "git status --short",
    "ls -la src/server",
    "cat docs/design/storage.md",
    "sed -n '120,180p' src/server/routes.rs",
    "nl -ba app/models/order.py | sed -n '40,75p'",
    "grep -rn \"fn handle_request\" src --include='*.rs' | head -20",
    "cargo test --workspace 2>&1 | tail -40",
    "go test ./internal/store/... -run TestCompact -v",
    "python3 -m pytest tests/test_orders.py -x",
    "cd web && git diff main...HEAD --stat",
    "git log --oneline -10 -- src/lib.rs",
    "find . -name '*.ts' -not -path './node_modules/*' | xargs grep -l useOrders",
    "gh pr view 41 --json title,body --jq .body",
    "git add -A && git commit -m \"$(cat <<'EOF'\nRetry on a lost connection\n\nThe pool may hand out a closed one.\nEOF\n)\"",
    "for f in config/*.yaml; do echo \"$f: $(grep -c enabled \"$f\")\"; done",
];

fn main() -> Result<(), Box<dyn Error>> {
    let places = Places {
        workspace: "/srv/app".into(),
        home: "/home/dev".into(),
    };
    let default = Sources {
        layers: vec![Source::embedded()],
        ..Sources::single("", places.clone())
    };
    let (cold, policy) = timed(|| Policy::load(&default));
    let policy = policy?;
    let (first, _) = timed(|| decide(&policy, "true"));
    println!(
        "default policy: {cold:.1?} to load in a fresh process, {first:.1?} for its first verdict"
    );

    let lines = lines()?;
    let mut policies = Vec::new();
    for count in [10, 10_000] {
        let rules: String = (0..count).map(rule).collect();
        let sources = Sources::single(format!("use readonly\n{rules}"), places.clone());
        let (load, policy) = timed(|| Policy::load(&sources));
        policies.push((count, load, policy?, vec![Duration::MAX; lines.len()]));
    }
    // The two take turns, and each line keeps its best time, so that other load on the machine cancels out.
    for _ in 0..ROUNDS {
        for (_, _, policy, best) in &mut policies {
            for (line, best) in lines.iter().zip(best) {
                *best = timed(|| decide(policy, line)).0.min(*best);
            }
        }
    }
    let mut medians = Vec::new();
    for (count, load, _, mut best) in policies {
        best.sort_unstable();
        let at = |percent: usize| {
            best.get(best.len() * percent / 100)
                .copied()
                .unwrap_or_default()
        };
        println!(
            "{count:>6} rules: {load:.1?} to load; a verdict in {:.1?} at the median, {:.1?} at p99",
            at(50),
            at(99)
        );
        medians.push(at(50));
    }
    if let [few, many] = medians[..] {
        println!(
            "10,000 rules cost {:.2} times what 10 do, over {} lines",
            many.div_duration_f64(few),
            lines.len()
        );
    }
    Ok(())
}

/// Half of the rules name programs that the lines use.
fn rule(number: usize) -> String {
    match number % 4 {
        0 => format!("allow Bash \"git verb{number} *\"\n"),
        1 => format!("deny Bash \"go verb{number} *\" with \"-f\"\n"),
        _ => format!("allow Bash \"tool{} verb{number} *\"\n", number / 10),
    }
}

fn lines() -> Result<Vec<String>, Box<dyn Error>> {
    let Some(file) = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
    else {
        return Ok(SAMPLE.iter().map(ToString::to_string).collect());
    };
    let command = |line: &str| {
        let object: serde_json::Value = serde_json::from_str(line)?;
        Ok(object
            .get("command")
            .and_then(|command| command.as_str())
            .ok_or("a line has no `command`")?
            .to_owned())
    };
    std::fs::read_to_string(file)?
        .lines()
        .map(command)
        .collect()
}

fn decide(policy: &Policy, text: &str) {
    drop(black_box(policy.decide(&Call {
        tool: "Bash",
        target: Target::Line {
            text,
            cwd: &policy.places().workspace,
        },
    })));
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}
