//! The paths and commands in the input of a tool that toolgate has no rules for.

use std::path::PathBuf;

use serde_json::Value;
use toolgate_engine::InputError;
use toolgate_policy::Access;
use toolgate_policy::tools::MCP_PREFIX;

/// Claude Code's tools that upload or load files. They write only to a field named `out_…`.
const READERS: [&str; 3] = ["Artifact", "Projects", "Workflow"];
/// The first words of other tools' names that say that they only read.
const READING_VERBS: [&str; 7] = ["read", "get", "list", "search", "find", "view", "show"];
/// The endings of the names of fields that hold paths, in the singular.
#[rustfmt::skip]
const PATH_FIELDS: [&str; 11] = [
    "path", "file", "filename", "file_name", "dir", "directory", "directorie", "folder", "root", "source", "destination",
];
const COMMAND_FIELDS: [&str; 4] = ["command", "commands", "cmd", "commandline"];
/// Tools whose `command` is not for a shell.
const NOT_SHELLS: [&str; 2] = ["SlashCommand", "Workflow"];
const MAX_PATH_BYTES: usize = 4096;
const MAX_PATHS: usize = 10_000;

/// Each path that `input` may name, with what `tool` may do to it. A field that holds a command is an error, since it
/// would run with no sandbox: an agent that has loaded another's hooks has a shell tool under an unknown name.
pub fn in_input(tool: &str, input: &Value) -> Result<Vec<(PathBuf, Access)>, InputError> {
    let own_name = tool.rsplit("__").next().unwrap_or(tool).to_lowercase();
    let only_reads =
        READERS.contains(&tool) || READING_VERBS.iter().any(|verb| own_name.starts_with(verb));
    // The user has chosen to run an MCP server, whatever it does with its input.
    let may_be_shell = !tool.starts_with(MCP_PREFIX) && !NOT_SHELLS.contains(&tool);
    let (mut paths, mut pending) = (Vec::new(), vec![(String::new(), input)]);
    while let Some((field, value)) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items.iter().map(|item| (field.clone(), item))),
            // A map under `files` has a path for each of its names.
            Value::Object(fields) => pending.extend(fields.iter().map(|(name, value)| {
                let is_list = field == "files" && tool == "Artifact";
                (
                    if is_list {
                        field.clone()
                    } else {
                        name.to_lowercase()
                    },
                    value,
                )
            })),
            Value::String(_) if may_be_shell && COMMAND_FIELDS.contains(&field.as_str()) => {
                return Err(InputError::Rejected(
                    "it takes a command that toolgate cannot confine; use the usual shell tool"
                        .into(),
                ));
            }
            // This `path` names a document on the server, not a file.
            Value::String(_) if (tool, field.as_str()) == ("Projects", "path") => {}
            Value::String(text) => {
                let writes = !only_reads || field.starts_with("out");
                let access = if writes { Access::Write } else { Access::Read };
                paths.extend(path_in(&field, text).map(|path| (path, access)));
            }
            _ => {}
        }
    }
    if paths.len() > MAX_PATHS {
        return Err(InputError::Rejected(format!(
            "it names more than {MAX_PATHS} paths"
        )));
    }
    Ok(paths)
}

fn path_in(field: &str, text: &str) -> Option<PathBuf> {
    let text = text.trim();
    if text.is_empty() || text.len() > MAX_PATH_BYTES || text.contains(['\n', '\0']) {
        return None;
    }
    if text.starts_with("file:") {
        return url::Url::parse(text).ok()?.to_file_path().ok();
    }
    let singular = field.trim_end_matches('s');
    let is_path = PATH_FIELDS.iter().any(|ending| singular.ends_with(ending))
        || ["/", "~/", "./", "../"]
            .iter()
            .any(|start| text.starts_with(start));
    is_path.then(|| text.into())
}
