//! `Bash(…)` rules. In Claude Code a `*` spans spaces, whereas toolgate matches word by word.

use super::Outcome;
use crate::decision::Decision;
use crate::pattern::{CommandPattern, join_with_stars, quote_word};
use crate::shell::{self, Input, Item, Origin, Simple};
use crate::syntax::quote_string;

/// Stands for a rule's `*` while the shell reader splits it into words.
const STAR: &str = "\u{e000}";
/// How many patterns one rule may become.
const MAX_VARIANTS: usize = 16;
/// The exception for a deny under `/dev`: ordinary programs cannot run without these devices.
const EVERYDAY_DEVICES: &str = r#" except "/dev/null", "/dev/zero", "/dev/*random", "/dev/std*", "/dev/fd", "/dev/tty", "/dev/pt*", "/dev/shm""#;

pub(super) fn translate(tool: &str, specifier: &str, decision: Decision) -> Outcome {
    let allows = decision == Decision::Allow;
    let text = specifier
        .replace("\\(", "(")
        .replace("\\)", ")")
        .replace("\\\\", "\\");
    let text = match text.trim().strip_suffix(":*") {
        Some(prefix) => format!("{} *", prefix.trim_end()),
        None => text.trim().to_owned(),
    };
    match specifier.split_once(':') {
        Some(("dangerouslyDisableSandbox", "true")) if !allows => {
            return Outcome::Same("unsandboxed".into());
        }
        Some(("run_in_background" | "timeout" | "description", value)) if value != "*" => {
            return Outcome::Dropped("toolgate matches the command, and no other input");
        }
        _ => {}
    }
    if allows && text.contains(":* ") {
        return Outcome::Dropped("`:*` means something only at the end");
    }
    let mut marked = text.replace(":* ", "* ").replace('*', STAR);
    if allows {
        // A star after a backslash is no wildcard.
        marked = marked.replace(&format!("\\{STAR}"), "\\*");
    }
    let items = shell::parse(&marked, Origin::At(0)).items;
    let rule = |words: &[String]| {
        let patterns = if allows {
            vec![narrow(words, marked.ends_with(STAR))]
        } else {
            wide(words)
        };
        let means_anything = text.trim_matches(['*', ' ']).is_empty();
        let is_sound = |pattern: &String| {
            CommandPattern::parse(pattern).is_ok_and(|it| means_anything || !it.is_anything())
        };
        let quoted: Vec<_> = patterns.iter().map(|it| quote_string(it)).collect();
        (patterns.iter().all(is_sound) && !quoted.concat().contains(char::is_control))
            .then(|| format!("{tool} {}", quoted.join(", ")))
    };
    let outcome = match items.as_slice() {
        [Item::Command(command)] if is_whole(command, &marked) => rule(&words(command)).map(Outcome::Same),
        _ if allows => None,
        _ => part(&items, &marked).and_then(|words| rule(&words)).map(|rule| {
            Outcome::Wider(rule, "it is not one plain command, so the rule covers a part of it wherever that stands")
        }),
    };
    let outcome = outcome.or_else(|| redirection(&items).filter(|_| decision == Decision::Deny));
    outcome.unwrap_or(Outcome::Dropped(
        "it is not one plain command, and toolgate judges each command of a line alone",
    ))
}

/// The denial of a file that is named with no command, as in `> /dev/sda`.
fn redirection(items: &[Item]) -> Option<Outcome> {
    let (target, access) = items.iter().find_map(|item| match item {
        Item::Redirect(target, access) if !target.text.starts_with(STAR) => Some((target, access)),
        _ => None,
    })?;
    let path = super::paths::from_setting(&target.text.replace(STAR, "*"))?;
    let is_device = path.starts_with("/dev/");
    let except = if is_device { EVERYDAY_DEVICES } else { "" };
    let rule = format!("{} {}{except}", access.verb(), quote_string(&path));
    let why = "the file is denied however a command opens it";
    Some(Outcome::Wider(rule, why))
}

fn is_whole(command: &Simple, text: &str) -> bool {
    command.span == (0..text.len()) && command.input == Input::Unknown && !command.words.is_empty()
}

fn words(command: &Simple) -> Vec<String> {
    let assignments = command.assignments.iter();
    let assignments = assignments.map(|set| format!("{}={}", set.name, set.value.text));
    let words = command.words.iter().map(|word| word.text.clone());
    assignments.chain(words).collect()
}

