//! Finds the files and package scripts that a hook's text names.
//!
//! The text may be in any language, so this goes by words, and errs towards finding too much.

use std::mem::{replace, take};
use std::path::Path;

const SHELL_ENDINGS: &[&str] = &["sh", "bash"];
const OTHER_ENDINGS: &[&str] = &["py", "js", "mjs", "cjs", "rb", "pl"];

/// Words that run the file named next, whatever its name and mode.
#[rustfmt::skip]
const INTERPRETERS: &[&str] = &[".", "source", "sh", "bash", "dash", "zsh", "python", "python3", "node", "ruby", "perl"];
/// Words that a command follows.
#[rustfmt::skip]
const PREFIXES: &[&str] = &["if", "then", "elif", "else", "while", "until", "do", "!", "time", "exec", "command", "env"];
/// The keys that a command follows in a hook manager's settings.
const COMMAND_KEYS: &[&str] = &["entry:", "run:"];

/// Programs that run the scripts in `package.json`.
const SCRIPT_RUNNERS: &[&str] = &[
    "npm",
    "yarn",
    "pnpm",
    "bun",
    "npm-run-all",
    "run-s",
    "run-p",
];
/// The runners' subcommands that run scripts of other names.
#[rustfmt::skip]
const SCRIPT_ALIASES: &[(&[&str], &[&str])] = &[(&["t", "tst"], &["test"]), (&["i", "ci", "install"], &["install", "prepare"])];
/// Words that are followed by the directory where a script runner works.
const DIRECTORY_WORDS: &[&str] = &["cd", "pushd", "--prefix", "--cwd", "--dir", "-C", "-w"];

/// How sure it is that a word names code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It is run or loaded, even if it does not exist yet.
    Run,
    /// It counts only if the file exists and looks like a script.
    Mentioned,
}

/// A text, as the words of each command in it.
pub struct Script {
    commands: Vec<String>,
    is_shell: bool,
}

impl Script {
    pub fn of_file(path: &Path, text: &str) -> Self {
        let is_shell = match text.lines().next().filter(|line| line.starts_with("#!")) {
            Some(line) => line.contains("sh"),
            None => path.extension().is_none() || has_ending(path, SHELL_ENDINGS),
        };
        Self {
            is_shell,
            ..Self::of_shell(text)
        }
    }

    /// Splits shell text into commands. Text in parentheses or braces becomes a command of its own, so
    /// `"$(dirname "$0")/x"` leaves `$/x`.
    pub fn of_shell(text: &str) -> Self {
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let code = code.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
        let (mut commands, mut outer, mut current) = (Vec::new(), Vec::new(), String::new());
        let mut chars = code.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '(' | '{' => outer.push(take(&mut current)),
                ')' | '}' => commands.push(replace(&mut current, outer.pop().unwrap_or_default())),
                '\n' | ';' | '&' | '|' | '`' => commands.push(take(&mut current)),
                '"' | '\'' if current.ends_with('=') => {}
                '"' | '\'' if chars.peek() == Some(&'/') && !current.ends_with(' ') => {}
                '"' | '\'' | ',' | ']' => current.push(' '),
                '[' | '>' => current.extend([' ', c, ' ']),
                c => current.push(c),
            }
        }
        commands.extend(outer.into_iter().chain([current]));
        Self {
            commands,
            is_shell: true,
        }
    }

    /// The words that may be paths of code. A variable at the start of one is taken off.
    pub fn files(&self) -> Vec<(&str, Use)> {
        let mut files = Vec::new();
        for command in &self.commands {
            let (mut is_first, mut previous) = (self.is_shell, "");
            for word in command.split_whitespace() {
                let name = last_name(word);
                let config = word.strip_prefix("--config=");
                let path = config.unwrap_or(word);
                let variable = path.strip_prefix('$').and_then(|rest| rest.split_once('/'));
                let path = variable.map_or(path, |(_, rest)| rest);
                let is_script = has_ending(Path::new(path), SHELL_ENDINGS);
                let is_leading = word.starts_with('-')
                    || word.contains('=')
                    || PREFIXES.contains(&name)
                    || INTERPRETERS.contains(&name);
                let is_program = is_first
                    && !is_leading
                    && (INTERPRETERS.contains(&previous)
                        || (word.contains('/') && may_be_program(Path::new(path))));
                let is_plain =
                    !path.contains(['$', '*', '?', '^', '\\', '<']) && !path.ends_with('/');
                if previous == ">" {
                    // The target of a redirection is not code.
                } else if is_plain && (is_program || is_script || config.is_some()) {
                    files.push((path, Use::Run));
                } else if word.contains(['/', '.']) {
                    files.push((path, Use::Mentioned));
                }
                is_first = (is_first && is_leading) || COMMAND_KEYS.contains(&word);
                previous = name;
            }
        }
        files
    }

    /// The names in `package.json`'s `scripts` that it may run, with those that run before and after them.
    pub fn package_scripts(&self) -> Vec<String> {
        let is_other = |word: &&str| !SCRIPT_RUNNERS.contains(&last_name(word));
        let commands = self.commands.iter().map(|it| it.split_whitespace());
        let arguments = commands.flat_map(|words| words.skip_while(is_other).skip(1));
        let mut names = Vec::new();
        for word in arguments.filter(|word| !word.starts_with('-') && *word != "run") {
            let aliases = SCRIPT_ALIASES
                .iter()
                .filter(|(short, _)| short.contains(&word));
            for name in aliases.flat_map(|(_, names)| *names).chain([&word]) {
                names.extend(["", "pre", "post"].map(|when| format!("{when}{name}")));
            }
        }
        names
    }

    /// The directories where it may run package scripts, besides the one where it starts.
    pub fn directories(&self) -> impl Iterator<Item = &str> {
        self.commands.iter().flat_map(|command| {
            let words = || command.split([' ', '\t', '=']).filter(|it| !it.is_empty());
            let pairs = words().zip(words().skip(1));
            pairs.filter_map(|(word, next)| DIRECTORY_WORDS.contains(&word).then_some(next))
        })
    }
}

pub fn has_script_ending(path: &Path) -> bool {
    has_ending(path, SHELL_ENDINGS) || has_ending(path, OTHER_ENDINGS)
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn may_be_program(path: &Path) -> bool {
    path.extension().is_none() || has_script_ending(path)
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ending| endings.iter().any(|known| ending == *known))
}
