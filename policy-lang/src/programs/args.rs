//! Sorts a command's words into options and operands, as far as knowledge of its program allows.

use std::borrow::Cow;
use std::cmp::min;

use super::facts::{OptionSpec, Takes};
use super::{Program, Programs};
use crate::grant::name_matches;
use crate::shell::{Content, Spread, Word};
use crate::truth::Truth;

/// The arguments of one command.
pub(crate) struct Args<'a> {
    pub words: &'a [Word],
    pub base: &'a Program,
    /// The innermost subcommand that is known, or else `base`.
    pub program: &'a Program,
    /// How many operands name that subcommand.
    pub depth: usize,
    pub options: Vec<Opt<'a>>,
    pub operands: Vec<Operand<'a>>,
    /// The indexes of words that may turn out to be options.
    pub unknown: Vec<usize>,
    /// The index of `--`.
    pub separator: Option<usize>,
}

/// Whose option a rule means, where two have the same spelling: `git -C dir branch -C old new`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Program,
    Subcommand,
}

/// An option that is present.
pub(crate) struct Opt<'a> {
    /// Without its dashes.
    name: &'a str,
    form: Form,
    spec: Option<&'a OptionSpec>,
    pub value: Option<Cow<'a, Word>>,
    /// Whether the word may instead be an operand, or the value of an unknown option.
    doubtful: bool,
    pub index: usize,
    /// The index of the first word after the option and its value.
    end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Letter,
    Long,
    /// For a program that takes one dash or two alike.
    Word,
}

pub(crate) struct Operand<'a> {
    pub word: &'a Word,
    pub index: usize,
    /// Whether it may instead be an option, or the value of one.
    pub optional: bool,
}

impl OptionSpec {
    fn has(&self, spelling: &str) -> bool {
        self.spellings.iter().any(|own| own == spelling)
    }
}

impl Opt<'_> {
    /// Whether it is surely the option spelled so.
    pub fn is(&self, spelling: &str) -> bool {
        self.is_spelled(spelling) || self.spec.is_some_and(|spec| spec.has(spelling))
    }

    pub fn is_harmless_to(&self, program: &Program) -> bool {
        self.is_known() && self.is_among(&program.harmless)
    }

    pub fn is_among(&self, spellings: &[String]) -> bool {
        spellings.iter().any(|spelling| self.is(spelling))
    }

    pub fn may_be(&self, spelling: &str) -> bool {
        self.is(spelling) || self.abbreviates(spelling)
    }

    pub fn may_be_among(&self, spellings: &[String]) -> bool {
        spellings.iter().any(|spelling| self.may_be(spelling))
    }

    /// A count, such as the `-5` of `head -5`, needs no declaring.
    pub fn is_count(&self) -> bool {
        self.name.bytes().all(|byte| byte.is_ascii_digit())
            && self.form == Form::Letter
            && !self.name.is_empty()
    }

    pub fn is_known(&self) -> bool {
        self.spec.is_some() || self.is_count()
    }

    fn is_spelled(&self, spelling: &str) -> bool {
        let name = spelling.trim_start_matches('-');
        name == self.name
            && (self.form == Form::Word || (self.form == Form::Long) == spelling.starts_with("--"))
    }

    fn abbreviates(&self, spelling: &str) -> bool {
        let is_short_for = |long: &str| long.starts_with(self.name);
        self.form == Form::Long
            && self.spec.is_none()
            && spelling.strip_prefix("--").is_some_and(is_short_for)
    }
}

impl<'a> Args<'a> {
    pub fn read(name: &str, words: &'a [Word], programs: &'a Programs) -> Self {
        let base = programs.get(name);
        let args = Self {
            words,
            base,
            program: base,
            depth: 0,
            options: Vec::new(),
            operands: Vec::new(),
            unknown: Vec::new(),
            separator: None,
        };
        let path = base.has_subcommands.then(|| name.to_owned());
        Scanner {
            args,
            programs,
            path,
            next: 0,
            after_unknown: false,
            options_ended: Truth::No,
        }
        .run()
    }

