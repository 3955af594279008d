//! Colours, and toolgate's own remarks on standard error. `anstream` drops the colours where
//! there is no terminal, or `NO_COLOR` is set.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use toolgate_engine::visible_lines;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Says why toolgate failed.
pub fn error(error: &anyhow::Error) {
    // Most errors quote their cause already.
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    remark(BAD, text.strip_prefix("error: ").unwrap_or(&text));
}

/// Tells the user something that does not stop the work.
pub fn warning(text: &str) {
    remark(WARY, text);
}

/// Tells the user something in passing.
pub fn note(text: &str) {
    remark(DIM, text);
}

/// Prints `toolgate: text`. With standard error gone there is nobody left to tell.
pub fn remark(style: Style, text: &str) {
    let _ = write!(anstream::stderr(), "{}", labelled(style, text.trim_end()));
}

/// `toolgate: text`, as a line that is safe for a terminal.
pub fn labelled(style: Style, text: &str) -> String {
    format!("{style}toolgate:{style:#} {}\n", visible_lines(text))
}
