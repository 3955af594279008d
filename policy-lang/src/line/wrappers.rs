//! Programs that start other programs: `timeout`, `xargs`, `find -exec`, `bash -c`, `uv run`.

use super::{Command, Context, Parent, Reader, Role, Stdin};
use crate::grant::name_matches;
use crate::programs::{Args, Opt, Program, Start, WrapperKind};
use crate::shell::{Assignment, Content, Span, Spread, Word, may_be_stream};

impl Context<'_> {
    /// The context of the command that the wrapper's argument `argument` names.
    pub(super) fn at(&self, argument: usize) -> Self {
        Self {
            parent: self.parent.map(|parent| Parent { argument, ..parent }),
            ..self.clone()
        }
    }
}

impl Reader<'_> {
    /// Lists what a command starts, and gives its role if it is a wrapper.
    pub(super) fn wrapper(&mut self, command: &Command, context: &Context<'_>) -> Option<Role> {
        let name = command.name()?;
        let known = self.programs.get(name);
        self.alias(name, known, command, context);
        if !known.starts_others() && !known.has_subcommands {
            return None;
        }
        let args = Args::read(name, command.arguments(), self.programs);
        // Only the shell's own `eval`, `command` and `builtin` can change its directory.
        let directory =
            (!matches!(name, "eval" | "command" | "builtin")).then(|| self.directory.clone());
        self.exec_options(&args, command, context);
        let end = self.start(&args, command, context);
        self.line_options(&args, end.unwrap_or(usize::MAX), context);
        if let Some(directory) = directory {
            self.directory = directory;
        }
        if evaluates(&args, end.unwrap_or(usize::MAX)) {
            let what = "a command that defines or runs other commands";
            self.doubt(what, &command.span, context);
        }
        let end = end?;
        let is_harmless = |option: &Opt<'_>| {
            option.is_count()
                || option.is_harmless_to(args.program)
                || option.is_harmless_to(args.base)
        };
        let is_plain = command.system_name().is_some()
            && args.options_before(end).all(is_harmless)
            && command
                .assignments
                .iter()
                .all(|set| self.programs.is_harmless(Some(name), set) || is_inherited(&args));
        Some(match args.program.wrapper {
            WrapperKind::Transparent if is_plain => Role::Passive,
            WrapperKind::Transparent => Role::Program,
            WrapperKind::Runner if is_plain => Role::Runner,
            WrapperKind::Runner | WrapperKind::Opaque => Role::Opaque,
        })
    }

    /// Lists the command under another name that a deny rule may use: `git-push` is `git push`,
    /// `python -m pip` is `pip`, and `node deploy.js` is `deploy.js`.
    fn alias(&mut self, name: &str, known: &Program, command: &Command, context: &Context<'_>) {
        let arguments = command.arguments();
        let runs_files = known.runs_files();
        let words = match (name.split_once('-'), arguments) {
            (Some((program, subcommand)), _) if self.programs.get(program).dispatches => {
                let names = [program, subcommand].map(|name| Word::new(name, command.span()));
                [&names, arguments].concat()
            }
            (_, [option, rest @ ..]) if runs_files && option.text == "-m" => rest.to_vec(),
            (_, [file, ..]) if runs_files && file.content() == Content::Operand => {
                arguments.to_vec()
            }
            _ => return,
        };
        if words.first().and_then(Word::literal).is_some() {
            self.add(words, command.span(), Role::Script, context.parent);
        }
    }

    /// Lists a wrapper's main command or script. Returns the index at which its own arguments end.
    fn start(
        &mut self,
        args: &Args<'_>,
        command: &Command,
        context: &Context<'_>,
    ) -> Option<usize> {
        let start = args.program.start?;
        let mut context = context.clone();
        let mut operands = args.own_operands().iter().map(|operand| operand.index);
        let mut first = match start {
            Start::After(skipped) => operands.nth(skipped),
            Start::Separator => args.separator.map(|at| at + 1),
            Start::Joined | Start::Shell { .. } => operands.next(),
        };
        while args.program.assigns
            && let Some(index) = first
            && let Some(word) = args.words.get(index)
            && (word.prefix().contains('=') || word.text == "-")
        {
            let name = word.prefix().split('=').next().unwrap_or_default();
            let assignment = Assignment::new(name, word.after(name.len() + 1));
            self.assign(assignment, &mut context);
            first = Some(index + 1);
        }
        let first = first.filter(|&first| first < args.words.len());
        let end = first.unwrap_or(usize::MAX);
        let own: Vec<_> = args.options_before(end).collect();
        if own.iter().any(|it| it.is_among(&args.program.inert)) {
            return None;
        }
        if may_start_elsewhere(args, &own, start, end) {
            self.doubt("a wrapper with an unknown option", &command.span, &context);
        }
        match start {
            Start::Shell { is_bash } => {
                return self.shell(args, &own, first, is_bash, command, &context);
            }
            Start::Joined => self.joined(args, first?, command.name() == Some("eval"), &context),
            Start::After(_) | Start::Separator => {
                let words = completed(args, &own, args.words.get(first?..)?);
                if args.program.appends {
                    context.input = Stdin::Unknown;
                }
                self.wrapped(words, &context.at(first?));
            }
        }
        first
    }

    fn wrapped(&mut self, words: Vec<Word>, context: &Context<'_>) {
        let cost = words.iter().map(|word| word.text.len() + 16).sum();
        if let Some(span) = span_of(&words)
            && self.spend(cost, &span, context)
        {
            self.command(Command::new(words, span), context.clone());
        }
    }

    /// Reads the arguments from `first` on as one line, as `eval` and `watch` do.
    fn joined(&mut self, args: &Args<'_>, first: usize, is_bash: bool, context: &Context<'_>) {
        let words = args.words.get(first..).unwrap_or_default();
        let Some(span) = span_of(words) else { return };
        let text = match words.iter().map(Word::literal).collect::<Option<Vec<_>>>() {
            Some(texts) => Word::new(texts.join(" "), span),
            None => Word::unknown(Spread::One, Content::Anything, span),
        };
        self.nested(&text, is_bash, &context.at(args.words.len() - 1));
    }

    /// A shell reads its first operand if it has `-c`, or else the file that it names, or else its input.
    fn shell(
        &mut self,
        args: &Args<'_>,
        own: &[&Opt<'_>],
        first: Option<usize>,
        is_bash: bool,
        command: &Command,
        context: &Context<'_>,
    ) -> Option<usize> {
        let has = |name| own.iter().any(|option| option.is(name));
        let operand = first.and_then(|first| args.words.get(first));
        // `-k` turns arguments into assignments, and `-o` reads its value from the next word even in a bundle.
        const USUAL: [&str; 4] = ["pipefail", "errexit", "nounset", "xtrace"];
        const UNUSUAL: &str = "a shell with unusual options";
        let mut modes = own.iter().filter_map(|option| option.value.as_deref());
        if !modes.all(|mode| mode.literal().is_some_and(|it| USUAL.contains(&it)))
            || operand.is_some_and(|word| word.text.starts_with('+') || word.text == "-")
        {
            self.doubt(UNUSUAL, &command.span, context);
        }
        match (first, operand) {
            (Some(first), Some(text)) if has("-c") => {
                self.nested(text, is_bash, &context.at(first));
                Some(first)
            }
            (Some(first), Some(file)) if !has("-s") => {
                if file.may_be_option() && first + 1 < args.words.len() && file.suffix().is_empty()
                {
                    self.doubt(UNUSUAL, &command.span, context);
                }
                self.script_file(args.words, first, is_bash, context);
                None
            }
            _ => {
                self.input(is_bash, command.span(), context);
                matches!(context.input, Stdin::Text(_)).then_some(usize::MAX)
            }
        }
    }

    /// Lists a script as a command that only deny and ask rules look at. Its text is not read.
    pub(super) fn script_file(
        &mut self,
        words: &[Word],
        file: usize,
        is_bash: bool,
        context: &Context<'_>,
    ) {
        let Some(words @ [name, ..]) = words.get(file..) else {
            return;
        };
        if matches!(name.literal(), Some("/dev/stdin" | "/dev/fd/0")) {
            return self.input(is_bash, name.span.clone(), context);
        }
        if may_be_stream(name) {
            return self.doubt("a shell that reads computed text", &name.span, context);
        }
        let span = span_of(words).unwrap_or_default();
        self.reads_script = true;
        if name.literal().is_some() || name.suffix().contains('/') {
            self.add(words.to_vec(), span, Role::Script, context.parent);
        }
    }

    fn input(&mut self, is_bash: bool, span: Span, context: &Context<'_>) {
        match context.input {
            Stdin::Text(text) => {
                self.nested(text, is_bash, context);
                // The script is also its commands' input: one that reads it changes what the shell runs next.
                if text.literal().is_some_and(|it| it.trim().contains('\n')) {
                    let what = "a script that its own commands can read from";
                    self.doubt(what, &span, context);
                }
            }
            Stdin::File => {}
            Stdin::Unknown => self.doubt("a shell that reads its input", &span, context),
        }
    }

    /// Reads the options whose value is a line, as in `su -c LINE`.
    fn line_options(&mut self, args: &Args<'_>, end: usize, context: &Context<'_>) {
        for option in args.options_before(end) {
            if option.may_be_among(&args.program.lines)
                && let Some(text) = option.value.as_deref().or(args.words.get(option.index + 1))
            {
                self.nested(text, false, context);
            }
        }
    }

    /// Reads each `-exec COMMAND ;`, nested ones too, since an unknown word may end the outer one early.
    fn exec_options(&mut self, args: &Args<'_>, command: &Command, context: &Context<'_>) {
        if args.program.execs.is_empty() {
            return;
        }
        let is_exec = |word: &Word| args.program.execs.contains(&word.text);
        let is_bundled = |option: &Opt<'_>| {
            option.may_be_among(&args.program.execs)
                && !args.words.get(option.index).is_some_and(is_exec)
        };
        let what = "arguments that may start a command";
        if args.options.iter().any(is_bundled) {
            self.doubt(what, &command.span, context);
        }
        let mut covered = 0;
        for (index, word) in args.words.iter().enumerate() {
            let rest = args.words.get(index + 1..).unwrap_or_default();
            if is_exec(word) && self.spend(rest.len(), &word.span, context) {
                let length = exec_length(rest);
                let spread = match rest.get(length).map(Word::text) {
                    Some(";") => Spread::One,
                    _ => Spread::Glob,
                };
                let filled = |word: &Word| word.replacing("{}", spread, Content::Operand);
                let mut words: Vec<_> = rest.iter().take(length).map(filled).collect();
                if args.program.appends {
                    let end = command.span.end;
                    words.push(Word::unknown(Spread::Glob, Content::Operand, end..end));
                }
                let mut inner = context.at(index + 1);
                inner.input = Stdin::Unknown;
                self.wrapped(words, &inner);
                covered = covered.max(index + length + 2);
            } else if (word.spread() == Spread::Many && word.may_be_option())
                || (index >= covered && word.text == ";" && !args.unknown.is_empty())
            {
                return self.doubt(what, &command.span, context);
            }
        }
    }
}

