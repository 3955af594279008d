//! What a client's tool calls act on.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolgate_engine::{ClientCall, Engine, InputError, Subject, ToolUse};
use toolgate_policy::Access;
use toolgate_policy::grant::resolve;
use toolgate_policy::tools::{Effect, Operand, ToolSpec};

use super::Client;
use super::client::Event;

/// The lines of an `apply_patch` that name a file.
const PATCH_HEADERS: [&str; 4] = [
    "*** Add File:",
    "*** Update File:",
    "*** Delete File:",
    "*** Move to:",
];

/// Whether a tool is one that toolgate knows to be able to change files.
pub fn can_change(tool: &str) -> bool {
    ToolSpec::find(tool).is_some_and(|spec| matches!(spec.effect, Effect::Writes | Effect::Runs))
}

pub fn read(request: &ToolUse, event: &Event, engine: &Engine) -> Result<ClientCall, InputError> {
    let (name, input) = (request.name.as_str(), &request.input);
    if name == "PowerShell" {
        return Err(InputError::Rejected(
            "toolgate can neither judge nor confine it; use Bash".into(),
        ));
    }
    let (tool, operand) =
        ToolSpec::find(name).map_or((name, Operand::None), |spec| (spec.judged_as, spec.operand));
    let has_command = input.get("command").is_some_and(|line| !line.is_null());
    let (tool, subject) = match (operand, input.get("ws").filter(|_| !has_command)) {
        (Operand::Patch, _) => return Ok(patch(tool, text(input, "command")?)),
        // Claude Code's Monitor can watch a WebSocket, whose host is reached as a web page's is.
        (Operand::FixedLine, Some(socket)) => {
            let url = text(socket, "url")?.replacen("ws", "http", 1);
            ("WebFetch", Subject::of("WebFetch", &json!({"url": url}))?)
        }
        // Unlike toolgate's own Glob, the client's takes a backslash for part of a folder's name.
        (Operand::Glob, _) => {
            let mut subject = Subject::of_operand(Operand::Tree, input)?;
            if let Subject::Path { path, .. } = &mut subject {
                match fixed_start(text(input, "pattern")?) {
                    start if start.starts_with("~/") => *path = start.into(),
                    start => path.push(start),
                }
            }
            (tool, subject)
        }
        _ => (tool, Subject::of_operand(operand, input)?),
    };
    Ok(ClientCall {
        defers_to_client: match &subject {
            Subject::None => true,
            Subject::Path { path, .. } => is_clients_scratch(path, event, engine),
            Subject::Line { .. } | Subject::Host { .. } => false,
        },
        subjects: vec![(tool.to_owned(), subject)],
        ..ClientCall::default()
    })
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
fn patch(tool: &str, patch: &str) -> ClientCall {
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
    let subject = |path| (tool.to_owned(), Subject::Path { path, access });
    ClientCall {
        subjects: spellings.map(subject).collect(),
        logged: Some(json!({"files": files, "content": patch})),
        ..ClientCall::default()
    }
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

fn text<'a>(input: &'a Value, field: &'static str) -> Result<&'a str, InputError> {
    let text = input.get(field).and_then(Value::as_str);
    text.ok_or(InputError::Field(field, "must be a string"))
}
