//! `package.json`, where an installed git hook takes its commands from it.
//!
//! Everyday work changes this file, so only the keys that hooks read are protected.

use std::path::Path;

use serde_json::{Deserializer, Value};

use super::format::{Edit, Format, Vetting, Writing};
use super::git::NODE_HOOK_SETTINGS;
use crate::fault::Cause;
use crate::protection::{Extent, Protection};
use crate::sys;

/// The keys that hold commands for git's hooks to run.
const KEYS: &[&str] = &["lint-staged", "nano-staged", "husky", "commitlint"];

const VETTING: Vetting = Vetting {
    why: "a git hook runs what its `lint-staged`, `husky` or `commitlint` key names",
    writing: Writing::Portable,
};

/// Whether `path` is a `package.json` that is read wherever the hooks' other settings would be.
pub fn is_loaded_by_hooks(path: &Path, around: &[Protection]) -> bool {
    let is_loaded = |protection: &Protection| {
        protection.extent == Extent::Files(NODE_HOOK_SETTINGS)
            && protection.covers(&path.with_file_name("package.yaml"))
    };
    sys::split(path).1.eq_ignore_ascii_case(b"package.json") && around.iter().any(is_loaded)
}

#[derive(Debug)]
pub struct Manifest;

impl Format for Manifest {
    fn vetting(&self) -> Option<Vetting> {
        Some(VETTING)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let known = hook_settings(edit.old);
        let is_known = |found: &Option<(&str, Value)>| found.is_some() && known.contains(found);
        let is_same = hook_settings(edit.new).iter().all(is_known)
            && (!escapes_letters(edit.new) || edit.new == edit.old);
        is_same.then(|| edit.new.to_vec()).ok_or(VETTING.cause())
    }
}

/// The value after each of the keys, or `None` where it cannot be read. They are found as text, so
/// that a file with a merge conflict elsewhere in it can still be compared.
fn hook_settings(text: &[u8]) -> Vec<Option<(&'static str, Value)>> {
    let mut settings = Vec::new();
    for key in KEYS {
        let quoted = format!("\"{key}\"");
        for start in memchr::memmem::find_iter(text, &quoted) {
            let after = text.split_at(start + quoted.len()).1.trim_ascii_start();
            // A string is a script's command or a dependency's version, never these tools' settings.
            if let Some(value) = after.strip_prefix(b":")
                && !value.trim_ascii_start().starts_with(b"\"")
            {
                let value = Deserializer::from_slice(value).into_iter().next();
                settings.push(value.and_then(Result::ok).map(|value| (*key, value)));
            }
        }
    }
    settings
}

/// Whether a key could be hidden by writing `\u006c` for `l`.
fn escapes_letters(text: &[u8]) -> bool {
    let mut escapes = memchr::memmem::find_iter(text, br"\u00");
    escapes.any(|at| {
        matches!(
            text.get(at + 4..at + 6),
            Some([b'6' | b'7', _] | [b'2', b'd' | b'D'])
        )
    })
}
