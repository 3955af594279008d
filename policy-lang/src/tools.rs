//! The tools that toolgate knows by name: what each acts on, and what it can change.
//!
//! The rule compiler, the engine, the audit log and the hook all read this one table.

use crate::grant::Access::{self, Read, Write};

/// What the name of a plugin's tool, or of an embedding program's own, starts with.
pub const PLUGIN_PREFIX: &str = "plugin__";
/// What the name of an MCP server's tool starts with.
pub const MCP_PREFIX: &str = "mcp__";

/// The facts about one tool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What models call it.
    pub name: &'static str,
    /// The part of its input that rules are matched against.
    pub operand: Operand,
    /// The most that it can do.
    pub effect: Effect,
    /// The tool whose rules judge it: itself, unless it is an alias or foreign.
    pub judged_as: &'static str,
    /// Whether only a guarded agent has it. Rules cannot name such a tool.
    pub is_foreign: bool,
    /// Other tools whose work it can do, and whose hooks therefore run for it too.
    pub hooked_as: &'static [&'static str],
}

/// The part of a tool's input that rules are matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// A shell line in `command`, which may ask for a wider sandbox or for none.
    Line,
    /// A shell line in `command`, which cannot ask for more.
    FixedLine,
    /// One file, named by this field.
    File(&'static str, Access),
    /// Everything under `path`.
    Tree,
    /// Everything under `path` joined with the leading folders of `pattern`.
    Glob,
    /// The host of `url`.
    Url,
    /// The files that the patch in `command` names.
    Patch,
    /// Nothing: rules match the tool's name alone.
    None,
}

/// The most that a tool can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It reads. Any calls that it leads to are judged on their own.
    Reads,
    /// It reads from the network.
    Fetches,
    /// It changes how later calls are judged, and no file.
    ChangesMode,
    /// It changes files.
    Writes,
    /// It runs programs, which may do whatever their sandbox allows.
    Runs,
}

#[rustfmt::skip]
pub(crate) const TOOLS: &[ToolSpec] = &[
    tool("Bash",            Operand::Line,                         Effect::Runs),
    tool("Monitor",         Operand::FixedLine,                    Effect::Runs).hooked_as(&["Bash"]),
    tool("Read",            Operand::File("file_path", Read),      Effect::Reads),
    tool("Write",           Operand::File("file_path", Write),     Effect::Writes),
    tool("Edit",            Operand::File("file_path", Write),     Effect::Writes),
    tool("Glob",            Operand::Glob,                         Effect::Reads),
    tool("Grep",            Operand::Tree,                         Effect::Reads),
    tool("WebFetch",        Operand::Url,                          Effect::Fetches),
    tool("WebSearch",       Operand::None,                         Effect::Fetches),
    tool("ToolSearch",      Operand::None,                         Effect::Reads),
    tool("AskUserQuestion", Operand::None,                         Effect::Reads),
    tool("PushNotification", Operand::None,                        Effect::Reads),
    tool("TaskOutput",      Operand::None,                         Effect::Reads),
    tool("TaskInput",       Operand::None,                         Effect::Runs),
    tool("TaskStop",        Operand::None,                         Effect::Reads),
    tool("TaskList",        Operand::None,                         Effect::Reads),
    tool("Skill",           Operand::None,                         Effect::Reads),
    tool("Agent",           Operand::None,                         Effect::Reads).hooked_as(&["Task"]),
    tool("Task",            Operand::None,                         Effect::Reads).alias_of("Agent"),
    tool("ExitPlanMode",    Operand::None,                         Effect::ChangesMode),
    tool("MultiEdit",       Operand::File("file_path", Write),     Effect::Writes).foreign("Edit").hooked_as(&["Edit"]),
    tool("NotebookEdit",    Operand::File("notebook_path", Write), Effect::Writes).foreign("Edit").hooked_as(&["Edit"]),
    tool("apply_patch",     Operand::Patch,                        Effect::Writes).foreign("Edit").hooked_as(&["Edit", "Write"]),
    tool("NotebookRead",    Operand::File("notebook_path", Read),  Effect::Reads).foreign("Read"),
    tool("LS",              Operand::File("path", Read),           Effect::Reads).foreign("Read"),
    tool("view_image",      Operand::File("path", Read),           Effect::Reads).foreign("Read"),
];

const fn tool(name: &'static str, operand: Operand, effect: Effect) -> ToolSpec {
    ToolSpec {
        name,
        operand,
        effect,
        judged_as: name,
        is_foreign: false,
        hooked_as: &[],
    }
}

impl ToolSpec {
    const fn alias_of(self, judged_as: &'static str) -> Self {
        Self { judged_as, ..self }
    }

    const fn foreign(mut self, judged_as: &'static str) -> Self {
        self.is_foreign = true;
        self.alias_of(judged_as)
    }

    const fn hooked_as(self, hooked_as: &'static [&'static str]) -> Self {
        Self { hooked_as, ..self }
    }

    /// The tool with this name, whether toolgate's own or a guarded agent's.
    pub fn find(name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|spec| spec.name == name)
    }

    /// As [`ToolSpec::find`], for toolgate's own tools only.
    pub fn built_in(name: &str) -> Option<&'static Self> {
        Self::find(name).filter(|spec| !spec.is_foreign)
    }

    /// The input field that holds the whole of its command, path or address.
    pub fn subject_field(&self) -> Option<&'static str> {
        match self.operand {
            Operand::Line | Operand::FixedLine => Some("command"),
            Operand::File(field, _) => Some(field),
            Operand::Url => Some("url"),
            Operand::Tree | Operand::Glob | Operand::Patch | Operand::None => None,
        }
    }
}

/// The name that an alias stands for. Any other name is returned unchanged.
pub fn canonical(name: &str) -> &str {
    ToolSpec::built_in(name).map_or(name, |spec| spec.judged_as)
}

/// Whether this names a plugin or an MCP server's tool.
pub fn is_extension(name: &str) -> bool {
    name.starts_with(MCP_PREFIX) || name.starts_with(PLUGIN_PREFIX)
}

/// Whether this is one of toolgate's own tools that change a file.
pub fn writes_file(name: &str) -> bool {
    ToolSpec::built_in(name).is_some_and(|spec| spec.effect == Effect::Writes)
}

/// Whether an input field may hold a file's content, which must stay out of the log.
pub fn holds_content(tool: &str, field: &str) -> bool {
    if writes_file(tool) {
        // Invalid calls are logged too, so a misspelled `content` must count as content.
        return !matches!(field, "file_path" | "path" | "replace_all");
    }
    ["content", "old_string", "new_string", "new_source", "edits"].contains(&field)
}