    /// Whether the option is present in any spelling, bundled or abbreviated. `-rf` asks for both letters.
    pub fn has(&self, spelling: &str, scope: Scope) -> Truth {
        if self.occurrences(spelling, scope).next().is_some() {
            return Truth::Yes;
        }
        if let Some(letters) = spelling.strip_prefix('-')
            && letters.len() > 1
            && !letters.starts_with('-')
            && !self.base.single_dash
        {
            let mut words = self.words.iter().take(self.separator.unwrap_or(usize::MAX));
            let is_written = words.any(|word| word.prefix().split('=').next() == Some(spelling));
            let each = letters.chars().map(|it| self.has(&format!("-{it}"), scope));
            return each.min().unwrap_or(Truth::No).max(is_written.into());
        }
        let mut unknown = self.unknown.iter().filter_map(|&at| self.words.get(at));
        Truth::maybe_if(unknown.any(|word| self.may_become(word, spelling)))
            .max(self.implies(spelling))
    }

    /// Whether an argument acts as the option, as `+main` acts as `--force` for `git push`.
    fn implies(&self, spelling: &str) -> Truth {
        let is_it = |option: &str| {
            option == spelling || self.specs().any(|it| it.has(option) && it.has(spelling))
        };
        let is_present = |pattern: &str| {
            if pattern.starts_with('-') {
                return self.options.iter().any(|it| it.may_be(pattern)).into();
            }
            Truth::any(self.own_operands().iter().map(|Operand { word, .. }| {
                let may_start = word.literal().is_none() && pattern.starts_with(word.prefix());
                Truth::maybe_if(may_start).max(name_matches(pattern, word.prefix()).into())
            }))
        };
        let entries = self.program.implies.iter();
        let entries = entries.filter_map(|entry| entry.rsplit_once('='));
        let implying = entries.filter(|(_, option)| is_it(option));
        Truth::any(implying.map(|(pattern, _)| is_present(pattern)))
    }

