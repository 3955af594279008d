//! Policy texts, and the files and presets that they bring in.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::decision::{Decision, Rule};
use crate::error::{Diagnostic, Fault, LoadError};
use crate::grant::{OwnFiles, Places, resolve, within};
use crate::presets::{self, Preset};
use crate::syntax::{self, Kind, Statement, Token};

/// The longest policy file, in bytes.
const MAX_LENGTH: usize = 4 << 20;
/// How many files one layer may bring in.
const MAX_FILES: usize = 64;

/// Where a policy text stands among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    /// The administrator's: nothing loosens its default.
    Managed,
    /// The user's own, a trusted workspace's, or the one named with `--policy`.
    Trusted,
    /// A workspace's that has not been trusted: it can only tighten.
    Untrusted,
}

impl Layer {
    /// What follows the name of a file of this layer in a listing.
    pub(crate) fn remark(self) -> &'static str {
        match self {
            Self::Managed => " (managed)",
            Self::Trusted => "",
            Self::Untrusted => " (not trusted, so it only tightens)",
        }
    }
}

/// One policy text.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Source {
    /// What messages and verdicts call it.
    pub name: String,
    /// The file it came from, against which `use "file"` is resolved.
    pub path: Option<PathBuf>,
    /// The policy.
    pub text: String,
    /// How far it is trusted.
    pub layer: Layer,
    /// The texts of the files that it includes, if [`Source::pin`] has taken them. The disk is then not read.
    pub pinned: Option<BTreeMap<PathBuf, String>>,
    /// For the managed layer: what `./` and `~/` would stand for had no flag or variable moved them.
    /// Its denies and asks cover both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_places: Option<Places>,
}

/// Everything that a policy is compiled from.
#[derive(Clone, Debug)]
pub struct Sources {
    /// What `./` and `~/` stand for.
    pub places: Places,
    /// The texts, from the farthest to the nearest.
    pub layers: Vec<Source>,
    /// A default that is nearer than any layer's.
    pub default: Option<Decision>,
    /// toolgate's own files and folders, which no grant reaches. Policy files and what they include are added.
    pub own: OwnFiles,
}

impl Source {
    /// A policy that is not in a file.
    pub fn new(name: impl Into<String>, text: impl Into<String>, layer: Layer) -> Self {
        Self {
            name: name.into(),
            path: None,
            text: text.into(),
            layer,
            pinned: None,
            usual_places: None,
        }
    }

    /// Reads a policy file.
    pub fn read(path: &Path, layer: Layer) -> Result<Self, LoadError> {
        let unreadable = |cause| LoadError::Unreadable {
            path: path.to_owned(),
            cause,
        };
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let text = read_text(&absolute, layer).map_err(unreadable)?;
        Ok(Self {
            path: Some(absolute),
            ..Self::new(path.display().to_string(), text, layer)
        })
    }

    /// The embedded default: `use readonly` and `default try`.
    pub fn embedded() -> Self {
        Self::new("built-in", "use readonly\ndefault try\n", Layer::Trusted)
    }

    /// This source with a copy of each file that it includes, so that later changes on disk do not affect it.
    pub fn pin(&self, places: &Places) -> Result<Self, LoadError> {
        let files = Gatherer::gather(self, places, &mut Vec::new())?;
        let text = |file: &Arc<File>| Some((file.path.clone()?, file.text.to_string()));
        Ok(Self {
            pinned: Some(files.iter().skip(1).filter_map(text).collect()),
            ..self.clone()
        })
    }

    /// Every file that this source includes, at any depth.
    pub fn includes(&self, places: &Places) -> Result<Vec<PathBuf>, LoadError> {
        // Read as trusted, to list all that trusting it would bring in. An error must come from
        // reading it in its real layer, or it could quote a file that the layer may not include.
        let gather = |source: &Self| Gatherer::gather(source, places, &mut Vec::new());
        let files = gather(&Self {
            layer: Layer::Trusted,
            ..self.clone()
        })
        .or_else(|_| gather(self))?;
        let included = files.iter().skip(1);
        Ok(included.filter_map(|file| file.path.clone()).collect())
    }
}

impl Sources {
    /// One trusted text, with nothing else.
    pub fn single(text: impl Into<String>, places: Places) -> Self {
        let layers = vec![Source::new("policy", text, Layer::Trusted)];
        Self {
            places,
            layers,
            default: None,
            own: OwnFiles::default(),
        }
    }

