//! Finds the credentials that are masked before a record is written.
//!
//! What is masked here is lost to the log, so only a known format of a bounded length counts, and
//! never text that a shell could act on. There are no regular expressions, which a short-lived
//! process would have to compile for every call.

use std::ops::{Range, RangeInclusive};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// Issuers' prefixes, how many characters follow, and which signs may be among those.
#[rustfmt::skip]
const TOKENS: &[(&[&str], RangeInclusive<usize>, &str)] = &[
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_"], 30..=40, ""),
    (&["github_pat_"], 22..=90, "_"),
    (&["glpat-", "glrt-", "gldt-", "glptt-"], 20..=64, "_-"),
    (&["AKIA", "ASIA"], 16..=16, ""),
    (&["AIza"], 35..=35, "_-"),
    (&["GOCSPX-"], 28..=28, "_-"),
    (&["ya29."], 50..=260, "_-"),
    (&["sk-ant-", "sk-proj-", "sk-svcacct-", "sk-or-"], 20..=170, "_-"),
    (&["sk-"], 20..=51, ""),
    (&["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], 16..=100, ""),
    (&["xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-"], 20..=100, "-"),
    (&["pypi-AgE"], 50..=250, "_-"),
    (&["hf_", "shpat_", "shpss_", "lin_api_"], 30..=40, ""),
    (&["dop_v1_", "doo_v1_", "toolgate-seal-key-1:"], 64..=64, ""),
    (&["dckr_pat_"], 27..=36, "_-"),
    (&["hvs.", "hvb."], 24..=160, "_-"),
    (&["SG."], 66..=66, "._-"),
    (&["AGE-SECRET-KEY-1"], 58..=58, ""),
];

/// How the bodies of private keys start: DER's two headers, and OpenSSH's.
const KEY_STARTS: [&str; 5] = ["MI", "MH", "MC4", "ME", "b3BlbnNzaC1rZXktdjE"];
/// Enough for an RSA key of 4,096 bits.
const MAX_KEY: usize = 3600;
/// A word may start right after an escape such as `\n`, `%20` or, at the longest, `\u0020`.
const LONGEST_ESCAPE: usize = 6;

/// The signs in a URL's password with which a shell can neither start a command nor split a word.
/// A wildcard there could match only in a folder whose name ends with a colon.
const INERT: &str = "._~%+=!-@^:*?#[]";
/// Those with which it can.
const ACTIVE: &str = "$&;|<>(){}'\"`\\";

/// The secret parts of the credentials in `text`, in order.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut done, mut previous) = (Vec::new(), 0, ' ');
    let (mut escape_end, brace) = (0, first_brace(text));
    for (at, next) in text.char_indices() {
        let starts_word = !previous.is_ascii_alphanumeric() || at <= escape_end;
        previous = next;
        if matches!(next, '\\' | '%') {
            escape_end = at + LONGEST_ESCAPE;
        }
        let Some(rest) = text.get(at..).filter(|_| at >= done) else {
            continue;
        };
        let secret = match next {
            ':' => password(rest, brace.saturating_sub(at)),
            '-' => private_key(rest),
            _ if starts_word && next.is_ascii_alphabetic() => {
                token(rest).or_else(|| signature(rest))
            }
            _ => None,
        };
        if let Some(secret) = secret.filter(|it| rest.get(it.clone()).is_some_and(is_opaque)) {
            done = at + secret.end;
            found.push(at + secret.start..done);
        }
    }
    found
}

/// The length of the run of letters, digits and `signs` at `start`, counted no further than any credential.
fn run(text: &str, start: usize, signs: &str) -> usize {
    let rest = text.bytes().skip(start).take(MAX_KEY + 1);
    rest.take_while(|it| it.is_ascii_alphanumeric() || signs.as_bytes().contains(it))
        .count()
}

fn token(text: &str) -> Option<Range<usize>> {
    TOKENS.iter().find_map(|(prefixes, lengths, signs)| {
        let start = prefixes.iter().find(|it| text.starts_with(**it))?.len();
        let length = run(text, start, signs);
        lengths.contains(&length).then_some(start..start + length)
    })
}

/// A JSON web token is useless without its signature, so its claims stay readable.
fn signature(text: &str) -> Option<Range<usize>> {
    let after_part = |start: usize| {
        let end = start
            + text
                .get(start..)?
                .starts_with("eyJ")
                .then(|| run(text, start, "_-"))?;
        text.get(end..)?.starts_with('.').then_some(end + 1)
    };
    let start = after_part(after_part(0)?)?;
    let length = run(text, start, "_-");
    (20..=683)
        .contains(&length)
        .then_some(start..start + length)
}

/// Where a brace expansion may first start, or else the end. Quotes are no guide, since another
/// shell may be given the text.
fn first_brace(text: &str) -> usize {
    let may_expand = |at: &usize| {
        let (before, rest) = text.split_at(*at);
        let is_variable = (before.strip_suffix('$')).is_some_and(|it| !it.ends_with(['\\', '$']));
        !is_variable && !["{ ", "{\n", "{\r\n"].iter().any(|it| rest.starts_with(it))
    };
    let mut braces = text.match_indices('{').map(|(at, _)| at);
    braces.find(may_expand).unwrap_or(text.len())
}

/// The password in `://user:password@`. Either part may have an `@`: the host follows the last.
///
/// It stops short at a sign that a shell acts on, since a command may follow. From `brace` on, a
/// comma is such a sign: `{env,A=x://a:b,reboot,@}` runs `reboot`.
fn password(text: &str, brace: usize) -> Option<Range<usize>> {
    let part = |start: usize, signs: &[&str]| {
        let rest = text.bytes().skip(start).take(MAX_KEY);
        let is_sign = |byte: &u8| signs.iter().any(|it| it.as_bytes().contains(byte));
        let own = rest.take_while(|it| it.is_ascii_alphanumeric() || !it.is_ascii() || is_sign(it));
        text.get(start..start + own.count())
    };
    text.starts_with("://").then_some(())?;
    let colon = 3 + part(3, &["._~%+=!-@^,${}\\"])?.len();
    text.get(colon..)?.starts_with(':').then_some(())?;
    let start = colon + 1;
    let whole = part(start, &[INERT, ACTIVE, ","])?;
    // After a port or a host, these start the query or the fragment, where an `@` ends no login.
    let is_port = |it: &str| it.bytes().all(|byte| byte.is_ascii_digit());
    let mut ends = whole
        .match_indices(['?', '#'])
        .filter_map(|(at, _)| whole.get(..at));
    let whole = ends
        .find(|it| is_port(it) || it.contains('@'))
        .unwrap_or(whole);
    let inert = part(start, &[INERT, if start < brace { "," } else { "" }])?;
    let inert = whole.get(..inert.len()).unwrap_or(whole);
    let is_cut_short = whole.contains('@') && !is_port(inert);
    let length = inert.rfind('@').or(is_cut_short.then_some(inert.len()))?;
    (1..=100).contains(&length).then_some(start..start + length)
}

fn private_key(text: &str) -> Option<Range<usize>> {
    let label = "-----BEGIN ".len()
        + text
            .starts_with("-----BEGIN ")
            .then(|| run(text, 11, " "))?;
    let start = label + "-----".len();
    text.get(..start)?
        .ends_with("PRIVATE KEY-----")
        .then_some(())?;
    let end = start + run(text, start, "+/=\r\n\\");
    let body = text.get(start..end)?.replace("\\n", "\n");
    let lines: Vec<_> = body.split_whitespace().collect();
    // Every line but the last must be full. A short one could be a command hidden between the markers.
    let is_key = matches!(lines.as_slice(), [whole @ .., _] if whole.iter().all(|it| it.len() >= 64))
        && KEY_STARTS
            .iter()
            .any(|it| body.trim_start().starts_with(it))
        && text.get(end..)?.starts_with("-----END ");
    is_key.then_some(start..end)
}

/// Whether `secret` decodes to no readable text, as Base64 or hexadecimal. Otherwise a model could
/// hide an encoded command from the log by dressing it as a token.
fn is_opaque(secret: &str) -> bool {
    let digits = secret
        .replace("\\n", "")
        .replace('-', "+")
        .replace('_', "/");
    let digits: Vec<_> = digits
        .bytes()
        .filter(|it| it.is_ascii_alphanumeric() || b"+/".contains(it))
        .collect();
    let base64 = (0..4).filter_map(|skipped| {
        let rest = digits.get(skipped..)?;
        STANDARD_NO_PAD.decode(rest.get(..rest.len() / 4 * 4)?).ok()
    });
    // Longer random data has longer runs by chance.
    let shortest = 12 + digits.len().min(1200) / 100;
    let has_line = |bytes: Vec<u8>| {
        let mut runs = bytes.split(|byte| !(b' '..=b'~').contains(byte));
        runs.any(|run| {
            run.len() >= shortest && (run.contains(&b' ') || run.windows(3).any(|it| it == b"IFS"))
        })
    };
    !base64.chain(hex::decode(secret).ok()).any(has_line)
}
