//! Reading git's configuration as git does, and taking credentials out of it and putting them back.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toolgate_policy::grant::resolve;

use crate::content::credentials::{is_secret_name, padded, without_logins};

/// Text that gives away a credential in any value or comment.
const CREDENTIAL_SIGNS: &[&str] = &["authorization:", "password=", "token=", "extraheader"];

/// One section header, setting or comment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Where it is in the file. A setting runs to the end of its last line.
    span: Range<usize>,
    /// `section.subsection.name` for a setting, with the first and last in lower case. Otherwise empty.
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// The items of a file, and whether it parsed to its end.
#[derive(Debug, Default)]
pub struct Config {
    items: Vec<Item>,
    pub is_whole: bool,
}

impl Config {
    pub fn parse(text: &[u8]) -> Self {
        let byte_order_mark = b"\xEF\xBB\xBF";
        let mut parser = Parser {
            text,
            at: text.len() - text.strip_prefix(byte_order_mark).unwrap_or(text).len(),
            section: Vec::new(),
        };
        let mut items = Vec::new();
        // git would cut a name short at a NUL.
        let is_whole = !text.contains(&0) && parser.items(&mut items).is_some();
        Self { items, is_whole }
    }

    pub fn settings(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.key.is_empty())
    }

    /// The settings of one key, of which the last counts.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &Item> {
        self.settings().filter(move |it| it.key == key.as_bytes())
    }
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    section: Vec<u8>,
}

impl Parser<'_> {
    /// The next byte. A CRLF, and the end of the text, read as a newline.
    fn peek(&self) -> u8 {
        match self.text.get(self.at..) {
            Some([b'\r', b'\n', ..] | []) | None => b'\n',
            Some([byte, ..]) => *byte,
        }
    }

    fn next(&mut self) -> u8 {
        let byte = self.peek();
        let is_crlf = byte == b'\n' && self.text.get(self.at) == Some(&b'\r');
        self.at += if is_crlf { 2 } else { 1 };
        byte
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> Vec<u8> {
        std::iter::from_fn(|| (self.peek() != b'\n' && wanted(self.peek())).then(|| self.next()))
            .collect()
    }

    fn items(&mut self, items: &mut Vec<Item>) -> Option<()> {
        while self.at < self.text.len() {
            let start = self.at;
            let (key, value) = match self.peek() {
                b' ' | b'\t' | b'\r' | b'\n' => {
                    self.next();
                    continue;
                }
                b'#' | b';' => {
                    self.take_while(|_| true);
                    (Vec::new(), None)
                }
                b'[' => {
                    self.section = self.header()?;
                    (Vec::new(), None)
                }
                byte if byte.is_ascii_alphabetic() => self.setting()?,
                _ => return None,
            };
            let span = start..self.at.min(self.text.len());
            items.push(Item { span, key, value });
        }
        Some(())
    }

    fn header(&mut self) -> Option<Vec<u8>> {
        self.next();
        let mut section = self
            .take_while(|byte| is_name_byte(byte) || byte == b'.')
            .to_ascii_lowercase();
        if !self.take_while(is_blank).is_empty() {
            (self.next() == b'"').then_some(())?;
            section.push(b'.');
            loop {
                let byte = match self.next() {
                    b'"' => break,
                    b'\\' => self.next(),
                    byte => byte,
                };
                (byte != b'\n').then(|| section.push(byte))?;
            }
        }
        (self.next() == b']' && !section.is_empty()).then_some(section)
    }

    fn setting(&mut self) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
        let name = self.take_while(is_name_byte).to_ascii_lowercase();
        let key = [&self.section, &b"."[..], &name].concat();
        self.take_while(|byte| matches!(byte, b' ' | b'\t'));
        match self.peek() {
            b'\n' => Some((key, None)),
            b'=' => Some((key, Some(self.value()?))),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        self.next();
        let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
        while self.peek() != b'\n' {
            match self.next() {
                byte if !quoted && is_blank(byte) => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'#' | b';' if !quoted => {
                    self.take_while(|_| true);
                    break;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(0x08),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            kept = value.len();
        }
        value.truncate(kept);
        (!quoted).then_some(value)
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

impl Item {
    pub fn key_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.key)
    }

    pub fn value_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default())
    }

    /// The real path that its value names.
    pub fn path_from(&self, dir: &Path) -> PathBuf {
        resolve(&dir.join(&*self.value_text()))
    }

    fn text<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        file.get(self.span.clone()).unwrap_or_default()
    }

    /// The text that is shown in place of this item, at the same length, if it holds a credential.
    fn stand_in(&self, file: &[u8]) -> Option<Vec<u8>> {
        let text = self.text(file);
        let lower = text.to_ascii_lowercase();
        let has_sign = CREDENTIAL_SIGNS
            .iter()
            .any(|sign| memchr::memmem::find(&lower, sign.as_bytes()).is_some());
        // A credential helper is a command line, often with the password in it. In a sandbox it could not
        // reach its store anyway.
        let is_helper = self.key.starts_with(b"credential.") && self.key.ends_with(b".helper");
        let has_value = self.value.as_ref().is_some_and(|value| !value.is_empty());
        let shown = match text {
            [mark @ (b'#' | b';'), ..] if has_sign => vec![*mark],
            _ if has_value && (has_sign || is_helper || is_secret_name(&self.key)) => {
                let name = text.iter().copied().take_while(|byte| is_name_byte(*byte));
                name.chain(*b"=").collect()
            }
            _ => without_logins(text),
        };
        (shown != text).then(|| padded(shown, text.len()))
    }
}

