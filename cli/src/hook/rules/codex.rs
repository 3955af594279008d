//! Codex's `prefix_rule`s and `network_rule`s.
//!
//! The files are Starlark, but in practice they are lists of calls with literal arguments, which is
//! all that is read here. Anything more is an error if the file could forbid or prompt.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toolgate_policy::{quote_string, quote_word};

use super::{Layer, files_in, read};

const MANAGED: &str = "/etc/codex";
const MAX_NESTING: usize = 8;

pub fn load(user: &Path, roots: &[&Path]) -> Result<Vec<Layer>> {
    let folders = [PathBuf::from(MANAGED), user.to_owned()];
    let mut layers = Vec::new();
    for folder in folders
        .into_iter()
        .chain(roots.iter().map(|root| root.join(".codex")))
    {
        for file in files_in(&folder.join("rules"), "rules")? {
            let name = file.display().to_string();
            let text = translate(&read(&file)?.unwrap_or_default()).with_context(|| {
                format!(
                    "{name} cannot be enforced; toolgate reads only calls with literal arguments"
                )
            })?;
            layers.push(Layer { name, text });
        }
    }
    Ok(layers)
}

/// The policy for a file of rules. Each rule keeps its line number, so that verdicts point at it.
fn translate(source: &str) -> Result<String> {
    let mut policy = String::new();
    // A file with only allows is not parsed. Codex appends one to its default file for each "always".
    if !["forbidden", "prompt", "deny"]
        .iter()
        .any(|word| source.contains(word))
    {
        return Ok(policy);
    }
    let mut reader = Reader {
        rest: source,
        variables: HashMap::new(),
    };
    let (mut written, mut line) = (1, 1);
    let mut counted = source;
    while !reader.skip().is_empty() {
        line += counted
            .strip_suffix(reader.rest)
            .unwrap_or_default()
            .matches('\n')
            .count();
        counted = reader.rest;
        if let Some(rule) = reader.statement().with_context(|| format!("line {line}"))? {
            policy += &"\n".repeat(line.saturating_sub(written));
            policy += &format!("{rule}\n");
            written = written.max(line) + 1;
        }
    }
    Ok(policy)
}

#[derive(Clone)]
enum Literal {
    Text(String),
    List(Vec<Literal>),
}

struct Reader<'a> {
    rest: &'a str,
    variables: HashMap<&'a str, Literal>,
}

impl<'a> Reader<'a> {
    /// Reads an assignment or a call, and returns the rule that it amounts to, if any.
    fn statement(&mut self) -> Result<Option<String>> {
        let name = self.name().context("expected a call")?;
        if self.eat("=") {
            let value = self.literal(0)?;
            self.variables.insert(name, value);
            return Ok(None);
        }
        ensure!(self.eat("("), "expected `(` after `{name}`");
        // The names of the first arguments, for calls that give them by position.
        let parameters: &[&str] = match name {
            "network_rule" => &["host", "protocol", "decision", "justification"],
            _ => &["pattern", "decision"],
        };
        let mut positional = parameters.iter().copied();
        let arguments = self.sequence(")", |reader| {
            let start = reader.rest;
            let keyword = reader
                .name()
                .filter(|_| reader.eat("="))
                .unwrap_or_else(|| {
                    reader.rest = start;
                    positional.next().unwrap_or_default()
                });
            Ok((keyword, reader.literal(0)?))
        })?;
        let arguments: HashMap<_, _> = arguments.into_iter().collect();
        let denies = match arguments.get("decision").map(text).transpose()? {
            None | Some("allow") => return Ok(None),
            Some("prompt") => false,
            Some("forbidden" | "deny") => true,
            Some(other) => bail!("unknown decision `{other}`"),
        };
        let mut rule = match name {
            "prefix_rule" if denies => format!("deny Bash {}", command_pattern(&arguments)?),
            "prefix_rule" => format!("ask Bash {}", command_pattern(&arguments)?),
            // Nobody can be asked while a command runs, and a policy does not tell protocols apart.
            "network_rule" => format!("deny net {}", host_pattern(&arguments)?),
            _ => bail!("unknown rule `{name}`"),
        };
        if let Some(why) = arguments.get("justification") {
            rule += &format!(" because {}", quote_string(text(why)?));
        }
        Ok(Some(rule))
    }

    fn literal(&mut self, depth: usize) -> Result<Literal> {
        ensure!(depth < MAX_NESTING, "lists are nested too deeply");
        if self.eat("[") {
            return self
                .sequence("]", |reader| reader.literal(depth + 1))
                .map(Literal::List);
        }
        if let Some(quote) = ["\"\"\"", "'''", "\"", "'"]
            .into_iter()
            .find(|quote| self.eat(quote))
        {
            return self.string(quote).map(Literal::Text);
        }
        // Inside a list, a variable may not be a nested list. Otherwise a file could grow one exponentially.
        let known = self.name().and_then(|name| self.variables.get(name));
        let is_flat = |value: &&Literal| match value {
            Literal::List(items) if depth > 0 => {
                items.iter().all(|item| matches!(item, Literal::Text(_)))
            }
            _ => true,
        };
        known
            .filter(is_flat)
            .cloned()
            .context("expected a string or a list")
    }

