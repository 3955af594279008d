//! `secret`, `only`, `ssh` and `sign`, with real clients, dummy credentials and loopback servers.

mod answers;
mod http;
pub mod server;
mod sign;
mod sources;
mod ssh;

use self::server::{Server, Started};
use crate::support::{Gate, Reply, World};

const TOKEN: &str = "made-up-R7t2Lq9Xw4Bn6Vc1Zk8Hs3Md5Fj0Gy7";
/// Loopback would go around the proxy, were it not for `--noproxy`.
const CURL: &str = "curl -sS -m60 --noproxy ''";
const BEARER: &str = "-H \"Authorization: Bearer $API_TOKEN\"";

fn world() -> World {
    let mut world = World::new();
    world.env.insert("API_TOKEN".into(), TOKEN.into());
    world
}

fn policy(grants: &str) -> String {
    format!("sandbox s from workspace {{\n{grants}\n}}\nallow Bash, WebFetch in s\n")
}

fn gate(world: &World, grants: &str) -> Gate {
    world.gate(&policy(grants))
}

/// Runs a line with its output reversed, so that the replacement of known credentials cannot hide a leak.
#[track_caller]
fn unredacted(gate: &mut Gate, line: &str) -> Reply {
    let mut reply = gate.bash(&format!(
        "{{ {line}\n}} 2>&1 | perl -0777 -pe '$_ = reverse'; echo; echo END"
    ));
    let (output, notes) = reply
        .text
        .split_once("\nEND")
        .unwrap_or_else(|| panic!("{reply:?}"));
    reply.text = output.chars().rev().chain(notes.chars()).collect();
    assert!(!reply.text.contains(TOKEN), "{reply:?}");
    reply
}
