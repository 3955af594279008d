//! The paired devices: `remote/devices.json`, in toolgate's state folder.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use toolgate_agent::background::ProcessLock;
use toolgate_agent::{StoreError, stored};
use toolgate_engine::audit::{Amended, Amendment, REMOTE_CHANNEL, Respondent, digest};
use toolgate_engine::setup::{Dirs, make_private_dir};
use toolgate_engine::system::AtPath;
use toolgate_engine::{Options, Setup};
use toolgate_sandboxes::net::Reserved;

use crate::Error;

/// A device that has not opened the page for this long is unpaired.
const MAX_IDLE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A device's last use is stored again only when it is this old, so few requests write.
const USE_PRECISION: SignedDuration = SignedDuration::from_hours(1);

/// What a device may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Follow sessions, and be notified.
    View,
    /// Answer and steer them too.
    Control,
}

impl Role {
    /// The role's name for display.
    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view only",
            Self::Control => "control",
        }
    }
}

/// A paired device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Its short id.
    pub id: String,
    /// The name that the device chose.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// When it was paired.
    pub paired: Timestamp,
    /// About when it last used its token. Earlier releases did not store that.
    #[serde(default)]
    used: Option<Timestamp>,
    /// Only the device has the token itself.
    token_digest: String,
    pub(crate) push: Option<Subscription>,
}

/// A Web Push subscription, as the browser reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Subscription {
    pub endpoint: String,
    pub p256dh: String,
    pub auth: String,
}

impl Device {
    /// Whether it gets Web Push notifications.
    pub fn is_notified(&self) -> bool {
        self.push.is_some()
    }

    /// When it will be unpaired, unless it is used before.
    pub fn expires(&self) -> Timestamp {
        let used = self.used.unwrap_or_else(Timestamp::now);
        used.checked_add(MAX_IDLE).unwrap_or(used)
    }

    fn has_expired(&self) -> bool {
        self.expires() < Timestamp::now()
    }

    /// Writes the device's pairing, unpairing or expiry to the audit log.
    fn record(&self, action: Amendment, who: Respondent) -> Result<(), Error> {
        let mut amended = Amended::new(action, who);
        amended.device = Some(format!("{}, {}", self.respondent().name, self.role.name()));
        Ok(setup_in("/".as_ref())?.record_alone("remote", amended, None)?)
    }

