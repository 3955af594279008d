//! One page that answers what ran, who allowed it and what it touched.

mod summary;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use self::summary::{Collected, Limits};
use super::Error;
use super::calls::each_call;
use super::filter::Filter;
use super::walk::Walk;
use crate::audit::{Entry, Head};

const SCRIPT: &str = include_str!("page.js");

/// The form of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// A self-contained page for a browser.
    Html,
    /// A summary for a CI job.
    #[serde(alias = "md")]
    Markdown,
}

impl Format {
    fn template(self) -> &'static str {
        match self {
            Self::Html => include_str!("page.html"),
            Self::Markdown => include_str!("summary.md.jinja"),
        }
    }

    fn limits(self) -> Limits {
        match self {
            Self::Html => Limits {
                calls: 5000,
                rows: 1000,
                details: 25,
                characters: 8000,
            },
            // GitHub drops a job summary larger than 1 MiB.
            Self::Markdown => Limits {
                calls: 40,
                rows: 40,
                details: 0,
                characters: 300,
            },
        }
    }

    /// Writes a value so that it can only be text. Every value in a template passes through here.
    fn escape(self, text: &str, out: &mut impl std::fmt::Write) -> std::fmt::Result {
        let mut previous = ' ';
        for c in text.chars() {
            match (self, c) {
                (_, '<') => out.write_str("&lt;"),
                (_, '>') => out.write_str("&gt;"),
                (_, '&') => out.write_str("&amp;"),
                (Self::Html, '"' | '\'') => write!(out, "&#{};", u32::from(c)),
                (Self::Html, _) => out.write_char(c),
                (Self::Markdown, '\n') => out.write_str("<br>"),
                // Markdown autolinks an email address even when it is escaped, unless a tag splits it.
                (Self::Markdown, '@') => out.write_str("@<wbr>"),
                (Self::Markdown, '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#') => {
                    write!(out, "&#{};", u32::from(c))
                }
                // These would start a link: `://` and `www.`.
                (Self::Markdown, '/' | '.') if matches!((previous, c), (':', '/') | ('w', '.')) => {
                    write!(out, "&#{};", u32::from(c))
                }
                (Self::Markdown, _) => out.write_char(c),
            }?;
            previous = c;
        }
        Ok(())
    }
}

/// Reports on the calls that `filter` takes. Whatever looks like a token is masked, and damage to
/// the log is stated in the report.
pub fn render(walk: &mut Walk, filter: &Filter, format: Format) -> Result<String, Error> {
    let limits = format.limits();
    let (mut collected, mut begins_at, mut head) = (Collected::default(), None, Head::START);
    let note = |entry: &Entry<'_>| {
        head = entry.head;
        begins_at.get_or_insert(head.seq());
    };
    each_call::<Error>(walk, note, |call| {
        if filter.admits_call(&call) {
            collected.add(call, &limits);
        }
        Ok(())
    })?;

    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.add_function("count", |number: u64, noun: &str| {
        crate::count(number, noun)
    });
    templates.set_formatter(move |out, _, value| {
        let text = value.to_string();
        Ok(if value.is_safe() {
            out.write_str(&text)
        } else {
            format.escape(&text, out)
        }?)
    });
    let page = templates.render_str(
        format.template(),
        context! {
            head => head.to_string(),
            begins_at,
            is_filtered => !filter.is_empty(),
            fault_count => walk.faults.count,
            faults => walk.faults.first.iter().map(|fault| limits.fit(fault)).collect::<Vec<_>>(),
            style => Value::from_safe_string(include_str!("page.css").into()),
            script => Value::from_safe_string(SCRIPT.into()),
            script_digest => BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
            ..collected.summary(&limits)
        },
    );
    page.map_err(|error| Error::Render(error.into()))
}
