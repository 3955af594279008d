//! Files that mix settings with credentials. Tools need the settings, so a command reads a copy
//! with the credentials blanked.
//!
//! A copy has the length of its original, since some programs take the size from `stat`.

use std::path::Path;

use toolgate_policy::grant::protected::is_one_of;

use super::format::Format;

/// How the names of secret settings end.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "token", "password", "passwd", "pass", "passphrase", "secret", "_auth", "authident", "apikey", "_key", "-key",
    "extraheader", "credentials",
];

/// Files that are filtered wherever they are.
pub const BY_NAME: &[&str] = &[
    ".npmrc",
    "npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "pip.conf",
    ".condarc",
];

pub fn by_name(name: &[u8]) -> Option<&'static dyn Format> {
    is_one_of(name, BY_NAME).then_some(&Mixed::Lines)
}

/// How a file of settings and credentials is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mixed {
    /// One setting to a line, as in INI, TOML and YAML.
    Lines,
    /// [`Mixed::Lines`], where whatever is not a setting is blanked too.
    Settings,
    /// Maven's `settings.xml`, of which only the mirrors are kept.
    Maven,
}

impl Format for Mixed {
    fn show(&self, _: &Path, stored: &[u8]) -> Option<Vec<u8>> {
        let shown = if *self == Self::Maven {
            let mirrors = maven_mirrors(&String::from_utf8_lossy(stored));
            padded(mirrors, stored.len())
        } else {
            let lines = stored.split(|byte| *byte == b'\n');
            Vec::from_iter(lines.map(|line| self.filter_line(line))).join(&b'\n')
        };
        (shown != stored).then_some(shown)
    }

    fn hides(&self) -> bool {
        true
    }

    fn is_reported(&self) -> bool {
        true
    }

    fn stands_in(&self) -> bool {
        true
    }
}

impl Mixed {
    fn filter_line(self, line: &[u8]) -> Vec<u8> {
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"=\"'".contains(byte);
        let words = Vec::from_iter(line.split(is_separator).filter(|word| !word.is_empty()));
        let sets_secret = |[name, value]: &[&[u8]; 2]| {
            let name = name.strip_suffix(b":").unwrap_or(name);
            (is_secret_name(name) || name == b"key") && !value.starts_with(b"${")
        };
        let is_stray = self == Self::Settings
            && matches!(words.as_slice(), [word] if !word.ends_with(b":") && !line.contains(&b'='));
        let shown = if is_stray || words.array_windows().any(sets_secret) {
            Vec::new()
        } else {
            without_logins(line)
        };
        padded(shown, line.len())
    }
}

fn maven_mirrors(settings: &str) -> Vec<u8> {
    let inner = || {
        settings
            .rsplit_once("<mirrors>")?
            .1
            .split_once("</mirrors>")
    };
    let mirrors = inner().map(|(mirrors, _)| format!("<mirrors>{mirrors}</mirrors>"));
    let mirrors = mirrors.unwrap_or_default();
    without_logins(format!("<settings>{mirrors}</settings>").as_bytes())
}

pub fn padded(mut text: Vec<u8>, len: usize) -> Vec<u8> {
    text.resize(len.max(text.len()), b' ');
    text
}

pub fn is_secret_name(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_ENDINGS
        .iter()
        .any(|ending| name.ends_with(ending.as_bytes()))
}

/// `text` with the `user:password@` of each URL left out. An SSH user with no password stays.
pub fn without_logins(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(scheme_end) = memchr::memmem::find(rest, b"://") {
        let (head, tail) = rest.split_at(scheme_end + 3);
        let ends_it = |byte: &u8| b"/\"".contains(byte) || byte.is_ascii_whitespace();
        let authority = tail.split(ends_it).next().unwrap_or_default();
        let (login, after) = tail.split_at(memchr::memrchr(b'@', authority).map_or(0, |at| at + 1));
        kept.extend_from_slice(head);
        if head.ends_with(b"ssh://") && !login.contains(&b':') {
            kept.extend_from_slice(login);
        }
        rest = after;
    }
    kept.extend_from_slice(rest);
    kept
}