/// Whether the wrapped command may start at another argument than `end`, because one of the
/// wrapper's `own` options is unknown or a word may expand to several.
fn may_start_elsewhere(args: &Args<'_>, own: &[&Opt<'_>], start: Start, end: usize) -> bool {
    let mut own_words = args.words.iter().enumerate().take(end);
    let is_vague = |(index, word): (usize, &Word)| {
        word.spread() != Spread::One || args.unknown.contains(&index)
    };
    // `"$x/y"` has a known last name, but may still be an option or an assignment.
    let is_no_program =
        |word: &Word| word.may_be_option() || (word.literal().is_none() && word.text.contains('='));
    let starts_vaguely =
        matches!(start, Start::After(_)) && args.words.get(end).is_some_and(is_no_program);
    let has_unknown_option =
        start != Start::Separator && !own.iter().all(|option| option.is_known());
    has_unknown_option || starts_vaguely || own_words.any(is_vague)
}

/// Whether a wrapper only passes its assignments on, so that they are judged with the wrapped command.
fn is_inherited(args: &Args<'_>) -> bool {
    matches!(args.program.start, Some(Start::After(_)))
        && args.program.wrapper == WrapperKind::Transparent
}

fn span_of(words: &[Word]) -> Option<Span> {
    Some(words.first()?.span.start..words.last()?.span.end)
}

