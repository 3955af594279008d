//! `Grep`: files by content.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::types::{Types, TypesBuilder};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use toolgate_sandboxes::fs::{Folder, Kind, PathError};

use super::ranking::Ranking;
use super::scan::{BREAK, Findings, Mode, Pattern, Query, Scanner};
use super::walk::{SearchScope, Visitor, walk};
use super::{check_length, in_time};
use crate::pipeline::Permit;
use crate::redact::Redactor;
use crate::text::{count, shown_path};
use crate::tool::{About, MAX_OUTPUT_CHARS, Output, ToolError, bail};
use crate::toolbox::Tool;
use crate::tools::files::{Found, MAX_WHOLE_BYTES, find, missing};

const DEFAULT_LIMIT: usize = 250;
/// More entries than this never fit in a result.
const MAX_LIMIT: usize = MAX_OUTPUT_CHARS / 2;
/// Skipped entries are held until the search ends, since files are searched in any order.
const MAX_OFFSET: usize = 100_000;
const MAX_CONTEXT: usize = 1000;
/// The bytes of a result that its entries may take; the rest is for its heading and total.
const ENTRY_BYTES: usize = MAX_OUTPUT_CHARS - 200;

const DESCRIPTION: &str = "\
Searches the contents of files with a regular expression, as ripgrep does.

Prefer it to grep and rg in Bash. To find files by name use Glob.
- By default it lists the files that match. Set `output_mode` to `content` for the lines, or to `count`.
- The syntax is Rust's: no look-around or backreferences, and literal braces and brackets need a backslash (`interface\\{\\}`).
- A match stays within one line unless `multiline` is set.
- Hidden files are searched. Binary files, symlinks and what .gitignore names are skipped; \
to search an ignored file or folder, give it as `path`.
- Results are in order of path. A result that was cut short gives the `offset` to go on from.";

pub(crate) struct Grep;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The regular expression.
    pattern: String,
    /// The file or directory to search; the working directory by default.
    #[serde(rename = "path")]
    _judged_path: Option<String>,
    /// Search only files that match, such as `*.{ts,tsx}` or `src/**`. Put spaces between several; `!` excludes.
    glob: Option<String>,
    /// Search only files of this ripgrep type, such as `rust`, `py` or `js`.
    #[serde(rename = "type")]
    file_type: Option<String>,
    /// What to report; `files_with_matches` by default.
    output_mode: Option<Mode>,
    /// Lines to show after each match, in `content` mode.
    #[serde(rename = "-A")]
    after: Option<usize>,
    /// Lines to show before each match, in `content` mode.
    #[serde(rename = "-B")]
    before: Option<usize>,
    /// Lines to show before and after each match, in `content` mode.
    #[serde(rename = "-C")]
    around: Option<usize>,
    /// The same as `-C`.
    context: Option<usize>,
    /// Ignore case.
    #[serde(rename = "-i")]
    ignore_case: Option<bool>,
    /// Show only the part of each line that matches, in `content` mode.
    #[serde(rename = "-o")]
    only_matching: Option<bool>,
    /// Show line numbers, in `content` mode; true by default.
    #[serde(rename = "-n")]
    numbered: Option<bool>,
    /// Let a match span lines, and `.` match a line break.
    multiline: Option<bool>,
    /// The most lines or files to return: 250 by default, and 0 for as many as fit.
    head_limit: Option<usize>,
    /// How many lines or files to skip first.
    offset: Option<usize>,
}

impl Tool for Grep {
    type Input = Input;

    fn about(&self) -> About {
        About::new("Grep", DESCRIPTION)
    }

    fn validate(&self, input: &Input) -> Result<(), ToolError> {
        if input.offset.is_some_and(|offset| offset > MAX_OFFSET) {
            bail!("`offset` is over {MAX_OFFSET}: narrow the search instead");
        }
        check_length("glob", input.glob.as_deref().unwrap_or_default())
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let (sandbox, root, cwd) = (permit.walls(), permit.path(), permit.cwd());
        let file = match find(sandbox, root)? {
            Found::File(file, metadata) => Some((file, metadata.len())),
            Found::Directory => None,
            Found::Nothing => return Err(missing(sandbox, root, cwd)),
        };
        let (input, scope) = (input.clone(), SearchScope::of("Grep", permit));
        let redactor = Arc::clone(permit.redactor());
        in_time(permit, move |stop| {
            let search = Search::new(&input, input.query(redactor)?, &scope, stop)?;
            let notes = match file {
                Some((file, size)) => search.one_file(&scope.root, &file, size)?,
                None => walk(&scope, &search, stop)?,
            };
            Ok(search.report(notes))
        })
        .await
    }
}

