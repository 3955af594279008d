//! Recognises a line that only searches the workspace, which the sandbox can run faster.
//!
//! A line that is not recognised merely runs with every read supervised, so this accepts only the
//! usual spellings, whose operands are beyond doubt.

use std::path::{Path, PathBuf};

use toolgate_policy::{Command, Line, Word};

const SEARCHERS: [&str; 3] = ["grep", "egrep", "fgrep"];
/// What may follow the search. None of these walks a tree, but for a second search.
const FILTERS: [&str; 9] = [
    "grep", "head", "tail", "wc", "sort", "uniq", "cut", "tr", "cat",
];
/// grep's options that take no value, and those that take one. `-R` follows links, and is not here.
const FLAGS: &str = "EFGHILPZabchilnoqrsvwxz";
const VALUED: &str = "ABCme";
/// Its long options that leave the walk as it is. One that prunes it would make ours a waste.
const LONG: [&str; 5] = [
    "--include=",
    "--exclude=",
    "--color=",
    "--line-number",
    "--ignore-case",
];

/// The real paths that `text` searches, if it is `[cd DIR &&] grep -r … [| FILTER]…` in the workspace.
pub(crate) fn searched(text: &str, cwd: &Path, workspace: &Path) -> Option<Vec<PathBuf>> {
    if !text.contains("grep") {
        return None;
    }
    let line = Line::parse(text);
    let mut commands = line.commands().peekable();
    let (mut cwd, mut rest) = (cwd.to_owned(), Rest { text, read: 0 });
    let mut joiner = "";
    if let Some(cd) = commands.next_if(|command| command.name() == Some("cd")) {
        let [directory] = rest.take(cd, "", &["cd"])? else {
            return None;
        };
        cwd.push(literal_path(directory)?);
        joiner = "&&";
    }
    let operands = operands(rest.take(commands.next()?, joiner, &SEARCHERS)?)?;
    for filter in commands {
        let arguments = rest.take(filter, "|", &FILTERS)?;
        let recurses =
            |word: &Word| word.text().starts_with('-') && word.text().contains(['r', 'R', 'd']);
        if filter.name() == Some("grep") && arguments.iter().any(recurses) {
            return None;
        }
    }
    let in_workspace = |operand| {
        cwd.join(operand)
            .canonicalize()
            .ok()
            .filter(|real| real.starts_with(workspace))
    };
    line.is_understood()
        .then(|| operands.into_iter().map(in_workspace).collect())?
}

/// The part of a line that has not been accounted for.
struct Rest<'a> {
    text: &'a str,
    read: usize,
}

impl Rest<'_> {
    /// The arguments of `command`, if only `joiner` comes before it and it is plainly one of `programs`.
    fn take<'c>(
        &mut self,
        command: &'c Command,
        joiner: &str,
        programs: &[&str],
    ) -> Option<&'c [Word]> {
        let span = command.span();
        let between = self.text.get(self.read..span.start)?;
        let program = self.text.get(span.clone())?.split(' ').next()?;
        self.read = span.end;
        (between.trim() == joiner && programs.contains(&program)).then(|| command.arguments())
    }
}

/// What a recursive grep with these arguments searches.
fn operands(arguments: &[Word]) -> Option<Vec<&str>> {
    let (mut operands, mut letters) = (Vec::new(), String::new());
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if LONG.iter().any(|option| word.text().starts_with(option)) {
            continue;
        }
        let Some(bundle) = word.literal()?.strip_prefix('-') else {
            operands.push(word);
            continue;
        };
        let valued = bundle.trim_start_matches(|letter| FLAGS.contains(letter));
        let value = valued
            .strip_prefix(|letter| VALUED.contains(letter))
            .or(valued.is_empty().then_some(""))?;
        letters += bundle
            .strip_suffix(value)
            .filter(|options| !options.is_empty())?;
        if value.is_empty() && !valued.is_empty() {
            words.next()?.literal()?;
        }
    }
    // The first operand is the pattern, unless an option gave one.
    let paths = operands
        .get(usize::from(!letters.contains('e'))..)
        .filter(|_| letters.contains('r'))?;
    if paths.is_empty() {
        Some(vec!["."])
    } else {
        paths.iter().copied().map(literal_path).collect()
    }
}

fn literal_path(word: &Word) -> Option<&str> {
    word.literal().filter(|path| !path.starts_with(['~', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_search_of_the_workspace_is_recognised() {
        let scratch = tempfile::tempdir().unwrap();
        let workspace = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(workspace.join("src/deep")).unwrap();
        std::os::unix::fs::symlink("/usr", workspace.join("out")).unwrap();
        let found = |line| {
            let paths = searched(line, &workspace, &workspace)?;
            let relative = paths
                .iter()
                .map(|path| format!("./{}", path.strip_prefix(&workspace).unwrap().display()));
            Some(relative.collect::<Vec<_>>().join(" "))
        };
        for (line, expected) in [
            ("grep -rc zzz src | wc -l", "./src"),
            ("grep -r src", "./"),
            (
                "grep -rn -A 3 -m5 -e src src/deep src 2>/dev/null | grep -v x | head -5",
                "./src/deep ./src",
            ),
            (
                "cd src && grep -rniE 'a|b' --include='*.rs' deep",
                "./src/deep",
            ),
        ] {
            assert_eq!(found(line).as_deref(), Some(expected), "{line}");
        }
        for line in [
            "grep x src",
            "grep -er src",
            "grep -R x src",
            "grep -r x out",
            "grep -r x ..",
            "grep -r x *",
            "grep -r $X src",
            "grep -r --exclude-dir=target x .",
            "grep -rf src src",
            "grep -r x src | grep -r y",
            "grep -r x src | xargs cat",
            "grep -r x src; cat a",
            "(cd src) && grep -r x deep",
            "./grep -r x src",
            "LD_PRELOAD=./x.so grep -r x src",
            "PATH=.; grep -r x src",
        ] {
            assert_eq!(found(line), None, "{line}");
        }
    }
}
