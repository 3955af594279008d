//! Policy text to statements. Nothing here knows what a statement means.

pub(crate) mod expected;

use std::borrow::Cow;
use std::ops::Range;

use pest::Parser as _;
use pest::iterators::Pair;

use crate::decision::Decision;
use crate::error::Fault;
pub(crate) use grammar::{Grammar, Rule as Node};

mod grammar {
    #[derive(pest_derive::Parser)]
    #[grammar = "syntax/grammar.pest"]
    pub struct Grammar;
}

/// The words that start a clause of a rule.
pub(crate) const CLAUSES: &[&str] = &["with", "without", "except", "in", "because", "printing"];

/// The words that qualify a grant.
pub(crate) const TERMS: &[&str] = &["only", "from", "for"];

/// A name, a number or a string, as a place in the text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Token {
    pub span: Range<usize>,
    pub is_string: bool,
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub span: Range<usize>,
    pub line: usize,
    pub kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Use(Token),
    Default(Decision),
    Let(Setting),
    Sandbox(Sandbox),
    Grant(Setting),
    Program {
        names: Vec<Token>,
        facts: Vec<Setting>,
    },
    Rule(RuleSyntax),
    Test {
        name: Token,
        cases: Vec<Statement>,
    },
    /// An `allow Bash` rule of a preset, which is parsed when a command first needs it.
    Deferred,
}

#[derive(Debug)]
pub(crate) struct Sandbox {
    pub name: Token,
    pub base: Token,
    pub grants: Vec<GrantSyntax>,
    pub limits: Vec<Setting>,
}

/// A line of a sandbox, and the [`TERMS`] after it.
#[derive(Debug)]
pub(crate) struct GrantSyntax {
    pub setting: Setting,
    pub terms: Vec<Setting>,
}

#[derive(Debug)]
pub(crate) struct RuleSyntax {
    pub decision: Decision,
    pub verdict: Token,
    pub subjects: Vec<Token>,
    pub patterns: Vec<Token>,
    pub clauses: Vec<Setting>,
}

/// A word and the values after it.
#[derive(Debug)]
pub(crate) struct Setting {
    pub key: Token,
    pub values: Vec<Token>,
}

impl Token {
    /// The token's text. A string is unquoted and unescaped.
    pub fn read<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let quotes = usize::from(self.is_string);
        let inside = text
            .get(self.span.start + quotes..self.span.end - quotes)
            .unwrap_or_default();
        if inside.contains('\\') {
            unescape(inside).into()
        } else {
            inside.into()
        }
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(message, self.span.clone())
    }
}

/// Decodes `\n`, `\t`, `\"` and `\\`. Other backslashes are kept for the pattern parser.
fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        if next != '\\' {
            plain.push(next);
            continue;
        }
        match chars.next() {
            Some('n') => plain.push('\n'),
            Some('t') => plain.push('\t'),
            Some(quoted @ ('"' | '\\')) => plain.push(quoted),
            other => plain.extend(std::iter::once('\\').chain(other)),
        }
    }
    plain
}

/// Writes `text` as a string of the policy language, quotes included.
pub fn quote_string(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped.replace('\n', "\\n").replace('\t', "\\t"))
}

/// Parses the part `range` of `text`, which starts on line `line`.
pub(crate) fn parse(text: &str, range: Range<usize>, line: usize) -> Result<Vec<Statement>, Fault> {
    let offset = range.start;
    let part = text.get(range).unwrap_or_default();
    let pairs = Grammar::parse(Node::policy, part)
        .map_err(|error| expected::fault(&error, text, offset))?;
    let mut builder = Builder {
        text,
        offset,
        line,
        counted: offset,
    };
    pairs
        .filter_map(|pair| builder.statement(pair).transpose())
        .collect()
}

struct Builder<'a> {
    text: &'a str,
    offset: usize,
    /// The line number at byte offset `counted`.
    line: usize,
    counted: usize,
}

