//! Every command that a Bash line may run, found through wrappers and nested shells.

mod builtins;
mod variables;
mod wrappers;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(crate) use self::builtins::may_be_passive;
use crate::grant::{Access, Places, resolve, within};
use crate::programs::Programs;
use crate::shell::{
    self, Assignment, Doubt, Input, Item, Origin, Script, Span, Spread, Word, last_name,
};

/// How many wrappers and shells may stand around a command.
const MAX_WRAPPERS: usize = 16;
/// How many bytes may be read again on behalf of wrappers and nested shells.
const REREAD_BUDGET: usize = 4 << 20;
/// A program in one of these directories counts as its bare name: `/usr/bin/git` is `git`.
const SYSTEM_DIRECTORIES: [&str; 5] = [
    "/usr/bin/",
    "/bin/",
    "/usr/local/bin/",
    "/usr/sbin/",
    "/sbin/",
];

/// A Bash line, read.
#[derive(Debug, Default)]
pub struct Line {
    /// A wrapped command comes after its wrapper.
    pub(crate) commands: Vec<Command>,
    pub(crate) redirects: Vec<Redirect>,
    /// Whether it sets any variable.
    pub(crate) assigns: bool,
}

/// One command of a line.
#[derive(Debug, Default)]
pub struct Command {
    pub(crate) words: Vec<Word>,
    /// The command's own assignments, and those of the wrappers around it.
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) span: Span,
    pub(crate) role: Role,
    pub(crate) parent: Option<Parent>,
    /// Whether its only input is a pipe, and it opens no file by redirection.
    pub(crate) is_piped: bool,
    /// Whether its program is a relative path, and the directory is not known to be in the workspace.
    pub(crate) may_be_outside: bool,
}

/// What a command needs in order to be allowed.
#[derive(Debug, Default)]
pub(crate) enum Role {
    /// Needs a rule, which does not cover the commands that it starts.
    #[default]
    Program,
    /// Needs no rule: it only starts commands that are judged themselves, or does nothing at all.
    Passive,
    /// Needs a rule, which also covers the commands that it starts.
    Opaque,
    /// A wrapper that may write, such as `uv run`. Needs a rule as `Opaque` does, unless the command
    /// that it starts is allowed in a sandbox that can write.
    Runner,
    /// Needs no rule: a script, or another spelling of the preceding command, listed only for denies and asks.
    Script,
    /// Not a command: an assignment to a variable that changes what programs do.
    Setting(String),
    /// Not a command: text that was not understood, and so may run anything.
    Doubt(Doubt),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parent {
    /// The wrapper's place among the line's commands.
    pub command: usize,
    /// Which of the wrapper's arguments names this command.
    pub argument: usize,
}

#[derive(Debug)]
pub(crate) struct Redirect {
    /// Absolute, if the target is literal.
    pub path: Option<PathBuf>,
    /// False if `path` was resolved against a working directory that is only a guess.
    pub is_certain: bool,
    pub access: Access,
    pub target: Word,
}

impl Line {
    /// Reads a line with the built-in knowledge of programs, and no particular directory.
    ///
    /// ```
    /// let line = toolgate_policy::Line::parse("timeout 9 make all | tail -n \"$N\"");
    /// let names: Vec<_> = line.commands().filter_map(|command| command.name()).collect();
    /// assert_eq!(names, ["timeout", "make", "tail"]);
    /// assert!(line.is_understood());
    /// ```
    pub fn parse(text: &str) -> Self {
        let places = Places {
            workspace: "/".into(),
            home: "/".into(),
        };
        Self::read(text, Path::new("/"), &places, &Programs::default())
    }

    pub(crate) fn read(text: &str, cwd: &Path, places: &Places, programs: &Programs) -> Self {
        let mut reader = Reader {
            line: Self::default(),
            places,
            programs,
            directory: Directory {
                is_certain: true,
                ..Directory::default()
            },
            cwd,
            budget: REREAD_BUDGET,
            non_numeric: Vec::new(),
            never_option: FxHashMap::default(),
            reads_script: false,
            evaluated: Vec::new(),
        };
        if text.len() > shell::MAX_LENGTH {
            reader.add_doubt(
                Doubt::limit("a line longer than 1 MiB", 0..text.len()),
                None,
            );
        } else {
            reader.script(shell::parse(text, Origin::At(0)), &Context::default());
        }
        reader.finish(text)
    }

    /// Its commands, wrappers included, in the order in which they are found.
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.commands
            .iter()
            .filter(|command| !command.words.is_empty())
    }

    /// Whether [`Self::commands`] lists all that the shell may run. Those programs may still start others.
    pub fn is_understood(&self) -> bool {
        self.commands
            .iter()
            .all(|command| command.doubt().is_none())
    }

    /// Whether it opens a file by redirection.
    pub fn opens_files(&self) -> bool {
        !self.redirects.is_empty()
    }

    /// The files that it opens by redirection.
    pub fn redirections(&self) -> impl Iterator<Item = &Word> {
        self.redirects.iter().map(|redirect| &redirect.target)
    }

