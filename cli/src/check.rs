//! `toolgate check`: the verdict and why, running nothing.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use anstyle::Style;
use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use toolgate_engine::protocol::read_lines;
use toolgate_engine::{Decision, ESCAPE_FIELD, Judge, Ruling, ToolUse, visible, visible_lines};
use toolgate_policy::{Explanation, Part};

use crate::common::Flags;
use crate::style::{self, BAD, BOLD, DIM, GOOD, WARY};

/// The most parts of a line that are underlined. The strictest are kept.
const MAX_PARTS: usize = 40;

const EXAMPLES: &str = "\
Examples:
  toolgate check 'cargo test 2>&1 | tail -5'
  toolgate check --stdin < calls.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Bash line, in quotes
    #[arg(required_unless_present = "stdin")]
    line: Option<String>,

    /// Turn each tool_use line of standard input into a verdict line
    #[arg(long, conflicts_with_all = ["line", "unsandboxed"])]
    stdin: bool,

    /// Judge the line as a request to leave the sandbox
    #[arg(long)]
    unsandboxed: bool,

    /// Print the verdict as a line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    flags: Flags,
}

#[derive(Serialize)]
struct VerdictLine<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    decision: Decision,
    sandbox: Option<&'a str>,
    rule: Option<String>,
    reason: &'a str,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = args.flags.setup()?;
    let judge = Judge::new(&setup)?;
    match &args.line {
        None => stream(&judge, &setup.cwd)?,
        Some(line) if args.json => {
            let input = json!({"command": line, ESCAPE_FIELD: args.unsandboxed});
            let ruling = rule(&judge, &ToolUse::new("", "Bash", input), &setup.cwd);
            write_json(&mut io::stdout(), &VerdictLine::new(None, &ruling))?;
        }
        Some(line) => {
            if setup.has_untrusted_policy() {
                style::warning(
                    "the workspace's policy can only tighten until you run `toolgate trust`",
                );
            }
            explain(&judge, line, &setup.cwd, args.unsandboxed)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn stream(judge: &Judge, cwd: &Path) -> Result<()> {
    let mut out = io::stdout().lock();
    for line in read_lines::<ToolUse>(io::stdin().lock()) {
        let line = line?;
        let (ruling, call) = match (line.message, line.unread_call) {
            (Ok(call), _) => (rule(judge, &call, cwd), call),
            (Err(cause), Some(call)) if cause.is_limit() => (Err(cause.to_string()), call),
            (Err(cause), _) => {
                let message = format!("line {}: {cause}", line.number);
                write_json(&mut out, &json!({"type": "error", "message": message}))?;
                continue;
            }
        };
        write_json(&mut out, &VerdictLine::new(Some(&call.id), &ruling))?;
    }
    Ok(())
}

fn rule(judge: &Judge, call: &ToolUse, cwd: &Path) -> Result<Ruling, String> {
    if !toolgate_policy::is_tool(&call.name) {
        return Err(format!("there is no tool `{}`", call.name));
    }
    judge
        .rule(&call.name, &call.input, cwd)
        .map_err(|error| error.to_string())
}

fn write_json(out: &mut impl Write, message: &impl Serialize) -> Result<()> {
    Ok(crate::show::write_json(out, &serde_json::to_vec(message)?)?)
}

impl<'a> VerdictLine<'a> {
    /// Input that cannot be judged would not run, so its verdict is `deny`.
    fn new(id: Option<&'a str>, ruling: &'a Result<Ruling, String>) -> Self {
        let (decision, rule, reason) = match ruling {
            Ok(Ruling { verdict: it, .. }) => (it.decision, it.rule.as_ref(), &it.reason),
            Err(reason) => (Decision::Deny, None, reason),
        };
        let sandbox = match decision {
            Decision::Deny => None,
            Decision::Try => Some("readonly"),
            Decision::Allow | Decision::Ask => ruling.as_ref().ok().map(Ruling::sandbox),
        };
        Self {
            id,
            decision,
            sandbox,
            rule: rule.map(ToString::to_string),
            reason,
        }
    }
}

fn explain(judge: &Judge, line: &str, cwd: &Path, escapes: bool) -> Result<()> {
    let policy = judge.policy();
    let Explanation { verdict, mut parts } = match escapes {
        true => policy.explain_escape(line, cwd),
        false => policy.explain(line, cwd),
    };
    parts.sort_by_key(|part| std::cmp::Reverse(part.decision));
    parts.truncate(MAX_PARTS);
    parts.sort_by_key(|part| part.span.start);

    let mut out = anstream::stdout().lock();
    let (decision, reason) = (verdict.decision, visible(&verdict.reason));
    let colour = colour(decision).bold();
    writeln!(out, "{colour}{decision}{colour:#}: {reason}")?;
    writeln!(out, "{}", underlined(line, &parts, verdict.decision))?;
    write_rules(&mut out, &parts)?;
    let grant = &verdict.grant;
    let name = match verdict.decision {
        Decision::Deny => return Ok(()),
        _ if escapes => return Ok(writeln!(out, "\n{BOLD}sandbox{BOLD:#} {BAD}none{BAD:#}")?),
        Decision::Try => format!(
            "readonly first; if it needs more and is approved, {}",
            grant.name
        ),
        Decision::Allow | Decision::Ask => grant.name.clone(),
    };
    writeln!(out, "\n{BOLD}sandbox{BOLD:#} {name}")?;
    for line in grant.describe() {
        writeln!(out, "  {}", visible(&line))?;
    }
    Ok(())
}

/// The line with each part underlined: `^` for those that settle the verdict, `-` for the rest.
fn underlined(line: &str, parts: &[Part], verdict: Decision) -> String {
    let annotation = |part: &Part| {
        let kind = match part.decision == verdict && verdict != Decision::Allow {
            true => AnnotationKind::Primary,
            false => AnnotationKind::Context,
        };
        let reason = part.reason.strip_prefix("is ").unwrap_or(&part.reason);
        let label = match (&part.sandbox, part.decision) {
            (Some(sandbox), Decision::Allow) => format!("{reason}, in {sandbox}"),
            _ => reason.to_owned(),
        };
        let span =
            line.floor_char_boundary(part.span.start)..line.ceil_char_boundary(part.span.end);
        kind.span(span).label(visible(&label).into_owned())
    };
    let level = match verdict {
        Decision::Deny => Level::ERROR,
        _ => Level::WARNING,
    };
    let snippet = Snippet::source(line).annotations(parts.iter().map(annotation));
    Renderer::styled().render(&[Group::with_level(level).element(snippet)])
}

fn write_rules(out: &mut impl Write, parts: &[Part]) -> io::Result<()> {
    let mut seen = Vec::new();
    for rule in parts.iter().filter_map(|part| part.rule.as_ref()) {
        if !seen.contains(&rule) {
            let gap = if seen.is_empty() { "\n" } else { "" };
            let text = visible_lines(&rule.text).replace('\n', "\n  ");
            let place = rule.to_string();
            writeln!(out, "{gap}{DIM}{}{DIM:#}\n  {text}", visible(&place))?;
            seen.push(rule);
        }
    }
    Ok(())
}

fn colour(decision: Decision) -> Style {
    match decision {
        Decision::Allow => GOOD,
        Decision::Try | Decision::Ask => WARY,
        Decision::Deny => BAD,
    }
}