impl Input {
    fn limit(&self) -> usize {
        match self.head_limit.unwrap_or(DEFAULT_LIMIT) {
            0 => MAX_LIMIT,
            limit => limit.min(MAX_LIMIT),
        }
    }

    fn query(&self, redactor: Arc<Redactor>) -> Result<Query, ToolError> {
        let mode = self.output_mode.unwrap_or_default();
        let multiline = self.multiline == Some(true);
        let context = |side: Option<usize>| match side.or(self.around).or(self.context) {
            Some(lines) if mode == Mode::Content => lines.min(MAX_CONTEXT),
            _ => 0,
        };
        Ok(Query {
            pattern: Pattern::new(&self.pattern, self.ignore_case == Some(true), multiline)?,
            mode,
            only_matching: self.only_matching == Some(true),
            numbered: self.numbered != Some(false),
            before: context(self.before),
            after: context(self.after),
            // One extra line shows whether more follow. The other is the leading `--`, which is dropped.
            most_lines: self.offset.unwrap_or(0) + self.limit() + 2,
            redactor,
        })
    }

    /// Compiles `glob` relative to the directory `base`.
    fn globs(&self, base: &Path) -> Result<Gitignore, ToolError> {
        let mut builder = GitignoreBuilder::new(base);
        builder.allow_unclosed_class(false);
        for word in self.glob.iter().flat_map(|globs| globs.split_whitespace()) {
            let has_braces = word.contains('{');
            for glob in word.split(|c| c == ',' && !has_braces) {
                let added = builder.add_line(None, &anchored(glob, base));
                added.map_err(|error| ToolError::new(format!("`glob`: {error}")))?;
            }
        }
        Ok(builder.build()?)
    }

    fn types(&self) -> Result<Types, ToolError> {
        let Some(name) = self.file_type.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(Types::empty());
        };
        let Ok(types) = TypesBuilder::new().add_defaults().select(name).build() else {
            bail!(
                "`type`: `{name}` is not one of ripgrep's, such as rust, py, js, ts, go or c. Use `glob`: `*.{name}`."
            );
        };
        Ok(types)
    }
}

/// Rewrites `./src/*`, or the same as an absolute path, to `/src/*`: an ignore file's way to anchor at `base`.
fn anchored(glob: &str, base: &Path) -> String {
    let (not, glob) = glob.split_at(glob.starts_with('!').into());
    let starts = [".", base.to_str().unwrap_or(".")];
    let mut rests = starts.iter().filter_map(|start| glob.strip_prefix(start));
    not.to_owned() + rests.find(|rest| rest.starts_with('/')).unwrap_or(glob)
}

/// One call's search.
struct Search<'a> {
    input: &'a Input,
    cwd: &'a Path,
    stop: &'a CancellationToken,
    query: Query,
    /// `glob` compiled relative to `path`, and to the working directory, since models write it either way.
    globs: Vec<Gitignore>,
    types: Types,
    /// One for each thread, made when that thread first needs it.
    scanners: Vec<Mutex<Option<Scanner>>>,
    totals: Mutex<Totals>,
}

struct Totals {
    entries: Ranking<PathBuf>,
    files: usize,
    matches: usize,
    too_large: usize,
}

impl<'a> Search<'a> {
    fn new(
        input: &'a Input,
        query: Query,
        SearchScope { root, cwd, .. }: &'a SearchScope,
        stop: &'a CancellationToken,
    ) -> Result<Self, ToolError> {
        let mut globs = vec![input.globs(root)?];
        if root != cwd && root.starts_with(cwd) {
            globs.push(input.globs(cwd)?);
        }
        Ok(Self {
            input,
            cwd,
            stop,
            globs,
            types: input.types()?,
            scanners: (0..rayon::current_num_threads())
                .map(|_| Mutex::default())
                .collect(),
            totals: Mutex::new(Totals {
                entries: Ranking::new(query.most_lines),
                files: 0,
                matches: 0,
                too_large: 0,
            }),
            query,
        })
    }

