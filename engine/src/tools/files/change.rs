//! What `Write` and `Edit` have in common: read the file, work out the new content, show it, save it.

use std::fs::Metadata;
use std::io::{ErrorKind, Read};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use nix::sys::stat::Mode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toolgate_sandboxes::fs::PathError;
use toolgate_sandboxes::{Reader, Sandbox};

use super::{Found, MAX_WHOLE_BYTES, failure, find};
use crate::diff::hunks;
use crate::pipeline::{Permit, PreviewContext};
use crate::session::Version;
use crate::subject::Subject;
use crate::text::shown_path;
use crate::tool::{About, Output, ToolError, bail};
use crate::toolbox::Tool;
use crate::tools::blocking::off_thread;

/// What a file holds before a change.
#[derive(Default)]
pub(crate) enum Before {
    #[default]
    Nothing,
    Content(Vec<u8>),
    TooLarge,
}

/// A file's new content, and what the model is told once it is saved.
pub(crate) struct After {
    pub(super) content: Vec<u8>,
    pub(super) report: String,
}

/// The input of a tool that changes one file.
pub(crate) trait Change:
    Clone + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    /// The tool's name and description.
    fn about() -> About;

    fn validate(&self) -> Result<(), ToolError>;

    /// Works out the change to the file called `name`. Touches nothing.
    fn apply(&self, name: &str, before: &Before) -> Result<After, ToolError>;
}

/// The tool for one kind of [`Change`].
pub(crate) struct ChangeTool<C>(pub(crate) PhantomData<C>);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Input<C> {
    change: C,
    /// The file version that the approver's diff was made from. The approval covers no other.
    #[serde(skip)]
    previewed: OnceLock<Option<Version>>,
}

/// A file as it was found.
#[derive(Default)]
struct Snapshot {
    before: Before,
    metadata: Option<Metadata>,
    version: Option<Version>,
}

impl Snapshot {
    fn at(sandbox: &Reader, path: &Path) -> Result<Self, ToolError> {
        let (file, metadata) = match find(sandbox, path)? {
            Found::File(file, metadata) => (file, metadata),
            Found::Directory => bail!("{} is a directory.", path.display()),
            Found::Nothing => return Ok(Self::default()),
        };
        let (before, version) = if metadata.len() > MAX_WHOLE_BYTES {
            (Before::TooLarge, Version::of_file(file, &metadata)?)
        } else {
            let mut content = Vec::with_capacity(metadata.len() as usize + 1);
            file.take(MAX_WHOLE_BYTES).read_to_end(&mut content)?;
            let version = Version::of(&content);
            (Before::Content(content), version)
        };
        Ok(Self {
            before,
            metadata: Some(metadata),
            version: Some(version),
        })
    }

    /// Fails if the file differs from what the session last saw. A deleted file passes: nothing is overwritten.
    fn check_unchanged(&self, name: &str, last_seen: Option<Version>) -> Result<(), ToolError> {
        match last_seen.zip(self.version) {
            Some((seen, found)) if seen != found => Err(changed(name, "since it was read")),
            _ => Ok(()),
        }
    }
}

impl<C: Change> Tool for ChangeTool<C> {
    type Input = Input<C>;

    fn about(&self) -> About {
        C::about()
    }

    fn validate(&self, input: &Input<C>) -> Result<(), ToolError> {
        input.change.validate()
    }

    /// The change as a unified diff, or why it would fail.
    fn preview(
        &self,
        input: &Input<C>,
        context: PreviewContext<'_>,
    ) -> Result<Option<String>, ToolError> {
        let Subject::Path { path, .. } = context.subject else {
            return Ok(None);
        };
        let name = shown_path(path, context.workspace);
        let snapshot = Snapshot::at(context.sandbox, path)?;
        input.previewed.get_or_init(|| snapshot.version);
        snapshot.check_unchanged(&name, context.file_versions.last(path))?;
        let after = input.change.apply(&name, &snapshot.before)?;
        Ok(Some(diff(&name, &snapshot.before, &after.content)))
    }

    /// Makes the change, unless the file is no longer what the model or the approver saw.
    async fn run(&self, input: &Input<C>, permit: &Permit) -> Result<Output, ToolError> {
        let (seen, workspace) = (&permit.session().file_versions, permit.workspace());
        if permit.path().starts_with(workspace) && !workspace.is_dir() {
            bail!(
                "The workspace {} has been moved or removed, so nothing was written.",
                workspace.display()
            );
        }
        let (sandbox, path) = (permit.walls().clone(), permit.path().to_owned());
        let (input, name) = (input.clone(), shown_path(&path, permit.cwd()));
        let (last_seen, redactor) = (seen.last(&path), Arc::clone(permit.redactor()));
        let (report, version) = off_thread(move |_| {
            let snapshot = Snapshot::at(&sandbox, &path)?;
            snapshot.check_unchanged(&name, last_seen)?;
            let previewed = input.previewed.get();
            if previewed.is_some_and(|previewed| *previewed != snapshot.version) {
                return Err(changed(&name, "while the call waited for approval"));
            }
            let after = input.change.apply(&name, &snapshot.before)?;
            if let Before::Content(old) = &snapshot.before
                && redactor.is_written_back(old, &after.content)
            {
                bail!("{name} holds a credential that you were shown a dummy for, and this would overwrite it with that dummy. Use Edit on the text around it.");
            }
            save(&sandbox, &path, &snapshot, &after.content).map_err(|error| match error {
                PathError::Os(error) if error.kind() == ErrorKind::AlreadyExists => {
                    changed(&name, "just now")
                }
                error => failure(&path, error),
            })?;
            Ok((after.report, Version::of(&after.content)))
        })
        .await?;
        seen.note(permit.path(), version);
        Ok(Output::text(report))
    }
}

fn diff(name: &str, before: &Before, after: &[u8]) -> String {
    let (old_name, old) = match before {
        Before::Nothing => ("/dev/null".to_owned(), &[][..]),
        Before::Content(content) => (name.to_owned(), content.as_slice()),
        Before::TooLarge => (format!("{name} (all replaced; too large to show)"), &[][..]),
    };
    let hunks = hunks(old, after);
    format!("--- {old_name}\n+++ {name}\n{hunks}")
}

fn changed(name: &str, when: &str) -> ToolError {
    ToolError::new(format!(
        "{name} has changed {when}, so nothing was written. Read it again, then make your change."
    ))
}

/// Saves a file, creating its missing parent folders. They are removed again if the save fails.
fn save(
    sandbox: &Sandbox,
    path: &Path,
    snapshot: &Snapshot,
    content: &[u8],
) -> Result<(), PathError> {
    let is_missing =
        |dir: &&Path| snapshot.metadata.is_none() && matches!(dir.try_exists(), Ok(false));
    let missing: Vec<_> = path.ancestors().skip(1).take_while(is_missing).collect();
    let mut made = Vec::new();
    let mut attempt = || {
        for dir in missing.iter().rev().copied() {
            sandbox.make_dir(dir.into(), Mode::from_bits_truncate(0o777))?;
            made.push(dir);
        }
        sandbox.save(path, snapshot.metadata.as_ref(), content)
    };
    let saved = attempt();
    if saved.is_err() {
        for dir in made.into_iter().rev() {
            // The first error is the one to report.
            let _ = sandbox.remove(dir.into(), true);
        }
    }
    saved
}
