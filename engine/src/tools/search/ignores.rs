//! Ignore files, read through the sandbox like any other file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use toolgate_sandboxes::Reader;

use crate::tools::files::decoded;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The ignore rules in force in one directory: its own, then its parents'.
#[derive(Clone, Default)]
pub(super) struct Ignores {
    /// From `.ignore` and `.rgignore`. These outrank git's, and reach into nested repositories.
    search: Chain,
    git: Chain,
    /// Whether the search starts inside an ignored folder. Then no ignore rule applies.
    is_off: bool,
}

#[derive(Clone, Default)]
struct Chain(Option<Arc<(Gitignore, Chain)>>);

impl Ignores {
    /// The rules of the directories above `root`, from its repository's root or else the workspace down.
    pub(super) fn above(sandbox: &Reader, root: &Path) -> Self {
        let has = |dir: &Path, name: &str| dir.join(name).symlink_metadata().is_ok();
        let workspace = &sandbox.grant().places.workspace;
        let top = (root.ancestors().position(|dir| has(dir, ".git")))
            .or_else(|| root.ancestors().position(|dir| dir == workspace));
        let dirs: Vec<_> = root.ancestors().take(top.unwrap_or(0) + 1).collect();

        let mut ignores = Self::default();
        for (dir, next) in dirs.iter().rev().zip(dirs.iter().rev().skip(1)) {
            ignores = ignores.within(sandbox, dir, |name| has(dir, name));
            if ignores.hides(next, true) {
                return Self {
                    is_off: true,
                    ..Self::default()
                };
            }
        }
        ignores
    }

    /// Adds the rules of `dir`. `has` says whether `dir` contains a name.
    pub(super) fn within(
        mut self,
        sandbox: &Reader,
        dir: &Path,
        has: impl Fn(&str) -> bool,
    ) -> Self {
        static GLOBAL: LazyLock<Option<PathBuf>> = LazyLock::new(gitconfig_excludes_path);
        if self.is_off {
            return self;
        }
        if has(".git") {
            let global = GLOBAL
                .iter()
                .flat_map(|path| sandbox.locate(path.as_path().into()));
            let files = global.chain([dir.join(".git/info/exclude")]);
            self.git = Chain::default().with(sandbox, dir, files);
        }
        let present = |name: &&str| has(name).then(|| dir.join(name));
        self.git = (self.git).with(sandbox, dir, [".gitignore"].iter().filter_map(present));
        let own = [".ignore", ".rgignore"];
        self.search = (self.search).with(sandbox, dir, own.iter().filter_map(present));
        self
    }

    pub(super) fn hides(&self, path: &Path, is_dir: bool) -> bool {
        let layers = self.search.layers().chain(self.git.layers());
        let mut answers = layers.map(|rules| rules.matched(path, is_dir));
        answers
            .find(|answer| !answer.is_none())
            .is_some_and(|answer| answer.is_ignore())
    }
}

impl Chain {
    /// Adds a layer made from `files`, of which later ones take precedence.
    fn with(self, sandbox: &Reader, dir: &Path, files: impl Iterator<Item = PathBuf>) -> Self {
        let mut files = files.filter_map(|path| read(sandbox, &path)).peekable();
        if files.peek().is_none() {
            return self;
        }
        let mut builder = GitignoreBuilder::new(dir);
        for text in files {
            for line in text.lines() {
                // git, too, passes over a line that it cannot read.
                let _ = builder.add_line(None, line);
            }
        }
        match builder.build() {
            Ok(rules) if !rules.is_empty() => Self(Some(Arc::new((rules, self)))),
            _ => self,
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Gitignore> {
        std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref())
            .map(|(rules, _)| rules)
    }
}

/// Reads an ignore file, unless it is refused or a symlink: its lines could be inferred from the
/// search's results.
fn read(sandbox: &Reader, path: &Path) -> Option<String> {
    let (file, _) = sandbox.folder(path.parent()?).ok()?.open(path).ok()?;
    let mut text = Vec::new();
    decoded(file.take(MAX_FILE_BYTES))
        .read_to_end(&mut text)
        .ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}
