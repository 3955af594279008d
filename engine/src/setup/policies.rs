//! The texts of the policies that a log's records name by digest.

use std::path::{Path, PathBuf};
use std::{fs, io};

use toolgate_policy::{Policy, Snapshot};

use crate::audit::live_name;

/// The fewest digits by which a policy can be asked for.
const SHORTEST_DIGEST: usize = 8;

/// A folder of policies, each in a file named by its digest.
#[derive(Clone, Debug)]
pub(super) struct Policies(PathBuf);

impl Policies {
    /// The folder beside a log, whose name puts it out of every sandbox's reach.
    pub fn beside(log: &Path) -> Self {
        Self(live_name(log).with_added_extension("policies"))
    }

    /// Adds a policy, unless it is there.
    pub fn keep(&self, policy: &Policy) -> io::Result<()> {
        let path = self.0.join(policy.digest());
        if path.exists() {
            return Ok(());
        }
        super::make_private_dir(&self.0)?;
        super::replace_file(&path, &serde_json::to_vec(&policy.snapshot())?, 0o600)
    }

    /// The policy whose digest starts with `digest`. One that has been edited is an error.
    pub fn find(&self, digest: &str) -> io::Result<Option<Snapshot>> {
        if digest.len() < SHORTEST_DIGEST {
            return Err(io::Error::other(format!(
                "give at least {SHORTEST_DIGEST} digits of the digest"
            )));
        }
        if super::is_absent(&self.0) {
            return Ok(None);
        }
        let names = self.0.read_dir()?.flatten();
        let mut names = names.filter_map(|entry| entry.file_name().into_string().ok());
        let Some(name) = names.find(|name| name.starts_with(digest)) else {
            return Ok(None);
        };
        let path = self.0.join(&name);
        let problem = match serde_json::from_slice::<Snapshot>(&fs::read(&path)?) {
            _ if names.any(|name| name.starts_with(digest)) => "is not the only one that starts so",
            Ok(snapshot) if snapshot.digest() == name => return Ok(Some(snapshot)),
            _ => "has been edited: it does not match its digest",
        };
        Err(io::Error::other(format!("{} {problem}", path.display())))
    }
}
