//! Bash's builtins that change directory, set variables, or evaluate text as code.
//!
//! A variable's name is code too: Bash evaluates the subscript in `a[$(…)]`.

use std::path::Path;
use std::rc::Rc;

use super::{Command, Context, Reader, Role};
use crate::programs::{Args, Opt, Scope};
use crate::shell::{Assignment, Content, DECLARING, Spread, Word, is_name};

/// After a `cd` to a longer path, the directory counts as unknown.
const MAX_PATH: usize = 4096;

/// Whether this is a builtin that, with some arguments, needs no rule.
pub(crate) fn may_be_passive(name: &str) -> bool {
    DECLARING.contains(&name) || name == "trap"
}

/// Whether a command may remove a function.
pub(super) fn may_unset(words: &[Word]) -> bool {
    const NAMES: [&str; 7] = ["unset", "eval", "source", ".", "trap", "command", "builtin"];
    words
        .first()
        .is_some_and(|program| program.literal().is_none_or(|name| NAMES.contains(&name)))
}

impl Reader<'_> {
    /// Tracks a builtin's effects. Returns its role, or `None` to leave the role as it is.
    pub(super) fn builtin(&mut self, command: &Command, context: &Context<'_>) -> Option<Role> {
        let name = command.words.first()?.literal()?;
        let args = || Args::read(name, command.arguments(), self.programs);
        match name {
            "cd" | "pushd" | "popd" => self.change_directory(name, &args()),
            _ if DECLARING.contains(&name) => {
                return self.declare(name, &args(), context);
            }
            "read" | "mapfile" | "readarray" | "unset" => {
                let args = args();
                let operands = args.operands.iter().map(|operand| operand.word);
                operands
                    .chain(args.values("-a", Scope::Program))
                    .for_each(|word| self.store(word, context));
            }
            "getopts" => {
                let names = command.arguments().iter().take(3).skip(1);
                names.for_each(|word| self.store(word, context));
            }
            "printf" | "wait" => {
                let args = args();
                let first_operand = args.operands.first().map_or(usize::MAX, |it| it.index);
                let options = args.options_before(first_operand);
                let names = options.filter_map(|option| option.value.as_deref());
                let may_be_option = |word: &&Word| word.may_be_option() && word.text != "$!";
                let unknown = args.words.get(first_operand).filter(may_be_option);
                names
                    .chain(unknown)
                    .for_each(|word| self.store(word, context));
            }
            "test" | "[" => self.test(command, context),
            "let" => self.doubt("arithmetic with `let`", &command.span, context),
            "trap" => return self.trap(&args(), context),
            "source" | "." => {
                let file = args().operands.first()?.index;
                self.script_file(command.arguments(), file, true, context);
                return Some(Role::Opaque);
            }
            _ => {}
        }
        None
    }

    fn change_directory(&mut self, name: &str, args: &Args<'_>) {
        let known = |path: &Option<Rc<Path>>| Some((path.as_deref()?.to_owned(), true));
        let is_plain = args.options.is_empty();
        let target = match (name, args.operands.as_slice()) {
            ("cd", []) => Some((self.places.home.clone(), true)),
            ("cd", [operand]) if operand.word.text == "-" => known(&self.directory.previous),
            ("popd", []) if is_plain => known(&self.directory.pushed),
            ("cd" | "pushd", [operand]) if !operand.word.text.starts_with(['-', '+']) => {
                self.locate(operand.word)
            }
            _ => None,
        };
        let left = self.directory.is_certain.then(|| Rc::from(self.here()));
        if name != "cd" {
            self.directory.pushed = left.clone().filter(|_| name == "pushd" && is_plain);
        }
        self.directory.previous = left;
        match target.filter(|(path, _)| path.as_os_str().len() <= MAX_PATH) {
            Some((path, is_certain)) => {
                self.directory.moved_to = Some(path.into());
                self.directory.is_certain = is_certain;
            }
            None => self.directory.is_certain = false,
        }
    }

    /// Reads `export`, `declare` and the like. They need no rule if they only set variables, and export
    /// only harmless ones.
    fn declare(&mut self, builtin: &str, args: &Args<'_>, context: &Context<'_>) -> Option<Role> {
        const PLAIN: [&str; 8] = ["-r", "-a", "-A", "-g", "-x", "-p", "-f", "-F"];
        let is_odd = |option: &&Opt<'_>| !PLAIN.iter().any(|name| option.is(name));
        if let Some(option) = args.options.iter().find(is_odd)
            && let Some(word) = args.words.get(option.index)
        {
            let what = "a variable with an attribute that may evaluate it";
            self.doubt(what, &word.span, context);
        }
        let mut is_passive = !args.operands.is_empty() && args.options.is_empty();
        for word in args.operands.iter().map(|operand| operand.word) {
            // Bash does not word-split these assignments, so the name is known even if the value is not.
            let name = word.text.split_once('=').map(|(name, _)| name);
            let Some(name) = name.filter(|name| is_name(name.trim_end_matches('+'))) else {
                is_passive &= builtin == "local";
                self.store(word, context);
                continue;
            };
            let value = word.after(name.len() + 1);
            let may_be_array =
                value.text.starts_with('(') || (value.literal().is_none() && builtin != "export");
            if may_be_array
                && (value.literal().is_some()
                    || !args.options.is_empty()
                    || self.non_numeric.iter().any(|set| set == name))
            {
                self.doubt("an array made from text", &word.span, context);
            }
            let assignment = Assignment::new(name.trim_end_matches('+'), value);
            is_passive &= builtin != "export" || self.programs.is_harmless(None, &assignment);
            self.set(assignment, context);
        }
        is_passive.then_some(Role::Passive)
    }

    /// Records that the variable which `word` names is set to an unknown value.
    fn store(&mut self, word: &Word, context: &Context<'_>) {
        let value = Word::unknown(Spread::One, Content::Anything, word.span.clone());
        match word.literal().filter(|name| is_name(name)) {
            Some(name) => self.set(Assignment::new(name, value), context),
            None => self.doubt("a computed variable name", &word.span, context),
        }
    }

    /// `test -v NAME` evaluates a subscript in `NAME`, and an unquoted expansion can split into both words.
    fn test(&mut self, command: &Command, context: &Context<'_>) {
        let words = command.arguments();
        let may_ask = |word: &Word| word.text == "-v" || word.may_be_option();
        let may_run = |word: &Word| word.literal().is_none_or(|text| text.contains('['));
        let mut pairs = words.array_windows();
        if pairs.any(|[first, second]| may_ask(first) && may_run(second)) {
            self.doubt("a test of a computed variable name", &command.span, context);
        }
        let may_split = |word: &&Word| word.spread() != Spread::One && word.may_be_option();
        for word in words.iter().filter(may_split) {
            match word.variable() {
                Some(name) => self.evaluated.push((name.to_owned(), word.span.clone())),
                None => self.doubt("an unquoted expansion in a test", &word.span, context),
            }
        }
    }

    fn trap(&mut self, args: &Args<'_>, context: &Context<'_>) -> Option<Role> {
        let action = args.operands.first()?;
        if action.word.literal() != Some("-") {
            let directory = self.directory.clone();
            self.nested(action.word, true, &context.at(action.index));
            self.directory = directory;
        }
        Some(Role::Passive)
    }
}
