//! Makes a dummy from a key and the shape of its value.
//!
//! The value is read only to choose a [`Template`] from a fixed set, and for its length. What fills
//! the template comes from the key, so a dummy cannot be used to test a guess at the value.

use std::net::Ipv4Addr;

use sha2::{Digest, Sha256};

use super::classify::{is_harmless, is_known_scheme, is_loopback, token_prefix};

/// The characters that fill a dummy, and toolgate's mark spelled in them.
#[derive(Clone, Copy)]
struct Alphabet {
    letters: &'static [u8],
    mark: &'static str,
}

const fn alphabet(letters: &'static [u8], mark: &'static str) -> Alphabet {
    Alphabet { letters, mark }
}

/// Also valid as base64, in a URL, in a host name and in a shell word.
const TEXT: Alphabet = alphabet(b"abcdefghijklmnopqrstuvwxyz", "toolgate");
const BASE32: Alphabet = alphabet(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "TOOLGATE");
const HEX: Alphabet = alphabet(b"0123456789abcdef", "70016a7e");
const DIGITS: Alphabet = alphabet(b"123456789", "70016473");

/// `{"toolgate":1,"alg":"HS256"}`.
const JWT_HEADER: &str = "eyJ0b29sZ2F0ZSI6MSwiYWxnIjoiSFMyNTYifQ";

#[rustfmt::skip]
const PEM_LABELS: &[&str] = &[
    "RSA PRIVATE KEY", "EC PRIVATE KEY", "OPENSSH PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "PUBLIC KEY", "RSA PUBLIC KEY",
    "CERTIFICATE",
];

/// Fixed text around a filler.
struct Template(String, Alphabet, String);

fn around(before: impl Into<String>, after: impl Into<String>) -> Template {
    Template(before.into(), TEXT, after.into())
}

/// What a command is shown in place of `value`: as long, of the same kind, and always the same.
///
/// A value that cannot be a secret under `key` is returned as it is.
///
/// ```
/// let shown = toolgate_sandboxes::secrets::dummy("PAY_KEY", b"sk_live_0123456789abcdefgh");
/// assert!(shown.starts_with(b"sk_live_toolgate") && shown.len() == 26);
/// ```
pub fn dummy(key: &str, value: &[u8]) -> Vec<u8> {
    let (text, len) = (String::from_utf8_lossy(value), value.len());
    if is_harmless(key, &text) {
        return value.to_vec();
    }
    let fitting = |Template(before, alphabet, after)| {
        let room = len.checked_sub(before.len() + after.len() + 1)? + 1;
        Some(before + &fill(key, alphabet, room) + &after)
    };
    uuid(key, &text)
        .or_else(|| address(key, &text))
        .or_else(|| pem(key, &text, len))
        .or_else(|| empty_json(&text, len))
        .or_else(|| templates(&text).into_iter().find_map(fitting))
        .map_or_else(|| filler(key, len), String::into_bytes)
}

/// Whether `text` holds the mark that a dummy has when there is room for it.
pub fn is_dummy(text: &[u8]) -> bool {
    [TEXT, BASE32, HEX, DIGITS]
        .iter()
        .any(|alphabet| memchr::memmem::find(text, alphabet.mark.as_bytes()).is_some())
}

/// A dummy of no particular kind.
pub(super) fn filler(key: &str, len: usize) -> Vec<u8> {
    fill(key, TEXT, len).into_bytes()
}

fn fill(key: &str, alphabet: Alphabet, len: usize) -> String {
    // The mark must leave room for what tells one key's dummy from another's.
    let Alphabet { letters, mark } = alphabet;
    let mark = if len >= mark.len() + 4 { mark } else { "" };
    let letter = |byte: u8| letters.get(usize::from(byte) % letters.len());
    let noise = (0_u64..).flat_map(|block| Sha256::digest(format!("{block} {key}")));
    let letters = noise.filter_map(letter).copied().map(char::from);
    mark.chars().chain(letters).take(len).collect()
}

/// The templates for `value`'s kind, best first. The first that fits is used.
fn templates(value: &str) -> Vec<Template> {
    let only =
        |alphabet, before: &str, after: &str| vec![Template(before.into(), alphabet, after.into())];
    let is_long_run =
        |text: &str, is: fn(&u8) -> bool| text.len() >= 16 && text.as_bytes().iter().all(is);
    if let Some(inside) = json_inside(value) {
        return match value.starts_with('{') {
            true => vec![around("{\"toolgate\":\"", "\"}"), around("{\"", "\":0}")],
            false if inside.starts_with("\"http") => vec![
                around("[\"http://", ".invalid\"]"),
                around("[\"http://", "\"]"),
            ],
            false if inside.starts_with('"') => vec![around("[\"", "\"]")],
            false => only(DIGITS, "[", "]"),
        };
    }
    if let Some((scheme, rest)) = value.split_once("://") {
        return url(scheme, rest);
    }
    if value.starts_with("eyJ") && value.matches('.').count() == 2 {
        // `{}` or `{ }`, whichever leaves the signature a length that base64 can have.
        let is_odd = value.len() % 4 == (JWT_HEADER.len() + ".e30.".len() + 1) % 4;
        let claims = if is_odd { "eyB9" } else { "e30" };
        return vec![around(format!("{JWT_HEADER}.{claims}."), "A")];
    }
    if value.bytes().all(|it| b"-.0123456789".contains(&it)) && value.parse::<f64>().is_ok() {
        let sign = if value.starts_with('-') { "-" } else { "" };
        let whole = if value.contains('.') { "0." } else { "" };
        return only(DIGITS, &format!("{sign}{whole}"), "");
    }
    let known_start = ["file:", "./", "0x"]
        .into_iter()
        .find(|it| value.starts_with(it));
    let prefix = token_prefix(value.as_bytes()).or(known_start.filter(|_| value.len() >= 10));
    let (prefix, body) = value.split_at(prefix.map_or(0, str::len));
    let unpadded = body.trim_end_matches('=');
    let padding = body.get(unpadded.len()..).unwrap_or_default();
    let is_base32 = |it: &u8| matches!(it, b'A'..=b'Z' | b'2'..=b'7');
    if body.bytes().all(|it| it.is_ascii_digit()) {
        only(DIGITS, prefix, "")
    } else if is_long_run(body, u8::is_ascii_hexdigit) {
        only(HEX, prefix, "")
    } else if matches!(prefix, "AKIA" | "ASIA") {
        only(BASE32, prefix, "")
    } else if is_long_run(unpadded, is_base32) && padding.len() <= 6 {
        only(BASE32, prefix, &format!("A{padding}"))
    } else if is_email(value) {
        // Validators refuse `.invalid` in an address.
        vec![around("", "@example.com"), around("", "@x.io")]
    } else if body.len() >= 16 && body.len() % 4 == 0 && matches!(padding.len(), 1 | 2) {
        // Strict decoders want the spare bits before the padding to be zero.
        only(TEXT, prefix, &format!("A{padding}"))
    } else {
        only(TEXT, prefix, "")
    }
}

