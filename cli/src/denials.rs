//! `--fail-on-deny`: a CI job should fail, and say why, when its agent was denied something.

use std::io::Write;

use toolgate_engine::audit::mask;
use toolgate_engine::{Denial, Engine, head, visible};

use crate::style::{self, BAD};

/// Sums up the session's denials on standard error, and says whether there were any.
pub fn report(engine: &Engine) -> bool {
    let denials = engine.denials();
    if denials.is_empty() {
        return false;
    }
    let calls = if denials.len() == 1 {
        "call was"
    } else {
        "calls were"
    };
    style::remark(BAD, &format!("{} {calls} denied:", denials.len()));
    let on_github = std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
    let mut errors = anstream::stderr().lock();
    for denial in &denials {
        let line = describe(denial);
        let _ = match on_github {
            true => writeln!(
                errors,
                "::error title=toolgate denied a call::{}",
                annotation(&line)
            ),
            false => writeln!(errors, "  - {line}"),
        };
    }
    true
}

/// One line, safe for a terminal and for a log that others read.
fn describe(denial: &Denial) -> String {
    let gist = mask(&denial.request.gist()).into_owned();
    let rule = denial
        .rule
        .as_ref()
        .map(|rule| format!(" ({rule})"))
        .unwrap_or_default();
    let line = format!(
        "{} {}: {}{rule}",
        denial.request.name,
        head(&gist, 300),
        mask(&denial.reason)
    );
    visible(head(&line, 1000)).into_owned()
}

/// Text as the data of a workflow command. It has no line break left to escape.
fn annotation(line: &str) -> String {
    line.replace('%', "%25")
}
