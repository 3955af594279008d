//! Statements to rules. A mistake anywhere fails the whole load: no rule is ever skipped.

pub(crate) mod cases;
mod grants;
mod rule;
mod sandbox;
mod scope;
mod subject;

use std::sync::{Arc, OnceLock};

use crate::decision::{Decision, Rule};
use crate::error::{Fault, LoadError};
use crate::exec::ExecRules;
use crate::grant::{Base, Denials, Grant, PathPattern, Places, SecretSource};
use crate::host::HostPattern;
use crate::programs::{Knowledge, Programs};
use crate::rules::{CommandRule, CommandRules, Head, ToolRule};
use crate::source::{File, Layer, Source, Sources};
use crate::syntax::{self, Kind, Setting, Statement, Token};
pub(crate) use scope::Scope;
pub(crate) use subject::Subject;
pub use subject::is_tool;

/// Everything that a policy's clones share.
#[derive(Debug)]
pub(crate) struct Compiled {
    pub places: Arc<Places>,
    pub layers: Vec<Source>,
    pub files: Vec<Arc<File>>,
    pub default: (Decision, Option<Rule>),
    pub sandboxes: Vec<Arc<Grant>>,
    pub builtin: [Arc<Grant>; 2],
    pub rules: Rules,
    pub denials: Arc<Denials>,
    pub knowledge: Arc<Knowledge>,
    /// The `program` blocks of trusted layers, each on one line.
    pub declarations: Vec<String>,
    pub digest: OnceLock<String>,
    /// The managed layer alone, compiled when it is first needed.
    pub managed: OnceLock<Option<Arc<Compiled>>>,
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub bash: CommandRules,
    pub unsandboxed: CommandRules,
    pub exec: Arc<CommandRules>,
    pub tools: Vec<ToolRule>,
    /// A `deny grant`.
    pub no_grants: Option<Head>,
    /// What `grant` statements give.
    pub standing: Standing,
    /// One of the managed layer's resource rules, which an escape would get round.
    pub managed_resource: Option<Rule>,
}

#[derive(Debug, Default)]
pub(crate) struct Standing {
    pub read: Vec<PathPattern>,
    pub write: Vec<PathPattern>,
    pub net: Vec<HostPattern>,
}

struct Compiler<'a> {
    places: Arc<Places>,
    /// See [`Source::usual_places`].
    usual_places: Option<&'a Places>,
    scope: Scope<'a>,
    sandboxes: Vec<Grant>,
    /// For each sandbox, the length of its chain of `from`.
    depths: Vec<usize>,
    rules: Rules,
    denials: Denials,
    exec: CommandRules,
    programs: Programs,
    /// See [`Knowledge::by_layer`]: for the layer being compiled, and for those before it.
    layer_programs: Programs,
    programs_by_layer: Vec<Programs>,
    declarations: Vec<String>,
}

pub(crate) fn compile(sources: &Sources) -> Result<Compiled, LoadError> {
    let layers = sources.gather()?;
    let places = Arc::new(sources.places.clone());
    let unbound = Arc::new(Denials::default());
    let builtin = |base| Grant::builtin(base, Arc::clone(&places), Arc::clone(&unbound));
    let mut usual_places = sources.layers.iter().flat_map(|it| &it.usual_places);
    let mut compiler = Compiler {
        places: Arc::clone(&places),
        usual_places: usual_places.next(),
        scope: Scope::default(),
        sandboxes: vec![builtin(Base::Readonly), builtin(Base::Workspace)],
        depths: vec![0, 0],
        rules: Rules::default(),
        denials: Denials::default(),
        exec: CommandRules::default(),
        programs: Programs::default(),
        layer_programs: Programs::default(),
        programs_by_layer: Vec::new(),
        declarations: Vec::new(),
    };
    compiler.denials.own = sources.own.clone();
    let statements = layers.iter().flatten().map(|file| file.statements.len());
    compiler.rules.bash.reserve(statements.sum());
    for files in &layers {
        compiler.layer(files)?;
    }
    let default = default(&layers, sources.default)?;
    Ok(compiler.finish(sources, layers.iter().flatten().cloned().collect(), default))
}

