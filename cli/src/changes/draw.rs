//! Changes drawn as git draws them. A command chose the names and lines, so all pass through `visible`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use toolgate_engine::audit::mask;
use toolgate_engine::changes::{Difference, FileChange, Viewer};
use toolgate_engine::journal::{Change, Entry, Kind, State, Verb};
use toolgate_engine::{count, shown_path, visible, visible_lines};

use crate::style::{BAD, BOLD, DIM, GOOD, WARY};

/// The most paths that are listed of a change that was not asked for by its id.
const SHORT_LIST: usize = 12;
/// The column of names grows no wider than this.
const NAME_WIDTH: usize = 60;

/// How much of a change is drawn.
#[derive(Clone, Copy)]
pub struct Detail {
    /// Whether every path is listed, those in `.git` and in build folders too.
    pub every_path: bool,
    /// Whether a diff follows the list.
    pub lines: bool,
}

/// A change's id, time and call, and whatever limits its undo.
pub fn heading(change: &Change) -> String {
    let summary = &change.summary;
    let time = Timestamp::from_nanosecond(summary.ended.into()).unwrap_or_default();
    let time = TimeZone::system().to_datetime(time);
    let mut text = format!(
        "{WARY}change {}{WARY:#}  {DIM}{} {:.0}  session {:.8}{DIM:#}\n    {}\n",
        visible(change.id()),
        time.date(),
        time.time(),
        visible(&change.header.label.session),
        call(change)
    );
    let unsaved = count(summary.unsaved, "file");
    let notes = [
        (change.undone_by.as_ref()).map(|by| format!("undone by {}", visible(by))),
        (summary.interrupted).then(|| "it was interrupted".to_owned()),
        (summary.unsaved > 0)
            .then(|| format!("it cannot be wholly undone: {unsaved} could not be saved")),
        (summary.pruned).then(|| "its old contents were dropped to make room".to_owned()),
    ];
    for note in notes.iter().flatten() {
        text += &format!("    {WARY}({note}){WARY:#}\n");
    }
    text
}

/// The call that made a change.
pub fn call(change: &Change) -> String {
    let label = &change.header.label;
    match change.is_undo() {
        true => visible(&format!("undo  {}", label.undoes.join(" "))).into_owned(),
        false => visible(&format!("{}  {}", label.tool, mask(&label.text))).into_owned(),
    }
}

/// `path`, relative to the workspace if it is in there.
pub fn name(path: &Path, workspace: &Path) -> String {
    match path == workspace {
        true => ".".to_owned(),
        false => shown_path(path, workspace),
    }
}

/// A line for each path, and then the diff if that is wanted.
pub fn files(
    out: &mut impl Write,
    viewer: &Viewer,
    files: &[FileChange],
    detail: Detail,
) -> io::Result<()> {
    let workspace = viewer.workspace();
    let (mut listed, mut bulk) = (Vec::new(), BTreeMap::<_, u64>::new());
    for file in files {
        match file.bulk().filter(|_| !detail.every_path) {
            Some(folder) => *bulk.entry(folder).or_default() += 1,
            None => listed.push(file),
        }
    }
    let is_whole = detail.every_path || detail.lines;
    let shown = listed
        .iter()
        .take(if is_whole { usize::MAX } else { SHORT_LIST });
    let titles: Vec<_> = shown.map(|file| title(file, workspace)).collect();
    let width = titles.iter().map(|it| it.chars().count()).max();
    let width = width.unwrap_or(0).min(NAME_WIDTH);
    for (file, title) in listed.iter().zip(&titles) {
        let ((letter, style), extent) =
            (letter(file.verb()), extent(file, &viewer.difference(file)));
        let line = format!(" {style}{letter}{style:#} {title:width$}  {extent}");
        writeln!(out, "{}", line.trim_end())?;
    }
    for (folder, paths) in bulk {
        let (folder, paths) = (name(folder, workspace), count(paths, "path"));
        writeln!(out, "   {DIM}{folder}/ ({paths}){DIM:#}")?;
    }
    if let more @ 1.. = listed.len() - titles.len() {
        writeln!(out, "   {DIM}… and {more} more{DIM:#}")?;
    }
    writeln!(out, " {} changed", count(files.len(), "path"))?;
    for file in listed.iter().filter(|_| detail.lines) {
        diff(out, file, &viewer.difference(file), workspace)?;
    }
    Ok(())
}