    /// Whether the option is present, unabbreviated, and cannot be the value of another option.
    pub fn surely_has(&self, spelling: &str, scope: Scope) -> bool {
        let first_unknown = self.unknown.first().copied().unwrap_or(usize::MAX);
        let is_it = |option: &Opt<'_>| {
            let word = self.words.get(option.index).map(Word::text);
            !option.doubtful
                && option.index < first_unknown
                && (option.is(spelling) || word == Some(spelling))
        };
        self.in_scope(spelling, scope).any(is_it)
    }

    /// The values given to an option.
    pub fn values(&self, spelling: &str, scope: Scope) -> impl Iterator<Item = &Word> {
        self.occurrences(spelling, scope)
            .filter_map(|option| option.value.as_deref())
    }

    fn in_scope(&self, spelling: &str, scope: Scope) -> impl Iterator<Item = &Opt<'a>> {
        let is_its_own = || self.specs().any(|spec| spec.has(spelling));
        let subcommand = self
            .operands
            .first()
            .filter(|_| scope == Scope::Subcommand && self.base.dispatches && is_its_own());
        let start = subcommand.map_or(0, |operand| operand.index);
        self.options
            .iter()
            .filter(move |option| option.index >= start)
    }

    fn occurrences(&self, spelling: &str, scope: Scope) -> impl Iterator<Item = &Opt<'a>> {
        self.in_scope(spelling, scope).filter(move |option| {
            let is_short_for = |spec: &OptionSpec| {
                spec.has(spelling) && spec.spellings.iter().any(|own| option.abbreviates(own))
            };
            option.may_be(spelling)
                || (option.form == Form::Long
                    && option.spec.is_none()
                    && self.specs().any(is_short_for))
        })
    }

    /// How many words at the start are options that pass `test`, and their values.
    pub fn leading(&self, test: impl Fn(&Opt<'_>) -> bool) -> usize {
        let first_operand = self.operands.first().map(|operand| operand.index);
        let others = [first_operand, self.unknown.first().copied(), self.separator];
        let limit = others.into_iter().flatten().fold(self.words.len(), min);
        let stops = |option: &&Opt<'_>| !test(option) || option.end > limit;
        self.options
            .iter()
            .find(stops)
            .map_or(limit, |option| option.index.min(limit))
    }

    /// The options in the words before the one at `end`.
    pub fn options_before(&self, end: usize) -> impl Iterator<Item = &Opt<'a>> {
        self.options.iter().filter(move |option| option.index < end)
    }

    /// The operands after the subcommand.
    pub fn own_operands(&self) -> &[Operand<'a>] {
        self.operands.get(self.depth..).unwrap_or_default()
    }

    /// Whether its script only prints, and it has no operand that it would write to.
    pub fn only_prints(&self) -> bool {
        let operands = self.own_operands();
        let is_single = |operand: &Operand<'_>| operand.word.spread() == Spread::One;
        let are_inputs = |most| operands.len() <= most && operands.iter().all(is_single);
        let Some(language) = self.program.script else {
            return self.unknown.is_empty() && self.program.inputs.is_some_and(are_inputs);
        };
        let options = self.program.script_options.iter();
        let mut scripts = Vec::from_iter(options.flat_map(|it| self.values(it, Scope::Program)));
        if scripts.is_empty() {
            scripts.extend(operands.first().map(|operand| operand.word));
        }
        // The program joins its scripts, and an unknown option could hide which words are among them.
        let texts: Option<Vec<_>> = scripts.into_iter().map(Word::literal).collect();
        self.unknown.is_empty()
            && self.options.iter().all(Opt::is_known)
            && texts.is_some_and(|texts| language.only_prints(&texts.join("\n")))
    }

    /// Whether it can do nothing but transform its standard input.
    pub fn only_filters(&self) -> bool {
        let Some((operands, options)) = &self.program.filters else {
            return false;
        };
        let is_script = |option: &Opt<'_>| option.is_among(&self.program.script_options);
        let is_listed = |option: &Opt<'_>| option.is_count() || option.is_among(options);
        let has_script_option = self.options.iter().any(is_script);
        self.words.iter().all(|word| word.literal().is_some())
            && self.own_operands().len() <= if has_script_option { 0 } else { *operands }
            && self.options.iter().all(is_listed)
            && (self.program.script.is_none() || self.only_prints())
    }

    /// Whether an unknown word may expand to the option `spelling`.
    fn may_become(&self, word: &Word, spelling: &str) -> bool {
        // `*.o` can match a file `-rf.o`, but the program rejects that unless some option takes a value.
        let takes_no_values =
            self.specs().next().is_some() && self.specs().all(|spec| spec.takes == Takes::Nothing);
        if word.spread() == Spread::Glob && word.suffix().contains('.') && takes_no_values {
            return false;
        }
        let prefix = word.prefix();
        !prefix.starts_with("--")
            || self.base.single_dash
            || spelling.starts_with(prefix)
            || !spelling.starts_with("--")
    }

    /// The declared options in scope: the subcommand's, then the program's unless it has dispatched.
    fn specs(&self) -> impl Iterator<Item = &'a OptionSpec> + use<'a> {
        let dispatched = self.base.dispatches && !self.operands.is_empty();
        let own = (self.depth > 0).then_some(self.program);
        let programs = own.into_iter().chain((!dispatched).then_some(self.base));
        programs.flat_map(|program| program.options.iter().rev())
    }
}

struct Scanner<'a> {
    args: Args<'a>,
    programs: &'a Programs,
    /// The program and its subcommands so far, while a further one may be known.
    path: Option<String>,
    next: usize,
    /// Whether the previous word may be an option that takes the current word as its value.
    after_unknown: bool,
    options_ended: Truth,
}

