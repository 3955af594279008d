//! Adds to and takes from the text of a JSON document, and leaves every other byte where it was.
//!
//! Taking out what was added gives the same text back. Only [`Document::text`] is kept between
//! edits: each one finds its place by parsing that again.

use anyhow::{Context, Result};
use jsonc_parser::ast::{self, Value as Node};
use jsonc_parser::common::{Range, Ranged};
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::PrettyFormatter;

pub struct Document {
    pub text: String,
    pub allows_comments: bool,
}

/// An object or a list: where it is, and where each of its members is.
struct Container {
    range: Range,
    members: Vec<Range>,
}

impl Document {
    pub fn value(&self) -> Result<Value> {
        Ok(self.root()?.into())
    }

    /// Parses strictly, since the clients ignore a file that uses any of this parser's extensions to JSON.
    fn root(&self) -> Result<Node<'_>> {
        let options = ParseOptions {
            allow_comments: self.allows_comments,
            allow_loose_object_property_names: false,
            allow_trailing_commas: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let parsed = parse_to_ast(&self.text, &CollectOptions::default(), &options);
        (parsed.context("it is not valid JSON")?.value).context("it holds no JSON value")
    }

    /// Adds `value` at the end of the list that `path` leads to, or of the object there under `name`.
    pub fn push(&mut self, path: &[&str], name: Option<&str>, value: &Value) -> Result<()> {
        let Container { range, members } = container(&self.root()?, path)?;
        let close = range.end - 1;
        let outer = self.indent_at(range.start);
        let (newline, step) = (self.newline(), self.step());
        let is_one_line = !members.is_empty() && !self.slice(range.start, close).contains('\n');
        let mut added = name
            .map(|name| format!("{}: ", Value::from(name)))
            .unwrap_or_default();
        if is_one_line {
            added = format!(" {added}{value}");
        } else {
            let mut pretty = Vec::new();
            let formatter = PrettyFormatter::with_indent(step.as_bytes());
            value.serialize(&mut serde_json::Serializer::with_formatter(
                &mut pretty,
                formatter,
            ))?;
            added = format!("\n{added}{}", String::from_utf8(pretty)?);
            added = added.replace('\n', &format!("{newline}{outer}{step}"));
        }
        if members.is_empty() {
            added += &format!("{newline}{outer}");
        }
        // Insert after any comment on the last member, which would otherwise seem to be about the new one.
        let at = self.slice(0, close).trim_end().len();
        self.text.insert_str(at, &added);
        if let Some(last) = members.last() {
            self.text.insert(last.end, ',');
        }
        Ok(())
    }

    /// Whether `path` leads to a list or an object with only blanks in it.
    pub fn is_hollow(&self, path: &[&str]) -> bool {
        let found = self.root().and_then(|root| container(&root, path));
        found.is_ok_and(|it| {
            self.slice(it.range.start + 1, it.range.end - 1)
                .trim()
                .is_empty()
        })
    }

    /// Takes out the member that `path` leads to.
    pub fn remove(&mut self, path: &[&str]) -> Result<()> {
        let (name, parent) = path.split_last().context("nothing to remove")?;
        let root = self.root()?;
        let (index, _) = child(find(&root, parent)?, name)?;
        let Container { range, members } = container(&root, parent)?;
        let member = members.get(index).context("no such member")?;
        // The comma before it or, for the first member, the one after it.
        let before_comma = members
            .get(index.saturating_sub(1))
            .filter(|_| members.len() > 1);
        let comma = before_comma
            .map(|it| self.comma_after(it.end))
            .transpose()?;
        let (mut start, mut end) = (self.slice(0, member.start).trim_end().len(), member.end);
        let closing = format!("{}{}", self.newline(), self.indent_at(range.start));
        if members.len() == 1 && self.slice(end, range.end).starts_with(&closing) {
            end += closing.len();
        }
        // After a `//` comment keep the line break, or the text that follows would be commented out.
        let previous = members.get(index.wrapping_sub(1));
        let gap = self.slice(previous.map_or(range.start, |it| it.end), start);
        let line_after = self
            .slice(end, self.text.len())
            .lines()
            .next()
            .unwrap_or_default();
        if gap
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.contains("//"))
            && !line_after.trim().is_empty()
        {
            start = member.start;
        }
        let mut cuts = [start..end, comma.map_or(0..0, |at| at..at + 1)];
        cuts.sort_by_key(|cut| std::cmp::Reverse(cut.start));
        cuts.into_iter()
            .for_each(|cut| self.text.replace_range(cut, ""));
        Ok(())
    }

    /// Where the comma is that follows a member, past any comments.
    fn comma_after(&self, end: usize) -> Result<usize> {
        let rest = self.slice(end, self.text.len());
        let mut scanner = jsonc_parser::Scanner::new(rest, &Default::default());
        while scanner.scan()?.context("a comma is missing")? != jsonc_parser::tokens::Token::Comma {
        }
        Ok(end + scanner.token_start())
    }

    fn slice(&self, start: usize, end: usize) -> &str {
        self.text.get(start..end).unwrap_or_default()
    }

    fn newline(&self) -> &'static str {
        if self.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        }
    }

    /// The indentation of the line that has this position.
    fn indent_at(&self, position: usize) -> &str {
        indent_of(
            self.slice(0, position)
                .rsplit('\n')
                .next()
                .unwrap_or_default(),
        )
    }

    /// One level of indentation.
    fn step(&self) -> &str {
        let members = self
            .text
            .lines()
            .filter(|line| line.trim_start().starts_with('"'));
        members
            .map(indent_of)
            .find(|it| !it.is_empty())
            .unwrap_or("  ")
    }
}