    /// The device as the log names it. A name is the device's own choice, so the id is there too.
    pub(crate) fn respondent(&self) -> Respondent {
        Respondent {
            name: format!("{} ({})", self.name, self.id),
            channel: REMOTE_CHANNEL.to_owned(),
            reason: None,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    devices: Vec<Device>,
}

/// A user's paired devices. Nothing is cached, so a revocation takes effect at once.
#[derive(Clone, Debug)]
pub struct Devices {
    state: PathBuf,
}

impl Devices {
    /// The devices in toolgate's state folder.
    pub fn new(dirs: &Dirs) -> Self {
        Self {
            state: dirs.state.clone(),
        }
    }

    /// The folder for all of remote control's state.
    pub(crate) fn folder(&self) -> PathBuf {
        self.state.join("remote")
    }

    fn path(&self) -> PathBuf {
        self.folder().join("devices.json")
    }

    /// The paired devices, the oldest first. Any that have been idle for too long are unpaired on the way.
    pub fn list(&self) -> Result<Vec<Device>, Error> {
        let all = self.read()?;
        if all.iter().all(|it| it.used.is_some() && !it.has_expired()) {
            return Ok(all);
        }
        let live = self.change(|devices| {
            // An expired device is shut out at once, and stays in the file until that can be logged.
            let is_logged = |it: &Device| {
                it.record(Amendment::Expire, Respondent::on("clock"))
                    .is_ok()
            };
            devices.retain(|it| !(it.has_expired() && is_logged(it)));
            for device in devices.iter_mut() {
                device.used.get_or_insert_with(Timestamp::now);
            }
            Ok(Vec::from_iter(
                devices.iter().filter(|it| !it.has_expired()).cloned(),
            ))
        })?;
        if live.is_empty() {
            self.release_addresses()?;
        }
        Ok(live)
    }

    fn read(&self) -> Result<Vec<Device>, Error> {
        let stored = read_optional::<Stored>(&self.path())?;
        Ok(stored.unwrap_or_default().devices)
    }

    /// The device that has this token. Only digests are compared, so timing reveals nothing about a token.
    pub(crate) fn with_token(&self, token: &str) -> Result<Device, Error> {
        let (wanted, mut all) = (digest(token.as_bytes()), self.list()?.into_iter());
        let device = all.find(|device| device.token_digest == wanted);
        let (device, now) = (device.ok_or(Error::NotPaired)?, Timestamp::now());
        if device
            .used
            .is_none_or(|used| now.duration_since(used).abs() > USE_PRECISION)
        {
            self.update(&device.id, |device| device.used = Some(now))?;
        }
        Ok(device)
    }

    /// Pairs a device, and returns it with its token.
    pub fn add(&self, name: &str, role: Role) -> Result<(Device, String), Error> {
        let token = new_secret()?;
        let device = Device {
            id: hex::encode(random::<3>()?),
            name: name.to_owned(),
            role,
            paired: Timestamp::now(),
            used: Some(Timestamp::now()),
            token_digest: digest(token.as_bytes()),
            push: None,
        };
        self.change(|devices| {
            device.record(Amendment::Pair, Respondent::on("terminal"))?;
            devices.push(device.clone());
            Ok((device, token))
        })
    }

    /// Unpairs the device with this id or name, or with `None` all of them. That holds even if it
    /// cannot be logged.
    pub fn revoke(&self, wanted: Option<&str>, who: &Respondent) -> Result<Vec<Device>, Error> {
        let revoked = self.change(|devices| {
            let Some(wanted) = wanted else {
                return Ok(std::mem::take(devices));
            };
            let named = |it: &Device| (it.id.clone(), Some(it.name.clone()));
            let id = stored::choose("device", wanted, devices.iter().map(named).collect())?;
            Ok(devices.extract_if(.., |it| it.id == id).collect())
        })?;
        let released = self.release_addresses();
        for device in &revoked {
            device.record(Amendment::Unpair, who.clone())?;
        }
        released.map(|()| revoked)
    }

    /// Releases the page's reserved addresses, if no server is running and no device has a valid token.
    pub(crate) fn release_addresses(&self) -> Result<(), Error> {
        // Holding the server's lock keeps a server from starting meanwhile.
        if let Some(_lock) = ProcessLock::of_remote_page(&self.state).claim()?
            && self.read()?.iter().all(Device::has_expired)
        {
            let released = Reserved::new(&self.state).clear();
            released.map_err(Error::io("releasing the page's address"))?;
        }
        Ok(())
    }

    pub(crate) fn set_push(&self, id: &str, push: Option<Subscription>) -> Result<(), Error> {
        self.update(id, |device| device.push = push)
    }

    fn update(&self, id: &str, update: impl FnOnce(&mut Device)) -> Result<(), Error> {
        self.change(|devices| {
            let device = devices.iter_mut().find(|device| device.id == id);
            device.map(update).ok_or(Error::NotPaired)
        })
    }

    /// Reads, changes and writes the file under a lock. A lost update could bring back a revoked device.
    fn change<T>(
        &self,
        change: impl FnOnce(&mut Vec<Device>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let folder = self.folder();
        let lock = make_private_dir(&folder).and_then(|()| File::open(&folder));
        let lock = lock.at(&folder)?;
        lock.lock().at(&folder)?;
        let before = self.read()?;
        let mut devices = before.clone();
        let outcome = change(&mut devices)?;
        if devices != before {
            stored::write(&self.path(), &Stored { devices })?;
        }
        Ok(outcome)
    }
}

/// The policy and settings for the workspace that contains `folder`.
pub(crate) fn setup_in(folder: &Path) -> Result<Setup, Error> {
    Ok(Setup::load(&Options {
        cwd: Some(folder.to_owned()),
        ..Options::default()
    })?)
}

/// Reads a stored file that need not exist.
pub(crate) fn read_optional<T: serde::de::DeserializeOwned>(
    path: &Path,
) -> Result<Option<T>, StoreError> {
    match stored::read(path) {
        Err(StoreError::Io(error)) if error.cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled = getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()));
    filled.map_err(Error::io("getting random bytes"))?;
    Ok(bytes)
}

/// 192 random bits, in a form that fits a link or a header.
pub(crate) fn new_secret() -> Result<String, Error> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random::<24>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_a_later_or_damaged_one_lets_nobody_in() {
        let scratch = tempfile::tempdir().unwrap();
        let devices = Devices {
            state: scratch.path().into(),
        };
        make_private_dir(&devices.folder()).unwrap();
        let text = format!(
            r#"{{"version":1,"devices":[{{"id":"3f9a12","name":"Phone","role":"view",
            "paired":"2020-01-02T09:00:00Z","token_digest":"{}","push":null}}]}}"#,
            digest(b"dummy")
        );
        std::fs::write(devices.path(), &text).unwrap();
        assert_eq!(devices.with_token("dummy").unwrap().role, Role::View);
        assert!(devices.read().unwrap()[0].used.is_some());
        assert!(devices.with_token(&digest(b"dummy")).is_err());
        for bad in [&text.replace(":1,", ":2,"), &text[..40]] {
            std::fs::write(devices.path(), bad).unwrap();
            assert!(devices.with_token("dummy").is_err() && devices.add("a", Role::View).is_err());
        }
    }
}