fn title(file: &FileChange, workspace: &Path) -> String {
    let is_dir = file.kind() == Some(Kind::Dir);
    let slash = if is_dir { "/" } else { "" };
    let to = name(&file.entry.path, workspace);
    match &file.from {
        Some(from) => format!("{}{slash} => {to}{slash}", name(from, workspace)),
        None => to + slash,
    }
}

fn letter(verb: Verb) -> (char, Style) {
    match verb {
        Verb::Added => ('A', GOOD),
        Verb::Deleted => ('D', BAD),
        Verb::Renamed => ('R', WARY),
        Verb::Touched => ('T', DIM),
        _ => ('M', WARY),
    }
}

/// How much of a file changed.
fn extent(file: &FileChange, difference: &Difference) -> String {
    let Entry { before, after, .. } = &file.entry;
    let modes = before.as_ref().zip(after.as_ref());
    let modes = modes.filter(|(old, new)| old.kind == new.kind && old.mode != new.mode);
    let (added, removed) = difference.counts().unwrap_or_default();
    let parts = [
        (added > 0).then(|| format!("{GOOD}+{added}{GOOD:#}")),
        (removed > 0).then(|| format!("{BAD}-{removed}{BAD:#}")),
        why_no_lines(difference).map(|(word, _)| format!("{DIM}{word}{DIM:#}")),
        modes.map(|(old, new)| format!("{DIM}mode {:o} => {:o}{DIM:#}", old.mode, new.mode)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Why a file has no line diff: a word for the list, and the subject of "… a and b differ" for the patch.
fn why_no_lines(difference: &Difference) -> Option<(&'static str, &'static str)> {
    match difference {
        Difference::None | Difference::Lines(_) => None,
        Difference::Binary => Some(("binary", "Binary files")),
        Difference::Large => Some(("large", "Large files")),
        Difference::Hidden => Some(("secret", "Secret files")),
        Difference::NotKept => Some(("content not kept", "Unkept files")),
    }
}

/// A file's part of a patch. Folders have none, as in git.
fn diff(
    out: &mut impl Write,
    file: &FileChange,
    difference: &Difference,
    workspace: &Path,
) -> io::Result<()> {
    let mode = |state: &Option<State>| match state.as_ref()? {
        state if state.kind == Kind::File => Some(0o100_000 | state.mode),
        state => (state.kind == Kind::Symlink).then_some(0o120_000),
    };
    let modes = (mode(&file.entry.before), mode(&file.entry.after));
    if modes == (None, None) || file.verb() == Verb::Touched {
        return Ok(());
    }
    let to = name(&file.entry.path, workspace);
    let from = name(file.from.as_ref().unwrap_or(&file.entry.path), workspace);
    let [a, b] = [("a", &from), ("b", &to)]
        .map(|(side, name)| format!("{side}/{}", name.trim_start_matches('/')));
    let mut header = format!("diff --git {a} {b}\n");
    header += &match modes {
        (None, Some(new)) => format!("new file mode {new:o}\n"),
        (Some(old), None) => format!("deleted file mode {old:o}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    if file.from.is_some() {
        header += &format!("rename from {from}\nrename to {to}\n");
    }
    let [a, b] =
        [(modes.0, &a), (modes.1, &b)].map(|(mode, name)| mode.map_or("/dev/null", |_| name));
    if let Some((_, files)) = why_no_lines(difference) {
        header += &format!("{files} {a} and {b} differ\n");
    }
    let hunks = match difference {
        Difference::Lines(hunks) => {
            header += &format!("--- {a}\n+++ {b}\n");
            visible_lines(hunks)
        }
        _ => "".into(),
    };
    for line in header.lines() {
        writeln!(out, "{BOLD}{line}{BOLD:#}")?;
    }
    for line in hunks.lines() {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            Some('@') => AnsiColor::Cyan.on_default(),
            _ => Style::new(),
        };
        writeln!(out, "{style}{line}{style:#}")?;
    }
    Ok(())
}
