//! An installed plugin as a tool.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value;
use tokio::sync::Mutex;
use toolgate_sandboxes::net::Network;
use toolgate_sandboxes::wasi::{End, Outcome, Program};

use super::{Plugin, blame};
use crate::audit::Status;
use crate::pipeline::Permit;
use crate::system::{Stamp, stamp};
use crate::tool::{About, Output, ToolError};
use crate::toolbox::Tool;

/// The most mistakes in one input that a model is told of.
const MAX_MISTAKES: usize = 5;

/// Runs a plugin. Making one does no work: the schema and the module wait for the first call.
#[derive(Debug)]
pub struct PluginTool {
    plugin: Arc<Plugin>,
    validator: OnceLock<Result<Validator, String>>,
    loaded: Mutex<Option<(Stamp, Arc<Program>)>>,
}

impl PluginTool {
    /// The tool `plugin__NAME`.
    pub fn new(plugin: Plugin) -> Self {
        Self {
            plugin: Arc::new(plugin),
            validator: OnceLock::new(),
            loaded: Mutex::default(),
        }
    }

    /// The compiled module, cached. If the file has changed, it is checked against the digest again.
    async fn program(&self) -> Result<Arc<Program>, ToolError> {
        let path = self.plugin.module_path();
        let stamp = stamp(&path.metadata().map_err(blame(&path))?);
        let mut loaded = self.loaded.lock().await;
        if let Some((_, program)) = loaded.as_ref().filter(|(known, _)| *known == stamp) {
            return Ok(Arc::clone(program));
        }
        let plugin = Arc::clone(&self.plugin);
        let program = Arc::new(tokio::task::spawn_blocking(move || plugin.load()).await??);
        *loaded = Some((stamp, Arc::clone(&program)));
        Ok(program)
    }

    fn argv(&self, input: &Value) -> Result<Vec<String>, ToolError> {
        self.plugin.manifest.argv(input).map_err(ToolError::new)
    }

    fn output(&self, outcome: Outcome) -> Output {
        let (end, stdout, stderr) = (outcome.end, outcome.stdout, outcome.stderr);
        let module = self.plugin.manifest.module.file_name();
        let module = module.unwrap_or_default().display();
        let stopped = |limit: &str| Some(format!("was stopped at its limit: {limit}"));
        let (status, note) = match &end {
            End::Exited(0) => (Status::Ok, None),
            End::Exited(_) if !stderr.is_empty() => (Status::Error, None),
            End::Exited(code) => (Status::Error, Some(format!("exited with status {code}"))),
            End::TimedOut(time) => (Status::TimedOut, stopped(&format!("time {time:?}"))),
            End::Limit(limit) => (Status::Limit, stopped(limit)),
            End::Trapped(cause) => (Status::Error, Some(format!("trapped: {cause}"))),
        };
        let has_complaint = status != Status::Ok && !stderr.is_empty();
        let text = if has_complaint { stderr } else { stdout };
        let mut output = Output::ended(status, String::from_utf8_lossy(&text));
        output
            .notes
            .extend(note.map(|note| format!("The plugin ({module}) {note}.")));
        if let End::Exited(code) = end {
            output.exit_code = Some(code);
        }
        output
    }
}

impl Tool for PluginTool {
    type Input = Value;

    fn about(&self) -> About {
        let manifest = &self.plugin.manifest;
        About {
            module: Some(self.plugin.digest.clone()),
            ..About::new(manifest.tool_name(), manifest.description.clone())
        }
    }

    fn schema(&self) -> Value {
        self.plugin.manifest.input_schema.clone()
    }

    fn validate(&self, input: &Value) -> Result<(), ToolError> {
        let compile = || self.plugin.manifest.validator();
        let validator = self.validator.get_or_init(compile).as_ref();
        let mistakes = validator.map_err(ToolError::new)?.iter_errors(input);
        // The messages omit the offending value, which may be long and which the model has just written.
        let mistakes = mistakes.take(MAX_MISTAKES).map(|mistake| {
            match mistake.instance_path().as_str().strip_prefix('/') {
                Some(field) => format!("{field}: {}", mistake.masked()),
                None => mistake.masked_with("the input").to_string(),
            }
        });
        match mistakes.collect::<Vec<_>>().join("; ") {
            none if none.is_empty() => self.argv(input).map(drop),
            mistakes => Err(ToolError::new(mistakes)),
        }
    }

    async fn run(&self, input: &Value, permit: &Permit) -> Result<Output, ToolError> {
        let program = self.program().await?;
        // With no approver, the plugin reaches only the hosts that it was granted.
        let network = Network::new(permit.walls().clone(), None);
        let (argv, input) = (self.argv(input)?, input.to_string().into());
        Ok(self.output(program.run(argv, input, network).await))
    }
}
