//! The `ask` rules that `install` gives Claude Code: how they are spelled, and how they are told from
//! the user's own. JSON has no comments, so they stand between two rules that name no file.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;
use toolgate_engine::audit::digest;
use toolgate_policy::grant::{PathPattern, Places};

const BEGIN: &str = "Read(toolgate-rules-begin";
const END: &str = "Read(toolgate-rules-end)";

/// The rules between two marks, with the marks.
pub struct Block {
    pub rules: Vec<Value>,
    /// Whether they are in the user's settings, and not a project's.
    pub is_users: bool,
}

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

/// Takes the blocks out of Claude Code's settings, and returns them. They only repeat the policy.
pub fn strip(settings: &mut Value) -> Vec<Vec<Value>> {
    let Some(Value::Array(rules)) = settings.pointer_mut("/permissions/ask") else {
        return Vec::new();
    };
    let blocks = find(rules).into_iter().rev();
    blocks.map(|block| rules.drain(block).collect()).collect()
}

/// A path as a rule names it. One `for_user` holds in any workspace.
pub fn spell(path: &Path, places: &Places, for_user: bool) -> String {
    // To Claude Code `./` is where it was started, which may be a subfolder.
    match path.strip_prefix(&places.workspace) {
        Ok(inside) if for_user && places.workspace != places.home => {
            format!("//**/{}", literally(inside))
        }
        _ => format!("/{}", literally(path)),
    }
}

/// The patterns that together cover one of a `deny read`.
pub fn patterns_for(denied: &PathPattern, places: &Places, for_user: bool) -> Vec<String> {
    let (ends, mut patterns) = (alternatives(&wildcards(denied, places)), Vec::new());
    for root in denied.roots() {
        let root = spell(root, places, for_user);
        let root = root.strip_suffix('/').unwrap_or(&root);
        patterns.extend(ends.iter().map(|end| format!("{root}{end}")));
    }
    patterns
}

/// A path as a pattern of git's, which Claude Code's are.
fn literally(path: &Path) -> String {
    let mut pattern = String::new();
    for next in path.to_string_lossy().chars() {
        pattern.extend(r"\*?[]".contains(next).then_some('\\'));
        pattern.push(next);
    }
    pattern
}

/// The names of a pattern from the first that has a wildcard, each after a slash.
fn wildcards(pattern: &PathPattern, places: &Places) -> String {
    let is_fixed = |name: &&str| {
        PathPattern::parse(&format!("/{name}"), places).is_ok_and(|it| it.literal().is_some())
    };
    let text = pattern.to_string();
    let names = text.split('/').skip_while(is_fixed);
    let names = names.filter(|name| !matches!(*name, "" | "."));
    names.flat_map(|name| ["/", name]).collect()
}

/// Writes out each `{a,b}`, which git's patterns lack.
fn alternatives(glob: &str) -> Vec<String> {
    let braces = glob.split_once('}').and_then(|(start, after)| {
        let (before, list) = start.rsplit_once('{')?;
        (!before.ends_with('\\')).then_some((before, list, after))
    });
    let Some((before, list, after)) = braces else {
        return vec![glob.to_owned()];
    };
    let each = |choice| alternatives(&format!("{before}{choice}{after}"));
    list.split(',').flat_map(each).collect()
}
