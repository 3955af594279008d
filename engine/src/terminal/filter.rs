//! Lets through the part of a command's output that only draws.
//!
//! A terminal obeys what is written to it. Some sequences make it reply as if the user had typed: with
//! its title, its clipboard, or a setting that the writer chose. Others write the clipboard, move
//! windows or outlast the program. So the output is parsed, and only the sequences listed here are
//! written out again, whole. The terminal is never left halfway through a sequence, and each mode that
//! was set can be undone.

use std::fmt::Write;

use anstyle_parse::{Params, Parser, Perform};
use encoding_rs::{Decoder, UTF_8};

/// Bell, backspace, tab, line feed, vertical tab, form feed, return, and the shifts between character sets.
const CONTROLS: std::ops::RangeInclusive<u8> = 0x07..=0x0f;
/// The final bytes of the sequences that move the cursor, erase, insert, scroll or colour.
const DRAWING: &[u8] = b"@ABCDEFGHIJKLMPSXZ`abdefmsu";
/// Private modes that start off: cursor keys, blinking, the alternate screens, the mouse, focus
/// events, bracketed paste and synchronised output.
const MODES_OFF: [u16; 13] = [
    1, 12, 47, 1047, 1049, 1000, 1002, 1003, 1004, 1006, 1007, 2004, 2026,
];
/// Private modes that start on: wrapping, and the cursor.
const MODES_ON: [u16; 2] = [7, 25];
/// Resets the attributes, the character sets and wrapping. Restoring a saved cursor can change any of those.
const PLAIN: &str = "\x1b[m\x1b(B\x1b)B\x0f\x1b[?7h";
const END_LINK: &str = "\x1b]8;;\x1b\\";
/// The sequence that [`JOB_CONTROL`](super::JOB_CONTROL) prints.
const STOPPED: &str = "7471";
/// The most queries that may be waiting for the terminal's reply.
const MAX_PENDING_REPLIES: usize = 16;
/// The longest title or link.
const MAX_TEXT_BYTES: usize = 4096;
/// The parser buffers a string sequence until it ends, so it is reset after this many bytes without output.
const MAX_SILENT_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(super) struct Filter {
    text: Utf8,
    parser: Parser,
    silent_bytes: usize,
    pub(super) screen: Screen,
}

/// Repairs invalid UTF-8 before parsing. The parser would swallow the byte after a stray one, even an escape.
#[derive(Debug)]
struct Utf8(Decoder);

impl Default for Utf8 {
    fn default() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }
}

/// What the output has done to the terminal.
#[derive(Debug, Default)]
pub(super) struct Screen {
    /// The filtered output that [`Filter::pass`] has yet to return.
    passed: String,
    /// The modes that are set, oldest first: the sequence that undoes each, and the one that set it.
    modes: Vec<(String, String)>,
    is_styled: bool,
    /// Whether toolgate is reading the keyboard. If not, queries are dropped, or the user's shell would
    /// get the replies.
    pub(super) takes_queries: bool,
    /// How many queries the terminal has yet to reply to.
    pub(super) pending_replies: usize,
    /// Whether the job control script has reported that its job stopped.
    pub(super) has_stopped: bool,
}

impl Filter {
    /// The part of `bytes` that is safe to write. An incomplete sequence is kept until its end arrives.
    pub(super) fn pass(&mut self, bytes: &[u8]) -> String {
        let room = self.text.0.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let _ = self.text.0.decode_to_string(bytes, &mut text, false);
        for byte in text.bytes() {
            self.parser.advance(&mut self.screen, byte);
        }
        self.silent_bytes += bytes.len();
        if !self.screen.passed.is_empty() {
            self.silent_bytes = 0;
        } else if self.silent_bytes > MAX_SILENT_BYTES {
            (self.parser, self.silent_bytes) = Default::default();
        }
        std::mem::take(&mut self.screen.passed)
    }
}

impl Screen {
    /// The sequences that undo every mode that the command set.
    pub(super) fn undo_sequence(&self) -> String {
        let undone = self.modes.iter().rev().map(|(undo, _)| undo.as_str());
        undone.chain(self.is_styled.then_some(PLAIN)).collect()
    }

    /// The sequences that set the command's modes again.
    pub(super) fn redo_sequence(&self) -> String {
        self.modes.iter().map(|(_, set)| set.as_str()).collect()
    }

