//! Notices a `deny read` that Claude Code's `ask` rules do not cover, as one added after `install`.
//!
//! Claude Code would look into that file before the hook could deny the call, so the model must
//! not get a turn. The hook does not bring the rules up to date itself: it cannot tell when Claude
//! Code has loaded them, and an untrusted workspace would get to write the user's settings.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use toolgate_engine::Options;
use toolgate_policy::Policy;
use toolgate_policy::grant::PathPattern;

use super::hook_flags;
use super::rules::{Layer, own_asks};

/// How `install` set this hook up.
pub struct Installed<'a> {
    pub options: Options,
    pub below: Option<&'a Path>,
}

/// Why Claude Code, which has `blocks`, must stop, if it must. It knows the rules of `imported`
/// already. A hook that was set up by hand, with no `ask` rules, is left alone.
pub fn objection(
    policy: &Policy,
    imported: &[Layer],
    blocks: &[own_asks::Block],
    installed: &Installed<'_>,
) -> Result<Option<String>> {
    let (grant, places) = (policy.readonly(), policy.places());
    let denials = grant.denials.read.iter();
    let mut denials = denials
        .filter(|it| !imported.iter().any(|layer| layer.has(&it.rule)))
        .peekable();
    if denials.peek().is_none() {
        return Ok(None);
    }
    let below = installed.below.and_then(Path::to_str);
    let is_installed = blocks
        .iter()
        .any(|it| own_asks::is_for(below, it.rules.first()));
    let is_for_workspace = below.is_some() || blocks.iter().any(|it| !it.is_users);
    let is_covered = |denied: &PathPattern| {
        let has = |pattern: &String| {
            let rule = Value::from(format!("Read({pattern})"));
            blocks.iter().any(|it| it.rules.contains(&rule))
        };
        let has_all = |for_user| {
            own_asks::patterns_for(denied, places, for_user)
                .iter()
                .all(has)
        };
        has_all(false) || has_all(true)
    };
    let missing = denials.find(|it| is_installed && !it.patterns.iter().all(is_covered));
    let Some(missing) = missing else {
        return Ok(None);
    };
    let flags = hook_flags(&installed.options, None)?;
    let words = ["toolgate", "install", "claude"].into_iter();
    Ok(Some(format!(
        "Claude Code's settings lack the rule at {}, so it could look into those files before the hook runs. \
         The user must run `{}` in {}{}, and start Claude Code again",
        missing.rule,
        shlex::try_join(words.chain(flags.iter().map(String::as_str)))?,
        places.workspace.display(),
        match is_for_workspace {
            true => "",
            false => ", with `--user` if the rule is for every workspace",
        },
    )))
}
