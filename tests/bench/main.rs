//! Times toolgate beside its peers and beside no sandbox, and prints the table in `docs/speed.md`.
//!
//! `cargo bench --bench speed -- WORD` runs the groups whose name has `WORD` in it. Policy,
//! sandbox and audit log are on in every row, and the workspace holds a `.env`.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a benchmark whose work fails must stop"
)]

mod calls;
mod features;
mod harness;
mod journal;
mod paths;
mod projects;
mod proxy;
#[allow(dead_code, reason = "the benchmarks do not look at requests")]
#[path = "../e2e/secrets/server.rs"]
mod server;
mod sessions;
#[allow(dead_code, reason = "the benchmarks need only the scratch world")]
#[path = "../e2e/support.rs"]
mod support;
mod tools;
mod work;

type Group = (&'static str, fn());

const GROUPS: [Group; 14] = [
    ("warm", calls::warm),
    ("cold", calls::cold),
    ("peers", calls::peers),
    ("building", work::building),
    ("trees", work::trees),
    ("journal", journal::journal),
    ("streams", work::streams),
    ("proxy", proxy::opened),
    ("search", tools::search),
    ("files", tools::files),
    ("paths", paths::paths),
    ("sessions", sessions::listing),
    ("features", features::features),
    ("projects", projects::projects),
];

fn main() {
    let words: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    println!("| Work | toolgate | Beside | Takes | Ratio |\n|---|--:|---|--:|--:|");
    for (name, run) in GROUPS {
        if words.is_empty() || words.iter().any(|word| name.contains(word)) {
            run();
        }
    }
}
