//! Calls, results and approval requests, drawn for a person.
//!
//! All that a model or a command wrote passes through `visible` and stands behind a gutter, so it
//! can neither steer the terminal nor pass for toolgate's own words.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anstyle::Style;
use toolgate_engine::audit::Kind;
use toolgate_engine::{
    ApprovalRequest, Decision, Meta, Refusal, ToolResult, ToolUse, head, visible, visible_lines,
};

use crate::style::{BAD, BOLD, DIM, GOOD, WARY};

/// The most lines of a result, and of a preview, that are shown.
const RESULT_LINES: usize = 12;
const PREVIEW_LINES: usize = 200;

/// The line that announces a call.
pub fn call(request: &ToolUse) -> String {
    let (name, gist) = (visible(&request.name), request.gist());
    let start = head(&gist, 200);
    let cut = if start == gist { "" } else { "…" };
    let mut text = format!("{BOLD}● {name}{BOLD:#} {}{cut}", visible(start));
    if let Some(description) = description(&request.input).filter(|text| *text != gist) {
        text += &format!("  {DIM}# {}{DIM:#}", visible(head(description, 100)));
    }
    text + "\n"
}

/// What the model says that a call is for.
fn description(input: &serde_json::Value) -> Option<&str> {
    input.get("description")?.as_str()
}

/// How a call was decided, what it said, and what it changed or was refused.
pub fn result(result: &ToolResult, workspace: &Path) -> String {
    let meta = &result.meta;
    let content = result.content.text();
    let said = result.text_before_refusals().unwrap_or(&content);
    let mut text = format!("  {}\n", verdict(meta));
    text += &gutter(&shorten(said, workspace), RESULT_LINES, |_| Style::new());
    if meta.decision == Decision::Allow {
        for refused in meta.refused.iter().take(RESULT_LINES) {
            text += &format!("  {BAD}✗{BAD:#} {}\n", refusal(refused, workspace));
        }
    }
    if let [first, rest @ ..] = meta.changed.as_slice() {
        let more = match rest.len() {
            0 => String::new(),
            more => format!(" and {more}{} more", if meta.truncated { "+" } else { "" }),
        };
        text += &format!(
            "  {WARY}±{WARY:#} changed {}{more}\n",
            visible(&shorten(first, workspace))
        );
    }
    text
}

/// What the sandbox refused, and why.
pub fn refusal(refusal: &Refusal, workspace: &Path) -> String {
    let target = shorten(&refusal.target, workspace);
    let Refusal { op, why, .. } = refusal;
    visible(&format!("refused to {op} {target}: {why}")).into_owned()
}

fn verdict(meta: &Meta) -> String {
    // The rule is named only if it had the last word.
    let rule = meta.rule.as_ref().filter(|_| meta.verdict == meta.decision);
    let rule = rule.map_or(String::new(), |rule| format!(" by {}", visible(rule)));
    let (Decision::Allow, Some(sandbox)) = (meta.decision, meta.sandbox.as_deref()) else {
        return format!("{BAD}denied{BAD:#}{DIM}{rule}{DIM:#}");
    };
    let (word, tier) = (meta.outcome(), meta.tier.as_ref());
    let tier = tier.map_or(String::new(), |tier| format!(" ({tier})"));
    match sandbox {
        "none" => format!("{GOOD}{word}{GOOD:#}{DIM}{rule},{DIM:#} {WARY}with no sandbox{WARY:#}"),
        _ => format!("{GOOD}{word}{GOOD:#}{DIM}{rule}, in {sandbox}{tier}{DIM:#}"),
    }
}

/// All that a person needs in order to answer. The command is never cut.
pub fn approval(request: &ApprovalRequest) -> String {
    let name = visible(&request.name);
    let mut text = match request.kind {
        Kind::Call => format!("{WARY}? {name} needs approval{WARY:#}\n"),
        Kind::Grant => format!("{WARY}? {name} asks for more than its sandbox gives{WARY:#}\n"),
        Kind::Unsandboxed => format!("{BAD}! {name} asks to run with NO sandbox{BAD:#}\n"),
        Kind::Change => format!("{WARY}? {name} changed protected paths. Apply this?{WARY:#}\n"),
    };
    let field = |label: &str, value: &str| format!("  {DIM}{label:<8}{DIM:#}{}\n", visible(value));
    if let Some(description) = description(&request.input) {
        text += &field("says", head(description, 300));
    }
    text += &gutter(&request.action(), usize::MAX, |_| BOLD);
    let lines = match request.kind {
        // A yes applies all of a held change, so all of it is shown.
        Kind::Change => usize::MAX,
        _ => PREVIEW_LINES,
    };
    text += &gutter(request.preview.as_deref().unwrap_or(""), lines, diff_style);
    text += &field("why", &request.reason);
    text.extend(request.rule.iter().map(|rule| field("rule", rule)));
    text.extend(request.wants().iter().map(|want| field("wants", want)));
    text += &field("sandbox", &request.sandbox);
    text.extend(request.allows.iter().map(|line| field("", line)));
    text
}

/// Draws a whole diff. Its text is untrusted, so it goes behind the gutter.
pub fn diff(text: &str) -> String {
    gutter(text, usize::MAX, diff_style)
}

fn diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        _ => DIM,
    }
}

/// At most `max` lines of untrusted text, each behind a bar.
pub fn gutter(text: &str, max: usize, style_of: impl Fn(&str) -> Style) -> String {
    let text = visible_lines(text.trim_end_matches('\n'));
    let mut lines = text.lines();
    let mut shown = String::new();
    for line in lines.by_ref().take(max) {
        let style = style_of(line);
        shown += &format!("  {DIM}│{DIM:#} {style}{line}{style:#}\n");
    }
    if let more @ 1.. = lines.count() {
        shown += &format!("  {DIM}… {more} more lines{DIM:#}\n");
    }
    shown
}

/// Prints JSON, and a line feed. JSON escapes only the first 32 control characters, which leaves
/// others that a terminal obeys.
pub fn write_json(out: &mut impl Write, json: &[u8]) -> io::Result<()> {
    if json
        .iter()
        .fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
    {
        out.write_all(json)?;
        return writeln!(out);
    }
    for c in String::from_utf8_lossy(json).chars() {
        if c == '\n' || visible(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() {
            write!(out, "{c}")?;
        } else {
            c.encode_utf16(&mut [0; 2])
                .iter()
                .try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        }
    }
    writeln!(out)
}

/// Writes the workspace's paths as `./x`.
fn shorten(text: &str, workspace: &Path) -> String {
    match workspace.parent() {
        Some(_) => text.replace(&format!("{}/", workspace.display()), "./"),
        None => text.to_owned(),
    }
}

/// A span of time in its largest unit, such as `5m`.
pub fn age(elapsed: Duration) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| elapsed.as_secs() >= *size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", elapsed.as_secs() / size)
}