/// Compiles a preset's deferred rule.
fn deferred(file: &File, statement: usize) -> Option<CommandRule> {
    let Statement { span, line, .. } = file.statements.get(statement)?;
    let statement = syntax::parse(&file.text, span.clone(), *line).ok()?.pop()?;
    let Kind::Rule(syntax) = &statement.kind else {
        return None;
    };
    let scope = Scope::default();
    rule::RuleReader::new(file, &statement, syntax, &scope)
        .and_then(|reader| reader.command_rule(false))
        .ok()
}

impl<'a> Compiler<'a> {
    /// Names are declared first, so that the order of a layer's statements is irrelevant.
    fn layer(&mut self, files: &'a [Arc<File>]) -> Result<(), LoadError> {
        if let Some(file) = files.first() {
            self.scope.enter(file.layer);
        }
        self.scope.declare_lists(files)?;
        self.declare_sandboxes(files)?;
        let inherited = self.layer_programs.clone();
        for file in files {
            self.denials.own.frozen.extend(file.path.clone());
            for (index, statement) in file.statements.iter().enumerate() {
                match &statement.kind {
                    Kind::Rule(syntax) => self.rule(file, statement, syntax)?,
                    Kind::Deferred if file.layer != Layer::Untrusted => {
                        self.rules.bash.defer(file, index, deferred)
                    }
                    Kind::Program { names, facts } => self.program(file, names, facts)?,
                    Kind::Grant(setting) => self.standing(file, setting)?,
                    Kind::Test { cases, .. } => cases::check(file, cases)?,
                    Kind::Use(_)
                    | Kind::Default(_)
                    | Kind::Let(_)
                    | Kind::Sandbox(_)
                    | Kind::Deferred => {}
                }
            }
        }
        self.programs_by_layer.push(self.layer_programs.clone());
        // The layer after the workspace's is the user's, whose rules must not rely on the workspace's blocks.
        let path = files.first().and_then(|file| file.path.as_ref());
        if path.is_some_and(|path| path.ends_with(".toolgate/policy")) {
            self.layer_programs = inherited;
        }
        Ok(())
    }

    fn standing(&mut self, file: &'a File, setting: &'a Setting) -> Result<(), LoadError> {
        let path = |text: &str| PathPattern::parse(text, &self.places);
        // An untrusted `grant` is checked and then discarded.
        let standing = match file.layer {
            Layer::Untrusted => &mut Standing::default(),
            Layer::Managed | Layer::Trusted => &mut self.rules.standing,
        };
        for value in self.scope.expand(file, &setting.values)? {
            match &*file.read(&setting.key) {
                "read" => standing.read.push(value.parse(path)?),
                "write" => standing.write.push(value.parse(path)?),
                "net" => standing.net.push(value.parse(HostPattern::parse)?),
                _ => {
                    let fault = setting.key.fault("`grant` takes `read`, `write` or `net`");
                    return Err(file.error(fault.help("put anything else in a sandbox")));
                }
            }
        }
        Ok(())
    }

    fn program(
        &mut self,
        file: &'a File,
        names: &'a [Token],
        facts: &[Setting],
    ) -> Result<(), LoadError> {
        let written = |fact: &Setting| {
            let tokens = std::iter::once(&fact.key).chain(&fact.values);
            tokens.map(|it| file.read(it)).collect::<Vec<_>>().join(" ")
        };
        let body = facts.iter().map(written).collect::<Vec<_>>().join("; ");
        for name in self.scope.expand(file, names)? {
            let name = name.text();
            if file.layer != Layer::Untrusted {
                self.declarations
                    .push(format!("program {name} {{ {body} }}"));
            }
            let declare = |programs: &mut Programs| {
                let declared = programs.declare(&name, facts, &file.text);
                declared.map_err(|fault| file.error(fault))
            };
            match file.layer {
                // A block can loosen as well as tighten, so an untrusted one is checked and then discarded.
                Layer::Untrusted => declare(&mut Programs::default())?,
                Layer::Trusted | Layer::Managed => {
                    declare(&mut self.programs)?;
                    declare(&mut self.layer_programs)?;
                }
            }
        }
        Ok(())
    }

