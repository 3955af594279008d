//! Puts the grammar's failures into words.

use pest::error::{Error, ErrorVariant, InputLocation};

use super::{CLAUSES, Node};
use crate::error::{Fault, one_of};

const STATEMENTS: &[&str] = &[
    "allow", "ask", "deny", "use", "default", "let", "sandbox", "grant", "program", "test",
];
const VERDICTS: &[&str] = &["allow", "try", "ask", "deny"];

pub(crate) fn fault(error: &Error<Node>, text: &str, offset: usize) -> Fault {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let nodes = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { .. } => &[],
    };
    let (before, rest) = text.split_at_checked(offset + at).unwrap_or((text, ""));
    let found = first_token(rest);
    let span = before.len()..before.len() + found.len();
    if found.starts_with('"') && nodes.contains(&Node::string) {
        return Fault::new("this string is not closed", span)
            .help("end it with `\"` on the same line; inside it, write `\\\"` for a quote and `\\\\` for a backslash");
    }
    let starts_line = before
        .rsplit('\n')
        .next()
        .is_some_and(|line| line.trim().is_empty());
    let (wanted, words) = wanted(nodes, starts_line);
    let shown = match found {
        "" if rest.is_empty() => "the end of the file".to_owned(),
        "" => "the end of the line".to_owned(),
        _ => format!("`{found}`"),
    };
    let fault = Fault::new(format!("expected {wanted}, found {shown}"), span);
    match found.chars().next() {
        Some('\'' | '“' | '”' | '‘' | '`') => {
            fault.help("a string has straight double quotes: \"…\"")
        }
        Some('"') if !starts_line => fault.help("put a comma between two strings"),
        Some('(') => fault.help("a pattern follows its tool in quotes: allow Bash \"make *\""),
        Some('/') if starts_line || found.starts_with("//") => {
            fault.help("a comment starts with `#`")
        }
        Some('.' | '/' | '~' | '*' | '-') => fault.help(format!("put it in quotes: \"{found}\"")),
        _ if words.is_empty() => fault,
        _ => fault.suggest(found, words.iter().copied()),
    }
}

/// What the grammar would have taken, and the keywords among that.
fn wanted(nodes: &[Node], starts_line: bool) -> (String, &'static [&'static str]) {
    let has = |node| nodes.contains(&node);
    if starts_line && has(Node::use_word) {
        return ("a statement".to_owned(), STATEMENTS);
    }
    if has(Node::verdict) {
        let or_end = if has(Node::close) { " or `}`" } else { "" };
        return (format!("a verdict{or_end}"), VERDICTS);
    }
    let mut things: Vec<_> = nodes.iter().filter_map(|&node| describe(node)).collect();
    things.sort_unstable();
    things.dedup();
    let words = match () {
        () if has(Node::from_word) => &["from"],
        () if has(Node::clause) => CLAUSES,
        () => &[],
    };
    match things.as_slice() {
        [] => ("something else".to_owned(), words),
        _ => (one_of(things), words),
    }
}

fn describe(node: Node) -> Option<&'static str> {
    Some(match node {
        Node::string => "a string",
        Node::name | Node::setting | Node::grant | Node::limit => "a name",
        Node::number => "a number",
        Node::subject => "a tool or a resource",
        Node::clause | Node::clause_word | Node::printing => "a clause",
        Node::from_word => "`from`",
        Node::open => "`{`",
        Node::close => "`}`",
        Node::close_list => "`]`",
        Node::equals => "`=`",
        Node::end | Node::EOI => "the end of the line",
        _ => return None,
    })
}

fn first_token(rest: &str) -> &str {
    let line = rest.lines().next().unwrap_or_default();
    match line.chars().next() {
        Some('"') => line.trim_end(),
        _ => line.split(char::is_whitespace).next().unwrap_or_default(),
    }
}