/// How many words come before the `;` or the `+` that ends an `-exec`.
fn exec_length(words: &[Word]) -> usize {
    let ends = |[last, end]: &[Word; 2]| end.text == ";" || (end.text == "+" && last.text == "{}");
    let last = words.array_windows().position(ends);
    last.map_or(words.len(), |last| last + 1)
}

/// The wrapped command, with what the wrapper adds to it or replaces in it.
fn completed(args: &Args<'_>, own: &[&Opt<'_>], words: &[Word]) -> Vec<Word> {
    let mut words = words.to_vec();
    let mut replaces = false;
    for option in own.iter().filter(|it| it.is_among(&args.program.replaces)) {
        // An unknown placeholder may occur anywhere, so it is treated as the empty string.
        let value = option.value.as_deref();
        let mark = value.map_or("{}", |mark| mark.literal().unwrap_or_default());
        for word in &mut words {
            *word = word.replacing(mark, Spread::One, Content::Anything);
        }
        replaces = own.last().is_some_and(|last| last.index == option.index);
    }
    if args.program.appends && !replaces {
        let end = words.last().map_or(0, |last| last.span.end);
        words.push(Word::unknown(Spread::Many, Content::Anything, end..end));
    }
    words
}

/// Whether one of the program's `evaluates` options may come before `end`. An entry such as
/// `-c=alias.*` also requires a matching value.
fn evaluates(args: &Args<'_>, end: usize) -> bool {
    let is_it = |option: &Opt<'_>, entry: &str| {
        let (name, pattern) = entry.split_once('=').unwrap_or((entry, "*"));
        let may_match = |value: &Word| {
            let is_settled = value.literal().is_some() || value.prefix().contains('=');
            !is_settled || name_matches(pattern, &value.prefix().to_lowercase())
        };
        option.may_be(name) && option.value.as_deref().is_none_or(may_match)
    };
    let holds = |program: &Program, end: usize| match program.evaluates.as_deref() {
        None => false,
        Some([]) => !args.words.is_empty(),
        Some(entries) => {
            let mut own = args.options_before(end);
            own.any(|option| entries.iter().any(|entry| is_it(option, entry)))
                || (!program.dispatches && args.unknown.iter().any(|&index| index < end))
        }
    };
    let subcommand = args.operands.first().filter(|_| args.base.dispatches);
    holds(args.base, subcommand.map_or(end, |operand| operand.index))
        || (args.depth > 0 && holds(args.program, end))
}
