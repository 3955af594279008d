//! Hooks and settings that work in a sandbox, and nowhere else.
//!
//! Test suites install hooks in repositories of their own. The host's git can be led to any such
//! repository: by a remote's URL, an alternate, a `.git` file, a symlink or the user. So what cannot
//! be vetted there is stored as a comment, and shown to commands as they wrote it.

use std::path::Path;

use toolgate_policy::grant::protected::{GIT_CONFIG, GIT_HOOKS};

use super::formats::{self, Configuration};
use crate::content::format::{Context, Edit, Format, Vetting, Writing};
use crate::fault::Cause;
use crate::sys::{self, Kind};

/// Starts the line that holds what the command wrote, in hexadecimal.
const SEAL: &[u8] = b"# Only for the sandbox that wrote it: ";

/// Starts a sealed shell script. The kernel takes the interpreter from the stored file, and the
/// interpreter then reads the shown one.
const SHELL: &[u8] = b"#!/bin/sh\n";
/// Starts any other sealed script. It runs the interpreter that the file's first line names: in a sandbox
/// the command's own, and on the host `/bin/sh`, since the line that it reads there is this one.
const RELAY: &[u8] = b"#!/usr/bin/env -S /bin/sh -c 'read -r l <\"$0\"; \
    case $l in *esac*) l=\"#!/bin/sh\";; esac; exec ${l#??} \"$0\" \"$@\"'\n";
/// All that a sealed hook does on the host.
const NOTICE: &[u8] = b"echo 'toolgate: skipped a hook that was written in a sandbox' >&2\n";

/// The most that is sealed, so that the stored file stays small enough to examine.
const MAX_BYTES: usize = 256 << 10;

const NOT_A_SCRIPT: Cause =
    Cause::protected("a hook in a temporary repository must be a short script");

/// The sealed format that replaces the usual one for `path`, in a command's own temporary folders.
pub fn written_as(
    path: &Path,
    kind: Kind,
    is_git_dir: &dyn Fn(&Path) -> bool,
) -> Option<&'static dyn Format> {
    let format = by_name(path).filter(|_| kind == Kind::File)?;
    let dir = sys::split(path).0;
    let git_dir = match dir.ends_with("hooks") {
        true => sys::split(dir).0,
        false => dir,
    };
    (is_git_dir(git_dir) && formats::written_as(path, kind, is_git_dir).is_some()).then_some(format)
}

/// The format of the file at a real path, if it is sealed.
pub fn shown_as(path: &Path) -> Option<&'static dyn Format> {
    let format = by_name(path)?;
    let is_file = sys::stat(path).is_ok_and(|stat| Kind::of(&stat) == Kind::File);
    let stored = is_file.then(|| sys::read(path).ok())???;
    // Anyone can write a first line that looks sealed, and sealed files may be moved. So a file does not
    // count if it goes on with text that could hold credentials.
    let (_, rest) = unseal(&stored)?;
    let is_whole = match sys::split(path).0.ends_with("hooks") {
        true => rest.is_empty(),
        false => Configuration.show(path, rest).is_none(),
    };
    is_whole.then_some(format)
}

fn by_name(path: &Path) -> Option<&'static dyn Format> {
    match sys::split(path) {
        (dir, _) if dir.ends_with("hooks") => Some(&SealedHook),
        (_, b"config" | b"config.worktree") => Some(&SealedConfiguration),
        _ => None,
    }
}

fn seal(written: &[u8]) -> Vec<u8> {
    [SEAL, hex::encode(written).as_bytes(), b"\n"].concat()
}

/// What the command wrote, and what is stored after it.
fn unseal(stored: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut starts = [SHELL, RELAY].into_iter();
    let body = starts.find_map(|start| stored.strip_prefix(start)?.strip_prefix(NOTICE));
    let sealed = body.unwrap_or(stored).strip_prefix(SEAL)?;
    let (line, rest) = sealed.split_at(memchr::memchr(b'\n', sealed)?);
    Some((hex::decode(line).ok()?, rest.get(1..)?))
}

/// What the command wrote. Empty if an unsealed file has replaced the sealed one, since that may hold
/// credentials.
fn written(stored: &[u8]) -> Vec<u8> {
    unseal(stored).unwrap_or_default().0
}

/// Whether a hook holds nothing of the host's, as one in a repository that was moved here could.
fn is_made_in_sandbox(stored: &[u8]) -> bool {
    stored.is_empty() || unseal(stored).is_some_and(|(_, rest)| rest.is_empty())
}

#[derive(Debug)]
struct SealedHook;

impl Format for SealedHook {
    fn show(&self, _: &Path, stored: &[u8]) -> Option<Vec<u8>> {
        Some(written(stored))
    }

    fn vetting(&self) -> Option<Vetting> {
        Some(Vetting::new(GIT_HOOKS, Writing::InPlace))
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        // A hook that is renamed arrives as it was stored.
        let script = unseal(edit.new).map_or_else(|| edit.new.to_vec(), |(script, _)| script);
        if !is_made_in_sandbox(edit.old) {
            return Err(Cause::protected(GIT_HOOKS));
        } else if script.len() > MAX_BYTES || script.contains(&0) {
            return Err(NOT_A_SCRIPT);
        }
        let is_for_shell = script.starts_with(SHELL) || !script.starts_with(b"#!");
        let start = if is_for_shell { SHELL } else { RELAY };
        Ok([start, NOTICE, &seal(&script)].concat())
    }

    fn is_inert(&self, _: &Path, stored: &[u8], _: &dyn Context) -> bool {
        is_made_in_sandbox(stored)
    }
}

/// A configuration that may hold any setting. The host's git sees the last one that passed vetting.
#[derive(Debug)]
struct SealedConfiguration;

impl Format for SealedConfiguration {
    fn show(&self, _: &Path, stored: &[u8]) -> Option<Vec<u8>> {
        Some(written(stored))
    }

    fn vetting(&self) -> Option<Vetting> {
        Some(Vetting::new(GIT_CONFIG, Writing::InPlace))
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let vetted = |new: &[u8]| Configuration.vet(&Edit { new, ..*edit });
        vetted(edit.new).or_else(|cause| {
            let kept = unseal(edit.old).map_or(edit.old, |(_, rest)| rest);
            // A sealed file can be moved, which would take credentials past their filter.
            if edit.new.len() > MAX_BYTES || Configuration.show(edit.path, kept).is_some() {
                return Err(cause);
            }
            vetted(&[&seal(edit.new), kept].concat())
        })
    }

    fn is_inert(&self, path: &Path, stored: &[u8], context: &dyn Context) -> bool {
        Configuration.is_inert(path, stored, context)
    }
}
