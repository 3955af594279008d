//! The texts that a policy's digest stands for.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::decision::Decision;
use crate::source::{Layer, Source};

/// Every text that went into a policy, presets too. Displays as those texts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub(crate) default: Decision,
    pub(crate) files: Vec<Source>,
}

impl Snapshot {
    /// The [digest](crate::Policy::digest) of the policy that it was taken from, unless it has been edited.
    pub fn digest(&self) -> String {
        let texts = self.files.iter().map(|it| (it.layer, &*it.text));
        digest(self.default, texts)
    }
}

pub(crate) fn digest<'a>(
    default: Decision,
    texts: impl Iterator<Item = (Layer, &'a str)>,
) -> String {
    let mut hash = Sha256::new_with_prefix([default as u8]);
    for (layer, text) in texts {
        hash.update([layer as u8]);
        hash.update((text.len() as u64).to_le_bytes());
        hash.update(text.as_bytes());
    }
    hex::encode(hash.finalize())
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digest, default) = (self.digest(), self.default);
        writeln!(f, "# Policy {digest}, with the default `{default}`")?;
        for file in &self.files {
            let (name, standing) = (file.name.escape_debug(), file.layer.remark());
            let text = file.text.trim_end();
            writeln!(f, "\n# ==== {name}{standing} ====\n{text}")?;
        }
        Ok(())
    }
}