impl<'a> Scanner<'a> {
    fn run(mut self) -> Args<'a> {
        while let Some(word) = self.args.words.get(self.next) {
            let index = self.next;
            self.next += 1;
            let doubtful = std::mem::take(&mut self.after_unknown);
            let prefix = word.prefix();
            if self.options_ended == Truth::Yes {
                self.operand(word, index, false);
            } else if word.literal() == Some("--") {
                self.args.separator.get_or_insert(index);
                let goes_on = doubtful || self.args.base.single_dash || self.path.is_some();
                self.options_ended = if goes_on { Truth::Maybe } else { Truth::Yes };
            } else if !(prefix.starts_with('-')
                && prefix.len() > 1
                && self.option(word, index, doubtful))
            {
                self.plain(word, index, doubtful);
            } else if self.options_ended == Truth::Maybe {
                self.operand(word, index, true);
            }
        }
        self.args
    }

    fn plain(&mut self, word: &'a Word, index: usize, doubtful: bool) {
        if word.may_be_option() {
            self.args.unknown.push(index);
            self.after_unknown = true;
        }
        let is_own = self.args.program.ordered;
        self.operand(word, index, doubtful || word.may_be_option());
        if is_own {
            self.options_ended = Truth::Maybe;
        }
    }

    fn operand(&mut self, word: &'a Word, index: usize, optional: bool) {
        // A toolchain, as in `cargo +nightly test`, comes before the subcommand without being one.
        let is_toolchain = index == 0 && word.text.starts_with('+');
        self.args.operands.push(Operand {
            word,
            index,
            optional: optional || is_toolchain,
        });
        let (Some(mut path), Some(name)) = (self.path.take(), word.literal()) else {
            return;
        };
        path.extend([" ", name]);
        let program = self.programs.get(&path);
        if self.programs.knows(&path) {
            (self.args.program, self.args.depth) = (program, self.args.operands.len());
            self.path = program.has_subcommands.then_some(path);
        } else if optional {
            path.truncate(path.len() - name.len() - 1);
            self.path = Some(path);
        }
    }

    /// Reads a word that starts with a dash. Returns false if an expansion in it may add options.
    fn option(&mut self, word: &'a Word, index: usize, doubtful: bool) -> bool {
        let prefix = word.prefix();
        let dashes = if prefix.starts_with("--") { 2 } else { 1 };
        let body = prefix.get(dashes..).unwrap_or_default();
        let form = match dashes {
            _ if self.args.base.single_dash => Form::Word,
            2 => Form::Long,
            _ => return self.bundle(word, body, index, doubtful),
        };
        let (name, value) = match body.split_once('=') {
            Some((name, _)) => (name, Some(word.after(dashes + name.len() + 1))),
            None if word.literal().is_none() => return false,
            None => (body, None),
        };
        let option = self.identify(name, form, index, doubtful);
        self.add(option, value);
        true
    }

    /// Reads short options that share one dash, such as `-rf`. Returns what [`Self::option`] does.
    fn bundle(
        &mut self,
        word: &'a Word,
        letters: &'a str,
        index: usize,
        mut doubtful: bool,
    ) -> bool {
        for (at, letter) in letters.char_indices() {
            let end = at + letter.len_utf8();
            let name = letters.get(at..end).unwrap_or_default();
            let option = self.identify(name, Form::Letter, index, doubtful);
            doubtful |= !option.is_known();
            if option.spec.is_some_and(|spec| spec.takes != Takes::Nothing) {
                let is_attached = end < letters.len() || word.literal().is_none();
                // `-n"$x"` takes the next word instead if `$x` is empty.
                let may_be_bare = is_attached && end == letters.len() && word.suffix().is_empty();
                self.add(option, is_attached.then(|| word.after(1 + end)));
                self.after_unknown = may_be_bare;
                return true;
            }
            self.add(option, None);
        }
        word.literal().is_some()
    }

    fn identify(&self, name: &'a str, form: Form, index: usize, doubtful: bool) -> Opt<'a> {
        let doubtful = doubtful || self.options_ended == Truth::Maybe;
        let mut option = Opt {
            name,
            form,
            spec: None,
            value: None,
            doubtful,
            index,
            end: index + 1,
        };
        let is_it = |spec: &&OptionSpec| spec.spellings.iter().any(|own| option.is_spelled(own));
        option.spec = self.args.specs().find(is_it);
        option
    }

    fn add(&mut self, mut option: Opt<'a>, attached: Option<Word>) {
        let takes_next =
            attached.is_none() && option.spec.is_some_and(|spec| spec.takes == Takes::Value);
        self.after_unknown = attached.is_none() && !option.is_known();
        option.value = attached.map(Cow::Owned);
        if let Some(value) = self.args.words.get(self.next).filter(|_| takes_next) {
            option.value = Some(Cow::Borrowed(value));
            option.end += 1;
            // The value is also scanned as a word of its own if it may split, or if the option is doubtful.
            if value.spread() == Spread::One
                && !(option.doubtful && value.content() == Content::Anything)
            {
                self.next += 1;
            } else {
                self.after_unknown = true;
            }
        }
        self.args.options.push(option);
    }
}
