//! What clients, the daemon and workers say to each other: JSON Lines over Unix sockets.

use std::io;

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, LinesCodec};
use toolgate_engine::audit::Respondent;
use toolgate_engine::{Approval, json};

use super::launch::{Environment, Launch};
use super::{Ask, Record, State};
use crate::Prompt;

/// The release, and the revision of the messages below.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+3");
/// The longest message. An approval request holds the whole of a file to be written.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// What the daemon says first on every connection. This and [`Request::Quit`] keep their form in
/// every release, so that any client can see and stop any daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The daemon's version.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// How many workers are running.
    pub workers: usize,
}

/// What a client asks of the daemon.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    Dispatch {
        record: Box<Record>,
        launch: Box<Launch>,
        #[serde(with = "as_strings")]
        env: Environment,
    },
    Session {
        id: String,
        action: Action,
    },
    Quit,
}

/// What a client wants of one session. An environment is used only if the daemon has none for it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    /// Starts a worker, unless one is running.
    Revive(#[serde(with = "as_strings")] Environment),
    Say(Prompt, #[serde(with = "as_strings")] Environment),
    Answer(Answered),
    Stop,
    /// Changes were undone, and this is what the model is to be told. Only a share takes it.
    Undone(String),
    /// Stops it, and deletes its folder.
    Delete,
}

/// Writes each name and value as a string, with a character for each byte. serde's own form is a
/// number for each byte, with which a large environment would pass the limit on JSON values.
mod as_strings {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};

    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Environment;

    pub fn serialize<S: Serializer>(env: &Environment, to: S) -> Result<S::Ok, S::Error> {
        let text = |it: &OsString| String::from_iter(it.as_bytes().iter().copied().map(char::from));
        to.collect_seq(env.iter().map(|(name, value)| (text(name), text(value))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Environment, D::Error> {
        let bytes = |text: String| {
            let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
            bytes
                .map(OsString::from_vec)
                .map_err(<D::Error as de::Error>::custom)
        };
        let pairs = Vec::<(String, String)>::deserialize(from)?.into_iter();
        pairs
            .map(|(name, value)| Ok((bytes(name)?, bytes(value)?)))
            .collect()
    }
}

/// The daemon's answer: nothing, or why not.
pub(super) type Response = Result<(), String>;

/// The response to any answer but the first.
pub(super) const TOO_LATE: &str = "the session no longer waits for that answer";

/// A person's answer to an [`Ask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Yes or no. To a question, either is a refusal to answer.
    Verdict(Approval),
    /// The answer to a question. To a request for approval, it is a no with a reason.
    Words(String),
}

/// An answer to the [`Ask`] with this token, and the device that gave it, if one did.
#[derive(Serialize, Deserialize)]
pub(super) struct Answered {
    pub(super) token: String,
    pub(super) answer: Answer,
    pub(super) by: Option<Respondent>,
}

/// What a manager tells its worker.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    /// The first order of a worker that runs the session.
    Begin(Box<Record>, Box<Launch>),
    /// The first order of a worker that only runs the hooks for a worker that died.
    Announce(Box<Record>, Box<Launch>),
    Say(Prompt),
    Answer(Answered),
    Stop,
}

/// What a worker tells its manager.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Report {
    Started,
    /// The prompt with this id is in the transcript.
    Read(String),
    Doing(String),
    Denied,
    /// The model wants the user to be notified.
    CallsUser,
    Waiting(Option<Ask>),
    /// What the next worker should start from.
    Relaunch(Box<Launch>),
    Ended(State, String),
}

impl Report {
    /// Updates the record. The caller must handle `Started`, `Ended` and `Relaunch`.
    pub(super) fn apply_to(self, record: &mut Record) {
        match self {
            Self::Read(id) => record.unread.retain(|prompt| prompt.id != id),
            Self::Doing(action) => record.last_action = action,
            Self::Denied => record.denials += 1,
            Self::CallsUser => record.user_calls += 1,
            Self::Waiting(ask) => {
                record.state = ask.as_ref().map_or(State::Working, |_| State::Blocked);
                record.waiting = ask;
            }
            Self::Started | Self::Relaunch(_) | Self::Ended(..) => {}
        }
    }
}

/// The reading end of a connection.
pub(super) struct Incoming(FramedRead<OwnedReadHalf, LinesCodec>);

/// The writing end of a connection.
pub(super) struct Outgoing(OwnedWriteHalf);

/// Checks that the peer is the same user, and sends it the [`Status`].
pub(super) async fn greet(stream: UnixStream, workers: usize) -> io::Result<(Incoming, Outgoing)> {
    if stream.peer_cred()?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (incoming, mut outgoing) = split(stream);
    let status = Status {
        version: VERSION.to_owned(),
        pid: std::process::id(),
        workers,
    };
    outgoing.send(&status).await?;
    Ok((incoming, outgoing))
}

fn split(stream: UnixStream) -> (Incoming, Outgoing) {
    let (reader, writer) = stream.into_split();
    let lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    (Incoming(lines), Outgoing(writer))
}

pub(super) fn adopt(stream: std::os::unix::net::UnixStream) -> io::Result<(Incoming, Outgoing)> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream).map(split)
}

impl Incoming {
    /// The next message. The end of the connection is an error. Cancel-safe.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed");
        let line = self.0.next().await.ok_or_else(closed)?;
        Ok(json::from_str(&line.map_err(io::Error::other)?)?)
    }
}

impl Outgoing {
    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_line(serde_json::to_string(message)?).await
    }

    pub(super) async fn send_line(&mut self, line: String) -> io::Result<()> {
        self.0.write_all((line + "\n").as_bytes()).await
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn an_environment_of_any_size_and_any_bytes_arrives_whole() {
        let value = OsString::from_vec((1..=255).cycle().take(2 * json::MAX_VALUES).collect());
        let env = vec![("NAME".into(), value)];
        let line = serde_json::to_string(&Action::Revive(env.clone())).unwrap();
        assert!(matches!(json::from_str(&line), Ok(Action::Revive(read)) if read == env));
    }
}