fn indent_of(line: &str) -> &str {
    line.strip_suffix(line.trim_start_matches([' ', '\t']))
        .unwrap_or_default()
}

/// Finds a member by name or index, and returns its position too. Of duplicate names, clients take the last.
fn child<'a, 'b>(node: &'a Node<'b>, name: &str) -> Result<(usize, &'a Node<'b>)> {
    let found = match node {
        Node::Object(ast::Object { properties, .. }) => {
            let named = properties
                .iter()
                .enumerate()
                .rfind(|(_, it)| it.name.as_str() == name);
            named.map(|(index, property)| (index, &property.value))
        }
        Node::Array(list) => list.elements.iter().enumerate().nth(name.parse()?),
        _ => None,
    };
    found.with_context(|| format!("`{name}` is missing"))
}

fn find<'a, 'b>(root: &'a Node<'b>, path: &[&str]) -> Result<&'a Node<'b>> {
    path.iter()
        .try_fold(root, |node, name| Ok(child(node, name)?.1))
}

fn container(root: &Node<'_>, path: &[&str]) -> Result<Container> {
    let node = find(root, path)?;
    let members = match node {
        Node::Object(object) => object.properties.iter().map(Ranged::range).collect(),
        Node::Array(list) => list.elements.iter().map(Ranged::range).collect(),
        _ => anyhow::bail!("`{}` is neither an object nor a list", path.join(".")),
    };
    Ok(Container {
        range: node.range(),
        members,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A list of up to three members, with space and comments wherever they may be.
    fn any_list(random: &mut fastrand::Rng) -> String {
        const GAPS: [&str; 8] = [
            "",
            "",
            " ",
            "\n",
            "\r\n\t",
            "\n\n  ",
            " /* , ] */ ",
            " // é, ] \n",
        ];
        const MEMBERS: [&str; 4] = [
            "123456789012345678901234567890",
            "1.10",
            r#""a//\u00e9""#,
            "{ }",
        ];
        let mut text = String::from("[");
        for index in 0..random.usize(..4) {
            let parts = [
                if index > 0 { "," } else { "" },
                GAPS[random.usize(..8)],
                MEMBERS[random.usize(..4)],
                GAPS[random.usize(..8)],
            ];
            text.extend(parts);
        }
        text + GAPS[random.usize(..8)] + "]"
    }

    #[test]
    fn an_edit_changes_one_member_and_removing_an_addition_restores_the_text() {
        let random = &mut fastrand::Rng::with_seed(21);
        for _ in 0..3000 {
            let text = any_list(random);
            let open = || Document {
                text: text.clone(),
                allows_comments: true,
            };
            let members = |it: &Document| it.value().unwrap().as_array().unwrap().clone();
            let (mut document, before) = (open(), members(&open()));
            let added = json!({"a": [1]});
            document.push(&[], None, &added).unwrap();
            assert_eq!(
                members(&document),
                [&before[..], &[added]].concat(),
                "{text:?}"
            );
            document.remove(&[&before.len().to_string()]).unwrap();
            assert_eq!(document.text, text);
            for index in 0..before.len() {
                let (mut document, mut expected) = (open(), before.clone());
                document.remove(&[&index.to_string()]).unwrap();
                expected.remove(index);
                assert_eq!(members(&document), expected, "{text:?} without {index}");
            }
        }
    }
}