    fn one_file(&self, path: &Path, file: &File, size: u64) -> Result<Vec<String>, ToolError> {
        let is_binary = self.search(path, file, size)?;
        let note = "The file is binary, so the search stopped at its first NUL byte, or before.";
        Ok(is_binary.then(|| note.to_owned()).into_iter().collect())
    }

    /// Searches one file, and says whether it is binary.
    fn search(&self, path: &Path, file: &File, size: u64) -> io::Result<bool> {
        let slot = self
            .scanners
            .get(rayon::current_thread_index().unwrap_or(0));
        let mut slot = slot.ok_or(io::ErrorKind::ResourceBusy)?.lock();
        let scanner = slot.get_or_insert_with(|| Scanner::new(&self.query));
        let found = scanner.scan(file, size, self.stop)?;
        let is_binary = found.is_binary;
        if found.count > 0 || found.is_too_large || !found.lines.is_empty() {
            self.add(path.to_owned(), found);
        }
        Ok(is_binary)
    }

    fn add(&self, path: PathBuf, found: Findings) {
        let mut totals = self.totals.lock();
        totals.too_large += usize::from(found.is_too_large);
        totals.files += usize::from(found.count > 0);
        totals.matches += found.count;
        if (found.count == 0 && found.lines.is_empty()) || !totals.entries.has_room_for(&path) {
            return;
        }
        let name = shown_path(&path, self.cwd);
        let named = |line: String| match line.as_str() {
            BREAK => line,
            _ => format!("{name}{line}"),
        };
        let entries = match self.query.mode {
            Mode::FilesWithMatches => vec![name],
            Mode::Count => vec![format!("{name}:{}", found.count)],
            Mode::Content => found.lines.into_iter().map(named).collect(),
        };
        totals.entries.add(path, entries);
    }

    fn report(self, mut notes: Vec<String>) -> Output {
        let totals = self.totals.into_inner();
        let offset = self.input.offset.unwrap_or(0);
        let entries = totals.entries.into_lines();
        let entries = entries.skip(offset + usize::from(self.query.has_context()));
        let (page, has_more) = page(entries, self.input.limit());
        if has_more {
            let next = offset + page.len();
            let note = format!("There is more. To go on, call again with `offset` {next}.");
            notes.insert(0, note);
        }
        if totals.too_large > 0 {
            notes.push(format!(
                "Not searched to the end: {} with over {} MiB in one line or, with `multiline`, in all.",
                count(totals.too_large, "file"),
                MAX_WHOLE_BYTES >> 20
            ));
        }
        let (list, files) = (page.join("\n"), count(totals.files, "file"));
        let text = match self.query.mode {
            _ if page.is_empty() && totals.files > 0 && offset > 0 => {
                format!("There are matches, but none from `offset` {offset} on.")
            }
            Mode::FilesWithMatches if page.is_empty() => "No files found".to_owned(),
            _ if page.is_empty() => "No matches found".to_owned(),
            Mode::FilesWithMatches => format!("Found {files}\n{list}"),
            Mode::Content => list,
            Mode::Count => {
                let matches = count(totals.matches, "total occurrence");
                format!("{list}\n\nFound {matches} across {files}.")
            }
        };
        Output {
            notes,
            ..Output::text(text)
        }
    }
}

/// As many whole entries as are wanted and fit, and whether any are left.
fn page(entries: impl Iterator<Item = String>, limit: usize) -> (Vec<String>, bool) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for entry in entries {
        bytes += entry.len() + 1;
        if page.len() == limit || bytes > ENTRY_BYTES {
            return (page, true);
        }
        page.push(entry);
    }
    (page, false)
}

impl Visitor for Search<'_> {
    fn wants(&self, path: &Path, kind: Kind) -> bool {
        let is_dir = kind == Kind::Dir;
        // The globs are compiled as an ignore file, so "ignore" means include and "whitelist" means exclude.
        let answers = || self.globs.iter().map(|globs| globs.matched(path, is_dir));
        let must_match = !is_dir && self.globs.iter().any(|globs| globs.num_ignores() > 0);
        let is_excluded = answers().any(|answer| answer.is_whitelist())
            || (must_match && !answers().any(|answer| answer.is_ignore()));
        (is_dir || kind == Kind::File)
            && !is_excluded
            && !self.types.matched(path, is_dir).is_ignore()
    }

    fn visit(&self, folder: &Folder<'_>, path: &Path, _: Kind) -> Result<(), PathError> {
        let (file, size) = folder.open(path)?;
        self.search(path, &file, size)?;
        Ok(())
    }
}
