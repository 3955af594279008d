//! How a toolgate inside a wrapped program's sandbox reaches the one outside.
//!
//! A process can have only one seccomp supervisor, so the toolgate inside cannot build a sandbox. It
//! connects to a socket and sends one [`Request`], as a line of JSON. For a command it is then passed
//! three pipes. The reply is a line of JSON, and hanging up before the reply ends the command.
//!
//! Anything in the sandbox can connect, so a request is untrusted: it carries no verdict, policy or descriptor.

use std::fs::File;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::message::{ToolResult, ToolUse};
use crate::pipeline::{Streams, standard_streams};
use crate::shell::is_same_file;
use crate::writer::BlockingWriter;

const MAX_REQUEST_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Hook(HookEvent),
    /// A command, and the directory that it starts in.
    Run(Asked, PathBuf, Outputs),
}

/// A command, as it is asked for from inside.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Asked {
    /// In full.
    Command(Command),
    /// By the number of a ticket, and the line that it must be for.
    Ticket(u64, String),
}

/// What a client has sent to its hook.
#[derive(Debug, Serialize, Deserialize)]
pub struct HookEvent {
    /// The client, as `--client` names it.
    pub client: String,
    /// Whether it can put a question to its own user.
    pub can_ask: bool,
    /// The hook's standard input.
    pub text: String,
}

/// A command to judge and run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// The id that the log gets.
    pub id: String,
    /// The input of a `Bash` call.
    pub input: serde_json::Value,
    /// Whether to run it in `readonly`, whatever the policy would allow.
    pub read_only: bool,
}

impl Command {
    pub(super) fn request(self) -> ToolUse {
        ToolUse::new(crate::text::head(&self.id, 200), "Bash", self.input)
    }
}

/// Whether standard output and error lead to one place, and so must keep their order.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Outputs {
    Together,
    Apart,
}

/// What a hook is to print, or why it blocks the call.
pub type HookReply = Result<Option<String>, String>;

/// Splits the path of a wrapped agent's ticket into its socket and its number; `None` for any other path.
pub fn ticket_at(path: &Path) -> Option<(&Path, u64)> {
    let is_socket = |path: &&Path| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    let number = path.file_name()?.to_str()?.parse().ok()?;
    Some((path.parent().filter(is_socket)?, number))
}

/// From inside: has the toolgate behind `socket` answer a hook's event.
pub fn forward_hook(socket: &Path, event: HookEvent) -> io::Result<HookReply> {
    read_reply(&connect(socket, &Request::Hook(event))?)
}

/// From inside: has the toolgate behind `socket` run a command, on this process's own streams.
pub fn forward_command(socket: &Path, asked: Asked) -> io::Result<ToolResult> {
    let [mut input, output, errors] = standard_streams()?;
    let outputs = match is_same_file(&output, &errors)? {
        true => Outputs::Together,
        false => Outputs::Apart,
    };
    let socket = connect(
        socket,
        &Request::Run(asked, std::env::current_dir()?, outputs),
    )?;
    let [to_input, from_output, from_errors] = receive_pipes(&socket)?.map(File::from);
    // This thread is not joined, because the input may never end.
    std::thread::Builder::new()
        .spawn(move || io::copy(&mut input, &mut BlockingWriter(&to_input)))?;
    std::thread::scope(|scope| {
        for (mut from, to) in [(from_output, &output), (from_errors, &errors)] {
            let copy = move || io::copy(&mut from, &mut BlockingWriter(to));
            std::thread::Builder::new().spawn_scoped(scope, copy)?;
        }
        read_reply(&socket)
    })
}

fn connect(socket: &Path, request: &Request) -> io::Result<std::os::unix::net::UnixStream> {
    let mut socket = std::os::unix::net::UnixStream::connect(socket)?;
    socket.write_all(&line(request)?)?;
    Ok(socket)
}

fn read_reply<T: DeserializeOwned>(socket: impl io::Read) -> io::Result<T> {
    let mut line = String::new();
    match io::BufReader::new(socket).read_line(&mut line)? {
        0 => Err(no_answer()),
        _ => Ok(serde_json::from_str(&line)?),
    }
}

fn receive_pipes(socket: impl AsFd) -> io::Result<[OwnedFd; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut received = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut byte)],
        &mut received,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let Some(RecvAncillaryMessage::ScmRights(pipes)) = received.drain().next() else {
        return Err(no_answer());
    };
    Vec::from_iter(pipes).try_into().map_err(|_| no_answer())
}

fn no_answer() -> io::Error {
    io::Error::other("the toolgate outside gave no answer")
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// The outer end of one connection.
pub(super) struct Connection(pub(super) UnixStream);

impl Connection {
    pub(super) async fn request(&mut self) -> io::Result<Request> {
        let (mut reader, mut line) = (
            BufReader::new((&mut self.0).take(MAX_REQUEST_BYTES)),
            Vec::new(),
        );
        reader.read_until(b'\n', &mut line).await?;
        Ok(crate::json::from_slice(&line)?)
    }

    /// Makes a command's pipes, and hands their other ends over.
    pub(super) fn streams(&self, outputs: Outputs) -> io::Result<Streams> {
        let ((input, to_input), (from_output, output), (from_errors, mut errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        if outputs == Outputs::Together {
            errors = output.try_clone()?;
        }
        let theirs = [to_input.as_fd(), from_output.as_fd(), from_errors.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut sent = SendAncillaryBuffer::new(&mut space);
        sent.push(SendAncillaryMessage::ScmRights(&theirs));
        // Nothing has been written to the socket yet, so this cannot block.
        sendmsg(
            &self.0,
            &[IoSlice::new(&[0])],
            &mut sent,
            SendFlags::NOSIGNAL,
        )?;
        let ours: [OwnedFd; 3] = [input.into(), output.into(), errors.into()];
        Ok(Streams::new(ours.map(File::from)).for_model())
    }

    /// Returns when the other end has gone, or has sent more than its one request.
    pub(super) async fn hung_up(&mut self) {
        let _ = self.0.read_u8().await;
    }

    pub(super) async fn reply(mut self, reply: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&line(reply)?).await
    }
}