    /// The files of each layer: its own first, then what that brings in.
    pub(crate) fn gather(&self) -> Result<Vec<Vec<Arc<File>>>, LoadError> {
        let mut presets = Vec::new();
        self.layers
            .iter()
            .map(|source| Gatherer::gather(source, &self.places, &mut presets))
            .collect()
    }
}

fn read_text(path: &Path, layer: Layer) -> io::Result<String> {
    // An untrusted repository must not link its policy to a secret, which a syntax error would quote,
    // or to a FIFO, which would block.
    if layer == Layer::Untrusted {
        let real = path.canonicalize()?;
        let is_policy =
            real.ends_with("policy") || real.extension().is_some_and(|ending| ending == "policy");
        if !is_policy || !real.is_file() {
            return Err(io::Error::other(
                "until it is trusted, it must be a file named `policy` or `*.policy`",
            ));
        }
    }
    let mut bytes = Vec::with_capacity(4096);
    std::fs::File::open(path)?
        .take(MAX_LENGTH as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > MAX_LENGTH {
        return Err(io::Error::other("it is longer than the limit of 4 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

/// A parsed text.
#[derive(Debug)]
pub(crate) struct File {
    pub name: Arc<str>,
    /// With its symlinks resolved.
    pub path: Option<PathBuf>,
    pub text: Cow<'static, str>,
    pub layer: Layer,
    pub is_preset: bool,
    pub statements: Vec<Statement>,
}

impl File {
    pub fn parse(source: &Source) -> Result<Self, LoadError> {
        let mut file = Self {
            name: source.name.as_str().into(),
            path: source.path.as_deref().map(resolve),
            text: source.text.trim_start_matches('\u{feff}').to_owned().into(),
            layer: source.layer,
            is_preset: false,
            statements: Vec::new(),
        };
        if file.text.len() > MAX_LENGTH {
            let fault = Fault::new("the policy is longer than the limit of 4 MiB", 0..0);
            return Err(file.error(fault));
        }
        // An editor shows a lone CR as a line break, so the rest of a comment could pass for a rule.
        if let Some(at) = lone_carriage_return(&file.text) {
            let fault = Fault::new("a line ends with a carriage return alone", at..at + 1);
            return Err(file.error(fault.help("save the file with LF or CRLF line endings")));
        }
        file.statements =
            syntax::parse(&file.text, 0..file.text.len(), 1).map_err(|fault| file.error(fault))?;
        Ok(file)
    }

    /// Parses a preset, except for its tests and its deferred rules.
    fn of_preset(preset: &Preset, layer: Layer) -> Result<Self, LoadError> {
        // The tests come last.
        let end =
            memchr::memmem::find(preset.text.as_bytes(), b"\ntest \"").unwrap_or(preset.text.len());
        let text = preset.text.get(..end).unwrap_or(preset.text);
        let mut file = Self {
            name: format!("preset {}", preset.name).into(),
            path: None,
            text: text.into(),
            layer,
            is_preset: true,
            statements: Vec::new(),
        };
        for (span, line) in presets::statement_spans(text) {
            let written = text.get(span.clone()).unwrap_or_default();
            if written.starts_with(presets::DEFERRED) {
                let kind = Kind::Deferred;
                file.statements.push(Statement { span, line, kind });
            } else {
                let parsed = syntax::parse(text, span, line).map_err(|fault| file.error(fault))?;
                file.statements.extend(parsed);
            }
        }
        Ok(file)
    }

    pub fn read(&self, token: &Token) -> Cow<'_, str> {
        token.read(&self.text)
    }

    pub fn written(&self, statement: &Statement) -> &str {
        self.text.get(statement.span.clone()).unwrap_or_default()
    }

    pub fn rule(&self, statement: &Statement) -> Rule {
        Rule {
            file: Arc::clone(&self.name),
            line: statement.line,
            text: self.written(statement).into(),
            because: None,
        }
    }

    pub fn diagnostic(&self, fault: Fault) -> Diagnostic {
        Diagnostic::new(fault, &self.name, &self.text)
    }

    pub fn error(&self, fault: Fault) -> LoadError {
        LoadError::Invalid(Box::new(self.diagnostic(fault)))
    }
}

/// Each statement of these files, with its file.
pub(crate) fn statements(files: &[Arc<File>]) -> impl Iterator<Item = (&File, &Statement)> {
    let files = files.iter().map(Arc::as_ref);
    files.flat_map(|file| std::iter::repeat(file).zip(&file.statements))
}

fn lone_carriage_return(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    memchr::memchr_iter(b'\r', bytes)
        .find(|at| !matches!(bytes.get(at + 1), None | Some(b'\n' | b'\r')))
}

/// Follows the `use` statements of one layer.
struct Gatherer<'a> {
    places: &'a Places,
    pinned: Option<&'a BTreeMap<PathBuf, String>>,
    files: Vec<Arc<File>>,
    /// The files being read, from the outermost.
    stack: Vec<Arc<File>>,
    /// The presets that this layer or a farther one has brought in, and whether their allows count.
    presets: &'a mut Vec<(&'static str, bool)>,
}

impl<'a> Gatherer<'a> {
    fn gather(
        source: &'a Source,
        places: &'a Places,
        presets: &'a mut Vec<(&'static str, bool)>,
    ) -> Result<Vec<Arc<File>>, LoadError> {
        let mut gatherer = Self {
            places,
            pinned: source.pinned.as_ref(),
            files: Vec::new(),
            stack: Vec::new(),
            presets,
        };
        gatherer.add(File::parse(source)?)?;
        Ok(gatherer.files)
    }

    fn add(&mut self, file: File) -> Result<(), LoadError> {
        let file = Arc::new(file);
        self.files.push(Arc::clone(&file));
        self.stack.push(Arc::clone(&file));
        for statement in &file.statements {
            let used = match &statement.kind {
                Kind::Use(token) if token.is_string => self.include(&file, token)?,
                Kind::Use(token) => self.preset(&file, token)?,
                _ => None,
            };
            used.map_or(Ok(()), |used| self.add(used))?;
        }
        self.stack.pop();
        Ok(())
    }

    fn preset(&mut self, from: &File, token: &Token) -> Result<Option<File>, LoadError> {
        let name = from.read(token);
        let Some(preset) = presets::find(&name) else {
            let fault = token.fault(format!("there is no preset named `{name}`"));
            let known = presets::PRESETS.iter().map(|preset| preset.name);
            return Err(from.error(fault.suggest(&name, known)));
        };
        let counts = from.layer != Layer::Untrusted;
        let has_it = |&(name, counted): &(&str, bool)| name == preset.name && counted >= counts;
        if self.presets.iter().any(has_it) {
            return Ok(None);
        }
        self.presets.push((preset.name, counts));
        File::of_preset(preset, from.layer).map(Some)
    }

    fn include(&self, from: &File, token: &Token) -> Result<Option<File>, LoadError> {
        let fail = |message: &str| Err(from.error(token.fault(message)));
        let written = from.read(token);
        let folder = from.path.as_deref().and_then(Path::parent);
        let path = resolve(&match written.strip_prefix("~/") {
            Some(rest) => self.places.home.join(rest),
            None => folder.unwrap_or(&self.places.workspace).join(&*written),
        });
        let is_it = |file: &Arc<File>| file.path.as_ref() == Some(&path);
        if let Some(first) = self.stack.iter().position(is_it) {
            let chain = self.stack.iter().skip(first);
            let chain: String = chain.map(|file| format!("{} → ", file.name)).collect();
            return fail(&format!("this include makes a cycle: {chain}{written}"));
        }
        if self.files.iter().any(is_it) {
            return Ok(None);
        }
        if self.files.len() >= MAX_FILES {
            return fail(&format!("a policy can include at most {MAX_FILES} files"));
        }
        // A pinned text passed this test when it was taken, perhaps in another workspace.
        let is_outside = self.pinned.is_none() && !within(&path, &self.places.workspace);
        if from.layer == Layer::Untrusted && is_outside {
            return fail(
                "until it is trusted, a workspace's policy can include only files in the workspace",
            );
        }
        let text = match self.pinned.map(|texts| texts.get(&path).cloned()) {
            None => read_text(&path, from.layer),
            Some(text) => text
                .ok_or_else(|| io::Error::other("it is not the file that was included at first")),
        };
        let text = text.map_err(|cause| {
            let fault = token.fault(format!("cannot read {}: {cause}", path.display()));
            from.error(match presets::find(&written) {
                Some(_) => fault.help(format!("a preset has no quotes: use {written}")),
                None => fault,
            })
        })?;
        let name = path.strip_prefix(&self.places.workspace).unwrap_or(&path);
        let mut source = Source::new(name.display().to_string(), text, from.layer);
        source.path = Some(path);
        File::parse(&source).map(Some)
    }
}
