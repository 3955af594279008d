//! Probes: accesses that programs try routinely, and carry on without.
//!
//! A probe is still refused, but with a plain error: it is not reported, and does not stop a trial.

use std::path::Path;

use nix::errno::Errno;
use toolgate_policy::grant::{beneath, name_matches, within};
use toolgate_policy::{Access, Places};

use super::caller::Caller;
use crate::sys;

/// Probes that write, anywhere outside the workspace. `*` matches across slashes.
#[rustfmt::skip]
const WRITES: &[&str] = &[
    "*/__pycache__", "*/__pycache__/*", "*/.cargo/.package-cache*", "*/.cargo/.global-cache*",
    "*/.config/go", "*/go/telemetry*", "*pyenv/shims/.pyenv-shim", "*pyenv/shims/tmp.*", "*/.rbenv/shims/.rbenv-shim",
    "*/.config/configstore*", "*/.config/procps", "*/.conda/environments.txt", "*/bundler.lock",
    "*_history", "*/.lesshst", "*/.wget-hsts",
    "/tmp/hsperfdata_*", "/var/cache/fontconfig*", "/run/utmp", "/var/log/wtmp", "/var/log/lastlog",
    "/proc/*/oom_score_adj", "/proc/*/coredump_filter", "/sys/kernel/*tracing/trace_marker",
];

/// Cargo's cache of facts about the compiler, which even `cargo metadata` writes.
const COMPILER_MEMO: &str = "/.rustc_info.json";

/// Probes that read, in the home.
#[rustfmt::skip]
const HOME_READS: &[&str] = &[
    ".curlrc", ".wgetrc", ".wget-hsts", ".inputrc", ".editorconfig", ".config/go/telemetry*", ".config/configstore*",
    ".config/fontconfig*", ".fonts*", ".local/share/fonts*", ".sqliterc", ".jq", ".ignore", ".rgignore", ".toprc",
    ".config/procps*",
];

/// Probes that read, elsewhere.
const READS: &[&str] = &["/run/utmp", "/tmp/hsperfdata_*", "/dev/pts"];

/// Programs that look for a login in `~/.netrc` before every download.
const DOWNLOADERS: &[&str] = &[
    "curl",
    "wget",
    "git-remote-http*",
    "pip*",
    "uv",
    "go",
    "cargo",
];

/// Programs that list every directory above a project, in search of its configuration.
const CONFIG_SEARCHERS: &[&str] = &["esbuild", "bun", "deno", "turbo"];

/// What is worth a report under `/proc`, unless it is tried by a program that tries every process.
const PROCESS_SECRETS: &[&str] = &["*/environ", "*/mem", "/proc/k*"];
const PROCESS_LISTERS: &[&str] = &[
    "ps", "top", "htop", "pgrep", "pidof", "pstree", "w", "ss", "lsof",
];

/// git commands that refresh the index if they can, whatever `GIT_OPTIONAL_LOCKS` says.
const INDEX_REFRESHERS: &[&str] = &["diff", "describe"];

/// The error that answers a refused access, if it is a probe.
pub fn answer(path: &Path, access: Access, places: &Places, caller: &dyn Caller) -> Option<Errno> {
    let text = path.to_str()?;
    let is_among =
        |patterns: &[&str], text: &str| patterns.iter().any(|pattern| name_matches(pattern, text));
    let about_caller = |file| {
        std::fs::read_to_string(format!("/proc/{}/{file}", caller.thread())).unwrap_or_default()
    };
    let is_run_by = |programs| is_among(programs, about_caller("comm").trim_end());
    if access == Access::Write {
        let is_listed = text.ends_with(COMPILER_MEMO)
            || (!within(path, &places.workspace) && is_among(WRITES, text))
            || (path == places.home.join(".config") && is_run_by(PROCESS_LISTERS));
        let is_refresh =
            || sys::split(path).1 == b"index.lock" && refreshes_index(&about_caller("cmdline"));
        return (is_listed || is_refresh()).then_some(Errno::EACCES);
    }
    if within(&places.workspace, path) {
        return (is_run_by(CONFIG_SEARCHERS) || is_run_by(PROCESS_LISTERS))
            .then_some(Errno::EACCES);
    }
    let in_home = beneath(path, &places.home).and_then(|rest| str::from_utf8(rest).ok());
    match in_home {
        Some(".netrc") => is_run_by(DOWNLOADERS).then_some(Errno::ENOENT),
        Some(rest) => is_among(HOME_READS, rest).then_some(Errno::ENOENT),
        None if text.starts_with("/proc/") => {
            let is_worth_reporting = is_among(PROCESS_SECRETS, text) && !is_run_by(PROCESS_LISTERS);
            (!is_worth_reporting).then_some(Errno::EACCES)
        }
        None => is_among(READS, text).then_some(Errno::EACCES),
    }
}

fn refreshes_index(command_line: &str) -> bool {
    let mut words = command_line.split('\0').skip(1);
    while let Some(word) = words.next() {
        match word {
            "-C" | "-c" => drop(words.next()),
            _ if word.starts_with('-') => {}
            _ => return INDEX_REFRESHERS.contains(&word),
        }
    }
    false
}
