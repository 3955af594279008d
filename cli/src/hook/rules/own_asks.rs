//! Tells the `ask` rules that `install` gives Claude Code from the user's own. JSON has no comments,
//! so they stand between two rules that name no file.

use std::ops::Range;

use serde_json::Value;
use toolgate_engine::audit::digest;

const BEGIN: &str = "Read(toolgate-rules-begin";
const END: &str = "Read(toolgate-rules-end)";

/// The user's settings have a block for each workspace that has a hook with `--below` there.
fn opening(below: Option<&str>) -> String {
    let Some(workspace) = below else {
        return format!("{BEGIN})");
    };
    let digest = digest(workspace.as_bytes());
    format!("{BEGIN}-{:.8})", digest.trim_start_matches("sha256:"))
}

/// `rules` between their marks, if there are any.
pub fn block(below: Option<&str>, rules: &[String]) -> Vec<Value> {
    if rules.is_empty() {
        return Vec::new();
    }
    let all = [&[opening(below)], rules, &[END.to_owned()]].concat();
    all.into_iter().map(Value::from).collect()
}

/// Whether the block that starts with `first` is the one for this `--below`.
pub fn is_for(below: Option<&str>, first: Option<&Value>) -> bool {
    first.is_some_and(|rule| *rule == opening(below))
}

/// Where each block is. What follows a mark that has lost its partner is the user's.
pub fn find(rules: &[Value]) -> Vec<Range<usize>> {
    let (mut blocks, mut start) = (Vec::new(), None);
    for (index, rule) in rules.iter().enumerate() {
        if rule.as_str().is_some_and(|it| it.starts_with(BEGIN)) {
            start = Some(index);
        } else if rule == END {
            blocks.extend(start.take().map(|start| start..index + 1));
        }
    }
    blocks
}

/// Takes them out of Claude Code's settings: they only repeat the policy.
pub fn strip(settings: &mut Value) {
    if let Some(Value::Array(rules)) = settings.pointer_mut("/permissions/ask") {
        for block in find(rules).into_iter().rev() {
            rules.drain(block);
        }
    }
}