fn url(scheme: &str, rest: &str) -> Vec<Template> {
    let is_known = is_known_scheme(scheme);
    let scheme = if is_known { scheme } else { "http" };
    // A password may hold any character, so the host is what follows the last `@`.
    let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    let authority = place.split(['/', '?', '#']).next().unwrap_or_default();
    let hosts = if is_loopback(authority) || rest.starts_with('/') && authority.is_empty() {
        vec![authority]
    } else {
        vec!["host.toolgate.invalid", "x.invalid"]
    };
    let mut templates = Vec::new();
    for host in hosts {
        if !login.is_empty() {
            // The path `/0` is valid as a database's name, a Redis index and a project's number.
            templates.push(around(format!("{scheme}://user:"), format!("@{host}/0")));
            templates.push(around(format!("{scheme}://:"), format!("@{host}")));
        }
        templates.push(around(format!("{scheme}://{host}/"), ""));
    }
    templates.push(around(format!("{scheme}://"), ""));
    templates
}

fn is_email(value: &str) -> bool {
    let is_word = |text: &str| text.bytes().all(|it| it.is_ascii_alphabetic());
    let domain = || value.rsplit_once('@')?.1.rsplit_once('.');
    domain().is_some_and(|(_, top)| top.len() >= 2 && is_word(top.trim_end_matches('>')))
}

fn json_inside(value: &str) -> Option<&str> {
    let inside = |open, close| value.strip_prefix(open)?.strip_suffix(close);
    inside('{', '}').or_else(|| inside('[', ']')).map(str::trim)
}

/// An empty object or array, for JSON with no unescaped quote. Such a value may stand between double
/// quotes, so its dummy must have none.
fn empty_json(value: &str, len: usize) -> Option<String> {
    let inside = json_inside(value)?;
    let is_quotable = inside.matches('"').count() == inside.matches("\\\"").count();
    let (open, close) = (value.chars().next()?, value.chars().next_back()?);
    let is_numbers = open == '[' && inside.starts_with(|it: char| it.is_ascii_digit());
    (is_quotable && !is_numbers).then(|| format!("{open}{}{close}", " ".repeat(len - 2)))
}

fn uuid(key: &str, value: &str) -> Option<String> {
    let is_hex = value.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit());
    (is_hex && value.split('-').map(str::len).eq([8, 4, 4, 4, 12])).then(|| {
        let mut digits = fill(key, HEX, 30).into_bytes().into_iter().map(char::from);
        let form = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".chars();
        form.filter_map(|it| if it == 'x' { digits.next() } else { Some(it) })
            .collect()
    })
}

/// For an IPv4 address, one of the same length that is not public.
fn address(key: &str, value: &str) -> Option<String> {
    value.parse::<Ipv4Addr>().ok()?;
    #[rustfmt::skip]
    let starts = [
        "0.0.0.", "10.0.0.", "127.0.0.", "127.0.0.1", "127.0.0.10", "127.0.10.10", "127.0.100.10", "127.10.100.10",
        "127.100.100.10",
    ];
    let start = starts.iter().find(|it| it.len() + 1 == value.len())?;
    Some(format!("{start}{}", fill(key, DIGITS, 1)))
}

/// For a PEM block, one with well-formed armour and base64 that holds no key.
fn pem(key: &str, value: &str, len: usize) -> Option<String> {
    let (label, _) = value.strip_prefix("-----BEGIN ")?.split_once("-----")?;
    let is_known = PEM_LABELS.contains(&label);
    let label = if is_known { label } else { "PRIVATE KEY" };
    let newline = if value.contains('\n') { "\n" } else { "\\n" };
    let mut text = format!("-----BEGIN {label}-----{newline}");
    let mut end = format!("-----END {label}-----");
    end.extend(value.ends_with(newline).then_some(newline));
    let mut room = len.checked_sub(text.len() + end.len())?;
    while room >= 4 + newline.len() {
        let width = ((room - newline.len()) / 4 * 4).min(64);
        text += &(fill(key, TEXT, width) + newline);
        room -= width + newline.len();
    }
    Some(text + &end + &" ".repeat(room))
}
