//! Keeps secrets out of the log, and out of what is made from it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::{Event, credentials};

pub(crate) const MASKED: &str = "[masked]";

/// A shorter value, such as `1` or `true`, would be found all over a record and is no secret.
const SHORTEST_CONCEALED: usize = 6;

/// The end of a name whose value is a secret.
const SECRET_NAME: &str = r"(?i:(?:token|secret|pass(?:word|wd|phrase)|credentials?|[_-](?:pass|pwd|pat|auth)|(?:api|access|secret|private|account|signing|license|encryption|master|auth)[_-]?key|signature)|(?-i:[A-Z]_KEY))";

/// The start of a word, which may come right after an escape such as `\n` or `%20`.
const START: &str = r"(?:\b|[\\%]\w{1,5}?)";

/// A shell word or a quoted string. A reference such as `$TOKEN` gives nothing away, and a
/// substitution is a command that the reader must see, so both are left.
const VALUE: &str =
    r#"(?:"([^"$`\n]+)|'([^'\n]+)'|\\"([^"\\$`\n]+)|([^\s"'$`;&|<>(){}=\\][^\s"'`;&|<>()]*))"#;

/// What secrets look like. A pattern's groups are the secret.
const SHAPES: &[&str] = &[
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----((?:(?:\s|\\n)*[A-Za-z0-9+/=]{16,})+(?:(?:\s|\\n)+[A-Za-z0-9+/=]+)?)",
    // Tokens whose issuers give them a prefix.
    r"<START>((?:gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt)-|npm_|pypi-|hf_|do[por]_v1_|dckr_pat_|shp(?:at|ss|ca)_|hv[sb]\.|lin_api_|whsec_|ya29\.)[\w-]{16,})",
    r"<START>(sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}|(?:xox[a-z]|xapp)-[\w-]{10,}|AIza[\w-]{30,})",
    r"<START>((?:AKIA|ASIA)[A-Z0-9]{16}|SG\.[\w-]{16,}\.[\w-]{16,}|AGE-SECRET-KEY-1\w+|toolgate-seal-key-1:\w+)",
    r"<START>(eyJ[\w-]{8,}\.[\w-]{4,}\.[\w-]*)",
    r"hooks\.slack\.com/services/([\w/]+)",
    // Secrets known by where they stand.
    r#"://[^\s/:"']*:([^\s/"'$][^\s/"']*)@"#,
    r"(?i)<START>bearer +([\w.~+/=-]{8,})",
    r#"(?i)authorization[\\"': =]+(?:(?:bearer|basic|token|digest) +|([\w.~+/=-]+))([\w.~+/=-]*)"#,
    r"(?i)<START>cookie: *((?:[\w.-]+=[\w.~%+/=:-]*(?:; ?)?)+)",
    r"[?&](?i:key|sig|auth)=([\w%.~+/=-]{8,})",
    r#"<START>curl\b[^\n;|&]*?\s(?:-u\s*|--user[ =])["']?[^\s:"']*:([^\s"'$]+)"#,
    r"<START>(?:mysql\w*|mariadb)\b[^\n;|&]*?\s-p<VALUE>",
    r"<START>(?:sshpass|login)\b[^\n;|&]*?\s-p\s*<VALUE>",
    r#"<NAME>(?:\\?["'])?(?:=| = |: *)<VALUE>"#,
    r"\s-[\w-]*<NAME> +(?:-|<VALUE>)",
];

/// Any long run that [`looks_random`] is masked too, since most issuers use no prefix.
const LONG_RUN: &str = r"[A-Za-z0-9+_-]{24,}";

struct Patterns {
    shapes: Vec<Regex>,
    secret_name: Regex,
    long_run: Regex,
}

#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, and the tests compile them"
)]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| {
        let pattern = pattern
            .replace("<START>", START)
            .replace("<NAME>", SECRET_NAME)
            .replace("<VALUE>", VALUE);
        RegexBuilder::new(&pattern)
            .unicode(false)
            .build()
            .expect("a valid pattern")
    };
    Patterns {
        shapes: SHAPES.iter().copied().map(compile).collect(),
        secret_name: compile("(?:<NAME>|(?i:authorization|cookie))$"),
        long_run: compile(LONG_RUN),
    }
});

/// Replaces whatever looks like a token, a key or a password with `[masked]`.
///
/// ```
/// let line = toolgate_engine::audit::mask("deploy --token hunter2 --to staging");
/// assert_eq!(line, "deploy --token [masked] --to staging");
/// ```
pub fn mask(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let mut secrets = Vec::new();
    for shape in PATTERNS.shapes.iter().filter(|shape| shape.is_match(bytes)) {
        for found in shape.captures_iter(bytes) {
            let groups = found.iter().skip(1).flatten();
            secrets.extend(groups.map(|secret| secret.range()));
        }
    }
    stop_at_commands(bytes, &mut secrets);
    let runs = PATTERNS.long_run.find_iter(bytes);
    let random = runs.filter(|run| looks_random(run.as_bytes()));
    secrets.extend(random.map(|run| run.range()));
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return Cow::Borrowed(text);
    }
    secrets.sort_by_key(|secret| secret.start);
    Cow::Owned(replace_ranges(text, secrets))
}

