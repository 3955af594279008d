//! One `allow`, `ask` or `deny` statement.

use super::grants::variable;
use super::scope::Scope;
use super::{Compiler, Subject};
use crate::decision::Decision;
use crate::error::LoadError;
use crate::grant::{Access, Denial, Denials, PathPattern, PatternError, Places};
use crate::host::HostPattern;
use crate::pattern::{CommandPattern, Conditions, Matcher};
use crate::rules::{CommandRule, Head, Targets, ToolRule, WORKSPACE};
use crate::source::{File, Layer};
use crate::syntax::{RuleSyntax, Setting, Statement, Token};
use crate::tools::canonical;

/// A rule whose `in` and `because` have been read. Its patterns and other clauses depend on the subject.
pub(super) struct RuleReader<'a> {
    file: &'a File,
    syntax: &'a RuleSyntax,
    scope: &'a Scope<'a>,
    head: Head,
}

impl Compiler<'_> {
    pub(super) fn rule(
        &mut self,
        file: &File,
        statement: &Statement,
        syntax: &RuleSyntax,
    ) -> Result<(), LoadError> {
        let mut reader = RuleReader::new(file, statement, syntax, &self.scope)?;
        reader.head.source = self.programs_by_layer.len();
        let (head, rules, denials) = (&reader.head, &mut self.rules, &mut self.denials);
        // An untrusted allow is ignored but still compiled, so that trusting a policy reveals no new error.
        let counts = head.decision != Decision::Allow || file.layer != Layer::Untrusted;
        for token in &syntax.subjects {
            let subject = Subject::read(file, token)?;
            reader.check(subject, token)?;
            if subject.takes_commands() {
                let rule = reader.command_rule(subject == Subject::Monitor)?;
                match subject {
                    _ if !counts => {}
                    Subject::Exec => self.exec.add(rule),
                    Subject::Unsandboxed => rules.unsandboxed.add(rule),
                    _ => rules.bash.add(rule),
                }
            }
            let targets = reader.targets(subject, &self.places, self.usual_places)?;
            let is_resource =
                head.decision == Decision::Deny && reader.add_denial(subject, &targets, denials)?;
            if is_resource && file.layer == Layer::Managed {
                rules.managed_resource.get_or_insert(head.rule.clone());
            }
            if subject == Subject::Grant && head.decision == Decision::Deny {
                rules.no_grants.get_or_insert_with(|| head.clone());
            }
            if counts && subject.is_tool() && !subject.takes_commands() {
                let tool = canonical(&file.read(token)).to_owned();
                rules.tools.push(ToolRule {
                    head: head.clone(),
                    tool,
                    targets,
                });
            }
        }
        Ok(())
    }
}

impl<'a> RuleReader<'a> {
    pub fn new(
        file: &'a File,
        statement: &Statement,
        syntax: &'a RuleSyntax,
        scope: &'a Scope<'a>,
    ) -> Result<Self, LoadError> {
        if syntax.decision == Decision::Try {
            let fault = syntax.verdict.fault("`try` can only be the default");
            let help = "to run something where it cannot write, use `allow … in readonly`";
            return Err(file.error(fault.help(help)));
        }
        let head = Head {
            decision: syntax.decision,
            layer: file.layer,
            source: 0,
            sandbox: WORKSPACE,
            rule: file.rule(statement),
        };
        let mut reader = Self {
            file,
            syntax,
            scope,
            head,
        };
        if let Some(sandbox) =
            reader.single("in", false, "the name of one sandbox, without quotes")?
        {
            reader.head.sandbox = scope.sandbox(file, sandbox)?;
        }
        let because = reader.single("because", true, "one string")?;
        reader.head.rule.because = because.map(|text| file.read(text).into());
        Ok(reader)
    }

    fn clauses(&self, key: &'static str) -> impl Iterator<Item = &'a Setting> + use<'a> {
        let (file, clauses) = (self.file, self.syntax.clauses.iter());
        clauses.filter(move |clause| file.read(&clause.key) == key)
    }