    fn draw(&mut self, sequence: &str) {
        self.passed += sequence;
        self.is_styled = true;
    }

    /// Passes `sequence`, which `undo` takes back.
    fn set(&mut self, sequence: String, undo: &str) {
        self.draw(&sequence);
        self.note(sequence, undo);
    }

    /// Remembers `sequence` as the current value of the mode that `undo` resets.
    fn note(&mut self, sequence: String, undo: &str) {
        self.modes.retain(|(known, _)| known != undo);
        if sequence != undo {
            self.modes.push((undo.to_owned(), sequence));
        }
    }

    /// Setting the margins moves the cursor, so undoing and redoing them saves and restores it.
    fn set_margins(&mut self, sequence: &str) {
        let in_place = |sequence: &str| format!("\x1b7{sequence}\x1b8");
        self.draw(sequence);
        self.note(in_place(sequence), &in_place("\x1b[r"));
    }

    /// Passes a cursor position or device attributes query. Programs wait for the reply, which is only numbers.
    fn ask(&mut self, query: &str) {
        if self.takes_queries && self.pending_replies < MAX_PENDING_REPLIES {
            self.passed += query;
            self.pending_replies += 1;
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.passed.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        if CONTROLS.contains(&byte) {
            self.passed.push(byte.into());
            self.is_styled |= byte == 0x0e;
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        let last = char::from(byte);
        match (intermediates, last) {
            ([], '7' | '8' | 'D' | 'E' | 'M') => self.draw(&format!("\x1b{last}")),
            ([], '=' | '>') => self.set(format!("\x1b{last}"), "\x1b>"),
            ([slot @ (b'(' | b')')], '0' | 'B') => {
                self.draw(&format!("\x1b{}{last}", char::from(*slot)));
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, byte: u8) {
        let (numbers, last) = (numbers(params), char::from(byte));
        let sequence = format!("\x1b[{numbers}{last}");
        match (intermediates, last, numbers.as_str()) {
            _ if is_cut => {}
            ([], ..) if DRAWING.contains(&byte) => self.draw(&sequence),
            // With more parameters, `T` starts highlight mouse tracking.
            ([], 'T', _) if params.len() == 1 => self.draw(&sequence),
            ([], 'r', _) => self.set_margins(&sequence),
            ([], 'h' | 'l', "4") => self.set(sequence, "\x1b[4l"),
            ([], 'n', "6") | ([], 'c', "") => self.ask(&sequence),
            ([b' '], 'q', _) => self.set(format!("\x1b[{numbers} q"), "\x1b[ q"),
            ([b'?'], 'h' | 'l', _) => {
                for mode in params.iter().filter_map(<[u16]>::first) {
                    let usual = match mode {
                        _ if MODES_OFF.contains(mode) => 'l',
                        _ if MODES_ON.contains(mode) => 'h',
                        _ => continue,
                    };
                    let undo = format!("\x1b[?{mode}{usual}");
                    self.set(format!("\x1b[?{mode}{last}"), &undo);
                }
            }
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], _: bool) {
        let text = String::from_utf8(params.join(&b';')).unwrap_or_default();
        if text.len() > MAX_TEXT_BYTES || text.contains(char::is_control) {
            return;
        }
        let is_page = |link: &str| {
            let address = link.split_once(';').map_or("", |(_, address)| address);
            address.starts_with("https://") || address.starts_with("http://")
        };
        let sequence = format!("\x1b]{text}\x1b\\");
        match text.split_once(';').unwrap_or((&text, "")) {
            ("0" | "1" | "2", _) => self.passed += &sequence,
            ("8", link) if is_page(link) => self.set(sequence, END_LINK),
            ("8", _) => self.set(END_LINK.to_owned(), END_LINK),
            (STOPPED, _) => self.has_stopped = true,
            _ => {}
        }
    }
}

/// A sequence's parameters as they are written. The parser gives 0 for one that was left out.
fn numbers(params: &Params) -> String {
    let mut text = String::new();
    for param in params {
        for (place, number) in param.iter().enumerate() {
            let _ = write!(text, "{}{number}", if place == 0 { ';' } else { ':' });
        }
    }
    match text.trim_start_matches(';') {
        "0" => String::new(),
        text => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(output: &str) -> String {
        Filter::default().pass(output.as_bytes())
    }

    #[test]
    fn what_draws_is_passed_as_it_is() {
        let output = "é✓\t\r\n\x1b[1;31mred\x1b[m\x1b[38:5:200m\x1b[2J\x1b[3;4H\x1b(0q\x1b7\x1b[?1049h\
                      \x1b]0;a;title\x1b\\\x1b]8;;https://example.com/\x1b\\link\x1b]8;;\x1b\\";
        assert_eq!(passed(output), output);
    }

    #[test]
    fn a_stray_byte_takes_nothing_with_it_and_a_character_may_come_in_pieces() {
        let mut filter = Filter::default();
        assert_eq!(
            filter.pass(b"na\xefve\xe9\x1b[m\xc3"),
            "na\u{fffd}ve\u{fffd}\x1b[m"
        );
        assert_eq!(filter.pass(b"\xa9"), "é");
    }

    #[test]
    fn nothing_that_makes_a_terminal_answer_or_act_is_passed() {
        for sequence in [
            "\x05",
            "\x1bZ",
            "\x1b[21t",
            "\x1b[5n",
            "\x1b[6n",
            "\x1b[c",
            "\x1b[>q",
            "\x1b[?u",
            "\x1b[>1u",
            "\x1b[>4;2m",
            "\x1b[?2048h",
            "\x1b[?1$p",
            "\x1b[1;1;1;1;1;1*y",
            "\x1b[1;2;3;4;5T",
            "\x1b[5i",
            "\x1b]52;c;?\x07",
            "\x1b]52;c;eQo=\x07",
            "\x1b]11;#000\x07",
            "\x1b]1337;RequestUpload\x07",
            "\x1b]0;\u{9b}21t\x07",
            "\x1bP$qy\r\x1b\\",
            "\x1bPtmux;x\x1b\\",
            "\x1b_Gi=1,a=q;\x1b\\",
            "\u{9b}",
            "\u{9d}",
        ] {
            assert_eq!(passed(sequence), "", "{sequence:?}");
        }
        assert!(!passed("\x1b]8;;ssh://x\x07").contains("ssh"));
    }

    #[test]
    fn each_mode_is_undone_and_plain_text_needs_no_undoing() {
        let mut filter = Filter::default();
        filter.pass(b"plain\r\n");
        assert_eq!(filter.screen.undo_sequence(), "");
        filter.pass(b"\x1b[?1049;25;2004h\x1b[?25l\x1b[2;3r\x1b[?2004l\x1b[8m");
        let undoing = format!("\x1b7\x1b[r\x1b8\x1b[?25h\x1b[?1049l{PLAIN}");
        assert_eq!(filter.screen.undo_sequence(), undoing);
        assert_eq!(
            filter.screen.redo_sequence(),
            "\x1b[?1049h\x1b[?25l\x1b7\x1b[2;3r\x1b8"
        );
    }

    #[test]
    fn only_so_many_answers_are_owed_at_once() {
        let mut filter = Filter::default();
        filter.screen.takes_queries = true;
        let passed = filter.pass(&b"\x1b[6n".repeat(100));
        assert_eq!(passed, "\x1b[6n".repeat(MAX_PENDING_REPLIES));
    }

    #[test]
    fn any_output_cut_anywhere_leaves_only_whole_sequences_that_would_pass_again() {
        let pieces = [
            "\x1b", "[", "]", "P", "\\", "?", ";", ":", "0", "6", "8", "21", "1049", "h", "l", "m",
            "n", "r", "t", " ", "q", "\x07", "\x18", "\n", "é", "\u{9b}", "(", "http://",
        ];
        let mut random = fastrand::Rng::with_seed(21);
        for _ in 0..3000 {
            let output: String = (0..30).map(|_| random.choice(pieces).unwrap()).collect();
            let mut filter = Filter::default();
            let mut whole = String::new();
            for chunk in output.as_bytes().chunks(random.usize(1..8)) {
                let part = filter.pass(chunk);
                assert_eq!(
                    passed(&format!("{part}.")),
                    format!("{part}."),
                    "{output:?}"
                );
                whole += &part;
            }
            assert_eq!(whole, passed(&output));
        }
    }
}
