//! The guard suite: real commands against the real kernel.
//!
//! Every test runs on both tiers, on each older Landlock ABI, and under a filter like Docker's; and
//! when run as root, the whole suite runs again as an ordinary user. Each is harmless if its guard
//! is broken: it aims only at scratch files, and at processes and servers that it started.
#![cfg(test)]

mod fast_paths;
mod files;
mod lifetime;
mod limits;
mod processes;
mod programs;
mod sockets;
mod support;
mod system_calls;
mod udp;
mod work;

use std::os::unix::process::CommandExt;

#[test]
fn the_whole_suite_holds_for_an_ordinary_user() {
    const NOBODY: u32 = 65534;
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("the other tests are already running as an ordinary user");
    }
    // This name reaches the binary even if that user cannot enter the folders above it.
    let output = std::process::Command::new("/proc/self/exe")
        .args(["--skip", "the_whole_suite", "--quiet"])
        .current_dir("/")
        .uid(NOBODY)
        .gid(NOBODY)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}"
    );
}