/// `text` with `[masked]` for each of `secrets`, which are in order of their starts and may overlap.
fn replace_ranges(text: &str, secrets: Vec<Range<usize>>) -> String {
    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        if let Some(before) = text.get(done..secret.start) {
            masked.extend([before, MASKED]);
        }
        done = done.max(secret.end);
    }
    masked + text.get(done..).unwrap_or_default()
}

/// Masks every string in `value`, and the whole of one whose key names a secret.
pub fn mask_json(value: &mut Value) {
    edit_strings(value, "", &|key, text| {
        if PATTERNS.secret_name.is_match(key.as_bytes()) {
            MASKED.clone_into(text);
        } else if let Cow::Owned(masked) = mask(text) {
            *text = masked;
        }
    });
}

/// Cuts a secret that starts right after a closing quote down to its first word. In `echo 'token:'; rm x;
/// echo ''` the text between the strings looks like a quoted value, and replace_ranges it would hide a command.
fn stop_at_commands(text: &[u8], secrets: &mut [Range<usize>]) {
    if secrets.is_empty() {
        return;
    }
    let (mut after_closing, mut open, mut bytes) = (Vec::new(), None, text.iter().enumerate());
    while let Some((at, &byte)) = bytes.next() {
        match (open, byte) {
            (None | Some(b'"'), b'\\') => _ = bytes.next(),
            (None, b'"' | b'\'') => open = Some(byte),
            (Some(quote), _) if quote == byte => {
                open = None;
                after_closing.push(at + 1);
            }
            _ => {}
        }
    }
    for secret in secrets {
        if after_closing.binary_search(&secret.start).is_ok() {
            let rest = text.iter().take(secret.end).skip(secret.start);
            let word = rest.take_while(|byte| !b" \t;&|<>()$`".contains(byte));
            secret.end = secret.start + word.count();
        }
    }
}

/// Whether `run` switches between capitals, small letters and digits at 45% of its positions or
/// more. Identifiers switch less often, and random text at over half. All three classes must occur,
/// so hexadecimal commit ids and digests stay readable.
fn looks_random(run: &[u8]) -> bool {
    let classes = [
        u8::is_ascii_uppercase,
        u8::is_ascii_lowercase,
        u8::is_ascii_digit,
    ];
    let class = |byte: &u8| classes.iter().position(|is| is(byte));
    let pairs = run.iter().zip(run.iter().skip(1));
    let changes = pairs.filter(|(a, b)| class(a) != class(b)).count();
    classes.iter().all(|is| run.iter().any(is)) && changes * 20 >= run.len() * 9
}

/// Calls `edit` on every string in `value`, with the name of the nearest member that contains it.
fn edit_strings(value: &mut Value, key: &str, edit: &impl Fn(&str, &mut String)) {
    match value {
        Value::String(text) => edit(key, text),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| edit_strings(item, key, edit)),
        Value::Object(members) => {
            members
                .iter_mut()
                .for_each(|(key, member)| edit_strings(member, key, edit));
        }
        _ => {}
    }
}

/// Masks only credentials of a known format. The log uses this and not [`mask`], since what it masks is lost.
pub(crate) fn without_credentials(text: &str) -> String {
    replace_ranges(text, credentials::find(text))
}

impl Event {
    /// Writes `${NAME}` for the value of each variable, and masks credentials of a known format.
    /// The environment is never recorded, but a command can put a value into the name of a file or a host.
    pub fn conceal(&mut self, variables: &[(impl AsRef<str>, impl AsRef<str>)]) {
        let conceal = |text: &mut String| {
            for (name, value) in variables {
                let value = value.as_ref();
                if value.len() >= SHORTEST_CONCEALED && text.contains(value) {
                    *text = text.replace(value, &format!("${{{}}}", name.as_ref()));
                }
            }
            *text = without_credentials(text);
        };
        match self {
            Self::Decision(decided) => {
                edit_strings(&mut decided.input, "", &|_, text| conceal(text));
                conceal(&mut decided.reason);
                let given = decided.approver.iter_mut().flat_map(|it| &mut it.reason);
                given.for_each(conceal);
                if let Some(wanted) = &mut decided.wanted {
                    let lists = [&mut wanted.read, &mut wanted.write, &mut wanted.net];
                    lists.into_iter().flatten().for_each(conceal);
                }
            }
            Self::Policy(amended) => {
                let texts = amended.saved.iter_mut().chain(&mut amended.approver.reason);
                texts.for_each(conceal);
            }
            Self::Outcome(ended) => {
                ended.programs.iter_mut().for_each(conceal);
                ended.changed.iter_mut().for_each(conceal);
                ended.stand_ins.iter_mut().for_each(conceal);
                ended.unsaved.iter_mut().for_each(conceal);
                for connection in &mut ended.connections {
                    conceal(&mut connection.target);
                }
                for refusal in &mut ended.refused {
                    conceal(&mut refusal.target);
                    conceal(&mut refusal.why);
                }
            }
        }
    }
}
