//! What git saves while a rebase, `am`, cherry-pick or bisection is stopped, and reads back to go on.
//!
//! Only the files whose content becomes a command, an option or a path to write are listed here.

use std::path::Path;

use toolgate_policy::grant::name_matches;
use toolgate_policy::grant::protected::is_one_of;

use super::config::{Config, Item};
use crate::content::format::{Edit, Format, Vetting, Writing};
use crate::fault::Cause;
use crate::sys;

const VETTING: Vetting = Vetting {
    why: "the host's git would act on it when it continues",
    writing: Writing::InPlace,
};

/// The directories that hold the state of a rebase, of `am`, and of a cherry-pick or revert.
const STATE_DIRS: &[&str] = &["rebase-merge", "rebase-apply", "sequencer"];

static IN_STATE_DIR: [(&str, &dyn Format); 9] = [
    ("git-rebase-todo", &Todo),
    ("todo", &Todo),
    ("opts", &Saved(are_plain_options)),
    ("strategy", &Saved(is_built_in_strategy)),
    ("strategy_opts", &Saved(are_strategy_options)),
    ("apply-opt", &Saved(|text| words(text).all(is_apply_option))),
    ("gpg_sign_opt", &Saved(is_signing_option)),
    ("autostash", &Saved(is_object_id)),
    ("trailer", &Saved(|text| text.lines().all(is_plain_text))),
];

static IN_GIT_DIR: [(&str, &dyn Format); 3] = [
    // git passes it to `git checkout`, so it must not be an option.
    ("BISECT_START", &Saved(|text| !text.starts_with('-'))),
    // Versions of git that bisect with a shell script pass it to `eval`.
    ("BISECT_NAMES", &Saved(is_quoted)),
    // The files that rerere copies into its cache, and rewrites.
    ("MERGE_RR", &Saved(names_only_tracked_places)),
];

pub fn shown_as(name: &[u8]) -> Option<&'static dyn Format> {
    (name == b"git-rebase-todo").then_some(&Todo)
}

/// The format of the file `name` in `dir`, if git reads its state back from there.
pub fn written_as(
    dir: &Path,
    name: &[u8],
    is_git_dir: &dyn Fn(&Path) -> bool,
) -> Option<&'static dyn Format> {
    let (table, git_dir) = match sys::split(dir) {
        (parent, last) if is_one_of(last, STATE_DIRS) => (IN_STATE_DIR.as_slice(), parent),
        _ => (IN_GIT_DIR.as_slice(), dir),
    };
    let find = |table: &'static [(&str, &dyn Format)]| {
        table.iter().find(|(known, _)| is_one_of(name, &[known]))
    };
    // A linked worktree's git directory may itself be called `sequencer`.
    let found = find(table).filter(|_| is_git_dir(git_dir));
    found
        .or_else(|| find(&IN_GIT_DIR).filter(|_| is_git_dir(dir)))
        .map(|(_, format)| *format)
}

/// A rebase's list of steps.
///
/// An `exec` line that a command adds is stored as a comment, which the host's git passes over, and
/// is shown to commands as they wrote it. So `git rebase --exec` works, and only in a sandbox.
#[derive(Debug)]
struct Todo;

/// What such a comment starts with.
const SANDBOX_ONLY: &[u8] = b"# runs only in toolgate's sandbox: ";

/// The steps that start no program.
#[rustfmt::skip]
const STEPS: &[&str] = &[
    "pick", "p", "revert", "edit", "e", "reword", "r", "fixup", "f", "squash", "s", "break", "b", "label", "l",
    "reset", "t", "merge", "m", "update-ref", "u", "noop", "drop", "d",
];

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

impl Format for Todo {
    fn show(&self, _: &Path, stored: &[u8]) -> Option<Vec<u8>> {
        let shown = lines(stored).flat_map(|line| line.strip_prefix(SANDBOX_ONLY).unwrap_or(line));
        Some(shown.copied().collect()).filter(|shown: &Vec<u8>| shown != stored)
    }