impl Builder<'_> {
    fn statement(&mut self, pair: Pair<'_, Node>) -> Result<Option<Statement>, Fault> {
        let node = pair.as_rule();
        if matches!(node, Node::end | Node::EOI | Node::open | Node::close) {
            return Ok(None);
        }
        let span = self.token(&pair).span;
        let skipped = self.text.as_bytes().get(self.counted..span.start);
        self.line += memchr::memchr_iter(b'\n', skipped.unwrap_or_default()).count();
        self.counted = span.start;
        let line = self.line;
        let mut parts = pair.into_inner();
        let first = self.next_token(&mut parts);
        let kind = match node {
            Node::rule => Kind::Rule(self.rule(first, parts)?),
            Node::use_ => Kind::Use(self.values(parts).pop().unwrap_or_default()),
            Node::default => Kind::Default(self.decision(&self.next_token(&mut parts))),
            Node::let_ => Kind::Let(self.setting(parts)),
            Node::standing => Kind::Grant(self.setting(parts)),
            Node::sandbox => Kind::Sandbox(self.sandbox(parts)),
            Node::program => Kind::Program {
                names: self.values(parts.clone()),
                facts: self.settings(parts, Node::setting),
            },
            _ => {
                let name = self.next_token(&mut parts);
                let cases = parts.filter_map(|case| self.statement(case).transpose());
                Kind::Test {
                    name,
                    cases: cases.collect::<Result<_, _>>()?,
                }
            }
        };
        Ok(Some(Statement { span, line, kind }))
    }

    fn rule(&self, verdict: Token, parts: Parts<'_>) -> Result<RuleSyntax, Fault> {
        let decision = self.decision(&verdict);
        let mut rule = RuleSyntax {
            decision,
            verdict,
            subjects: Vec::new(),
            patterns: Vec::new(),
            clauses: Vec::new(),
        };
        for part in parts {
            let token = self.token(&part);

            match part.as_rule() {
                Node::subject => rule.subjects.push(token),
                Node::clause => rule.clauses.push(self.setting(part.into_inner())),
                Node::close_list if rule.patterns.is_empty() => {
                    let fault = token.fault("the list is empty");
                    return Err(fault.help("name at least one pattern"));
                }
                Node::close_list => {}
                _ => rule.patterns.push(token),
            }
        }
        Ok(rule)
    }

    fn sandbox(&self, parts: Parts<'_>) -> Sandbox {
        let mut names = self.values(parts.clone()).into_iter();
        let grants = parts.clone().filter(|part| part.as_rule() == Node::grant);
        let grants = grants.map(Pair::into_inner).map(|parts| GrantSyntax {
            terms: self.settings(parts.clone(), Node::term),
            setting: self.setting(parts),
        });
        Sandbox {
            name: names.next().unwrap_or_default(),
            base: names.next().unwrap_or_default(),
            grants: grants.collect(),
            limits: self.settings(parts, Node::limit),
        }
    }

    fn settings(&self, parts: Parts<'_>, node: Node) -> Vec<Setting> {
        parts
            .filter(|part| part.as_rule() == node)
            .map(|part| self.setting(part.into_inner()))
            .collect()
    }

    fn setting(&self, mut parts: Parts<'_>) -> Setting {
        Setting {
            key: self.next_token(&mut parts),
            values: self.values(parts),
        }
    }

    fn next_token(&self, parts: &mut Parts<'_>) -> Token {
        parts.next().map(|it| self.token(&it)).unwrap_or_default()
    }

    fn values(&self, parts: Parts<'_>) -> Vec<Token> {
        let is_value = |part: &Pair<'_, Node>| {
            matches!(part.as_rule(), Node::string | Node::name | Node::number)
        };
        parts
            .filter(is_value)
            .map(|part| self.token(&part))
            .collect()
    }

    fn token(&self, pair: &Pair<'_, Node>) -> Token {
        let span = pair.as_span();
        Token {
            span: self.offset + span.start()..self.offset + span.end(),
            is_string: pair.as_rule() == Node::string,
        }
    }

    fn decision(&self, verdict: &Token) -> Decision {
        match &*verdict.read(self.text) {
            "allow" => Decision::Allow,
            "try" => Decision::Try,
            "ask" => Decision::Ask,
            _ => Decision::Deny,
        }
    }
}

type Parts<'a> = pest::iterators::Pairs<'a, Node>;