    /// The value of a clause that a rule can have once.
    fn single(
        &self,
        key: &'static str,
        is_string: bool,
        usage: &str,
    ) -> Result<Option<&'a Token>, LoadError> {
        let mut clauses = self.clauses(key);
        let Some(clause) = clauses.next() else {
            return Ok(None);
        };
        let fault = match (clause.values.as_slice(), clauses.next()) {
            (_, Some(second)) => second.key.fault(format!("a rule has one `{key}`")),
            ([value], None) if value.is_string == is_string => return Ok(Some(value)),
            _ => clause.key.fault(format!("`{key}` takes {usage}")),
        };
        Err(self.file.error(fault))
    }

    /// Refuses what would have no effect on this subject.
    fn check(&self, subject: Subject, token: &Token) -> Result<(), LoadError> {
        let (decision, name) = (self.head.decision, self.file.read(token));
        let fail = |token: &Token, message: String, help: &str| {
            Err(self.file.error(token.fault(message).help(help)))
        };
        let is_resource =
            !subject.is_tool() && !matches!(subject, Subject::Unsandboxed | Subject::Grant);
        match (subject, self.syntax.patterns.first()) {
            (Subject::Exec, _) if decision != Decision::Deny => {
                let help = "for the commands of a line, write `Bash`";
                return fail(token, "`exec` can only be denied".into(), help);
            }
            _ if is_resource && decision != Decision::Deny => {
                let help = format!(
                    "grant it in a sandbox, `sandbox NAME from workspace {{ {name} \"…\" }}`, and allow a tool `in NAME`"
                );
                return fail(token, format!("`{name}` can only be denied"), &help);
            }
            (_, None) if is_resource => {
                let is_path = matches!(subject, Subject::Path(_) | Subject::Socket);
                let all = if is_path { "./**" } else { "*" };
                let help = format!("for example: deny {name} \"{all}\"");
                return fail(token, format!("`{name}` needs a pattern"), &help);
            }
            (Subject::Grant, _) if decision == Decision::Allow => {
                let message = "a grant cannot be allowed: only the approver answers it";
                return fail(token, message.into(), "put what is needed in a sandbox");
            }
            (Subject::Plain | Subject::Grant, Some(pattern)) => {
                let help = "remove it, or give the other tools a rule of their own";
                return fail(pattern, format!("`{name}` takes no pattern"), help);
            }
            _ => {}
        }
        for clause in &self.syntax.clauses {
            let key = self.file.read(&clause.key);
            let (fits, help) = match &*key {
                "in" => (
                    subject.is_tool() && decision != Decision::Deny,
                    "only an allowed or approved tool runs in a sandbox",
                ),
                "with" | "without" => (subject.takes_commands(), "only commands have options"),
                "printing" => (
                    subject.takes_commands() && decision == Decision::Allow,
                    "it narrows an allow of commands",
                ),
                "except" => (
                    !matches!(subject, Subject::Plain | Subject::Grant),
                    "there is nothing for it to match",
                ),
                _ => (true, ""),
            };
            if !fits {
                let message = format!("`{key}` has no meaning in `{decision} {name}`");
                return fail(&clause.key, message, help);
            }
            if clause.values.is_empty() && key != "printing" {
                let help = "name at least one value";
                return fail(&clause.key, "the list is empty".into(), help);
            }
        }
        Ok(())
    }

    /// The rule's patterns, and those of its `except` clauses.
    fn patterns<T>(
        &self,
        parse: impl Fn(&str) -> Result<T, PatternError>,
    ) -> Result<(Vec<T>, Vec<T>), LoadError> {
        let read = |tokens| self.scope.parse(self.file, tokens, &parse);
        let mut except = Vec::new();
        for clause in self.clauses("except") {
            except.extend(read(&clause.values)?);
        }
        Ok((read(&self.syntax.patterns)?, except))
    }

    pub fn command_rule(&self, only_monitor: bool) -> Result<CommandRule, LoadError> {
        let (mut patterns, except) = self.patterns(CommandPattern::parse)?;
        if patterns.iter().any(CommandPattern::is_anything) {
            patterns.clear();
        }
        let lists = |key| -> Result<Vec<_>, LoadError> {
            let read = |clause: &'a Setting| self.scope.parse(self.file, &clause.values, options);
            self.clauses(key).map(|it| Ok(read(it)?.concat())).collect()
        };
        let conditions = Conditions {
            with: lists("with")?,
            without: lists("without")?.concat(),
            printing: self.clauses("printing").next().is_some(),
            except,
        };
        Ok(CommandRule {
            head: self.head.clone(),
            matcher: Matcher {
                patterns,
                conditions,
            },
            only_monitor,
        })
    }

    /// The paths or hosts that the rule matches. A managed deny or ask also covers its paths in the
    /// `usual` places, so that moving the workspace or `HOME` does not evade it.
    fn targets(
        &self,
        subject: Subject,
        places: &Places,
        usual: Option<&Places>,
    ) -> Result<Targets, LoadError> {
        Ok(match subject {
            Subject::File(_) | Subject::Search | Subject::Path(_) | Subject::Socket => {
                let (mut patterns, mut except) =
                    self.patterns(|text| PathPattern::parse(text, places))?;
                let restricts =
                    self.file.layer == Layer::Managed && self.head.decision != Decision::Allow;
                if let Some(usual) = usual.filter(|_| restricts) {
                    let more = self.patterns(|text| PathPattern::parse(text, usual))?;
                    patterns.extend(more.0);
                    except.extend(more.1);
                }
                Targets::Paths(patterns, except)
            }
            Subject::Fetch | Subject::Net => {
                let (patterns, except) = self.patterns(HostPattern::parse)?;
                Targets::Hosts(patterns, except)
            }
            _ => Targets::Any,
        })
    }

    /// Adds a `deny` to the denials of its resource. Returns whether sandboxes enforce the rule.
    fn add_denial(
        &self,
        subject: Subject,
        targets: &Targets,
        denials: &mut Denials,
    ) -> Result<bool, LoadError> {
        Ok(match (subject, targets) {
            (Subject::File(access) | Subject::Path(access), Targets::Paths(all, except)) => {
                match access {
                    Access::Read => self.deny(&mut denials.read, all, except),
                    Access::Write => self.deny(&mut denials.write, all, except),
                }
            }
            (Subject::Socket, Targets::Paths(all, except)) => {
                self.deny(&mut denials.sockets, all, except)
            }
            (Subject::Env, _) => {
                let (all, except) = self.patterns(variable)?;
                self.deny(&mut denials.env, &all, &except)
            }
            (_, Targets::Hosts(all, except)) => self.deny(&mut denials.net, all, except),
            _ => subject == Subject::Exec,
        })
    }

    /// Adds a denial that binds every process, and returns true, if the rule has patterns.
    fn deny<P: Clone>(&self, denials: &mut Vec<Denial<P>>, patterns: &[P], except: &[P]) -> bool {
        if !patterns.is_empty() {
            denials.push(Denial {
                patterns: patterns.to_vec(),
                except: except.to_vec(),
                rule: self.head.rule.clone(),
            });
        }
        !patterns.is_empty()
    }
}

/// Reads `-f|--force`.
fn options(text: &str) -> Result<Vec<String>, PatternError> {
    let read = |option: &str| {
        let help = match option.trim_start_matches('-') {
            "" => "write each option with its dashes: \"-f|--force\"",
            _ if !option.starts_with('-') => {
                "write each option with its dashes; other words go in the pattern"
            }
            name if name.contains(char::is_whitespace) => {
                "for either option write \"-a|-b\"; for both, `with \"-a\" with \"-b\"`"
            }
            name if name.contains(['=', '*']) => {
                "to match a value or a wildcard, write the option in the pattern"
            }
            _ => return Ok(option.to_owned()),
        };
        let message = format!("`{option}` is not an option");
        Err(PatternError::new(message, help))
    };
    text.split('|').map(str::trim).map(read).collect()
}
