//! A policy's `test` blocks.

use std::path::Path;

use crate::call::{Call, Target};
use crate::compile::Subject;
use crate::compile::cases::rules;
use crate::decision::{Decision, Rule};
use crate::error::{Diagnostic, Fault};
use crate::grant::{Access, Grant, Ruling, resolve};
use crate::host::Host;
use crate::line::Line;
use crate::policy::Policy;
use crate::rules::WORKSPACE;
use crate::source::{File, statements};
use crate::syntax::{Kind, RuleSyntax};
use crate::verdict::Verdict;

/// The outcome of one `test` block.
#[derive(Clone, Debug)]
pub struct TestResult {
    /// The block's name.
    pub name: String,
    /// How many calls it judged.
    pub cases: usize,
    /// One for each call that got another verdict than the block expects.
    pub failures: Vec<Diagnostic>,
}

impl Policy {
    /// Runs the `test` blocks of every layer and include against the whole policy. Nothing is executed.
    pub fn run_tests(&self) -> Vec<TestResult> {
        let mut results = Vec::new();
        for (file, statement) in statements(&self.compiled.files) {
            let Kind::Test { name, cases } = &statement.kind else {
                continue;
            };
            let mut result = TestResult {
                name: file.read(name).into_owned(),
                cases: 0,
                failures: Vec::new(),
            };
            rules(cases).for_each(|case| self.run_case(file, case, &mut result));
            results.push(result);
        }
        results
    }

    fn run_case(&self, file: &File, case: &RuleSyntax, result: &mut TestResult) {
        let names = case.clauses.iter().flat_map(|clause| &clause.values);
        let mut sandboxes: Vec<_> = names.map(|name| file.read(name)).collect();
        sandboxes.sort_unstable();
        let sandbox = sandboxes.first().map(|name| &**name);
        for subject in &case.subjects {
            let examples = match case.patterns.as_slice() {
                [] => std::slice::from_ref(subject),
                patterns => patterns,
            };
            for example in examples {
                let verdict = self.try_example(&file.read(subject), &file.read(example), sandbox);
                let mut found: Vec<_> = verdict.grant.name.split('+').collect();
                found.sort_unstable();
                result.cases += 1;
                let problem = if verdict.decision != case.decision {
                    format!("expected {}, got {}", case.decision, verdict.decision)
                } else if !sandboxes.is_empty() && sandboxes != found {
                    let expected = sandboxes.join("+");
                    format!("expected sandbox {expected}, got {}", verdict.grant.name)
                } else {
                    continue;
                };
                let fault = Fault::new(problem, example.span.clone()).help(verdict.reason);
                result.failures.push(file.diagnostic(fault));
            }
        }
    }

    fn try_example(&self, tool: &str, example: &str, sandbox: Option<&str>) -> Verdict {
        let cwd = &self.places().workspace;
        let mut literal = self.clone();
        literal.is_literal = true;
        let decide = |target| literal.decide(&Call { tool, target });
        let path = &resolve(&self.places().anchor(example.as_ref(), cwd));
        let on_path = |access| decide(Target::Path { path, access });
        let (host, port) = endpoint(example);
        let request = example.split_once(' ').filter(|_| tool == "net");
        let named = request.and(sandbox).and_then(|name| self.sandbox(name));
        let grant = named.as_ref().unwrap_or(self.sandbox_at(WORKSPACE));
        let refusal = match Subject::named(tool) {
            Some(Subject::Bash | Subject::Monitor) => {
                return decide(Target::Line { text: example, cwd });
            }
            Some(Subject::Unsandboxed) => return self.decide_escape(example, cwd),
            Some(Subject::File(access)) => return on_path(access),
            Some(Subject::Search) => return on_path(Access::Read),
            Some(Subject::Fetch) => return decide(Target::Host { host: &host, port }),
            Some(Subject::Plain | Subject::Grant) | None => return decide(Target::None),
            Some(Subject::Path(access)) => match grant.path(path, access) {
                Ruling::Denied(rule) => Some(denied_by(&rule)),
                Ruling::Protected(_) | Ruling::Own => Some("it is protected".to_owned()),
                Ruling::Granted | Ruling::Unmentioned => None,
            },
            Some(Subject::Net) if let Some((method, url)) = request => {
                self.request_refusal(grant, method, url)
            }
            Some(Subject::Net) => self.host_denial(&host, port).map(denied_by),
            Some(Subject::Socket) => grant.denials.of_socket(path).map(denied_by),
            Some(Subject::Env) => grant.denials.of_variable(example).map(denied_by),
            Some(Subject::Exec) => Line::parse(example).commands().find_map(|command| {
                let argv: Vec<_> = command.words.iter().map(|it| it.text.clone()).collect();
                let program = Path::new(argv.first()?);
                grant.denials.exec.denial(program, &argv).map(denied_by)
            }),
        };
        let mut verdict = Verdict::denial("nothing denies it".into(), grant.clone());
        match refusal {
            Some(reason) => verdict.reason = reason,
            None => verdict.decision = Decision::Allow,
        }
        verdict
    }

    /// Why a sandbox would not send a request.
    fn request_refusal(&self, grant: &Grant, method: &str, url: &str) -> Option<String> {
        let (name, port) = endpoint(url);
        if let Some(rule) = self.host_denial(&name, port) {
            return Some(denied_by(rule));
        }
        let is_granted = |host: &Host| grant.net.iter().any(|net| net.covers(host, port));
        let Some(host) = Host::parse(&name).filter(is_granted) else {
            return Some("the sandbox has no `net` grant for it".to_owned());
        };
        // The path is taken as it is written, since parsing the URL would resolve its dot segments.
        let place = url.split_once("://").map_or(url, |(_, rest)| rest);
        let target = format!("/{}", place.split_once('/').map_or("", |(_, rest)| rest));
        let only: Vec<_> = grant.requests_to(&host, port).collect();
        (!only.is_empty() && !only.iter().any(|request| request.matches(method, &target)))
            .then(|| "the host's `only` does not list it".to_owned())
    }
}

fn denied_by(rule: &Rule) -> String {
    format!("it is denied by {rule}")
}

/// Reads a URL, or a host with or without a port.
fn endpoint(example: &str) -> (String, u16) {
    let has_scheme = example.contains("://");
    let scheme = if has_scheme { "" } else { "https://" };
    if let Ok(url) = url::Url::parse(&format!("{scheme}{example}"))
        && let Some((host, port)) = url.host_str().zip(url.port_or_known_default())
    {
        return (host.trim_matches(['[', ']']).to_owned(), port);
    }
    (example.to_owned(), 443)
}
