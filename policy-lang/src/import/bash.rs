//! `Bash(…)` rules. There a `*` spans spaces; here a pattern is words.

use super::Outcome;
use crate::decision::Decision;
use crate::grant::Access;
use crate::pattern::{CommandPattern, quote_word};
use crate::shell::{self, Input, Item, Origin, Simple};
use crate::syntax::quote_string;

/// Stands for a rule's `*` while the shell reader splits it into words.
const STAR: &str = "\u{e000}";
/// How many patterns one rule may become.
const MAX_VARIANTS: usize = 16;
/// What programs open with no redirection, and would not run without.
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
    let verb = if *access == Access::Read {
        "read"
    } else {
        "write"
    };
    let except = if path.starts_with("/dev/") {
        EVERYDAY_DEVICES
    } else {
        ""
    };
    let rule = format!("{verb} {}{except}", quote_string(&path));
    Some(Outcome::Wider(
        rule,
        "the file is denied however a command opens it",
    ))
}

fn is_whole(command: &Simple, text: &str) -> bool {
    command.span == (0..text.len()) && command.input == Input::Unknown && !command.words.is_empty()
}

fn words(command: &Simple) -> Vec<String> {
    let assignments = command
        .assignments
        .iter()
        .map(|set| format!("{}={}", set.name, set.value.text));
    assignments
        .chain(command.words.iter().map(|word| word.text.clone()))
        .collect()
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
    // What does not parse, such as an unclosed quote, is cut where the trouble starts.
    let plain = text
        .split(|next: char| "'\"`$(){}<>|&;\\#\n".contains(next))
        .next()?;
    let words = format!("{plain}{STAR}")
        .split_whitespace()
        .map(String::from)
        .collect::<Vec<_>>();
    words
        .first()
        .is_some_and(|first| !first.starts_with(STAR))
        .then_some(words)
}

fn pattern_word(word: &str) -> String {
    if let Some((name, value)) = word
        .split_once('=')
        .filter(|(name, _)| shell::is_name(name))
    {
        let value = (!value.is_empty()).then(|| pattern_word(value));
        return format!("{name}={}", value.unwrap_or_default());
    }
    let quote = |part: &str| {
        if part.is_empty() && !word.is_empty() {
            String::new()
        } else {
            quote_word(part)
        }
    };
    let mut pattern = word.split(STAR).map(quote).collect::<Vec<_>>().join("*");
    if word.replace(STAR, "").is_empty() && !word.is_empty() {
        pattern.truncate(1);
    }
    pattern
}

/// Keeps each star within its word, but for one that leaves the rule open at its end. A star before
/// a closing quote does not.
fn narrow(words: &[String], is_open: bool) -> String {
    let mut pattern: Vec<_> = words.iter().map(|word| pattern_word(word)).collect();
    match pattern.last_mut() {
        Some(last) if *last == "*" && !is_open => *last = quote_word("*"),
        Some(last) if *last != "*" && is_open => last.push_str(" *"),
        _ => {}
    }
    pattern.join(" ")
}

/// Every way in which the stars may span words.
fn wide(words: &[String]) -> Vec<String> {
    let mut variants = vec![String::new()];
    for (index, word) in words.iter().enumerate() {
        let readings = readings(word, index == 0);
        if variants.len() * readings.len() > MAX_VARIANTS || readings.is_empty() {
            let start = pattern_word(&format!(
                "{}{STAR}",
                word.split(STAR).next().unwrap_or_default()
            ));
            return variants
                .iter()
                .map(|before| tidy(&format!("{before} {start} **")))
                .collect();
        }
        let extended = |before| readings.iter().map(move |it| format!("{before} {it}"));
        variants = variants.iter().flat_map(extended).collect();
    }
    // `psql *DROP TABLE*` also matches within one quoted argument.
    let open = words
        .iter()
        .position(|word| word.contains(STAR) && word != STAR)
        .and_then(|at| words.split_at_checked(at));
    if let Some((before, phrase @ [first, _, ..])) =
        open.filter(|(before, _)| !before.iter().any(|word| word.contains(STAR)))
        && first.starts_with(STAR)
    {
        let before = if before.is_empty() {
            "*".into()
        } else {
            narrow(before, false)
        };
        variants.push(format!(
            "{before} ** {} **",
            pattern_word(&phrase.join(" "))
        ));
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
