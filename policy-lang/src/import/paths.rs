//! Claude Code's two spellings of paths.

use crate::grant::{PathPattern, Places, within};

/// A rule's path: a gitignore glob, in which `//x` is absolute and `/x` is under `root`.
pub(super) fn from_rule(written: &str, root: &str, allows: bool) -> Option<String> {
    let written = written.trim();
    // Only a deny or an ask takes `dir/**` for that directory at any depth.
    let stem = if allows {
        written
    } else {
        written.trim_end_matches("/**")
    };
    checked(match written {
        _ if written.starts_with('!') => return None,
        _ if written.starts_with("//") => written.get(1..)?.to_owned(),
        _ if written.starts_with('/') => format!("{}{written}", root.trim_end_matches('/')),
        _ if is_anchored(written) => written.to_owned(),
        _ if !stem.trim_end_matches('/').contains('/') && stem != "**" => format!("./**/{written}"),
        _ => format!("./{written}"),
    })
}

/// A path under `sandbox`, where `/x` is absolute.
pub(super) fn from_setting(written: &str) -> Option<String> {
    checked(match written.trim() {
        "" => return None,
        path if path.starts_with("//") => path.get(1..)?.to_owned(),
        path if path.starts_with('/') || is_anchored(path) => path.to_owned(),
        path => format!("./{path}"),
    })
}

fn is_anchored(path: &str) -> bool {
    matches!(path.split('/').next(), Some("~" | "." | ".."))
}

/// Returns `path` if it is a valid pattern, after turning a `**` within a name into `*`, as gitignore does.
fn checked(path: String) -> Option<String> {
    let single = |name: &str| match name {
        "**" => name.to_owned(),
        _ => name.replace("**", "*"),
    };
    let names: Vec<_> = path.split('/').map(single).collect();
    Some(names.join("/")).filter(|path| !path.contains(char::is_control) && parse(path).is_some())
}

fn parse(path: &str) -> Option<PathPattern> {
    let (workspace, home) = ("/~/workspace".into(), "/~".into());
    PathPattern::parse(path, &Places { workspace, home }).ok()
}

pub(super) fn is_in_workspace(path: &str) -> bool {
    let both = parse(path).zip(parse("./"));
    both.is_some_and(|(path, workspace)| within(path.root(), workspace.root()))
}

/// Whether `inner` is strictly beneath `outer`, supposing that the workspace is in the home.
pub(super) fn is_inside(inner: &str, outer: &str) -> bool {
    let both = parse(inner).zip(parse(outer));
    both.is_some_and(|(inner, outer)| {
        inner.root() != outer.root() && within(inner.root(), outer.root())
    })
}
