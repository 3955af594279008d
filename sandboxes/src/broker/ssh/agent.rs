//! The agent that a command's ssh talks to. It holds no key: what it lets through goes to the user's
//! own agent, or to a private `ssh-agent` that has read the user's key files.

use std::fs::{self, File};
use std::io;
use std::process::Stdio;

use ssh_encoding::{Decode, Encode};
use ssh_key::PublicKey;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;

use super::Destination;
use super::binding::{Binding, string};
use crate::broker::outside;
use crate::{Op, Refusal, Sandbox, sys};

const FAILURE: u8 = 5;
const SUCCESS: u8 = 6;
const LIST_KEYS: u8 = 11;
const KEYS: u8 = 12;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
/// OpenSSH's own bound on a message.
const MAX_MESSAGE: u32 = 256 << 10;

/// An agent that requests are passed on to, and those of its keys that may be used.
struct Backend {
    stream: UnixStream,
    keys: Vec<Vec<u8>>,
    /// A private agent ends when this is dropped.
    _process: Option<Child>,
}

impl Destination {
    /// Serves one connection of a command's ssh.
    pub async fn serve_agent(&self, sandbox: &Sandbox, mut stream: UnixStream) -> io::Result<()> {
        let (mut binding, mut backends) = (None::<Binding>, Vec::new());
        loop {
            let message = receive(&mut stream).await?;
            let answer = match (message.split_first(), &binding) {
                (Some((&EXTENSION, body)), None) => {
                    binding = Binding::verify(body, &self.host_keys);
                    if binding.is_some() {
                        backends = self.backends(sandbox, &message).await;
                    }
                    binding.as_ref().map(|_| vec![SUCCESS])
                }
                (Some((&LIST_KEYS, _)), _) => list(&backends).ok(),
                (Some((&SIGN, body)), Some(binding)) => {
                    match backend_for(&mut backends, binding, body) {
                        Some(backend) => Some(exchange(&mut backend.stream, &message).await?),
                        None => None,
                    }
                }
                _ => None,
            };
            if answer.is_none() {
                sandbox.recorder().refused(Refusal {
                    op: Op::Connect,
                    target: "the SSH agent".into(),
                    why: format!(
                        "it signs only logins to {}:{}, under a key in known_hosts",
                        self.host, self.port
                    ),
                    grantable: false,
                });
            }
            send(&mut stream, &answer.unwrap_or_else(|| vec![FAILURE])).await?;
        }
    }

    /// Connects to the agents that can sign for this host: a private one with its key files, then the user's.
    async fn backends(&self, sandbox: &Sandbox, bind: &[u8]) -> Vec<Backend> {
        let mut backends = Vec::new();
        if !self.key_files.is_empty()
            && let Ok((stream, process)) = self.private_agent(sandbox).await
        {
            backends.extend(Backend::new(stream, Some(process), bind).await);
        }
        if let Some(path) = &self.agent
            && let Ok(stream) = UnixStream::connect(path).await
            && let Ok(mut backend) = Backend::new(stream, None, bind).await
        {
            let public = |file: &std::path::PathBuf| {
                let text = fs::read_to_string(file.with_added_extension("pub"))
                    .or_else(|_| fs::read_to_string(file));
                let key = PublicKey::from_openssh(text.ok()?.trim()).ok()?;
                key.to_bytes().ok()
            };
            let named: Vec<_> = self.key_files.iter().filter_map(public).collect();
            if self.only_key_files {
                backend.keys.retain(|key| named.contains(key));
            }
            backend.keys.sort_by_key(|key| !named.contains(key));
            backends.push(backend);
        }
        backends
    }

    /// Starts an `ssh-agent` and loads the key files into it, so that toolgate never parses or holds a private key.
    async fn private_agent(&self, sandbox: &Sandbox) -> io::Result<(UnixStream, Child)> {
        // The socket is named relative to its folder, since a whole path may be too long for an
        // address. The folder is removed on return, so nobody else can connect.
        let folder = outside::private_folder(sandbox)?;
        let mut shell = outside::command(sandbox, "sh")?;
        // The shell ends the agent when its input closes, which happens however toolgate ends.
        let line = "ssh-agent -D -a ./agent & exec >&-; read _; kill $!; wait";
        shell.args(["-c", line]).current_dir(folder.path());
        let mut process = shell.stderr(Stdio::null()).spawn()?;
        // `ssh-agent` prints its first line once it is listening.
        let mut output = BufReader::new(process.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?);
        output.read_line(&mut String::new()).await?;
        let mut add = outside::command(sandbox, "ssh-add")?;
        add.envs([
            ("SSH_AUTH_SOCK", "./agent"),
            ("SSH_ASKPASS", "false"),
            ("SSH_ASKPASS_REQUIRE", "force"),
        ]);
        // A key with a passphrase fails, and is left to the user's agent.
        let _ = outside::run(add.current_dir(folder.path()).args(&self.key_files), b"").await;
        let pin = File::open(folder.path())?;
        let stream = UnixStream::connect(sys::fd_path(&pin).join("agent")).await?;
        Ok((stream, process))
    }
}

impl Backend {
    async fn new(mut stream: UnixStream, process: Option<Child>, bind: &[u8]) -> io::Result<Self> {
        // Forward the session binding, for keys with destination constraints. The reply is ignored, since an
        // agent that lacks the extension returns a failure.
        exchange(&mut stream, bind).await?;
        let answer = exchange(&mut stream, &[LIST_KEYS]).await?;
        let mut listed = answer.strip_prefix(&[KEYS]).unwrap_or_default();
        let count = u32::decode(&mut listed).unwrap_or(0);
        let keys = (0..count).map_while(|_| Some(string(&mut listed).zip(string(&mut listed))?.0));
        Ok(Self {
            keys: keys.collect(),
            stream,
            _process: process,
        })
    }
}

/// The backend that has the requested key, if the data to sign is a login to the bound session.
fn backend_for<'a>(
    backends: &'a mut [Backend],
    binding: &Binding,
    mut request: &[u8],
) -> Option<&'a mut Backend> {
    let (key, data) = (string(&mut request)?, string(&mut request)?);
    binding.covers(&key, &data)?.then_some(())?;
    backends
        .iter_mut()
        .find(|backend| backend.keys.contains(&key))
}

/// The keys, without their comments, which name the user's files.
fn list(backends: &[Backend]) -> ssh_encoding::Result<Vec<u8>> {
    let keys: Vec<_> = backends.iter().flat_map(|backend| &backend.keys).collect();
    let mut answer = vec![KEYS];
    keys.len().encode(&mut answer)?;
    for key in keys {
        key.encode(&mut answer)?;
        "".encode(&mut answer)?;
    }
    Ok(answer)
}

async fn exchange(stream: &mut UnixStream, message: &[u8]) -> io::Result<Vec<u8>> {
    send(stream, message).await?;
    receive(stream).await
}

async fn send(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    let length = (message.len() as u32).to_be_bytes();
    stream.write_all(&[&length, message].concat()).await
}

async fn receive(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let length = Some(stream.read_u32().await?).filter(|length| *length <= MAX_MESSAGE);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    stream.read_exact(&mut message).await?;
    Ok(message)
}
