//! What a client's tool calls act on.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolgate_engine::{ClientCall, Engine, InputError, Subject, ToolUse};
use toolgate_policy::Access;
use toolgate_policy::grant::resolve;
use toolgate_policy::tools::{Effect, MCP_PREFIX, Operand, ToolSpec};

use super::client::folder_in;
use super::event::Event;
use super::{Client, mentions};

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
    let Some(spec) = ToolSpec::find(name) else {
        let mut mentions = mentions::in_input(name, input)?;
        mentions.retain(|(path, _)| !is_clients_scratch(path, event, engine));
        return Ok(ClientCall {
            subjects: vec![(name.to_owned(), Subject::None)],
            defers_to_client: true,
            mentions,
            logged: None,
        });
    };
    let mut tool = spec.judged_as;
    let has_command = input.get("command").is_some_and(|line| !line.is_null());
    let subjects = match (spec.operand, input.get("ws").filter(|_| !has_command)) {
        (Operand::Patch, _) => return Ok(patch(tool, text(input, "command")?)),
        // Claude Code's Monitor can watch a WebSocket, whose host is reached as a web page's is.
        (Operand::FixedLine, Some(socket)) => {
            tool = "WebFetch";
            vec![host_of(&text(socket, "url")?.replacen("ws", "http", 1))?]
        }
        // Gemini CLI fetches every address in the prompt.
        (Operand::Url, _) if event.client == Client::Gemini => {
            let texts = ["url", "prompt"]
                .into_iter()
                .filter_map(|it| text(input, it).ok());
            let words =
                texts.flat_map(|it| it.split(|c: char| c.is_whitespace() || c == '\u{feff}'));
            words
                .filter(|word| word.contains("://"))
                .map(host_of)
                .collect::<Result<_, _>>()?
        }
        (Operand::Tree | Operand::Glob, _) => {
            let roots = search_roots(input, spec.operand)?.into_iter();
            roots
                .map(|path| Subject::Path {
                    path,
                    access: Access::Read,
                })
                .collect()
        }
        (operand, _) => vec![Subject::of_operand(operand, input)?],
    };
    if event.client == Client::Gemini {
        subjects.iter().try_for_each(refuse_percent_escapes)?;
    }
    Ok(ClientCall {
        defers_to_client: subjects.iter().all(|subject| match subject {
            Subject::None => true,
            Subject::Path { path, .. } => is_clients_scratch(path, event, engine),
            Subject::Line { .. } | Subject::Host { .. } => false,
        }),
        subjects: subjects
            .into_iter()
            .map(|it| (tool.to_owned(), it))
            .collect(),
        ..ClientCall::default()
    })
}

/// Turns Copilot CLI's `SERVER-TOOL` into an `mcp__` name. Both parts may contain hyphens, so this
/// picks the split with the strictest matching rule, or else the one with the longest server name.
pub fn as_mcp_tool(name: &str, engine: &Engine) -> Option<String> {
    let readings = name.match_indices('-').filter_map(|(at, _)| {
        Some(format!(
            "{MCP_PREFIX}{}__{}",
            name.get(..at)?,
            name.get(at + 1..)?
        ))
    });
    readings.max_by_key(|tool| {
        let ruling = engine
            .judge()
            .rule_on(tool, Subject::None, engine.workspace())
            .ok()?;
        ruling
            .verdict
            .is_explicit()
            .then_some(ruling.verdict.decision)
    })
}

fn host_of(url: &str) -> Result<Subject, InputError> {
    Subject::of("WebFetch", &json!({"url": url}))
}

/// Where a search starts. Copilot CLI takes a list of places.
pub fn search_roots(input: &Value, operand: Operand) -> Result<Vec<PathBuf>, InputError> {
    // Unlike toolgate's own Glob, a client's takes a backslash for part of a folder's name.
    let start = match operand {
        Operand::Glob => fixed_start(text(input, "pattern")?),
        _ => "",
    };
    let paths = match input.get("path").unwrap_or_default() {
        Value::Array(paths) => paths.as_slice(),
        one => std::slice::from_ref(one),
    };
    let root = |path: &Value| match path.as_str() {
        _ if start.starts_with("~/") => Ok(start.into()),
        Some(path) if path.contains('\0') => {
            Err(InputError::Field("path", "holds a NUL character"))
        }
        None if !path.is_null() => Err(InputError::Field("path", "must be a string")),
        None | Some("") => Ok(Path::new(".").join(start)),
        Some(path) if start.is_empty() => Ok(path.into()),
        Some(path) => Ok(Path::new(path).join(start)),
    };
    paths.iter().map(root).collect()
}

/// Gemini CLI decodes `%2e` and the like in a path, and again in where its symlinks lead.
fn refuse_percent_escapes(subject: &Subject) -> Result<(), InputError> {
    let has_escape = |path: &Path| {
        let mut triples = path.as_os_str().as_encoded_bytes().windows(3);
        triples
            .any(|it| matches!(it, [b'%', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit()))
    };
    match subject {
        Subject::Path { path, .. } if has_escape(path) || has_escape(&resolve(path)) => {
            Err(InputError::Rejected(
                "Gemini CLI would decode the `%` in this path; use the shell".into(),
            ))
        }
        _ => Ok(()),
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

/// The files that an `apply_patch` writes. Any line that could pass for a header counts, however it is indented.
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

/// Whether this is one of the client's own files: a plan, its notes on the project, or the output
/// of a call. No sandbox is granted these, so they are left to the client's own rules.
fn is_clients_scratch(path: &Path, event: &Event, engine: &Engine) -> bool {
    if !path.is_absolute() || path.starts_with(engine.workspace()) {
        return false;
    }
    let real = resolve(path);
    let folders = scratch_folders(event, &engine.setup().sources.places.home);
    folders
        .iter()
        .any(|folder| real.starts_with(resolve(folder)))
}

fn scratch_folders(event: &Event, home: &Path) -> Vec<PathBuf> {
    let (settings, session) = (event.client.user_folder(home), &event.session_id);
    let transcripts = event.transcript_path.as_deref().and_then(Path::parent);
    match (
        event.client,
        transcripts.filter(|it| it.starts_with(&settings)),
    ) {
        (Client::Claude, Some(project)) => {
            let temporary = folder_in("CLAUDE_CODE_TMPDIR").unwrap_or_else(std::env::temp_dir);
            let tasks = temporary.join(format!("claude-{}", nix::unistd::getuid()));
            vec![
                settings.join("plans"),
                project.join("memory"),
                project.join(session),
                tasks
                    .join(project.file_name().unwrap_or_default())
                    .join(session),
            ]
        }
        (Client::Gemini, Some(chats)) => {
            let names = [session, "memory", "tool-outputs"];
            names.map(|name| chats.with_file_name(name)).into()
        }
        (Client::Opencode, _) => {
            let data = folder_in("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share"));
            vec![
                data.join("opencode/plans"),
                data.join("opencode/tool-output"),
            ]
        }
        (Client::Copilot, _) => {
            let state = settings.join("session-state").join(session);
            vec![state.join("plan.md"), state.join("files")]
        }
        _ => Vec::new(),
    }
}

fn text<'a>(input: &'a Value, field: &'static str) -> Result<&'a str, InputError> {
    let text = input.get(field).and_then(Value::as_str);
    text.ok_or(InputError::Field(field, "must be a string"))
}
