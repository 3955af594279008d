//! The wording of records, shared by every view. Callers must escape what these functions return.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use serde_json::Value;
use toolgate_policy::tools::ToolSpec;
use toolgate_policy::{Decision, Permissions};
use toolgate_sandboxes::Use;

use crate::audit::{Amended, Amendment, Decided, Decider, Ended, Kind, Respondent, Status};
use crate::text::count;

/// A call's command, path or URL, or the change that a person acted on; for other tools, its whole input.
pub fn subject<'a>(tool: &str, input: &'a Value) -> Cow<'a, str> {
    let member = match tool {
        "accept" | "drop" => Some("change"),
        "wrap" => Some("command"),
        "undo" => Some("changes"),
        _ => ToolSpec::find(tool).and_then(ToolSpec::subject_field),
    };
    match member.and_then(|member| input.get(member)?.as_str()) {
        Some(text) => text.into(),
        None => input.to_string().into(),
    }
}

/// What came of a decision, in one word.
pub fn result(decided: &Decided) -> &'static str {
    match (decided.allowed, decided.kind, decided.by, decided.verdict) {
        (false, ..) => "denied",
        (true, Kind::Unsandboxed, ..) => "ESCAPE",
        (true, _, Decider::Client, _) if decided.sandbox.is_none() => "deferred",
        (true, _, Decider::Rule, Decision::Try) => "trial",
        (true, _, Decider::Person | Decider::Program | Decider::Client, _) => "approved",
        (true, ..) => "allowed",
    }
}

/// Who decided, and where the call ran.
pub fn decided_by(decided: &Decided, workspace: &Path) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let rule = decided
            .rule
            .as_deref()
            .map_or("the default", |rule| relative(rule, workspace));
        // No rule prompts for a held change, nor for the user's own actions, such as an undo.
        let is_by_rule = decided.kind != Kind::Change && decided.verdict != Decision::Allow;
        match decided.by {
            Decider::Rule => write!(f, "by {rule}"),
            Decider::Person | Decider::Program => {
                let who = (decided.approver.as_ref()).map_or_else(|| "a person".into(), respondent);
                match is_by_rule {
                    true => write!(f, "by {who}, asked by {rule}"),
                    false => write!(f, "by {who}"),
                }
            }
            Decider::Hook => f.write_str("by a hook"),
            Decider::Client if decided.sandbox.is_some() => {
                f.write_str("in the agent's own prompt")
            }
            Decider::Client => f.write_str("left to the agent's own rules"),
            Decider::Engine => f.write_str("by toolgate"),
        }?;
        match (decided.kind, &decided.sandbox) {
            (Kind::Unsandboxed, _) => f.write_str(", unsandboxed"),
            (Kind::Call | Kind::Grant, Some(sandbox)) if decided.allowed => {
                write!(f, ", in {sandbox}")
            }
            _ => Ok(()),
        }
    })
}

/// Who answered, on which channel, and why.
pub fn respondent(who: &Respondent) -> String {
    let Respondent { name, channel, .. } = who;
    let reason = who.reason.as_ref().map(|it| format!(": {it}"));
    let reason = reason.unwrap_or_default();
    match who.decider() {
        Decider::Program => format!("a program for {name} ({channel}{reason})"),
        _ => format!("{name} ({channel}{reason})"),
    }
}

/// A change to the rules: one word, and what it was done to.
pub fn amendment(amended: &Amended) -> (&'static str, String) {
    let files = amended.files.join(", ");
    let saved = amended.saved.as_deref().unwrap_or_default();
    let device = amended.device.clone().unwrap_or_default();
    match amended.action {
        Amendment::Pair => ("paired", device),
        Amendment::Unpair => ("unpaired", device),
        Amendment::Expire => ("expired", device),
        Amendment::Trust => ("trusted", files),
        Amendment::Revoke => ("revoked", format!("the trust in {files}")),
        Amendment::Always => (
            "always",
            format!("{}, in {files}", saved.replace('\n', "; ")),
        ),
    }
}

/// What a grant request asked for, as verbs and their objects.
pub fn wanted(decided: &Decided) -> impl Iterator<Item = (&'static str, &str)> {
    let lists = decided.wanted.iter().flat_map(lists);
    let signs = decided.wanted.as_ref().is_some_and(|wanted| wanted.sign);
    let items = lists.flat_map(|(verb, list)| list.iter().map(move |item| (verb, item.as_str())));
    items.chain(signs.then_some(("sign", "commits and tags")))
}