    fn finish(
        mut self,
        sources: &Sources,
        files: Vec<Arc<File>>,
        default: (Decision, Option<Rule>),
    ) -> Compiled {
        let passed = self.sandboxes.iter().flat_map(|it| {
            let secrets = it.secrets.iter().map(|secret| &secret.name);
            it.env.iter().chain(secrets).cloned()
        });
        self.programs.passed = passed.collect();
        let knows_less = |it: Programs| (it.blocks < self.programs.blocks).then_some(it);
        let knowledge = Arc::new(Knowledge {
            by_layer: self.programs_by_layer.into_iter().map(knows_less).collect(),
            all: self.programs,
        });
        if self.rules.no_grants.is_some() {
            self.rules.standing = Standing::default();
        }
        self.rules.exec = Arc::new(self.exec);
        if !self.rules.exec.is_empty() {
            let matcher = (Arc::clone(&self.rules.exec), Arc::clone(&knowledge));
            self.denials.exec = ExecRules(Some(Arc::new(matcher)));
        }
        let denials = Arc::new(self.denials);
        let builtin = [Base::Readonly, Base::Workspace]
            .map(|base| Arc::new(Grant::builtin(base, self.places.clone(), denials.clone())));
        let bind = |mut grant: Grant| {
            let is_denied = |name: &str| denials.of_variable(name).is_some();
            let secrets = &mut grant.secrets;
            secrets.retain(|it| it.source != SecretSource::Variable || !is_denied(&it.name));
            Arc::new(Grant {
                denials: Arc::clone(&denials),
                ..grant
            })
        };
        let declared = self.sandboxes.into_iter().skip(builtin.len()).map(bind);
        let sandboxes = builtin.iter().cloned().chain(declared).collect();
        Compiled {
            places: self.places,
            layers: sources.layers.clone(),
            files,
            default,
            sandboxes,
            builtin,
            rules: self.rules,
            denials,
            knowledge,
            declarations: self.declarations,
            digest: OnceLock::new(),
            managed: OnceLock::new(),
        }
    }
}

/// The nearest default, unless it would loosen a managed one. An untrusted one can only tighten.
fn default(
    layers: &[Vec<Arc<File>>],
    nearest: Option<Decision>,
) -> Result<(Decision, Option<Rule>), LoadError> {
    let mut current = (Decision::Ask, None);
    let mut managed = (Decision::Allow, None);
    for files in layers {
        let defaults: Result<Vec<_>, _> = files.iter().map(|file| own_default(file)).collect();
        let mut defaults = defaults?.into_iter();
        // A layer's own default overrides those of its includes, of which the strictest counts.
        let own = defaults.next().flatten();
        let Some(found) = own.or_else(|| defaults.flatten().max_by_key(|(decision, _)| *decision))
        else {
            continue;
        };
        match files.first().map(|file| file.layer) {
            Some(Layer::Untrusted) if found.0 <= current.0 => continue,
            Some(Layer::Managed) if found.0 > managed.0 => managed = found.clone(),
            _ => {}
        }
        current = found;
    }
    let current = nearest.map_or(current, |decision| (decision, None));
    let is_looser = current.0 < managed.0;
    Ok(if is_looser { managed } else { current })
}

fn own_default(file: &File) -> Result<Option<(Decision, Option<Rule>)>, LoadError> {
    let mut found: Option<(Decision, &Statement)> = None;
    for statement in &file.statements {
        let Kind::Default(decision) = statement.kind else {
            continue;
        };
        if let Some((first, earlier)) = found.filter(|(first, _)| *first != decision) {
            let message = format!("the default is already `{first}`, on line {}", earlier.line);
            let fault = Fault::new(message, statement.span.clone());
            return Err(file.error(fault.help("keep one of the two")));
        }
        found = Some((decision, statement));
    }
    Ok(found.map(|(decision, statement)| (decision, Some(file.rule(statement)))))
}
