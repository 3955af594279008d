//! HTML to Markdown, in bounded time, stack and memory.
//!
//! The page is untrusted. Without limits, the parser is quadratic in the depth of nesting and clones
//! unclosed tags without bound, and the converter recurses and pads every cell to the widest.

use std::cell::Cell;

use htmd::element_handler::{HandlerResult, Handlers};
use htmd::options::{BulletListMarker, Options};
use htmd::{Element, HtmlToMarkdown};
use html5ever::buffer_queue::BufferQueue;
use html5ever::tokenizer::{TagKind, Token, TokenSink, TokenSinkResult, Tokenizer};
use html5ever::tree_builder::{Tracer, TreeBuilder};
use html5ever::{Attribute, TokenizerResult};
use markup5ever_rcdom::{Handle, NodeData, RcDom};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::text::head;
use crate::tool::ToolError;
use crate::tools::blocking::check;

/// Past this many open elements, further tags are dropped and their text is kept.
const MAX_OPEN: usize = 120;
const MAX_DEPTH: usize = 2 * MAX_OPEN;
const MAX_NODES: usize = 1_000_000;
/// The most Markdown that a page could make, by a generous estimate.
const MAX_BYTES: usize = 100 << 20;
/// How many characters are parsed between checks for cancellation.
const STEP_CHARS: usize = 16_384;

/// Elements that show no text of the page.
const UNSEEN: [&str; 8] = [
    "script", "style", "noscript", "template", "svg", "iframe", "canvas", "object",
];
const KEPT_ATTRIBUTES: [&str; 5] = ["href", "src", "alt", "class", "start"];

/// Converts the page at `url`.
pub(super) fn markdown(
    html: &str,
    url: &Url,
    stop: &CancellationToken,
) -> Result<String, ToolError> {
    let document = parse(html, stop)?;
    tidy(&document, url)?;
    let converter = HtmlToMarkdown::builder()
        .options(Options {
            bullet_list_marker: BulletListMarker::Dash,
            ul_bullet_spacing: 1,
            ol_number_spacing: 1,
            ..Options::default()
        })
        .skip_tags(UNSEEN.into())
        .add_handler(vec!["table", "thead", "tbody", "tfoot", "tr"], table_part)
        .build();
    Ok(converter.tree_to_markdown(&document))
}

fn too_intricate() -> ToolError {
    ToolError::new("The page's HTML is too intricate to convert.")
}

fn parse(mut html: &str, stop: &CancellationToken) -> Result<Handle, ToolError> {
    let limiter = Limiter {
        builder: TreeBuilder::new(RcDom::default(), Default::default()),
        open: Cell::new(0),
        made: Cell::new(0),
    };
    let tokenizer = Tokenizer::new(limiter, Default::default());
    let input = BufferQueue::default();
    while !html.is_empty() {
        let (step, rest) = html.split_at(head(html, STEP_CHARS).len());
        html = rest;
        input.push_back(step.into());
        while !matches!(tokenizer.feed(&input), TokenizerResult::Done) {}
        check(stop)?;
        if tokenizer.sink.made.get() > MAX_NODES {
            return Err(too_intricate());
        }
    }
    tokenizer.end();
    Ok(tokenizer.sink.builder.sink.document.clone())
}

/// Stands between the tokenizer and the tree, and keeps the tree shallow and small.
struct Limiter {
    builder: TreeBuilder<Handle, RcDom>,
    /// How many elements the builder holds open.
    open: Cell<usize>,
    /// An estimate of how many nodes the builder has made.
    made: Cell<usize>,
}

impl Tracer for Limiter {
    type Handle = Handle;

    fn trace_handle(&self, _: &Handle) {
        self.open.update(|open| open + 1);
    }
}

impl TokenSink for Limiter {
    type Handle = Handle;

    fn process_token(&self, mut token: Token, line: u64) -> TokenSinkResult<Handle> {
        let is_spent = self.made.get() > MAX_NODES;
        match &mut token {
            _ if is_spent => return TokenSinkResult::Continue,
            Token::ParseError(_) | Token::CommentToken(_) => return TokenSinkResult::Continue,
            Token::TagToken(tag) if tag.kind == TagKind::StartTag => {
                // Without their tags, scripts and styles would become text.
                if self.open.get() >= MAX_OPEN && !matches!(&*tag.name, "script" | "style") {
                    return TokenSinkResult::Continue;
                }
                tag.attrs
                    .retain(|attribute| KEPT_ATTRIBUTES.contains(&&*attribute.name.local));
            }
            _ => {}
        }
        let is_tag = matches!(token, Token::TagToken(_));
        let result = self.builder.process_token(token, line);
        let before = self.open.replace(0);
        self.builder.trace_handles(self);
        let opened = self.open.get().saturating_sub(before);
        self.made.update(|made| made + opened.max(is_tag.into()));
        result
    }