/// The command to deny in place of a whole line: the `sh` of `curl … | sh`, or else the longest.
fn part(items: &[Item], text: &str) -> Option<Vec<String>> {
    let commands = items.iter().filter_map(|item| match item {
        Item::Command(command) if command.words.first().is_some_and(|word| word.text != STAR) => {
            Some(command)
        }
        _ => None,
    });
    let is_bare_filter = |command: &Simple| {
        command.input == Input::Pipe && command.words.iter().skip(1).all(|word| word.text == STAR)
    };
    let is_shell = |command: &Simple| {
        let program = command.words.first().map_or("", |word| &word.text);
        program.trim_end_matches(STAR).ends_with("sh")
    };
    let rank = |it: &&Simple| (is_bare_filter(it) && is_shell(it), it.span.len());
    if let Some(command) = commands.max_by_key(rank) {
        return Some(words(command));
    }
    // A rule that does not parse, as with an unclosed quote, is cut at its first shell metacharacter.
    let is_syntax = |next: char| "'\"`$(){}<>|&;\\#\n".contains(next);
    let plain = text.split(is_syntax).next()?.to_owned() + STAR;
    let words: Vec<_> = plain.split_whitespace().map(String::from).collect();
    (!words.first()?.starts_with(STAR)).then_some(words)
}

fn pattern_word(word: &str) -> String {
    match word.split_once('=') {
        Some((name, "")) if shell::is_name(name) => word.to_owned(),
        Some((name, value)) if shell::is_name(name) => format!("{name}={}", pattern_word(value)),
        _ if word.is_empty() => quote_word(word),
        _ if word.trim_start_matches(STAR).is_empty() => "*".to_owned(),
        _ => join_with_stars(word.split(STAR)),
    }
}

/// The pattern for an allow. Each star stays within its word, except that with `is_open` the last
/// one matches any further arguments. A last star inside quotes does not make a rule open.
fn narrow(words: &[String], is_open: bool) -> String {
    let mut pattern: Vec<_> = words.iter().map(|word| pattern_word(word)).collect();
    match pattern.last_mut() {
        Some(last) if *last == "*" && !is_open => *last = quote_word("*"),
        Some(last) if *last != "*" && is_open => last.push_str(" *"),
        _ => {}
    }
    pattern.join(" ")
}

/// The patterns for a deny or an ask: one for each way in which the stars may span words.
fn wide(words: &[String]) -> Vec<String> {
    let mut variants = vec![String::new()];
    for (index, word) in words.iter().enumerate() {
        let readings = readings(word, index == 0);
        if variants.len() * readings.len() > MAX_VARIANTS || readings.is_empty() {
            let plain = word.split(STAR).next().unwrap_or_default();
            let start = pattern_word(&format!("{plain}{STAR}"));
            let opened = |before| tidy(&format!("{before} {start} **"));
            return variants.iter().map(opened).collect();
        }
        let extended = |before| readings.iter().map(move |it| format!("{before} {it}"));
        variants = variants.iter().flat_map(extended).collect();
    }
    // `psql *DROP TABLE*` also matches within one quoted argument.
    if let Some(at) = words.iter().position(|word| word.contains(STAR))
        && let (before, phrase @ [first, _, ..]) = words.split_at(at)
        && first.starts_with(STAR)
        && first != STAR
    {
        let before = match before {
            [] => "*".into(),
            _ => narrow(before, false),
        };
        let phrase = pattern_word(&phrase.join(" "));
        variants.push(format!("{before} ** {phrase} **"));
    }
    variants.iter().map(|variant| tidy(variant)).collect()
}

/// The patterns for one word, or none if it has too many stars.
fn readings(word: &str, is_program: bool) -> Vec<String> {
    let whole = pattern_word(word);
    if whole == "*" {
        return vec![if is_program { "* **" } else { "**" }.into()];
    }
    let inner = word.trim_start_matches(STAR).trim_end_matches(STAR);
    let edge = |has_star: bool| if has_star { STAR } else { "" };
    let (lead, trail) = (edge(word.starts_with(STAR)), edge(word.ends_with(STAR)));
    let mut cores = match inner.split(STAR).collect::<Vec<_>>().as_slice() {
        [_] => vec![whole],
        [left, right] => {
            let left = pattern_word(&format!("{lead}{left}{STAR}"));
            let right = pattern_word(&format!("{STAR}{right}{trail}"));
            vec![whole, format!("{left} ** {right}")]
        }
        _ => return Vec::new(),
    };
    if !trail.is_empty() {
        cores.iter_mut().for_each(|core| core.push_str(" **"));
    }
    match (lead.is_empty(), is_program) {
        (true, _) => cores,
        (false, false) => cores.iter().map(|core| format!("** {core}")).collect(),
        (false, true) => cores
            .iter()
            .flat_map(|core| [core.clone(), format!("* ** {core}")])
            .collect(),
    }
}

fn tidy(pattern: &str) -> String {
    let pattern = pattern.trim();
    pattern
        .strip_suffix(" **")
        .map_or_else(|| pattern.to_owned(), |start| format!("{start} *"))
}
