//! What the server's parts share.

use std::path::PathBuf;

use toolgate_agent::background::{Client, Record, Sessions};
use toolgate_engine::Setup;
use toolgate_engine::setup::{Dirs, RemoteSettings};
use url::Url;

use crate::board::{Board, Listed};
use crate::devices::setup_in;
use crate::pairing::Offers;
use crate::{Device, Devices, Error};

pub(crate) struct Context {
    pub dirs: Dirs,
    pub home: PathBuf,
    /// The URL that devices use for the page.
    pub url: Url,
    pub devices: Devices,
    pub offers: Offers,
    pub board: Board,
    /// The toolgate program, which the daemon is started from.
    pub program: PathBuf,
    /// Where a task may be started, besides where the settings say.
    pub workspaces: Vec<PathBuf>,
    /// Tells the terminal what a device has done, or what has gone wrong.
    pub report: Box<dyn Fn(&str) + Send + Sync>,
}

/// The server's own policy and settings. They are loaded for `/`, so that no repository can influence them.
pub(crate) fn own_setup() -> Result<Setup, Error> {
    let setup = setup_in("/".as_ref())?;
    setup.config.remote.check_enabled()?;
    Ok(setup)
}

/// The settings, read afresh, so that a new prohibition holds without a restart.
pub(crate) fn settings() -> Result<RemoteSettings, Error> {
    Ok(own_setup()?.config.remote)
}

/// The settings for a device's action on one session, including those of its workspace. A job that only sends
/// approval requests stores no setup, and enforces its workspace's settings itself.
pub(crate) fn settings_of(client: &Client, record: &Record) -> Result<RemoteSettings, Error> {
    match record.session_id.is_empty() {
        true => settings(),
        false => Ok(client.setup(&record.id)?.config.remote),
    }
}

impl Context {
    /// The session with exactly this id, as its record is now.
    pub(crate) fn session(&self, id: &str) -> Result<Listed, Error> {
        let all = self.board.borrow().clone().map_err(Error::Refused)?;
        let listed = all.iter().find(|it| it.record.id == id);
        let listed = listed.ok_or(Error::NotFound("session"))?;
        let record = listed
            .sessions
            .get(id)
            .or(Err(Error::NotFound("session")))?;
        Ok(Listed {
            record,
            ..listed.clone()
        })
    }

    pub(crate) fn client(&self, sessions: Sessions, device: &Device) -> Client {
        Client::new(sessions, self.program.clone()).for_device(device.respondent())
    }

    /// The record of session `id`, and a client that acts on that session for `device`.
    pub(crate) fn reach(&self, id: &str, device: &Device) -> Result<(Client, Record), Error> {
        let listed = self.session(id)?;
        Ok((self.client(listed.sessions, device), listed.record))
    }

    /// Where a device may start a task.
    pub(crate) fn workspaces(&self, settings: &RemoteSettings) -> Vec<PathBuf> {
        let mut all = [&self.workspaces[..], &settings.workspaces].concat();
        all.sort();
        all.dedup();
        all
    }

    pub(crate) fn note(&self, device: &Device, deed: &str) {
        (self.report)(&format!("{} {deed}", device.respondent().name));
    }
}