    fn string(&mut self, quote: &str) -> Result<String> {
        let mut text = String::new();
        loop {
            if let Some(rest) = self.rest.strip_prefix(quote) {
                self.rest = rest;
                return Ok(text);
            }
            let mut chars = self.rest.chars();
            text.push(match chars.next().context("a string is not closed")? {
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('r') => '\r',
                    Some(same @ ('\\' | '"' | '\'')) => same,
                    _ => bail!("unknown escape in a string"),
                },
                plain => plain,
            });
            self.rest = chars.as_str();
        }
    }

    /// Items with commas between them, up to `end`.
    fn sequence<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
            ensure!(
                self.eat(",") || self.rest.starts_with(end),
                "expected `,` or `{end}`"
            );
        }
        Ok(items)
    }

    fn name(&mut self) -> Option<&'a str> {
        let start = self.skip();
        self.rest = start.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        start
            .strip_suffix(self.rest)
            .filter(|name| !name.is_empty())
    }

    fn eat(&mut self, token: &str) -> bool {
        let after = self.skip().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    /// Passes over space and comments, and returns what is left.
    fn skip(&mut self) -> &'a str {
        while let Some(comment) = self.rest.trim_start().strip_prefix('#') {
            self.rest = comment.split_once('\n').map_or("", |(_, after)| after);
        }
        self.rest = self.rest.trim_start();
        self.rest
    }
}

/// The host of a `network_rule`, without its port: Codex applies the rule to the whole host.
fn host_pattern(arguments: &HashMap<&str, Literal>) -> Result<String> {
    let host = text(arguments.get("host").context("`host` is missing")?)?.trim();
    let host = match host.rsplit_once(':') {
        Some((name, _)) if name.ends_with(']') || !name.contains(':') => name.to_owned(),
        Some(_) if !host.starts_with('[') => format!("[{host}]"),
        _ => host.to_owned(),
    };
    Ok(quote_string(host.trim_end_matches('.')))
}

fn command_pattern(arguments: &HashMap<&str, Literal>) -> Result<String> {
    let Some(Literal::List(pattern)) = arguments.get("pattern") else {
        bail!("`pattern` must be a list");
    };
    let words = pattern.iter().map(|word| {
        let choices = match word {
            Literal::List(choices) => choices.as_slice(),
            Literal::Text(_) => std::slice::from_ref(word),
        };
        let quoted = choices.iter().map(|choice| text(choice).map(quote_word));
        Ok(quoted.collect::<Result<Vec<_>>>()?.join("|"))
    });
    let pattern = words.collect::<Result<Vec<_>>>()?.join(" ") + " *";
    Ok(quote_string(&pattern))
}

fn text(literal: &Literal) -> Result<&str> {
    match literal {
        Literal::Text(text) => Ok(text),
        Literal::List(_) => bail!("expected a string, and found a list"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_that_forbid_or_prompt_are_carried_over_on_their_own_lines() {
        let source = "# Ours.\r\nVERBS = ['push', \"pull\"]\r\n\
            prefix_rule(pattern=[\"ls\"])\n\
            prefix_rule(\n  pattern = [\"git\", VERBS],  # both\n  decision = \"prompt\",\n  match = [[\"git\", \"push\"]],\n)\n\
            prefix_rule([\"rm\", \"a *\"], \"forbidden\", justification=\"it's \\\"gone\\\"\")\n";
        assert_eq!(
            translate(source).unwrap(),
            "\n\n\nask Bash \"git push|pull *\"\n\n\n\n\ndeny Bash \"rm 'a *' *\" because \"it's \\\"gone\\\"\"\n"
        );
    }

    #[test]
    fn a_host_that_is_not_allowed_is_denied_on_every_port() {
        let source = "network_rule(host='a.example', protocol='https', decision='allow')\n\
            network_rule(host='b.example.:443', protocol='https', decision='deny', justification='no')\n\
            network_rule('[::1]:80', 'http', 'prompt')\n\
            network_rule('::2', 'http', 'forbidden')";
        assert_eq!(
            translate(source).unwrap(),
            "\ndeny net \"b.example\" because \"no\"\ndeny net \"[::1]\"\ndeny net \"[::2]\"\n"
        );
    }

    #[test]
    fn a_denial_that_cannot_be_read_is_an_error() {
        for source in [
            "for x in ['rm']:\n  prefix_rule(pattern=[x], decision='forbidden')",
            "prefix_rule(pattern=['git'] + ['push'], decision='prompt')",
            "prefix_rule(pattern=['rm'], decision='forbidden'",
            "prefix_rule(pattern=['rm], decision='forbidden')",
        ] {
            assert!(translate(source).is_err(), "{source}");
        }
    }
}