/// A configuration with its credentials blanked. Text after a syntax error is blanked too, since it
/// cannot be checked.
pub fn without_credentials(file: &[u8]) -> Vec<u8> {
    let config = Config::parse(file);
    let mut shown = file.to_vec();
    for item in &config.items {
        if let Some(stand_in) = item.stand_in(file) {
            shown.splice(item.span.clone(), stand_in);
        }
    }
    if !config.is_whole {
        shown.truncate(config.items.last().map_or(0, |item| item.span.end));
    }
    padded(shown, file.len())
}

/// Puts the credentials of `original` back into `edited`, which a command made from the blanked copy.
///
/// A credential returns only under its own key, or to a renamed remote, so that it cannot be
/// moved to where it would be shown or sent.
pub fn with_credentials(edited: &[u8], original: &[u8]) -> Vec<u8> {
    let real = Config::parse(original).items;
    let seen = Config::parse(&without_credentials(original)).items;
    let mut hidden: Vec<_> = real
        .iter()
        .zip(&seen)
        .filter_map(|(real, seen)| Some((&seen.key, real.stand_in(original)?, real.text(original))))
        .collect();
    let is_remote = |key: &[u8]| key.starts_with(b"remote.") && key.ends_with(b"url");
    let mut restored = edited.to_vec();
    for item in Config::parse(edited).items {
        let (start, rest) = (item.span.start, edited.get(item.span.start..));
        let fits = |(key, stand_in, _): &(&Vec<u8>, Vec<u8>, &[u8])| {
            (**key == item.key || (is_remote(key) && is_remote(&item.key)))
                && item.span.len() <= stand_in.len()
                && rest.is_some_and(|rest| rest.starts_with(stand_in))
        };
        if let Some(index) = hidden.iter().position(fits) {
            let (_, _, text) = hidden.remove(index);
            restored.splice(start..start + text.len(), text.iter().copied());
        }
    }
    restored
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What git itself lists for a file, or `None` if it cannot read it.
    fn listed_by_git(text: &[u8]) -> Option<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = std::process::Command::new("git");
        let output = git
            .args(["config", "-z", "--list", "--file"])
            .arg(file.path())
            .current_dir("/")
            .output()
            .unwrap();
        output.status.success().then_some(output.stdout)
    }

    #[test]
    fn the_parser_agrees_with_git() {
        let pieces = [
            "[a]",
            "[B \"c.D\"]",
            "[e.F]",
            "[g \"\\\"]\"]",
            "\n",
            "\n",
            "\n",
            "\r\n",
            "\r",
            " ",
            "k=v",
            "K = v",
            "x",
            "=",
            "\"",
            "\"q;\"",
            "\\\n",
            "\\\r\n",
            "\\",
            "\\n",
            "#",
            ";",
            "[",
            "]",
        ];
        let mut rng = fastrand::Rng::with_seed(7);
        let mut readable = 0;
        for _ in 0..300 {
            let text: String = (0..rng.usize(1..8))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            let text = format!("[s]k=0{text}").into_bytes();
            let config = Config::parse(&text);
            let listing = config.settings().flat_map(|item| match &item.value {
                Some(value) => [&item.key[..], b"\n", value, b"\0"].concat(),
                None => [&item.key[..], b"\0"].concat(),
            });
            // Versions of git differ in whether other blanks inside a value become spaces.
            let plain = |listing: Vec<u8>| String::from_utf8(listing).unwrap().replace('\r', " ");
            let ours = config.is_whole.then(|| listing.collect());
            readable += usize::from(config.is_whole);
            assert_eq!(
                ours.map(plain),
                listed_by_git(&text).map(plain),
                "{:?}",
                text.escape_ascii().to_string()
            );
        }
        assert!(readable > 100);
    }

    const ORIGINAL: &str = "[remote \"o\"]\r\n\turl = https://me:s3cret@example.com/r\r\n\
        [http \"https://example.com/\"]\n\textraHeader = AUTHORIZATION: basic s3cret\n\
        [url \"https://s3cret@example.com/\"]\n\tinsteadOf = ssh://git@example.com/\n\
        [credential]\n\thelper = \"!echo s3cret\"\n# url = https://s3cret@example.com\n";

    #[test]
    fn credentials_are_left_out_and_put_back() {
        let shown = without_credentials(ORIGINAL.as_bytes());
        let listed = String::from_utf8(listed_by_git(&shown).unwrap()).unwrap();
        assert!(
            listed.contains("remote.o.url\nhttps://example.com/r\0")
                && listed.contains("ssh://git@")
        );
        assert!(!shown.escape_ascii().to_string().contains("s3cret"));
        assert_eq!(shown.len(), ORIGINAL.len());

        let edited = [b"[user]\nname = n\n", &shown[..]].concat();
        assert_eq!(
            with_credentials(&edited, ORIGINAL.as_bytes()),
            format!("[user]\nname = n\n{ORIGINAL}").into_bytes()
        );
    }

    #[test]
    fn a_credential_does_not_return_under_another_key() {
        let shown = String::from_utf8(without_credentials(ORIGINAL.as_bytes())).unwrap();
        let moved = shown.replace(
            "[http \"https://example.com/\"]",
            "[http \"https://example.org/\"]",
        );
        let restored = with_credentials(moved.as_bytes(), ORIGINAL.as_bytes());
        assert!(!String::from_utf8(restored).unwrap().contains("basic"));
    }
}
