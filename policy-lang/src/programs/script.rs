//! Whether a script for sed, awk or jq only prints what it was given.
//!
//! Each check accepts what it can read, and refuses anything on which implementations differ.

/// Longer scripts are not examined.
const MAX_LENGTH: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Language {
    Sed,
    Awk,
    Jq,
}

impl Language {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "sed" => Some(Self::Sed),
            "awk" => Some(Self::Awk),
            "jq" => Some(Self::Jq),
            _ => None,
        }
    }

    /// Whether the script opens no file, starts no program and reads no variable.
    pub fn only_prints(self, script: &str) -> bool {
        let mentions = |words: &[&str]| words.iter().any(|word| script.contains(word));
        script.len() <= MAX_LENGTH
            && match self {
                Self::Sed => sed(script).is_some(),
                Self::Awk => {
                    !mentions(&[
                        "system",
                        "getline",
                        "@",
                        "ENVIRON",
                        "ARGV",
                        "SYMTAB",
                        "extension",
                        "\\\n",
                    ]) && script
                        .match_indices("print")
                        .all(|(at, _)| script.get(at..).is_some_and(prints_to_output))
                }
                Self::Jq => !script
                    .split(|sign: char| !sign.is_alphanumeric() && !"._".contains(sign))
                    // After a dot, a name is only a field's.
                    .filter_map(|path| path.split('.').next())
                    .any(|name| ["env", "ENV", "import", "include", "modulemeta"].contains(&name)),
            }
    }
}

/// Whether the awk statement at the start of `text` has no `>` or `|`.
fn prints_to_output(text: &str) -> bool {
    let mut chars = text.chars();
    let mut in_string = false;
    while let Some(next) = chars.next() {
        match (in_string, next) {
            (_, '"') => in_string = !in_string,
            (true, '\\') => drop(chars.next()),
            (false, ';' | '}') => return true,
            (false, '>' | '|') => return false,
            // A regular expression or a comment may hold a quote, so from here on any `>` or `|` counts.
            (false, '/' | '#') => return !chars.as_str().contains(['>', '|']),
            _ => {}
        }
    }
    true
}

/// `Some` if the script has only commands that print or edit the stream: no `e`, `r` or `w`.
fn sed(mut script: &str) -> Option<()> {
    loop {
        script = addresses(script.trim_start_matches([' ', '\t', '\n', ';']))?;
        let mut chars = script.chars();
        let Some(command) = chars.next() else {
            return Some(());
        };
        let rest = chars.as_str();
        script = match command {
            '{' | '}' | '=' | 'p' | 'P' | 'd' | 'D' | 'n' | 'N' | 'g' | 'G' | 'h' | 'H' | 'x'
            | 'z' | 'F' => rest,
            'q' | 'Q' | 'l' => {
                rest.trim_start_matches(|next: char| next == ' ' || next.is_ascii_digit())
            }
            ':' | 'b' | 't' | 'T' => rest
                .trim_start_matches(' ')
                .trim_start_matches(|next: char| next.is_ascii_alphanumeric() || next == '_'),
            // The text runs to the end of the line. A trailing backslash would continue it, and is refused.
            'a' | 'i' | 'c' | '#' => {
                let (text, after) = rest.split_once('\n').unwrap_or((rest, ""));
                (!text.ends_with('\\')).then_some(after)?
            }
            's' | 'y' => {
                let delimiter = rest
                    .chars()
                    .next()
                    .filter(|sign| sign.is_ascii_punctuation() && !"\\[]".contains(*sign))?;
                let replacement = delimited(rest.get(1..)?, delimiter, command == 's')?;
                delimited(replacement, delimiter, false)?.trim_start_matches(|flag: char| {
                    "gpiImM".contains(flag) || flag.is_ascii_digit()
                })
            }
            _ => return None,
        };
        let ends = script
            .trim_start_matches([' ', '\t'])
            .chars()
            .next()
            .is_none_or(|next| ";\n}".contains(next));
        if !ends && !"{aic#".contains(command) {
            return None;
        }
    }
}

/// Skips line numbers, ranges and `/patterns/`.
fn addresses(mut script: &str) -> Option<&str> {
    loop {
        script = script
            .trim_start_matches(|next: char| next.is_ascii_digit() || "$,~+! \t".contains(next));
        match script.strip_prefix('/') {
            Some(pattern) => script = delimited(pattern, '/', true)?.trim_start_matches(['I', 'M']),
            None => return Some(script),
        }
    }
}

/// The text after the next unescaped `delimiter`. `None` if one is in brackets, where seds disagree.
fn delimited(text: &str, delimiter: char, has_brackets: bool) -> Option<&str> {
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        match next {
            '\n' => return None,
            '\\' => drop(chars.next()),
            '[' if has_brackets => {
                let rest = chars.as_str();
                let length = bracket_length(rest)?;
                if rest.get(..length)?.contains([delimiter, '\n']) {
                    return None;
                }
                chars = rest.get(length..)?.chars();
            }
            _ if next == delimiter => return Some(chars.as_str()),
            _ => {}
        }
    }
    None
}

/// The length of a bracket expression after its `[`.
fn bracket_length(text: &str) -> Option<usize> {
    let rest = text.strip_prefix('^').unwrap_or(text);
    let mut rest = rest.strip_prefix(']').unwrap_or(rest);
    loop {
        rest = rest.get(rest.find(['[', ']'])?..)?;
        rest = match rest.as_bytes() {
            [b']', ..] => return Some(text.len() - rest.len() + 1),
            [_, b':', ..] => rest
                .get(2..)?
                .trim_start_matches(|next: char| next.is_ascii_lowercase())
                .strip_prefix(":]")?,
            [_, b'.' | b'=', ..] => return None,
            _ => rest.get(1..)?,
        };
    }
}
