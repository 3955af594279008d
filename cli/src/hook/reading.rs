//! What a client's tool calls act on.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolgate_engine::{ClientCall, Engine, Subject, ToolUse};
use toolgate_policy::Access;
use toolgate_policy::grant::resolve;

use super::Client;
use super::client::Event;

/// The clients' tools that act on one file: the field that names it, and whose rules judge it.
const FILE_TOOLS: [(&str, &str, &str, Access); 5] = [
    ("MultiEdit", "file_path", "Edit", Access::Write),
    ("NotebookEdit", "notebook_path", "Edit", Access::Write),
    ("NotebookRead", "notebook_path", "Read", Access::Read),
    ("LS", "path", "Read", Access::Read),
    ("view_image", "path", "Read", Access::Read),
];

/// The lines of an `apply_patch` that name a file.
const PATCH_HEADERS: [&str; 4] = [
    "*** Add File:",
    "*** Update File:",
    "*** Delete File:",
    "*** Move to:",
];

/// Whether a tool is one that toolgate knows to be able to change files.
pub fn can_change(tool: &str) -> bool {
    let writes =
        |(name, _, _, access): &(&str, _, _, Access)| *name == tool && *access == Access::Write;
    matches!(tool, "Bash" | "Monitor" | "Write" | "Edit" | "apply_patch")
        || FILE_TOOLS.iter().any(writes)
}

pub fn read(request: &ToolUse, event: &Event, engine: &Engine) -> Result<ClientCall, String> {
    if request.name == "apply_patch" {
        return patch(text(&request.input, "command")?);
    }
    let (tool, subject) = subject(&request.name, &request.input)?;
    let clients_own = match &subject {
        Subject::None => true,
        Subject::Path { path, .. } => is_clients_scratch(path, event, engine),
        Subject::Line { .. } | Subject::Host { .. } => false,
    };
    Ok(ClientCall {
        subjects: vec![(tool.to_owned(), subject)],
        clients_own,
        logged: None,
    })
}

fn subject<'a>(tool: &'a str, input: &Value) -> Result<(&'a str, Subject), String> {
    if let Some(&(_, field, judged_as, access)) = FILE_TOOLS.iter().find(|(name, ..)| *name == tool)
    {
        let path = text(input, field)?.into();
        return Ok((judged_as, Subject::Path { path, access }));
    }
    let has_command = input.get("command").is_some_and(|line| !line.is_null());
    match (tool, input.get("ws").filter(|_| !has_command)) {
        ("PowerShell", _) => Err("toolgate can neither judge nor confine it; use Bash".to_owned()),
        ("Task", _) => Ok(("Agent", Subject::None)),
        // `ws://` and `wss://` are reached as `http://` and `https://` are.
        ("Monitor", Some(socket)) => {
            let url = text(socket, "url")?.replacen("ws", "http", 1);
            Ok(("WebFetch", Subject::of("WebFetch", &json!({"url": url}))?))
        }
        ("Glob", _) => {
            let mut subject = Subject::of(tool, input)?;
            if let Subject::Path { path, .. } = &mut subject {
                path.push(fixed_start(text(input, "pattern")?));
            }
            Ok((tool, subject))
        }
        _ => Ok((tool, Subject::of(tool, input)?)),
    }
}

/// The folders at the start of a glob, which can lead anywhere: `/etc/*`, `../*`.
fn fixed_start(pattern: &str) -> &str {
    let fixed = pattern
        .split(['*', '?', '[', '{'])
        .next()
        .unwrap_or_default();
    fixed.trim_end_matches(|c| c != '/')
}

/// Every line that could be taken for a header counts as one, however it is indented.
fn patch(patch: &str) -> Result<ClientCall, String> {
    let named = |line: &'_ str| {
        let file = PATCH_HEADERS
            .iter()
            .find_map(|header| line.trim_start().strip_prefix(header))?;
        Some(file.trim().to_owned())
    };
    let files: Vec<_> = patch.lines().filter_map(named).collect();
    // To Codex `~` is a name like any other in some releases, and the home in others.
    let spellings = files
        .iter()
        .flat_map(|file| [PathBuf::from(file), Path::new(".").join(file)]);
    let access = Access::Write;
    let subject = |path| ("Edit".to_owned(), Subject::Path { path, access });
    Ok(ClientCall {
        subjects: spellings.map(subject).collect(),
        clients_own: false,
        logged: Some(json!({"files": files, "content": patch})),
    })
}

/// Whether Claude Code keeps this file for itself: a plan, its notes on the project, or the output
/// of one of this session's calls. These are beyond every sandbox, and it has its own rules for them.
fn is_clients_scratch(path: &Path, event: &Event, engine: &Engine) -> bool {
    let Some(project) = event.transcript_path.as_deref().and_then(Path::parent) else {
        return false;
    };
    let setup = engine.setup();
    let settings = Client::Claude.user_folder(&setup.sources.places.home);
    if !project.starts_with(&settings)
        || !path.is_absolute()
        || path.starts_with(engine.workspace())
    {
        return false;
    }
    let temporary =
        std::env::var_os("CLAUDE_CODE_TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
    let tasks = temporary.join(format!("claude-{}", nix::unistd::getuid()));
    let folders = [
        settings.join("plans"),
        project.join("memory"),
        project.join(&event.session_id),
        tasks
            .join(project.file_name().unwrap_or_default())
            .join(&event.session_id),
    ];
    let real = resolve(path);
    folders
        .iter()
        .any(|folder| real.starts_with(resolve(folder)))
}

fn text<'a>(input: &'a Value, field: &str) -> Result<&'a str, String> {
    let text = input.get(field).and_then(Value::as_str);
    text.ok_or_else(|| format!("`{field}` must be a string"))
}