/// The paths and hosts of a request, each list with its keyword.
fn lists(it: &Permissions) -> [(&'static str, &Vec<String>); 3] {
    [("read", &it.read), ("write", &it.write), ("net", &it.net)]
}

/// How a run ended, and how long it took.
pub fn ending(ended: &Ended) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        match (ended.status, ended.exit_code) {
            (Status::Ok, _) => f.write_str("ok"),
            (Status::Error, Some(code)) => write!(f, "exit {code}"),
            (Status::Error, None) => f.write_str("failed"),
            (Status::TimedOut, _) => f.write_str("timed out"),
            (Status::Limit, _) => f.write_str("passed a limit"),
            (Status::Stopped, _) => f.write_str("stopped"),
            (Status::NeedsMore, _) => f.write_str("needed more than readonly"),
        }?;
        match ended.duration_us / 100 {
            tenths @ ..10_000 => write!(f, ", {}.{} ms", tenths / 10, tenths % 10),
            tenths => write!(f, ", {}.{} s", tenths / 10_000, tenths / 1000 % 10),
        }
    })
}

/// What a run touched or was refused, as verbs and their objects.
pub fn effects<'a>(
    ended: &'a Ended,
    workspace: &'a Path,
) -> impl Iterator<Item = (&'static str, Cow<'a, str>)> {
    let refused = ended.refused.iter().map(|it| {
        let what = format!("{} {}: {}", it.op, relative(&it.target, workspace), it.why);
        ("refused", what.into())
    });
    let made = ended.connections.iter().filter(|to| to.allowed);
    let reached = made.map(|to| ("reached", to.target.as_str().into()));
    let used = ended.used.iter().filter_map(|used| match used {
        Use::Secret { name, target, .. } => {
            Some(("sent", format!("the secret {name} to {target}").into()))
        }
        Use::Ssh { target } => Some(("logged in", format!("to {target} by SSH").into())),
        Use::Sign => Some(("signed", "with the user's key".into())),
        Use::Only { .. } => None,
    });
    let stand_ins = ended.stand_ins.iter().map(|path| {
        let what = format!("a stand-in for {}", relative(path, workspace));
        ("read", what.into())
    });
    let changed = changed(ended).map(|path| ("changed", relative(path, workspace).into()));
    let more = ended
        .truncated
        .then(|| ("and more", "than one record lists".into()));
    // The totals come first, since a view may cut the lists shorter still.
    let paths = match ended.changed_count {
        0 => String::new(),
        paths => format!(", of {}", count(paths, "path")),
    };
    let totals = [
        (ended.approver.as_ref()).map(|who| ("answered by", respondent(who))),
        (ended.change.as_ref()).map(|id| ("change", format!("{id}{paths}"))),
        (ended.unsaved.as_ref()).map(|why| ("cannot be wholly undone:", why.clone())),
        (ended.refused_count > ended.refused.len())
            .then(|| ("refused", format!("{} things in all", ended.refused_count))),
    ];
    let totals = totals.into_iter().flatten();
    totals
        .map(|(verb, what)| (verb, what.into()))
        .chain(refused)
        .chain(reached)
        .chain(used)
        .chain(stand_ins)
        .chain(changed)
        .chain(more)
}

/// The paths that a run changed. Git's objects, whose names tell a reader nothing, count as one.
pub fn changed(ended: &Ended) -> impl Iterator<Item = &str> {
    let mut previous = "";
    let paths = ended.changed.iter().map(|path| {
        path.split_inclusive("/.git/objects/")
            .next()
            .unwrap_or(path)
    });
    paths.filter(move |path| std::mem::replace(&mut previous, *path) != *path)
}

/// `path`, relative to the workspace if it is in there.
fn relative<'a>(path: &'a str, workspace: &Path) -> &'a str {
    let rest = workspace
        .to_str()
        .and_then(|root| path.strip_prefix(root)?.strip_prefix('/'));
    rest.unwrap_or(path)
}

/// At most `limit` characters of `text`, and how many were left out.
pub fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    let kept = crate::head(text, limit);
    match text.split_at(kept.len()).1.chars().count() {
        0 => text.into(),
        rest => format!("{kept}… [{} in the log]", count(rest, "more character")).into(),
    }
}
