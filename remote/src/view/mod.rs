//! What the page is sent. All text that a model or a command wrote has its hidden characters
//! written out here, just as for a terminal, and the page then only ever sets it as text.

pub(crate) mod history;
pub(crate) mod session;

use toolgate_engine::{head, visible_lines};

/// At most `chars` characters, and a mark if there were more.
pub(crate) fn shortened(text: &str, chars: usize) -> String {
    let kept = head(text, chars);
    let mark = if kept.len() < text.len() { "…" } else { "" };
    format!("{}{mark}", visible_lines(kept))
}
