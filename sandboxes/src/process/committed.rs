//! Asks git what it has for a file. A command can write the repository, so git runs in a sandbox.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use toolgate_policy::Grant;

use super::launcher::Launcher;
use super::{Command, Confinement, End, LauncherOptions};
use crate::net::Network;
use crate::{SandboxSession, SessionOptions, sys};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The content that git's index has for a real path. This blocks, and must not be called inside a runtime.
pub fn committed(options: SessionOptions, grant: Arc<Grant>, path: &Path) -> io::Result<Vec<u8>> {
    // git gets a separate session, since the call that asks may hold its own session's locks.
    let sandbox = SandboxSession::new(options).sandbox(grant);
    let (dir, name) = sys::split(path);
    let (output, null) = (
        sys::memory_file(b"")?,
        File::options().read(true).write(true).open("/dev/null")?,
    );
    let object = Path::new(":.").join(sys::as_path(name));
    let command = Command {
        program: "/usr/bin/env".into(),
        argv: ["env", "git", "cat-file", "blob"]
            .map(Into::into)
            .into_iter()
            .chain([object.into()])
            .collect(),
        cwd: dir.to_owned(),
        env: Vec::new(),
        stdio: [
            null.try_clone()?.into(),
            output.try_clone()?.into(),
            null.into(),
        ],
        has_terminal: false,
        timeout: Some(TIMEOUT),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let end = runtime.block_on(async {
        let network = Network::new(sandbox.clone(), None);
        let confinement = Confinement::Sandboxed {
            sandbox,
            network,
            trial: false,
        };
        let launcher = Launcher::new(LauncherOptions::default());
        let mut running = launcher
            .spawn(command, confinement)
            .await
            .map_err(io::Error::other)?;
        io::Result::Ok(running.wait().await.end)
    })?;
    match end {
        End::Exited(0) => Ok(sys::read_pinned(&output)?),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
