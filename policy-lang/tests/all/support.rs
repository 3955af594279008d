//! A scratch workspace, and policies loaded in it.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use toolgate_policy::{Call, Layer, LoadError, Places, Policy, Source, Sources, Target, Verdict};

pub struct Scratch {
    _root: TempDir,
    pub places: Places,
}

impl Scratch {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        let workspace = home.join("project");
        std::fs::create_dir_all(&workspace).unwrap();
        Self {
            _root: root,
            places: Places { workspace, home },
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.places.workspace.join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn sources(&self, layers: &[(Layer, &str)]) -> Sources {
        let layers = layers
            .iter()
            .map(|&(layer, text)| Source::new("policy", text, layer))
            .collect();
        Sources {
            layers,
            ..Sources::single("", self.places.clone())
        }
    }

    pub fn try_load(&self, text: &str) -> Result<Policy, LoadError> {
        Policy::load(&Sources::single(text, self.places.clone()))
    }

    pub fn load(&self, text: &str) -> Policy {
        self.layered(&[(Layer::Trusted, text)])
    }

    pub fn layered(&self, layers: &[(Layer, &str)]) -> Policy {
        Policy::load(&self.sources(layers))
            .map_err(|error| println!("{error}"))
            .unwrap()
    }
}

pub fn line<'a>(text: &'a str, cwd: &'a Path) -> Call<'a> {
    Call {
        tool: "Bash",
        target: Target::Line { text, cwd },
    }
}

pub fn bash(policy: &Policy, text: &str) -> Verdict {
    policy.decide(&line(text, &policy.places().workspace))
}

/// Requires that the policy has `test` blocks, and that they pass.
#[track_caller]
pub fn passes_its_tests(policy: &Policy) {
    let results = policy.run_tests();
    let failures: Vec<_> = results
        .iter()
        .flat_map(|result| &result.failures)
        .map(ToString::to_string)
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(results.iter().any(|result| result.cases > 0), "no test ran");
}

/// Loads a policy in a workspace of its own, and runs its `test` blocks.
#[track_caller]
pub fn holds(text: &str) {
    passes_its_tests(&Scratch::new().load(text));
}
