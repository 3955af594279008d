//! What the model is told before the conversation: instructions, the project's notes, skills and tools.

mod offer;
mod skills;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_engine::{Engine, Provenance};

pub(crate) use offer::OfferedTools;
pub use skills::Skill;

const INSTRUCTIONS: &str = include_str!("instructions.md");
const FOR_A_SUBAGENT: &str = "Another agent has handed you one task. Nobody can answer questions. \
    Your last message is all that it will see, so make that a full report, with paths and findings.";

/// The files that hold a project's notes for agents, in each folder from the workspace down.
const NOTE_FILES: [&str; 4] = [
    "AGENTS.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "CLAUDE.local.md",
];
/// The most files of notes, with all that they import.
const MAX_NOTE_FILES: usize = 32;

/// One part of the system prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// What a list calls it.
    pub name: String,
    /// What the model reads.
    pub text: String,
}

/// An estimate that needs no tokeniser. Code has more tokens to the byte than prose, so it leans high.
pub(crate) fn tokens_in(text: &str) -> u64 {
    (text.len() as u64 * 2).div_ceil(7)
}

/// The context as it stands on disk now.
#[derive(Default)]
pub(crate) struct Context {
    pub(crate) parts: Vec<Part>,
    pub(crate) skills: Vec<Skill>,
    /// The files that were left out, and why.
    pub(crate) warnings: Vec<String>,
}

impl Context {
    pub(crate) fn gather(
        engine: &Engine,
        start: &Path,
        offer: &OfferedTools,
        is_subagent: bool,
    ) -> Self {
        let mut context = Self::default();
        context.add("the instructions", INSTRUCTIONS.trim_end().to_owned());
        if is_subagent {
            context.add("your role", FOR_A_SUBAGENT.to_owned());
        }
        context.add("the environment", environment(engine, start));
        context.add_notes(engine, start);
        context.skills = skills::find(engine, &mut context.warnings);
        if engine.has_tool("Skill") {
            let listed = context.skills.iter().filter(|skill| skill.is_for_the_model);
            let lines = listed.map(|skill| format!("{}: {}", skill.name, skill.description));
            let lead =
                "# Skills\nWhen one of these fits the task, load it with the Skill tool first.";
            context.add_list("the skills", lead, lines.collect());
        }
        let lead = "# Deferred tools\nLoad one of these with ToolSearch (`select:Name`) before you call it.";
        let deferred = offer.deferred().map(String::from).collect();
        context.add_list("the deferred tools", lead, deferred);
        context
    }

    fn add(&mut self, name: &str, text: String) {
        self.parts.push(Part {
            name: name.to_owned(),
            text,
        });
    }

    fn add_list(&mut self, name: &str, lead: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.add(name, format!("{lead}\n- {}", items.join("\n- ")));
        }
    }

    /// The user's own notes, then the project's from the most general to the nearest.
    fn add_notes(&mut self, engine: &Engine, start: &Path) {
        let workspace = engine.workspace();
        // `waiting` is a stack, so files are pushed in reverse order.
        let mut waiting = Vec::new();
        for folder in start.ancestors().take_while(|it| it.starts_with(workspace)) {
            let files = NOTE_FILES.iter().rev().map(|name| folder.join(name));
            waiting.extend(files.map(|file| (file, Provenance::Workspace)));
        }
        let own = engine.setup().dirs.config.join("AGENTS.md");
        waiting.push((own, Provenance::User));
        let mut seen = Vec::new();
        while let Some((path, provenance)) = waiting.pop() {
            let Some(text) = read(engine, &path, provenance, &mut self.warnings) else {
                continue;
            };
            // `CLAUDE.md` is often a symlink to `AGENTS.md`, or a copy of it.
            if text.trim().is_empty() || seen.contains(&text) {
                continue;
            }
            if seen.len() == MAX_NOTE_FILES {
                let path = path.display();
                return self.warnings.push(format!(
                    "{path} is left out: the limit is {MAX_NOTE_FILES} files of notes"
                ));
            }
            let imported = imports(&text, &path).rev();
            waiting.extend(imported.map(|path| (path, Provenance::Workspace)));
            let name = path.strip_prefix(workspace).unwrap_or(&path);
            let name = name.to_string_lossy();
            self.add(&name, format!("# Notes from {name}\n{}", text.trim()));
            seen.push(text);
        }
    }
}

/// The files that lines such as `@docs/style.md` name.
fn imports<'a>(text: &'a str, file: &'a Path) -> impl DoubleEndedIterator<Item = PathBuf> + 'a {
    let names = text
        .lines()
        .filter_map(|line| line.trim_end().strip_prefix('@'));
    let names = names.filter(|name| !name.is_empty() && !name.contains(char::is_whitespace));
    names.map(|name| file.with_file_name(name))
}

/// A file's text, if it exists and the policy lets the model see it.
fn read(
    engine: &Engine,
    path: &Path,
    provenance: Provenance,
    warnings: &mut Vec<String>,
) -> Option<String> {
    match engine.read_for_model(path, provenance) {
        Ok(text) => return Some(text.replace("\r\n", "\n").replace('\r', "\n")),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
        Err(error) => warnings.push(format!("{} is left out: {error}", path.display())),
    }
    None
}

fn environment(engine: &Engine, start: &Path) -> String {
    let workspace = engine.workspace();
    let kind = match workspace.join(".git").exists() {
        true => " (a git repository)",
        false => "",
    };
    format!(
        "# Environment\nWorkspace: {}{kind}\nStarting directory: {}\nSystem: Linux, with bash\nDate: {}",
        workspace.display(),
        start.display(),
        jiff::ZonedDateTime::now().date()
    )
}
