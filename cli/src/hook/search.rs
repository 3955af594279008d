//! Claude Code's `Grep` is ripgrep with no sandbox around it. Even a list of matching files gives
//! their content away bit by bit, so each file that the sandbox hides is taken out of the search.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};
use serde_json::Value;
use toolgate_engine::{Engine, Reader, Review, Subject};
use toolgate_policy::{Access, Withheld};

const MAX_ENTRIES: usize = 2_000_000;
const MAX_EXCLUSIONS: usize = 500;
/// How many of the hidden paths the model is told of.
const NAMED: usize = 5;

/// A search that leaves the hidden files out.
pub struct FilteredSearch {
    pub input: Value,
    /// Tells the model, so that it does not take silence for absence.
    pub note: String,
}

/// The search of `review` without the files that it may not read; `None` if there are none.
pub fn without_hidden_files(review: &Review, engine: &Engine) -> Result<Option<FilteredSearch>> {
    let Subject::Path { path: root, .. } = &review.ruling().subject else {
        return Ok(None);
    };
    // A call left to the client searches its own folder, all of which the sandbox would hide.
    if !root.is_dir() || review.decision().is_none() {
        return Ok(None);
    }
    // New processes appear there faster than they could be left out.
    ensure!(
        !root.starts_with("/proc") && root.parent().is_some(),
        "A search may not go through /proc. Search a narrower `path`, or run `rg` with Bash"
    );
    let input = &review.request().input;
    let globs = input.get("glob").and_then(Value::as_str).unwrap_or("");
    let cwd = engine.cwd();
    let filter = ReadFilter {
        sandbox: review.sandbox(),
        withheld: engine.judge().policy().withheld("Grep", root),
    };
    let hidden = hidden_under(root, overrides(globs, &cwd)?, &filter)?;
    let starts = [root.as_path(), &cwd, engine.workspace()];
    let exclusions: BTreeSet<_> = hidden.iter().map(|path| exclusion(path, &starts)).collect();
    if exclusions.is_empty() {
        return Ok(None);
    }
    ensure!(
        exclusions.len() <= MAX_EXCLUSIONS,
        "{} holds too many files that may not be read. Search a narrower `path`, or run `rg` with Bash",
        root.display()
    );

    let named = hidden.iter().take(NAMED);
    let named: Vec<_> = named.map(|path| path.to_string_lossy()).collect();
    let more = hidden.get(NAMED).map_or("", |_| ", and more");
    // Among ripgrep's globs the last one to match decides.
    let globs: Vec<_> = split(globs)
        .chain(exclusions.iter().map(String::as_str))
        .collect();
    Ok(Some(FilteredSearch {
        input: super::with_field(input.clone(), "glob", globs.join(" ")),
        note: format!(
            "toolgate left out of this search what may not be read: {}{more}.",
            named.join(", ")
        ),
    }))
}

/// The globs in a `glob` field, as Claude Code cuts it up.
fn split(globs: &str) -> impl Iterator<Item = &str> {
    let words = globs.split(|c: char| c.is_whitespace() || c == '\u{feff}');
    let parts = words.flat_map(|word| {
        let has_braces = word.contains('{') && word.contains('}');
        word.split(move |c| c == ',' && !has_braces)
    });
    parts.filter(|glob| !glob.is_empty())
}

/// A glob can bring an ignored folder back into the search. Those that only take away are left
/// out, so that this walk reaches all that ripgrep's does.
fn overrides(globs: &str, cwd: &Path) -> Result<Override> {
    let mut builder = OverrideBuilder::new(cwd);
    for glob in split(globs).filter(|glob| !glob.starts_with('!')) {
        builder.add(glob)?;
        // Which folder ripgrep matches from is the client's choice, so the last name alone counts too.
        let name = glob.trim_end_matches('/').rsplit('/').next();
        builder.add(name.unwrap_or(glob)).ok();
    }
    Ok(builder.build()?)
}

/// What may not be read in each folder that ripgrep would enter, whether git ignores it or not.
fn hidden_under(root: &Path, overrides: Override, filter: &ReadFilter) -> Result<Vec<PathBuf>> {
    let entering = filter.clone();
    let folders = WalkBuilder::new(root)
        .hidden(false)
        .git_global(false)
        .add_custom_ignore_filename(".rgignore")
        .overrides(overrides)
        .filter_entry(move |entry| {
            entry.file_type().is_some_and(|kind| kind.is_dir()) && !entering.hides(entry.path())
        })
        .build();
    let (mut hidden, mut seen) = (Vec::new(), 0);
    // Any other failure might be this process's alone, and would leave a hidden file in the search.
    let is_beyond_ripgrep = |error: &io::Error| {
        matches!(
            error.kind(),
            ErrorKind::NotFound | ErrorKind::PermissionDenied
        )
    };
    for folder in folders {
        let folder = match folder {
            Err(error) if error.io_error().is_none_or(is_beyond_ripgrep) => continue,
            folder => folder?,
        };
        let entries = match folder.path().read_dir() {
            Err(error) if is_beyond_ripgrep(&error) => continue,
            entries => entries.with_context(|| folder.path().display().to_string())?,
        };
        for entry in entries {
            let entry = entry.with_context(|| folder.path().display().to_string())?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            seen += 1;
            // ripgrep follows no symlink that it comes across.
            if !kind.is_symlink() && filter.hides(&path) {
                hidden.push(path);
            }
        }
        ensure!(
            seen <= MAX_ENTRIES,
            "{} holds too many files to check. Search a narrower `path`",
            root.display()
        );
    }
    hidden.sort();
    Ok(hidden)
}

/// What toolgate's own `Grep` would leave out.
#[derive(Clone)]
struct ReadFilter {
    sandbox: Reader,
    withheld: Withheld,
}

impl ReadFilter {
    fn hides(&self, path: &Path) -> bool {
        self.withheld.covers(path) || self.sandbox.judge_for_outsider(path, Access::Read).is_err()
    }
}

/// A glob that excludes `path`, whichever of `starts` ripgrep spells it from.
fn exclusion(path: &Path, starts: &[&Path]) -> String {
    let spellings = starts
        .iter()
        .filter_map(|start| path.strip_prefix(start).ok());
    let shortest = spellings
        .filter(|rest| rest.file_name().is_some())
        .min_by_key(|rest| rest.as_os_str().len());
    let mut glob = String::from("!**/");
    for &byte in shortest.unwrap_or(path).as_os_str().as_encoded_bytes() {
        // `?` is any one byte. Spaces and commas would cut the glob in two, and no escape prevents that.
        let is_plain = byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
        glob.push(if is_plain { byte.into() } else { '?' });
    }
    glob
}