    /// Whether it may leave its shell in another directory. True for a line that is not understood.
    pub fn may_change_directory(&self) -> bool {
        let moves = |name| matches!(name, "cd" | "pushd" | "popd" | "source" | ".");
        !self.is_understood()
            || self
                .commands()
                .any(|command| command.name().is_none_or(moves))
    }
}

impl Command {
    pub(crate) fn new(words: Vec<Word>, span: Span) -> Self {
        Self {
            words,
            span,
            ..Self::default()
        }
    }

    /// The program and its arguments.
    pub fn words(&self) -> &[Word] {
        &self.words
    }

    /// The words after the program.
    pub fn arguments(&self) -> &[Word] {
        self.words.get(1..).unwrap_or_default()
    }

    /// The program's name without its directory, if that much is known.
    pub fn name(&self) -> Option<&str> {
        let program = self.words.first()?;
        let is_known = program.literal().is_some()
            || (program.spread() == Spread::One && program.suffix().contains('/'));
        is_known.then(|| last_name(program.suffix()))
    }

    /// Where it stands in the line, in bytes.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Whether it needs no rule, as `timeout` does not: it only starts commands that are listed too.
    pub fn is_transparent(&self) -> bool {
        matches!(self.role, Role::Passive | Role::Script)
    }

    /// The program's name, if it is the system's program of that name.
    pub(crate) fn system_name(&self) -> Option<&str> {
        let written = self.words.first()?.literal()?;
        let name = SYSTEM_DIRECTORIES
            .iter()
            .find_map(|directory| written.strip_prefix(directory));
        Some(name.unwrap_or(written)).filter(|name| !name.contains('/'))
    }

    pub(crate) fn doubt(&self) -> Option<&Doubt> {
        match &self.role {
            Role::Doubt(doubt) => Some(doubt),
            _ => None,
        }
    }
}

/// The directory that commands run in, as far as it can be followed.
#[derive(Clone, Default)]
struct Directory {
    moved_to: Option<Rc<Path>>,
    is_certain: bool,
    /// Where `cd -` leads, if that is known.
    previous: Option<Rc<Path>>,
    /// Where `popd` leads. Only the top of the stack is tracked.
    pushed: Option<Rc<Path>>,
}

/// What a command inherits from the wrappers around it.
#[derive(Clone, Default)]
struct Context<'a> {
    parent: Option<Parent>,
    assignments: Vec<Assignment>,
    depth: usize,
    input: Stdin<'a>,
}

#[derive(Clone, Copy, Default)]
enum Stdin<'a> {
    #[default]
    Unknown,
    File,
    Text(&'a Word),
}

struct Reader<'a> {
    line: Line,
    places: &'a Places,
    programs: &'a Programs,
    cwd: &'a Path,
    directory: Directory,
    budget: usize,
    /// Variables that the line sets to something other than a number.
    non_numeric: Vec<String>,
    /// Each variable that the line sets, and whether none of its values can start with a dash.
    never_option: FxHashMap<String, bool>,
    /// Whether the line runs a script file, which is not read and may set any variable.
    reads_script: bool,
    /// Variables whose values Bash evaluates, as in arithmetic.
    evaluated: Vec<(String, Span)>,
}

