//! What a session was dispatched with: its `launch.json`. Every worker of the session starts from it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_engine::{Judge, Layer, Options, Setup, SetupError, Source};

use super::{Error, Sessions};
use crate::api::{BASE_URL_VARIABLE, variable};
use crate::settings::MODEL_VARIABLE;
use crate::stored::{self, StoreError};
use crate::{ApiError, Choices, Endpoint};

pub(super) type Environment = Vec<(OsString, OsString)>;

/// The variables that say where toolgate's own files are.
pub(super) const FOLDER_VARIABLES: [&str; 7] = [
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) options: Options,
    pub(super) choices: Choices,
    /// Whether the first worker starts in plan mode. Later workers get the mode from the transcript.
    pub(super) plan: bool,
    /// The policy's texts, pinned at dispatch. The managed layer is left out, and read afresh by each worker.
    layers: Vec<Source>,
    /// What the dispatching program protected, such as itself.
    frozen: Vec<PathBuf>,
    /// Every variable's name. Since this is stored on disk, only values that are not secret are kept.
    variables: Vec<(String, Option<String>)>,
}

impl Launch {
    pub(super) fn new(setup: &Setup, choices: Choices, plan: bool) -> Result<Self, Error> {
        let common = Judge::new(setup)?
            .common_environment()
            .map_err(Error::io("making a scratch folder"))?;
        let saved = |pair: &(OsString, OsString)| {
            let name = pair.0.to_str()?;
            let is_plain =
                common.contains(pair) || FOLDER_VARIABLES.contains(&name) || name == MODEL_VARIABLE;
            let value = pair.1.to_str().filter(|_| is_plain);
            Some((name.to_owned(), value.map(String::from)))
        };
        Ok(Self {
            options: Options {
                cwd: Some(setup.cwd.clone()),
                ..setup.options.clone()
            },
            choices,
            plan,
            layers: own_layers(setup)?,
            frozen: setup.sources.own.frozen.clone(),
            variables: setup.env.iter().filter_map(saved).collect(),
        })
    }

    /// Moves the session to a copy of its workspace, still under the original's policy and trust.
    pub(super) fn move_to(&mut self, origin: &Path, workspace: PathBuf) {
        let options = &mut self.options;
        let cwd = options.cwd.take().unwrap_or_else(|| origin.to_owned());
        options.cwd = Some(match cwd.strip_prefix(origin) {
            Ok(within) if cwd != origin && workspace.join(within).is_dir() => {
                workspace.join(within)
            }
            _ => workspace.clone(),
        });
        options.project.get_or_insert_with(|| origin.to_owned());
        options.workspace = Some(workspace);
    }

    /// The launch for the next worker, which includes any rule that "always allow" has saved.
    pub(super) fn after(&self, setup: &Setup) -> Self {
        Self {
            plan: false,
            // A policy that no longer loads must not replace the one that does.
            layers: own_layers(setup).unwrap_or_else(|_| self.layers.clone()),
            ..self.clone()
        }
    }

    fn path(sessions: &Sessions, id: &str) -> PathBuf {
        sessions.folder(id).join("launch.json")
    }

    pub(super) fn read(sessions: &Sessions, id: &str) -> Result<Self, StoreError> {
        stored::read(&Self::path(sessions, id))
    }

    pub(super) fn write(&self, sessions: &Sessions, id: &str) -> Result<(), StoreError> {
        stored::write(&Self::path(sessions, id), self)
    }

    /// Rebuilds the environment after the daemon that held it has died. Values that were not saved
    /// come from `caller`, but only for variables that the session had.
    pub(super) fn restore(&self, caller: &Environment) -> Result<Environment, Error> {
        let mut names = self.variables.iter().map(|(name, _)| name);
        let had_server = names.any(|name| name == BASE_URL_VARIABLE);
        let offered = |name: &str| Some(caller.iter().find(|(key, _)| key == name)?.1.clone());
        let has_server = offered(BASE_URL_VARIABLE).is_some();
        // A mismatch would send the conversation, or the caller's key, to a server that it was not meant for.
        if had_server != has_server && (had_server || variable(caller, BASE_URL_VARIABLE).is_some())
        {
            let how = if had_server { "with" } else { "without" };
            return Err(Error::Refused(format!(
                "the session was dispatched {how} {BASE_URL_VARIABLE}; revive it the same way"
            )));
        }
        let restored = |(name, saved): &(String, Option<String>)| {
            let value = saved.as_ref().map(Into::into).or_else(|| offered(name))?;
            Some((name.into(), value))
        };
        let env: Environment = self.variables.iter().filter_map(restored).collect();
        Endpoint::from_env(&env).map_err(|error: ApiError| Error::Agent(error.into()))?;
        Ok(env)
    }

    /// The session's `Setup`, as a worker loads it.
    pub(super) fn setup(&self) -> Result<Setup, SetupError> {
        // The file that `--policy` named may be gone by now.
        let mut setup = Setup::load(&Options {
            policy: None,
            ..self.options.clone()
        })?;
        setup.options.policy.clone_from(&self.options.policy);
        let layers = &mut setup.sources.layers;
        layers.retain(|source| source.layer == Layer::Managed);
        layers.extend_from_slice(&self.layers);
        let frozen = &mut setup.sources.own.frozen;
        for path in &self.frozen {
            if !frozen.contains(path) {
                frozen.push(path.clone());
            }
        }
        Ok(setup)
    }
}

/// All layers but the administrator's, each with the files that it includes.
fn own_layers(setup: &Setup) -> Result<Vec<Source>, SetupError> {
    let layers = setup.sources.layers.iter();
    let own = layers.filter(|source| source.layer != Layer::Managed);
    own.map(|source| Ok(source.pin(&setup.sources.places)?))
        .collect()
}
