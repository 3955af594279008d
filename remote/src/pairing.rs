//! Pairing a device: a link that works once, and a yes at the terminal that asked for it.
//!
//! The terminal holds an [`Invitation`], which is a connection to the server's Unix socket. The
//! link works only for as long as that connection lasts.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use toolgate_engine::audit::digest;
use toolgate_engine::{head, visible};
use url::Url;

use crate::devices::{new_secret, random};
use crate::{Devices, Error, Role};

const SOCKET: &str = "pair.sock";
/// After this many wrong links in `FAILURE_WINDOW`, every link is refused unchecked.
const MAX_FAILURES: usize = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);
const NAME_CHARS: usize = 40;

/// What the terminal asks for.
#[derive(Serialize, Deserialize)]
struct Terms {
    role: Role,
    lifetime: Duration,
}

/// A device that has opened the link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    /// The name that the device chose, escaped for printing.
    pub name: String,
    /// The digits on the device's screen, which the user compares with the terminal's.
    pub code: String,
}

/// JSON Lines, both ways.
struct Channel(Lines<BufReader<UnixStream>>);

impl Channel {
    fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream).lines())
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.get_mut().write_all(line.as_bytes()).await
    }

    /// Cancel-safe.
    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line = self.0.next_line().await?;
        Ok(serde_json::from_str(
            &line.ok_or(io::ErrorKind::UnexpectedEof)?,
        )?)
    }
}

/// Calls `use_it` with a short path to the socket, since the real one may not fit in `sun_path`.
fn with_socket<T>(devices: &Devices, use_it: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(devices.folder())?;
    use_it(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).as_ref())
}

/// The terminal's end of one pairing. Dropping it ends the link.
pub struct Invitation {
    channel: Channel,
    link: String,
}

impl Invitation {
    /// Asks the running server for a link.
    pub async fn open(devices: &Devices, role: Role, lifetime: Duration) -> Result<Self, Error> {
        let open = async {
            let stream = with_socket(devices, |path| {
                std::os::unix::net::UnixStream::connect(path)
            })?;
            stream.set_nonblocking(true)?;
            let mut channel = Channel::new(UnixStream::from_std(stream)?);
            channel.send(&Terms { role, lifetime }).await?;
            let link = channel.receive().await?;
            io::Result::Ok(Self { channel, link })
        };
        open.await.or(Err(Error::NotRunning))
    }

    /// The link. Its secret is in the fragment, which a browser sends to no server unasked.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// The link as a QR code in block characters, to be printed white on black.
    pub fn qr_code(&self) -> String {
        let code = QrCode::with_error_correction_level(&self.link, EcLevel::L);
        let drawn = code.map(|code| {
            let mut image = code.render::<Dense1x2>();
            image
                .dark_color(Dense1x2::Light)
                .light_color(Dense1x2::Dark)
                .build()
        });
        drawn.unwrap_or_default()
    }

    /// Waits for a device to open the link.
    pub async fn candidate(&mut self) -> Result<Candidate, Error> {
        self.channel.receive().await.or(Err(Error::Expired))
    }

    /// Lets that device in, and returns its id.
    pub async fn confirm(mut self) -> Result<String, Error> {
        self.channel.send(&true).await.or(Err(Error::Expired))?;
        let paired: Result<_, String> = self.channel.receive().await.or(Err(Error::Expired))?;
        paired.map_err(Error::Refused)
    }
}

/// The server's end of every pairing.
#[derive(Default)]
pub(crate) struct Offers {
    open: Mutex<Vec<Offer>>,
    failures: Mutex<Vec<Instant>>,
}

struct Offer {
    secret_digest: String,
    /// Wall-clock time, since the monotonic clock stops while the machine is suspended.
    expires: SystemTime,
    terminal: oneshot::Sender<(Candidate, oneshot::Sender<String>)>,
}

impl Offers {
    /// Binds the pairing socket, replacing any old one. The caller must hold the server's lock.
    pub(crate) fn listen(devices: &Devices) -> io::Result<UnixListener> {
        let _ = fs::remove_file(devices.folder().join(SOCKET));
        with_socket(devices, |path| UnixListener::bind(path))
    }

    /// Runs one pairing for a terminal: issues a link, waits for a device to claim it, then for the confirmation.
    pub(crate) async fn serve(
        &self,
        stream: UnixStream,
        devices: &Devices,
        url: &Url,
    ) -> io::Result<()> {
        if stream.peer_cred()?.uid() != nix::unistd::geteuid().as_raw() {
            return Ok(());
        }
        let mut channel = Channel::new(stream);
        let Terms { role, lifetime } = channel.receive().await?;
        let secret = new_secret().map_err(io::Error::other)?;
        let (terminal, claimed) = oneshot::channel();
        let expires = SystemTime::now().checked_add(lifetime);
        let expires = expires.ok_or(io::ErrorKind::InvalidInput)?;
        self.open.lock().push(Offer {
            secret_digest: digest(secret.as_bytes()),
            expires,
            terminal,
        });
        channel.send(&format!("{url}#/pair/{secret}")).await?;
        let pairing = async {
            let (candidate, device) = tokio::select! {
                claim = claimed => claim.map_err(io::Error::other)?,
                // The terminal sends nothing at this stage, so a completed read means that it has disconnected.
                _ = channel.receive::<bool>() => return Ok(()),
            };
            channel.send(&candidate).await?;
            if !channel.receive::<bool>().await? || device.is_closed() {
                return Ok(());
            }
            let paired = devices.add(&candidate.name, role).map(|(paired, token)| {
                let _ = device.send(token);
                paired.id
            });
            channel.send(&paired.map_err(|it| it.to_string())).await
        };
        tokio::time::timeout(lifetime, pairing).await?
    }

    /// Consumes a link. Returns the code to show, and a receiver that gets the token if the terminal confirms.
    pub(crate) fn claim(
        &self,
        secret: &str,
        name: &str,
    ) -> Result<(String, oneshot::Receiver<String>), Error> {
        let mut failures = self.failures.lock();
        failures.retain(|failure| failure.elapsed() < FAILURE_WINDOW);
        if failures.len() >= MAX_FAILURES {
            return Err(Error::TooManyAttempts);
        }
        let name = head(&visible(name.trim()), NAME_CHARS).to_owned();
        if name.is_empty() {
            return Err(Error::refused("the device needs a name"));
        }
        let (mut open, wanted) = (self.open.lock(), digest(secret.as_bytes()));
        open.retain(|offer| !offer.terminal.is_closed() && SystemTime::now() < offer.expires);
        let Some(offer) = open.extract_if(.., |it| it.secret_digest == wanted).next() else {
            failures.push(Instant::now());
            return Err(Error::BadLink);
        };
        let digits = u32::from_ne_bytes(random()?);
        let code = format!("{:03} {:03}", digits / 1000 % 1000, digits % 1000);
        let (device, token) = oneshot::channel();
        let candidate = Candidate {
            name,
            code: code.clone(),
        };
        let told = offer.terminal.send((candidate, device));
        told.map(|()| (code, token)).or(Err(Error::BadLink))
    }
}
