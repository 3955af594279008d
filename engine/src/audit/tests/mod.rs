//! The log, written and read back through real files.

mod chain;
mod masking;
mod writing;

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::*;

fn origin() -> Origin {
    Origin {
        session: "s1".into(),
        parent: None,
        interface: "library".into(),
        workspace: "/home/u/project".into(),
    }
}

fn decision(command: &str) -> Event {
    let members = json!({
        "event": "decision", "call": 1, "tool_use_id": "t1", "tool": "Bash",
        "input": {"command": command, "weight": -1.5e-7}, "cwd": "/home/u/project", "kind": "call",
        "verdict": "allow", "allowed": true, "by": "rule", "reason": "é", "policy": "00",
    });
    serde_json::from_value(members).unwrap()
}

/// A log in a folder of its own.
struct Scratch {
    folder: TempDir,
    path: PathBuf,
    settings: Settings,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("logs/audit.jsonl");
        Self {
            folder,
            path,
            settings: Settings::default(),
        }
    }

    fn with(commands: &[&str]) -> Self {
        let scratch = Self::new();
        scratch.record(commands);
        scratch
    }

    fn open(&self) -> Log {
        Log::open(&self.path, &self.settings).unwrap()
    }

    fn record(&self, commands: &[&str]) {
        let log = self.open();
        for command in commands {
            log.append(&origin(), &decision(command), Durability::Written)
                .unwrap();
        }
    }

    fn seal(&mut self, name: &str) -> PublicKey {
        generate_key(self.settings.seal_key.insert(self.folder.path().join(name))).unwrap()
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.path).unwrap()
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self
            .text()
            .split_inclusive('\n')
            .map(str::to_owned)
            .collect();
        change(&mut lines);
        fs::write(&self.path, lines.concat()).unwrap();
    }

    fn add_bytes(&self, bytes: &[u8]) {
        fs::File::options()
            .append(true)
            .open(&self.path)
            .unwrap()
            .write_all(bytes)
            .unwrap();
    }

    fn verify_against(&self, expected: Expected) -> Result<Verified, (u64, Damage)> {
        verify(&mut Reader::open(&self.path).unwrap(), &expected, |_| ()).map_err(|error| {
            match error {
                ReadError::Damaged { line, cause, .. } => (line, cause),
                other => panic!("{other}"),
            }
        })
    }

    fn verify(&self) -> Result<Verified, (u64, Damage)> {
        self.verify_against(Expected::default())
    }
}

/// The commands that `reader` has yet to give.
fn commands(reader: &mut Reader) -> Vec<String> {
    let mut found = Vec::new();
    while let Some(entry) = reader.next_entry().unwrap() {
        if let Some(Event::Decision(decided)) = entry.record().unwrap().event {
            found.push(decided.input["command"].as_str().unwrap().to_owned());
        }
    }
    found
}
