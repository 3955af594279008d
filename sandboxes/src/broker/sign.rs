//! Signs commits and tags with the user's key, and nothing else.
//!
//! A key agent is shown only a digest, so it cannot tell a commit from a release or a login. The command
//! therefore sends the whole object, which is checked and given to the user's own signing program.

use std::{fs, io};

use super::outside::{self, GitSettings, expand};
use crate::Sandbox;

/// Part of the name of the temporary file in which git passes a literal SSH key to the signing program.
const LITERAL_KEY_FILE: &str = "/.git_signing_key_tmp";

/// A key and the program that signs with it, as git's configuration outside the sandbox has them.
pub struct Signer {
    sandbox: Sandbox,
    is_ssh: bool,
    program: String,
    key: Key,
}

enum Key {
    Named(String),
    /// The line of `gpg.ssh.defaultKeyCommand`, which is not run until signing is allowed.
    PrintedBy(String),
}

impl Signer {
    /// The user's signer, or `None` if git asks for another key, such as one that the command made itself.
    pub async fn find(sandbox: &Sandbox, format: &str, asked: &str) -> io::Result<Option<Self>> {
        let settings = GitSettings::read(sandbox, None).await?;
        if settings.get(&["gpg.format"]).unwrap_or("openpgp") != format {
            return Ok(None);
        }
        let (keys, usual): (&[&str], _) = match format {
            "ssh" => (&["gpg.ssh.program"], "ssh-keygen"),
            "x509" => (&["gpg.x509.program"], "gpgsm"),
            _ => (&["gpg.program", "gpg.openpgp.program"], "gpg"),
        };
        let is_ssh = format == "ssh";
        let wants_literal = is_ssh && asked.contains(LITERAL_KEY_FILE);
        let key_command = settings.get(&["gpg.ssh.defaultkeycommand"]);
        let key = match (settings.get(&["user.signingkey"]), key_command) {
            (Some(key), _) => {
                let is_asked = key == asked || expand(sandbox, key).as_os_str() == asked;
                (is_asked || (wants_literal && literal(key).is_some()))
                    .then(|| Key::Named(key.into()))
            }
            (None, Some(line)) if wants_literal => Some(Key::PrintedBy(line.into())),
            (None, _) if is_ssh => None,
            // With no key set, git asks for the committer's identity. Only the global `user.email` is trusted,
            // since a command can change the repository's.
            (None, _) => {
                let global = GitSettings::read(sandbox, Some("--global")).await;
                let global = global.unwrap_or_default();
                let email = global.get(&["user.email"]).map(|it| format!("<{it}>"));
                email.filter(|email| asked.ends_with(email)).map(Key::Named)
            }
        };
        let program = settings.get(keys).unwrap_or(usual).to_owned();
        Ok(key.map(|key| Self {
            sandbox: sandbox.clone(),
            is_ssh,
            program,
            key,
        }))
    }

    /// Whether `object` has the header of a commit or of a tag.
    pub fn accepts(object: &[u8]) -> bool {
        let text = String::from_utf8_lossy(object);
        let Some((header, _)) = text.split_once("\n\n") else {
            return false;
        };
        let is_id =
            |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        let mut fields: Vec<_> = header
            .split('\n')
            .map(|line| line.split_once(' ').unwrap_or_default())
            .collect();
        fields.retain(|&(name, id)| name != "parent" || !is_id(id));
        match fields[..] {
            [("tree", id), ("author", _), ("committer", _), ..]
            | [("object", id), ("type", _), ("tag", _), ("tagger", _), ..] => is_id(id),
            _ => false,
        }
    }

    /// The armoured signature, made with the arguments that git itself would give.
    pub async fn sign(&self, object: &[u8]) -> io::Result<String> {
        let sandbox = &self.sandbox;
        let mut program = outside::command(sandbox, expand(sandbox, &self.program))?;
        let named = match &self.key {
            Key::Named(key) => key.clone(),
            Key::PrintedBy(line) => {
                let listed =
                    outside::run(outside::command(sandbox, "sh")?.args(["-c", line]), b"").await?;
                let first = listed.lines().next().unwrap_or_default();
                format!("key::{}", literal(first).unwrap_or(first))
            }
        };
        if !self.is_ssh {
            return outside::run(program.args(["--status-fd=2", "-bsau", &named]), object).await;
        }
        let folder = outside::private_folder(sandbox)?;
        let [key, file, signature] =
            ["key", "object", "object.sig"].map(|name| folder.path().join(name));
        program.args(["-Y", "sign", "-n", "git", "-f"]);
        match literal(&named) {
            Some(public) => {
                fs::write(&key, public)?;
                program.arg(key).arg("-U")
            }
            None => {
                let workspace = &sandbox.grant().places.workspace;
                let key = workspace.join(expand(sandbox, &named));
                // A command could put another of the user's public keys there, or a link to a private one.
                if outside::is_writable(sandbox, &key) {
                    let message = "commands can change the file that `user.signingKey` names";
                    return Err(io::Error::other(message));
                }
                program.arg(key)
            }
        };
        fs::write(&file, object)?;
        outside::run(program.arg(file), b"").await?;
        fs::read_to_string(signature)
    }
}

/// The public key in a `user.signingKey` that is not a path.
fn literal(key: &str) -> Option<&str> {
    key.strip_prefix("key::")
        .or(key.starts_with("ssh-").then_some(key))
}
