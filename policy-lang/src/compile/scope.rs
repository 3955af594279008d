//! The names that a layer can use: its own, and those of farther layers.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Fault, LoadError};
use crate::grant::PatternError;
use crate::rules::{READONLY, WORKSPACE};
use crate::source::{File, Layer, statements};
use crate::syntax::{CLAUSES, Kind, Token};

/// How deep lists may name other lists.
const MAX_DEPTH: usize = 16;
/// How many values lists may stand for, over the whole policy.
const MAX_VALUES: usize = 200_000;

type Lists<'a> = FxHashMap<Cow<'a, str>, (&'a File, &'a [Token])>;
type Sandboxes<'a> = FxHashMap<Cow<'a, str>, usize>;

#[derive(Default)]
pub(crate) struct Scope<'a> {
    lists: Lists<'a>,
    pub(super) sandboxes: Sandboxes<'a>,
    /// While untrusted layers are compiled, the definitions that came before them.
    trusted: Option<(Lists<'a>, Sandboxes<'a>)>,
    expanded: Cell<usize>,
}

/// A string, and where it was written.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    file: &'a File,
    token: &'a Token,
}

impl<'a> Value<'a> {
    pub fn text(self) -> Cow<'a, str> {
        self.file.read(self.token)
    }

    pub fn parse<T>(
        self,
        parse: impl FnOnce(&str) -> Result<T, PatternError>,
    ) -> Result<T, LoadError> {
        let locate = |error| Fault::in_pattern(error, self.token.span.clone());
        parse(&self.text()).map_err(|error| self.file.error(locate(error)))
    }
}

impl<'a> Scope<'a> {
    /// Starts a layer. A trusted layer gets back any names that an untrusted one redefined, or a
    /// repository could change what the user's allows cover.
    pub(super) fn enter(&mut self, layer: Layer) {
        if layer == Layer::Untrusted {
            self.trusted
                .get_or_insert_with(|| (self.lists.clone(), self.sandboxes.clone()));
        } else if let Some((lists, sandboxes)) = self.trusted.take() {
            self.lists.extend(lists);
            self.sandboxes.extend(sandboxes);
        }
    }

    pub(super) fn declare_lists(&mut self, files: &'a [Arc<File>]) -> Result<(), LoadError> {
        let mut declared = FxHashSet::default();
        let lists = || {
            statements(files).filter_map(|(file, statement)| match &statement.kind {
                Kind::Let(list) => Some((file, list)),
                _ => None,
            })
        };
        for (file, list) in lists() {
            let name = file.read(&list.key);
            let problem = match () {
                () if CLAUSES.contains(&&*name) => Some("is a keyword"),
                () if list.values.is_empty() => {
                    Some("is empty, and a rule with no patterns would match everything")
                }
                () => (!declared.insert(name.clone())).then_some("is already defined"),
            };
            if let Some(problem) = problem {
                return Err(file.error(list.key.fault(format!("`{name}` {problem}"))));
            }
            self.lists.insert(name, (file, &list.values));
        }
        lists().try_for_each(|(file, list)| self.expand(file, &list.values).map(drop))
    }

    /// The strings that these strings and names stand for.
    pub fn expand(&self, file: &'a File, tokens: &'a [Token]) -> Result<Vec<Value<'a>>, LoadError> {
        let mut values = Vec::with_capacity(tokens.len());
        self.expand_into(file, tokens, 0, &mut values)?;
        Ok(values)
    }

    /// Expands `tokens`, and parses each string as a pattern.
    pub fn parse<T>(
        &self,
        file: &'a File,
        tokens: &'a [Token],
        parse: impl Fn(&str) -> Result<T, PatternError>,
    ) -> Result<Vec<T>, LoadError> {
        let values = self.expand(file, tokens)?;
        values.into_iter().map(|it| it.parse(&parse)).collect()
    }

    fn expand_into(
        &self,
        file: &'a File,
        tokens: &'a [Token],
        depth: usize,
        values: &mut Vec<Value<'a>>,
    ) -> Result<(), LoadError> {
        for token in tokens {
            if token.is_string {
                values.push(Value { file, token });
                continue;
            }
            let name = file.read(token);
            let Some(&(origin, list)) = self.lists.get(&*name) else {
                return Err(file.error(self.unknown_list(token, &name)));
            };
            if depth == 0 && origin.layer == Layer::Untrusted && file.layer != Layer::Untrusted {
                let fault = token.fault(format!("`{name}` is from a policy that is not trusted"));
                return Err(file.error(fault.help("run `toolgate trust`, or define the list here")));
            }
            self.expanded.set(self.expanded.get() + list.len());
            let fail = |message: String| Err(file.error(token.fault(message)));
            if depth >= MAX_DEPTH {
                return fail(format!(
                    "`{name}` names itself, or lists nest more than {MAX_DEPTH} deep"
                ));
            } else if self.expanded.get() > MAX_VALUES {
                return fail(format!(
                    "lists stand for more than {MAX_VALUES} values in all"
                ));
            }
            self.expand_into(origin, list, depth + 1, values)?;
        }
        Ok(())
    }

    fn unknown_list(&self, token: &Token, name: &str) -> Fault {
        let fault = token.fault(format!("there is no list named `{name}`"));
        let lists = self.lists.keys().map(|name| &**name);
        match crate::error::nearest(name, lists.chain(CLAUSES.iter().copied())) {
            Some(word) => fault.help(format!("did you mean `{word}`?")),
            None => fault.help(format!("a pattern goes in quotes, \"{name}\"; a list is defined with `let {name} = [\"…\"]`")),
        }
    }

    pub(super) fn sandbox(&self, file: &File, token: &Token) -> Result<usize, LoadError> {
        let name = file.read(token);
        let found = builtin(&name).or_else(|| self.sandboxes.get(&*name).copied());
        found.ok_or_else(|| {
            let declared = self.sandboxes.keys().map(|name| &**name);
            let fault = token.fault(format!("there is no sandbox named `{name}`"));
            file.error(fault.suggest(&name, declared.chain(["readonly", "workspace"])))
        })
    }
}

pub(super) fn builtin(name: &str) -> Option<usize> {
    match name {
        "readonly" => Some(READONLY),
        "workspace" => Some(WORKSPACE),
        _ => None,
    }
}
