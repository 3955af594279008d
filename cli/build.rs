//! Links the binary at a fixed address.
//!
//! A hook starts toolgate for every tool call. As a position-independent program it would spend
//! more time having its pointers relocated than on all its own work. Its stack, heap, libraries and
//! compiled plugins are placed at random either way. `TOOLGATE_PIE=1` keeps the compiler's default.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=TOOLGATE_PIE");
    let setting = |name| env::var(name).unwrap_or_default();
    let is_dynamic = !setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if setting("CARGO_CFG_TARGET_ENV") == "gnu" && is_dynamic && setting("TOOLGATE_PIE") != "1" {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
