//! `package.json`, where an installed git hook takes its commands from it.
//!
//! Everyday work changes this file, so only the keys that hooks read, and the scripts that they run, are protected.

use std::path::Path;

use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::format::{Edit, Format, Vetting, Writing};
use super::git::{MANIFEST_KEYS, NODE_HOOK_SETTINGS};
use crate::fault::Cause;
use crate::protection::{Extent, Protection};
use crate::{json, sys};

const VETTING: Vetting = Vetting {
    why: "a git hook runs some of its scripts, or what its `lint-staged`, `husky` or `commitlint` key names",
    writing: Writing::Portable,
};

/// Whether `path` is a `package.json` that a hook takes commands from.
pub fn is_loaded_by_hooks(path: &Path, around: &[Protection]) -> bool {
    has_hook_keys(path, around) || scripts_run(path, around).next().is_some()
}

/// Whether `path` is a `package.json` in which a hook manager looks for its settings.
fn has_hook_keys(path: &Path, around: &[Protection]) -> bool {
    let is_loaded = |protection: &Protection| {
        protection.extent == Extent::Files(NODE_HOOK_SETTINGS)
            && protection.covers(&path.with_file_name("package.yaml"))
    };
    sys::split(path).1.eq_ignore_ascii_case(b"package.json") && around.iter().any(is_loaded)
}

fn scripts_run<'a>(path: &'a Path, around: &'a [Protection]) -> impl Iterator<Item = &'a String> {
    let is_it = |it: &&Protection| it.path.as_os_str().eq_ignore_ascii_case(&*path);
    around.iter().filter(is_it).flat_map(|it| match &it.extent {
        Extent::Scripts(names) => names.as_slice(),
        _ => &[],
    })
}

#[derive(Debug)]
pub struct Manifest;

impl Format for Manifest {
    fn vetting(&self) -> Option<Vetting> {
        Some(VETTING)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let around = edit.context.protections_in(sys::split(edit.path).0);
        let around = around.ok_or(VETTING.cause())?;
        let keeps = |key: &str, is_command: fn(&Value) -> bool| {
            let known: Vec<_> = values_of(key, edit.old).flatten().collect();
            values_of(key, edit.new).all(|value| {
                value.is_some_and(|value| !is_command(&value) || known.contains(&value))
            })
        };
        // Under these keys, a string is a script's command or a dependency's version, never the tool's
        // settings.
        let is_settings = |value: &Value| !value.is_string();
        let keeps_keys = !has_hook_keys(edit.path, &around)
            || MANIFEST_KEYS.iter().all(|key| keeps(key, is_settings));
        let is_script = |value: &Value| value.as_str().is_some_and(|text| !is_version(text));
        let keeps_scripts = scripts_run(edit.path, &around).all(|name| keeps(name, is_script));
        let is_same =
            keeps_keys && keeps_scripts && (!escapes_letters(edit.new) || edit.new == edit.old);
        VETTING.admit(edit, is_same)
    }
}

/// The value after each use of a key, or `None` where it cannot be read. They are found as text, so
/// that a file with a merge conflict elsewhere in it can still be compared.
fn values_of(key: &str, text: &[u8]) -> impl Iterator<Item = Option<Value>> {
    let quoted = format!("\"{key}\"");
    let starts: Vec<_> = memchr::memmem::find_iter(text, &quoted).collect();
    starts.into_iter().filter_map(move |start| {
        let after = text.split_at(start + quoted.len()).1.trim_ascii_start();
        let value = Deserializer::from_slice(after.strip_prefix(b":")?)
            .into_iter::<&RawValue>()
            .next();
        Some(value.and_then(|raw| json::from_str(raw.ok()?.get()).ok()))
    })
}

/// A dependency may share its name with a script, and its version is no command.
fn is_version(text: &str) -> bool {
    let number = text.trim_start_matches(['^', '~']);
    number.starts_with(|c: char| c.is_ascii_digit())
        && number.contains('.')
        && number
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c))
}

/// Whether a key could be hidden by writing `\u006c` for `l`.
fn escapes_letters(text: &[u8]) -> bool {
    memchr::memmem::find_iter(text, br"\u00").any(|at| {
        let byte = text.get(at + 4..at + 6).and_then(|digits| hex::decode(digits).ok());
        matches!(byte.as_deref(), Some([byte]) if byte.is_ascii_alphanumeric() || b"-_:./@".contains(byte))
    })
}
