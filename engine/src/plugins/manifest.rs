//! `plugin.toml`: what a plugin is called, what it takes, and what it would like to be granted.

use std::path::{Component, Path, PathBuf};

use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_policy::grant::PathPattern;
use toolgate_policy::{HostPattern, Places};

use super::{Argument, PluginError, Problem, blame};
use crate::system::read_bounded;
use crate::text::visible;

/// What the name of every plugin's tool starts with.
pub const TOOL_PREFIX: &str = toolgate_policy::tools::PLUGIN_PREFIX;
/// Model APIs take tool names of up to 64 characters.
pub(super) const MAX_NAME: usize = 64 - TOOL_PREFIX.len();
const MAX_MANIFEST_MIB: u64 = 1;

/// A plugin's `plugin.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The tool is `plugin__` and this.
    pub name: String,
    /// For a model: what the tool is for.
    pub description: String,
    /// The WASI command, relative to the manifest.
    pub module: PathBuf,
    /// Its author's label for this release. It is shown, and means nothing to toolgate.
    pub version: Option<String>,
    /// The arguments that follow its name in `argv`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<Argument>,
    /// The JSON Schema of its input.
    pub input_schema: Value,
    /// The access that it asks for. This grants nothing: only the policy does.
    #[serde(default)]
    pub needs: Needs,
}

/// The sandbox that a plugin says it needs, in the words of a policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    from: Base,
    read: Vec<String>,
    write: Vec<String>,
    net: Vec<String>,
    env: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Base {
    #[default]
    Readonly,
    Workspace,
}

impl Manifest {
    /// What the file is called.
    pub const FILE: &str = "plugin.toml";

    /// Reads and checks the manifest in a plugin's folder.
    pub fn read(folder: &Path) -> Result<Self, PluginError> {
        let path = folder.join(Self::FILE);
        let bytes = read_bounded(&path, MAX_MANIFEST_MIB).map_err(blame(&path))?;
        (Self::parse(&bytes).map_err(Problem::Invalid)).map_err(blame(&path))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "not UTF-8 text; save it as UTF-8")?;
        // TOML would keep a carriage return inside a string of several lines.
        let parsed = toml::from_str(&text.replace("\r\n", "\n"));
        let manifest: Self = parsed.map_err(|error| error.to_string().trim_end().to_owned())?;
        check_name(&manifest.name).map_err(|error| error.to_string())?;
        if manifest.description.trim().is_empty() {
            return Err(
                "`description` is empty, and it is all that a model knows of the tool".into(),
            );
        }
        let inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if manifest.module.file_name().is_none() || !manifest.module.components().all(inward) {
            return Err("`module` must be a file inside the plugin's folder".into());
        }
        manifest.validator()?;
        for argument in &manifest.args {
            argument.check(&manifest.input_schema)?;
        }
        manifest.needs.check()?;
        Ok(manifest)
    }

    /// What models and rules call it.
    pub fn tool_name(&self) -> String {
        format!("{TOOL_PREFIX}{}", self.name)
    }

    /// The `argv` of a call with this input.
    pub(super) fn argv(&self, input: &Value) -> Result<Vec<String>, String> {
        let mut argv = vec![self.name.clone()];
        for argument in &self.args {
            argv.extend(argument.words(input)?);
        }
        Ok(argv)
    }

    /// Policy text that would allow it, with what it needs.
    pub fn suggested_rule(&self) -> String {
        let tool = self.tool_name();
        let base = match self.needs.from {
            Base::Readonly => "readonly",
            Base::Workspace => "workspace",
        };
        let line = |(keyword, values): (&str, &[String])| {
            let values = values.join("\", \"");
            (!values.is_empty()).then(|| format!("    {keyword} \"{values}\"\n"))
        };
        let grants: String = self.needs.lists().into_iter().filter_map(line).collect();
        if grants.is_empty() {
            return format!("allow {tool} in {base}\n");
        }
        let sandbox = format!("plugin_{}", self.name);
        format!("sandbox {sandbox} from {base} {{\n{grants}}}\nallow {tool} in {sandbox}\n")
    }

    /// Compiles the input schema. A `$ref` to another file or a URL is an error, so nothing is fetched.
    pub(super) fn validator(&self) -> Result<Validator, String> {
        if self.input_schema.get("type").and_then(Value::as_str) != Some("object") {
            return Err("`input_schema` must have `type = \"object\"`".into());
        }
        jsonschema::validator_for(&self.input_schema).map_err(|error| {
            let place = error.instance_path().as_str().replace('/', ".");
            format!("`input_schema{place}` is not valid JSON Schema: {error}")
        })
    }
}

/// Whether `name` can name a plugin, and so a tool, a folder and a sandbox.
pub fn check_name(name: &str) -> Result<(), Problem> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
    if starts_well && name.len() <= MAX_NAME && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(Problem::Name(visible(name).into_owned()))
}

impl Needs {
    fn lists(&self) -> [(&'static str, &[String]); 4] {
        [
            ("read", &self.read),
            ("write", &self.write),
            ("net", &self.net),
            ("env", &self.env),
        ]
    }

    /// People paste the suggested rule, so no value may break out of its quotes or hide.
    fn check(&self) -> Result<(), String> {
        let anywhere = Places {
            workspace: "/".into(),
            home: "/".into(),
        };
        for (keyword, values) in self.lists() {
            for value in values {
                if value.is_empty() || value.contains(['"', '\\']) || visible(value) != *value {
                    return Err(format!(
                        "`needs.{keyword}` has {value:?}, which is empty or holds a quote, a \
                         backslash or a hidden character"
                    ));
                }
                let mistake = match keyword {
                    "read" | "write" => PathPattern::parse(value, &anywhere).err(),
                    "net" => HostPattern::parse(value).err(),
                    _ => None,
                };
                if let Some(mistake) = mistake {
                    let help = mistake.help.map_or(String::new(), |it| format!("; {it}"));
                    return Err(format!("`needs.{keyword}`: {}{help}", mistake.message));
                }
            }
        }
        Ok(())
    }
}
