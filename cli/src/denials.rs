//! `--fail-on-deny`: a CI job should fail, and say why, when its agent was denied something.

use std::io::Write;

use toolgate_engine::audit::mask;
use toolgate_engine::{Denial, Engine, count, head, visible};

use crate::style::{self, BAD};

/// Sums up the session's denials on standard error, and says whether there were any.
pub fn report(engine: &Engine) -> bool {
    let denials = engine.denials();
    if denials.is_empty() {
        return false;
    }
    let verb = if denials.len() == 1 { "was" } else { "were" };
    let calls = count(denials.len(), "call");
    style::remark(BAD, &format!("{calls} {verb} denied:"));
    let on_github = std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
    let mut errors = anstream::stderr().lock();
    for denial in &denials {
        let line = describe(denial);
        let line = match on_github {
            // A workflow command must escape `%` and line breaks. `describe` has left no line break.
            true => format!(
                "::error title=toolgate denied a call::{}",
                line.replace('%', "%25")
            ),
            false => format!("  - {line}"),
        };
        let _ = writeln!(errors, "{line}");
    }
    true
}

/// One line, safe for a terminal and for a log that others read.
fn describe(denial: &Denial) -> String {
    let Denial {
        request, reason, ..
    } = denial;
    let gist = mask(&request.gist()).into_owned();
    let mut line = format!("{} {}: {}", request.name, head(&gist, 300), mask(reason));
    line.extend(denial.rule.iter().map(|rule| format!(" ({rule})")));
    visible(head(&line, 1000)).into_owned()
}