impl Reader<'_> {
    fn script(&mut self, script: Script, outer: &Context<'_>) {
        let mut saved = Vec::new();
        let mut functions: Vec<String> = Vec::new();
        // A call of a function needs no rule, but after `unset -f` the same name runs a program.
        let may_unset = script.items.iter().any(
            |item| matches!(item, Item::Command(simple) if builtins::may_unset(&simple.words)),
        );
        for item in script.items {
            match item {
                Item::Command(simple) => {
                    let input = match simple.input {
                        Input::File => Stdin::File,
                        Input::Text(index) => {
                            script.texts.get(index).map_or(Stdin::Unknown, Stdin::Text)
                        }
                        Input::Unknown | Input::Pipe => Stdin::Unknown,
                    };
                    let mut context = Context {
                        input,
                        ..outer.clone()
                    };
                    for assignment in simple.assignments {
                        self.assign(assignment, &mut context);
                    }
                    let name = simple.words.first().and_then(Word::literal);
                    let is_call = functions.iter().any(|function| name == Some(function));
                    let is_passive =
                        (is_call || simple.is_string_literal) && context.assignments.is_empty();
                    let mut command = Command::new(simple.words, simple.span);
                    command.is_piped = simple.input == Input::Pipe && !simple.opens_files;
                    if is_passive {
                        command.role = Role::Passive;
                    }
                    self.command(command, context);
                }
                Item::Function(function) if shell::PREDICTED.contains(&function.name.as_str()) => {
                    let what = "a function in place of a standard program";
                    self.doubt(what, &function.span, outer);
                }
                Item::Function(function)
                    if function.certain && !may_unset && functions.len() < 256 =>
                {
                    functions.push(function.name)
                }
                Item::Function(_) => {}
                Item::Redirect(target, access) => self.redirect(target, access),
                Item::Set(assignment) => self.set(assignment, outer),
                Item::Evaluate(name, span) => self.evaluated.push((name, span)),
                Item::Enter => saved.push(self.directory.clone()),
                Item::Leave => {
                    self.directory = saved.pop().unwrap_or_else(|| self.directory.clone())
                }
                Item::Doubt(doubt) => self.add_doubt(doubt, outer.parent),
            }
        }
    }

    /// Lists a command, and then what it starts.
    fn command(&mut self, mut command: Command, mut context: Context<'_>) {
        let assignments = context.assignments.iter();
        let cost = assignments.map(|set| set.value.text.len() + 64).sum();
        if !self.spend(cost, &command.span, &context) {
            return;
        }
        let is_relative =
            |word: &Word| word.text.contains('/') && !word.text.starts_with('/') && !word.in_home;
        command.may_be_outside = command.words.first().is_some_and(is_relative)
            && !(self.directory.is_certain
                && within(&resolve(self.here()), &self.places.workspace));
        command.parent = context.parent;
        command.assignments.clone_from(&context.assignments);
        // Reserve the command's place, since a wrapper must precede the commands that it starts.
        let index = self.line.commands.len();
        self.line.commands.push(Command::default());
        context.parent = Some(Parent {
            command: index,
            argument: usize::MAX,
        });
        context.depth += 1;
        let role = self
            .builtin(&command, &context)
            .or_else(|| self.wrapper(&command, &context));
        command.role = role.unwrap_or(command.role);
        if let Some(place) = self.line.commands.get_mut(index) {
            *place = command;
        }
    }

    /// Reads a word that a shell will run as a line, as with `sh -c`.
    fn nested(&mut self, text: &Word, is_bash: bool, context: &Context<'_>) {
        let Some(literal) = text.literal() else {
            return self.doubt("a shell that reads computed text", &text.span, context);
        };
        if !self.spend(literal.len(), &text.span, context) {
            return;
        }
        // If unquoting removed only the outer quotes, spans in the text still map to the line.
        let origin = match text.span.len().checked_sub(literal.len()) {
            Some(2) => Origin::At(text.span.start + 1),
            _ => Origin::Within(text.span.clone()),
        };
        let script = shell::parse(literal, origin);
        if script.needs_bash && !is_bash {
            self.doubt("Bash syntax given to another shell", &text.span, context);
        }
        self.script(script, context);
    }

    /// Charges `bytes` to the budget. Past that or the depth limit, records a doubt and returns false.
    fn spend(&mut self, bytes: usize, span: &Span, context: &Context<'_>) -> bool {
        let what = match self.budget.checked_sub(bytes) {
            _ if context.depth > MAX_WRAPPERS => "more than 16 wrappers around a command",
            None => "more than 4 MiB of wrapped commands",
            Some(left) => {
                self.budget = left;
                return true;
            }
        };
        self.add_doubt(Doubt::limit(what, span.clone()), None);
        false
    }

    /// Notes that the text at `span` may run any command.
    fn doubt(&mut self, what: &'static str, span: &Span, context: &Context<'_>) {
        self.add_doubt(Doubt::new(what, span.clone()), context.parent);
    }

    fn add_doubt(&mut self, doubt: Doubt, parent: Option<Parent>) {
        self.add(Vec::new(), doubt.span.clone(), Role::Doubt(doubt), parent);
    }

    /// Lists something that rules must see, without looking for what it starts.
    fn add(&mut self, words: Vec<Word>, span: Span, role: Role, parent: Option<Parent>) {
        let mut command = Command::new(words, span);
        (command.role, command.parent) = (role, parent);
        self.line.commands.push(command);
    }

    fn here(&self) -> &Path {
        self.directory.moved_to.as_deref().unwrap_or(self.cwd)
    }

    /// The path that a literal word names, and whether it is certain: a relative path after an unknown `cd` is not.
    fn locate(&self, word: &Word) -> Option<(PathBuf, bool)> {
        let text = word.literal()?;
        let is_certain = self.directory.is_certain || text.starts_with('/');
        Some(match text.strip_prefix('~').filter(|_| word.in_home) {
            Some(rest) => (self.places.home.join(rest.trim_start_matches('/')), true),
            None => (self.here().join(text), is_certain),
        })
    }

    fn redirect(&mut self, target: Word, access: Access) {
        let (path, is_certain) = self.locate(&target).unzip();
        let is_certain = is_certain.unwrap_or(false);
        self.line.redirects.push(Redirect {
            path,
            is_certain,
            access,
            target,
        });
    }

    fn finish(mut self, text: &str) -> Line {
        self.apply_variables(text);
        // A line that starts nothing still needs a rule, or else gets the default.
        if self.line.commands.iter().all(Command::is_transparent) {
            self.add(Vec::new(), 0..text.len(), Role::Program, None);
        }
        self.line
    }
}