    fn end(&self) {
        self.builder.end();
    }
}

/// Makes links absolute, and refuses a page whose conversion would be too deep or too large.
fn tidy(document: &Handle, url: &Url) -> Result<(), ToolError> {
    let mut pending = vec![(document.clone(), 0)];
    let mut bytes = 0;
    while let Some((node, depth)) = pending.pop() {
        match &node.data {
            NodeData::Element { attrs, .. } => {
                for attribute in attrs.borrow_mut().iter_mut() {
                    bytes += attribute.value.len();
                    resolve(attribute, url);
                    bytes += attribute.value.len();
                }
            }
            NodeData::Text { contents } => {
                // Each list or quotation around a line indents it.
                let text = contents.borrow();
                bytes += text.len() + text.lines().count() * depth;
            }
            _ => {}
        }
        if depth > MAX_DEPTH || bytes > MAX_BYTES {
            return Err(too_intricate());
        }
        let children = node.children.borrow();
        pending.extend(children.iter().map(|child| (child.clone(), depth + 1)));
    }
    Ok(())
}

fn resolve(attribute: &mut Attribute, page: &Url) {
    if !matches!(&*attribute.name.local, "href" | "src") || attribute.value.starts_with('#') {
        return;
    }
    attribute.value = match page.join(&attribute.value) {
        Ok(url) if !matches!(url.scheme(), "data" | "javascript") => url.as_str().into(),
        _ => "".into(),
    };
}

/// Tables with no padding, which would only cost a model tokens.
fn table_part(handlers: &dyn Handlers, element: Element<'_>) -> Option<HandlerResult> {
    let children = element.node.children.borrow();
    let parts: Vec<_> = children
        .iter()
        .filter(|child| matches!(child.data, NodeData::Element { .. }))
        .map(|child| match element.tag {
            "tr" => handlers.walk_children(child).content,
            _ => handlers
                .handle(child)
                .map_or_else(String::new, |r| r.content),
        })
        .collect();
    let parts = parts.iter().map(|part| part.trim());
    let text = match element.tag {
        // A table that only lays the page out holds paragraphs and code, which need their lines.
        "tr" if parts.clone().any(|cell| cell.contains("\n\n")) => {
            format!("\n\n{}\n\n", parts.collect::<Vec<_>>().join("\n\n"))
        }
        "tr" => {
            let cells = parts.map(|cell| cell.replace('|', "\\|").replace('\n', " "));
            format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
        }
        "table" => with_rule(&parts.collect::<Vec<_>>().join("\n")),
        _ => parts.collect::<Vec<_>>().join("\n"),
    };
    Some(text.into())
}

/// Inserts Markdown's `|---|` separator under the first row.
fn with_rule(rows: &str) -> String {
    let Some(first) = rows.lines().find(|line| line.starts_with("| ")) else {
        return format!("\n\n{rows}\n\n");
    };
    let rule = "|---".repeat(first.matches(" |").count());
    let ruled = rows.replacen(first, &format!("{first}\n{rule}|"), 1);
    format!("\n\n{ruled}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(html: &str) -> Result<String, ToolError> {
        let url = Url::parse("https://example.com/docs/page").unwrap();
        markdown(html, &url, &CancellationToken::new())
    }

    #[test]
    fn a_page_keeps_its_text_and_gets_whole_links() {
        let html = "<style>p{}</style><h1>Café &amp; bar</h1><script>hidden()</script><!-- note -->\
            <ul><li><a href=next>Next</a></li></ul><img alt=dot src='data:image/png;base64,AAAA'>\
            <pre><code class=language-sh>a  b\nc</code></pre>";
        assert_eq!(
            convert(html).unwrap(),
            "# Café & bar\n\n- [Next](https://example.com/docs/next)\n\n![dot]()\n\n```sh\na  b\nc\n```"
        );
    }

    #[test]
    fn tables_are_not_padded() {
        let html =
            "<table><thead><tr><th>Key<th>Meaning</thead>\n<tr><td>a|b<td><b>long</b> text</table>";
        assert_eq!(
            convert(html).unwrap(),
            "| Key | Meaning |\n|---|---|\n| a\\|b | **long** text |"
        );
    }

    #[test]
    fn deep_nesting_loses_tags_and_keeps_text() {
        for tag in [
            "<div>",
            "<blockquote>",
            "<table><tr><td>",
            "<ul><li>",
            "<b>",
        ] {
            let html = format!("{}<script>hidden()</script>end", tag.repeat(3000));
            let text = convert(&html).unwrap();
            assert!(text.contains("end") && !text.contains("hidden"), "{tag}");
        }
    }

    #[test]
    fn a_small_page_that_would_swell_is_refused() {
        let link = format!("<p><a href='#{}'>", "x".repeat(200_000));
        let html = link + &"<p>again".repeat(1000);
        assert_eq!(convert(&html), Err(too_intricate()));
    }
}
