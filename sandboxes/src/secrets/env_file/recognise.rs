//! Tells env files from other files, where a name alone does not.

use toolgate_policy::grant::protected::{
    ENV_PRIVATE_WORDS, after_env_name, env_stem, is_one_of, words,
};

use super::parse::{self, BYTE_ORDER_MARK, Statement, Unreadable};
use super::{stand_in, tokens};
use crate::secrets::classify::{is_harmless, is_secret_name};

/// Last words of keys whose values look random, and are public.
#[rustfmt::skip]
const BUILD_FACTS: &[&str] = &[
    "commit", "sha", "sha1", "sha256", "sha512", "digest", "checksum", "rev", "revision", "ref", "version", "tag",
    "image", "dir", "flags", "cflags", "cxxflags", "ldflags",
];

/// With the [`ENV_PRIVATE_WORDS`], the words in the names of files that people link env files to.
#[rustfmt::skip]
const SETTINGS_WORDS: &[&str] = &["env", "dotenv", "vars", "conf", "cfg", "ini", "properties", "sh"];

/// Whether the file at `path` is named like `build.env`, and has nothing to hide.
///
/// Only the name and the content count. If git's index did, a command could forge it to test guesses.
pub fn is_plain(path: &[u8], content: &[u8]) -> bool {
    let mut names = path.split(|byte| *byte == b'/');
    let Some(stem) = env_stem(path).filter(|_| names.all(|it| after_env_name(it).is_none())) else {
        return false;
    };
    if words(stem).any(|word| is_one_of(word, ENV_PRIVATE_WORDS)) {
        return stand_in(content) == content;
    }
    match parse::statements(content) {
        Ok(statements) => !statements.iter().any(seems_secret),
        // Babylon.js keeps textures under such names. Windows writes text as UTF-16.
        Err(Unreadable::NotText) => {
            // A command could put a null in a file before the user adds a secret to it.
            let lines = content.split(|byte| *byte == b'\n');
            let mut text = lines.filter_map(parse::parse).flatten();
            content.contains(&0)
                && !text.any(|line| line.entry.is_some() && seems_secret(&line))
                && !matches!(content, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..])
        }
        Err(Unreadable::OpenQuote(_)) => false,
    }
}

fn seems_secret(statement: &Statement<'_>) -> bool {
    let has_token = |text| tokens(text).next().is_some();
    let Some(entry) = statement.entry else {
        return has_token(statement.text) || spells_secret(statement.text);
    };
    let is_fact = words(entry.key.as_bytes()).next_back();
    let is_fact = is_fact.is_some_and(|word| is_one_of(word, BUILD_FACTS));
    let is_hidden = !is_harmless(entry.key, &String::from_utf8_lossy(entry.value));
    (is_hidden && is_secret_name(entry.key))
        || (!is_fact && has_token(entry.value))
        || has_token(entry.tail)
        || [entry.value, entry.tail].into_iter().any(spells_secret)
}

/// Whether `text` has a login, as in `user:password@host`, or a setting such as `password=x`.
fn spells_secret(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let mut pieces = text.split(|it: char| it.is_whitespace() || ";&?,".contains(it));
    pieces.any(|piece| {
        let address = piece.split_once("://").map_or(piece, |(_, rest)| rest);
        let login = address.rsplit_once('@');
        login.is_some_and(|(user, host)| user.contains(':') && !host.starts_with("sha256:"))
            || (piece.split_once('=')).is_some_and(|(key, _)| is_secret_name(key))
    })
}

/// Whether a file of this name, such as `prod` or `app.conf`, could well be what a `.env` links to.
pub fn may_be_linked_to(name: &[u8]) -> bool {
    let is_telling = |word| is_one_of(word, ENV_PRIVATE_WORDS) || is_one_of(word, SETTINGS_WORDS);
    !name.contains(&b'.') || (words(name).any(is_telling) && after_env_name(name).is_none())
}

/// Whether a file that starts so is no script, and has only comments before its first `KEY=`.
pub fn starts_like_one(start: &[u8]) -> bool {
    let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    let mut lines = start.split(|byte| *byte == b'\n');
    let first = lines.find(|line| !matches!(line.trim_ascii(), [] | [b'#', ..]));
    !start.starts_with(b"#!") && first.is_none_or(|line| parse::head(line).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_plain_unless_its_name_or_a_line_suggests_a_secret() {
        let facts = "# Made by CMake\nNODE=20.11.0\r\nexport CC=\"gcc-13 -O2\"\nUSE_AUTH=true\nAPI_KEY=\n\
            GIT_COMMIT=9fceb02d0ae598e95dc970b74767f19372d61af8\nGOPROXY=https://proxy.example.com,direct\n\
            IMAGE=app:1.2@sha256:9fceb02d0ae598e95dc970b74767f193\n";
        assert!(is_plain(b"/w/build.env", facts.as_bytes()));
        assert!(is_plain(b"/w/sky.env", b"\x86\x16\x87\x96{}\0\x89PNG"));
        assert!(is_plain(b"/w/prod.env", b"PORT=3000\n"));
        for path in ["/w/app-prod.env", "/w/.env", "/w/.env.d/build.env", "/w/a"] {
            assert!(!is_plain(path.as_bytes(), facts.as_bytes()), "{path}");
        }
        for line in [
            "DB_PASSWORD=hunter2",
            "# DB_PASSWORD=hunter2",
            "declare -x TOKEN=hunter2",
            "A=1 # was 9fceb02d0ae598e95dc9",
            "STRIPE=9fceb02d0ae598e95dc9",
            "DB=postgres://app:hunter2@db/app",
            "DB=app:hunter2@tcp(db)/app",
            "DB=Server=db;Password=hunter2",
            "A=\"open",
            "\0\nDB_PASSWORD=hunter2",
        ] {
            let content = format!("{facts}{line}\n");
            assert!(!is_plain(b"/w/build.env", content.as_bytes()), "{line}");
        }
        assert!(!is_plain(b"/w/build.env", b"\xff\xfeA\0=\x001\0"));
    }

    #[test]
    fn only_what_starts_with_a_setting_is_taken_for_an_env_file() {
        for start in [
            "A=1",
            "\u{feff}# keys\r\n\r\nexport A = 1",
            "# only comments",
        ] {
            assert!(starts_like_one(start.as_bytes()), "{start}");
        }
        for start in [
            "#!/bin/sh\nA=1",
            "MIT License",
            "FROM debian",
            "[core]\na=1",
        ] {
            assert!(!starts_like_one(start.as_bytes()), "{start}");
        }
    }
}
