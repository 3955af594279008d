//! `Glob`: files by name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use nix::sys::stat::FileStat;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use toolgate_policy::grant::beneath;
use toolgate_sandboxes::fs::{Folder, Kind, PathError};

use super::ranking::Ranking;
use super::walk::{SearchScope, Visitor, walk};
use super::{check_length, in_time};
use crate::pipeline::Permit;
use crate::subject::split_pattern;
use crate::text::shown_path;
use crate::tool::{About, Output, ToolError, bail};
use crate::toolbox::Tool;
use crate::tools::files::{Found, find, missing};

const MAX_FILES: usize = 100;
const NOTHING: &str = "No files found";

const DESCRIPTION: &str = "\
Finds files by name, and lists them oldest first.

Prefer it to find and ls -R. To search inside files use Grep.
- `*.rs` matches at any depth. A pattern with a slash starts from `path`: `src/*.rs`, `src/**/*.{ts,tsx}`, `./*.md`.
- It lists files, hidden ones too, and never directories. Symlinks to directories are not followed.
- What .gitignore names is skipped. To look in an ignored folder, name it in `path` or at the start of the pattern.
- You get at most 100 files.";

pub(crate) struct Glob;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The pattern: `*` and `?` within a name, `**` across folders, `[a-z]`, `{one,other}`.
    pattern: String,
    /// The directory to look in; the working directory by default.
    path: Option<String>,
}

impl Tool for Glob {
    type Input = Input;

    fn about(&self) -> About {
        About::new("Glob", DESCRIPTION)
    }

    fn validate(&self, Input { pattern, .. }: &Input) -> Result<(), ToolError> {
        if pattern.is_empty() || pattern.ends_with('/') {
            bail!("`pattern` must match files: end it with a name, `*` or `**`");
        }
        check_length("pattern", pattern)
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let (sandbox, root) = (permit.walls(), permit.path());
        let (start, rest) = split_pattern(&input.pattern);
        match find(sandbox, root)? {
            Found::Directory => {}
            _ if !start.is_empty() && input.path.is_none() => return Ok(Output::text(NOTHING)),
            Found::Nothing if !start.is_empty() => {
                let why = missing(sandbox, root, permit.cwd());
                return Ok(Output::text(format!("{NOTHING}: {why}")));
            }
            Found::Nothing => return Err(missing(sandbox, root, permit.cwd())),
            Found::File(..) => {
                bail!("{} is a file. `path` must be a directory.", root.display());
            }
        }
        let pattern = match input.pattern.contains('/') {
            true => rest.to_owned(),
            false => format!("**/{rest}"),
        };
        let glob = GlobBuilder::new(&pattern)
            .literal_separator(true)
            .empty_alternates(true)
            .build();
        let glob = glob.map_err(|error| ToolError::new(format!("`pattern`: {}", error.kind())))?;
        let listing = Listing {
            scope: SearchScope::of("Glob", permit),
            // Unlike a single matcher, a `GlobSet` matches patterns such as `**/*.rs` without a regular
            // expression.
            pattern: GlobSet::builder().add(glob).build()?,
            depth: (!pattern.contains("**")).then(|| pattern.matches('/').count()),
            found: Mutex::new((Ranking::new(MAX_FILES), 0)),
        };
        in_time(permit, |stop| listing.run(stop)).await
    }
}

/// When a file was last changed, then its path.
type Age = (i64, i64, PathBuf);

/// One call's search.
struct Listing {
    scope: SearchScope,
    pattern: GlobSet,
    /// How many directories down a match can be, if there is a limit.
    depth: Option<usize>,
    /// The oldest matches, and how many there are in all.
    found: Mutex<(Ranking<Age>, usize)>,
}

impl Listing {
    fn run(self, stop: &CancellationToken) -> Result<Output, ToolError> {
        let mut notes = walk(&self.scope, &self, stop)?;
        let (oldest, total) = self.found.into_inner();
        if total > MAX_FILES {
            let note = format!(
                "The list is truncated to {MAX_FILES} of {total} files. Narrow `pattern` or `path`."
            );
            notes.insert(0, note);
        }
        let text = match total {
            0 => NOTHING.to_owned(),
            _ => oldest.into_lines().collect::<Vec<_>>().join("\n"),
        };
        Ok(Output {
            notes,
            ..Output::text(text)
        })
    }

    /// The status of a symlink's target. The link is listed only if its target could be.
    fn target(&self, link: &Path) -> Result<FileStat, PathError> {
        let sandbox = &self.scope.sandbox;
        let real = sandbox.locate(link.into())?;
        sandbox.folder(real.parent().unwrap_or(&real))?.stat(&real)
    }
}

impl Visitor for Listing {
    fn wants(&self, path: &Path, kind: Kind) -> bool {
        let inner = beneath(path, &self.scope.root).unwrap_or_default();
        let slashes = || memchr::memchr_iter(b'/', inner).count();
        match kind {
            Kind::Dir => self.depth.is_none_or(|depth| slashes() < depth),
            Kind::File | Kind::Symlink => self.pattern.is_match(OsStr::from_bytes(inner)),
            _ => false,
        }
    }

    fn visit(&self, folder: &Folder<'_>, path: &Path, kind: Kind) -> Result<(), PathError> {
        let stat = match kind {
            Kind::Symlink => self.target(path)?,
            _ => folder.stat(path)?,
        };
        let age = (stat.st_mtime, stat.st_mtime_nsec, path.to_owned());
        let (oldest, total) = &mut *self.found.lock();
        *total += 1;
        if oldest.has_room_for(&age) {
            oldest.add(age, vec![shown_path(path, &self.scope.cwd)]);
        }
        Ok(())
    }
}