    fn vetting(&self) -> Option<Vetting> {
        Some(VETTING)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let may_run = |line: &&[u8]| {
            let mut words = line.trim_ascii_start().split(u8::is_ascii_whitespace);
            words.next().is_some_and(|word| {
                word.first().is_some_and(u8::is_ascii_alphabetic)
                    && !STEPS.iter().any(|step| step.as_bytes() == word)
            })
        };
        let from_host: Vec<_> = lines(edit.old).filter(may_run).collect();
        let stored = lines(edit.new).flat_map(|line| {
            let is_new = may_run(&line) && !from_host.contains(&line);
            [if is_new { SANDBOX_ONLY } else { b"" }, line]
        });
        Ok(stored.flatten().copied().collect())
    }
}

/// A file whose text must pass a test, unless it stays as the host saved it.
#[derive(Debug)]
struct Saved(fn(&str) -> bool);

impl Format for Saved {
    fn vetting(&self) -> Option<Vetting> {
        Some(VETTING)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let text = String::from_utf8_lossy(edit.new);
        let passes = edit.new == edit.old || text.is_empty() || self.0(text.trim_end_matches('\n'));
        VETTING.admit(edit, passes)
    }
}

/// git runs any other strategy as the program `git-merge-NAME`.
fn is_built_in_strategy(name: &str) -> bool {
    ["ort", "recursive", "resolve", "octopus", "ours", "subtree"].contains(&name)
}

fn are_strategy_options(text: &str) -> bool {
    words(text).all(is_strategy_option)
}

fn is_signing_option(text: &str) -> bool {
    text.strip_prefix("-S").is_some_and(is_plain_text)
}

fn is_object_id(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Quoted arguments, without their quotes. A quoted space splits one in two, which can only fail a test.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_ascii_whitespace()
        .map(|word| word.trim_matches(['\'', '"']))
}

fn is_among(patterns: &[&str], word: &str) -> bool {
    is_plain_text(word) && patterns.iter().any(|pattern| name_matches(pattern, word))
}

#[rustfmt::skip]
fn is_strategy_option(word: &str) -> bool {
    const KNOWN: &[&str] = &[
        "ours", "theirs", "patience", "histogram", "diff-algorithm=*", "ignore-*", "renormalize", "no-renormalize",
        "no-renames", "find-renames*", "rename-threshold=*", "subtree*",
    ];
    is_among(KNOWN, word.trim_start_matches("--"))
}

/// Whether `git am` itself passes this option to `git apply`, which has others, such as one that writes
/// any file.
#[rustfmt::skip]
fn is_apply_option(word: &str) -> bool {
    const KNOWN: &[&str] = &[
        "--whitespace=*", "--ignore-space-change", "--ignore-whitespace", "--directory=*", "--exclude=*", "--include=*",
        "-C*", "-p*", "--reject",
    ];
    is_among(KNOWN, word)
}

fn are_plain_options(text: &str) -> bool {
    let options = Config::parse(text.as_bytes());
    let is_plain = |item: &Item| match &*item.key {
        b"options.strategy" => is_built_in_strategy(&item.value_text()),
        b"options.strategy-option" => is_strategy_option(&item.value_text()),
        _ => is_plain_text(&item.value_text()),
    };
    options.is_whole && options.settings().all(is_plain)
}

/// Whether `text` has no character that is special to a shell, or to git's own splitting of arguments.
fn is_plain_text(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || "'\"\\`$;|&".contains(c))
}

/// Whether there is nothing but spaces outside single quotes. git writes `!` as `'\!'`.
fn is_quoted(text: &str) -> bool {
    let mut outside = text.split('\'').step_by(2);
    outside.all(|part| part.trim_matches(' ').is_empty() || part == r"\!")
}

fn names_only_tracked_places(text: &str) -> bool {
    let records = text.split('\0').filter_map(|it| it.split_once('\t'));
    let mut names = records.flat_map(|(_, path)| path.split('/'));
    names.all(|name| !is_one_of(name.as_bytes(), &["", "..", ".git"]))
}
