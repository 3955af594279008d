//! git, run by toolgate itself and so with no sandbox, on files that a sandboxed session may have
//! written. It must start no program that a repository names.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Error;

/// The settings through which git would start a program, each with a value that starts none.
const DISARMED: [(&str, &str); 5] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("protocol.allow", "never"),
    ("submodule.recurse", "false"),
    ("gc.auto", "0"),
];
/// The settings that disable a filter which a repository defines. The user's own, such as Git LFS, stay.
const DISARMED_FILTER: [(&str, &str); 4] = [
    ("clean", ""),
    ("smudge", ""),
    ("process", ""),
    ("required", "false"),
];

/// The variables that would point git at another repository than the one meant.
const REDIRECTS: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
];

/// git for one repository.
pub(super) struct Git<'a> {
    folder: &'a Path,
    git_dir: Option<&'a Path>,
    settings: Vec<(String, &'static str)>,
}

impl<'a> Git<'a> {
    /// git in `folder`. With a `git_dir`, whatever `.git` there says is ignored.
    pub(super) fn new(folder: &'a Path, git_dir: Option<&'a Path>) -> Result<Self, Error> {
        let settings = DISARMED.map(|(key, value)| (key.to_owned(), value)).into();
        let mut git = Self {
            folder,
            git_dir,
            settings,
        };
        let listed = git.run(&["config", "--list", "--name-only", "--show-scope"])?;
        for (scope, key) in listed.lines().filter_map(|line| line.split_once('\t')) {
            if let Some(filter) = key.strip_prefix("filter.")
                && let Some((name, _)) = filter.rsplit_once('.')
                && !matches!(scope, "system" | "global")
            {
                for (key, value) in DISARMED_FILTER {
                    git.settings.push((format!("filter.{name}.{key}"), value));
                }
            }
        }
        Ok(git)
    }

    /// Its output, without the last line break.
    pub(super) fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String, Error> {
        let mut git = Command::new("git");
        git.args(arguments)
            .current_dir(self.folder)
            .stdin(Stdio::null());
        for name in REDIRECTS {
            git.env_remove(name);
        }
        if let Some(git_dir) = self.git_dir {
            git.env("GIT_DIR", git_dir)
                .env("GIT_WORK_TREE", self.folder);
        }
        // Not `-c`, which cannot spell a filter that has `=` in its name.
        git.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (number, (key, value)) in self.settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{number}"), key)
                .env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        git.env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_TERMINAL_PROMPT", "0");
        let output = git.output().map_err(Error::io("running git"))?;
        let command = arguments.first().map_or(OsStr::new(""), AsRef::as_ref);
        let failure = |said: &str| Error::Git {
            command: command.display().to_string(),
            said: said.trim().to_owned(),
        };
        if !output.status.success() {
            return Err(failure(&String::from_utf8_lossy(&output.stderr)));
        }
        // Fail closed: a lossy decoding would misname a filter, which would then not be disabled.
        let text =
            String::from_utf8(output.stdout).map_err(|_| failure("its output is not UTF-8"))?;
        Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
    }
}
