//! What the audit log costs: `cargo bench -p toolgate-engine --bench audit [RECORDS]`.
//!
//! Each figure stands beside the least that this machine takes for the same bytes. The files go
//! under the build directory, since `/tmp` is often in memory, where a sync is free.

use std::error::Error;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::time::Instant;

use serde_json::json;
use toolgate_engine::audit::{self, Durability, Event, Expected, Log, Origin, Reader, Settings};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The two records of an ordinary call.
struct Call {
    origin: Origin,
    decision: Event,
    outcome: Event,
}

impl Call {
    fn new() -> Result<Self> {
        let origin = json!({
            "session": "5f0c2a7e9b1d4c38", "interface": "exec", "workspace": "/home/ada/project",
        });
        let decision = json!({
            "event": "decision", "call": 1, "tool_use_id": "toolu_01", "tool": "Bash",
            "input": {"command": "git log --oneline | head -5", "description": "List recent commits"},
            "cwd": "/home/ada/project", "kind": "call", "verdict": "allow", "allowed": true,
            "by": "rule", "rule": "readonly:41", "reason": "allowed by readonly:41",
            "policy": "0".repeat(64), "sandbox": "readonly", "tier": "landlock",
        });
        let outcome = json!({
            "event": "outcome", "call": 1, "status": "ok", "exit_code": 0, "duration_us": 2100,
            "output": audit::digest(b""), "programs": ["/usr/bin/git", "/usr/bin/head"],
        });
        Ok(Self {
            origin: serde_json::from_value(origin)?,
            decision: serde_json::from_value(decision)?,
            outcome: serde_json::from_value(outcome)?,
        })
    }

    fn record(&self, log: &Log, durability: Durability) -> Result {
        log.append(&self.origin, &self.decision, durability)?;
        Ok(log.append(&self.origin, &self.outcome, Durability::Written)?)
    }
}

fn main() -> Result {
    let records = std::env::args()
        .find_map(|word| word.parse().ok())
        .unwrap_or(1_000_000);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let call = Call::new()?;
    writing(folder.path(), &call)?;
    reading(&folder.path().join("long"), &call, records)
}

fn writing(folder: &Path, call: &Call) -> Result {
    let (path, plain) = (folder.join("log"), Settings::default());
    let sealed = Settings {
        seal_key: Some(folder.join("key")),
        ..Settings::default()
    };
    let key = audit::generate_key(&folder.join("key"))?;
    let (log, sealed_log) = (
        Log::open(&path, &plain)?,
        Log::open(&folder.join("sealed"), &sealed)?,
    );
    call.record(&log, Durability::Written)?;
    let bytes = fs::read(&path)?;
    let mut bare = File::options()
        .append(true)
        .create(true)
        .open(folder.join("bare"))?;

    println!("{:44}{:>10}", "recording one call", "µs");
    median("bare write", || Ok(bare.write_all(&bytes)?))?;
    median("read-only call", || call.record(&log, Durability::Written))?;
    median("read-only call, opening the log", || {
        call.record(&Log::open(&path, &plain)?, Durability::Written)
    })?;
    median("read-only call, sealed", || {
        call.record(&sealed_log, Durability::Written)
    })?;
    median("bare write and fdatasync", || {
        Ok(bare.write_all(&bytes).and(bare.sync_data())?)
    })?;
    median("call that can change something", || {
        call.record(&log, Durability::Synced)
    })?;

    println!("\n{:44}{:>10}", "reading", "records/s");
    rate("verify, with every seal", || {
        verify(&folder.join("sealed"), Some(key))
    })
}

fn reading(path: &Path, call: &Call, records: u64) -> Result {
    let log = Log::open(
        path,
        &Settings {
            rotate_bytes: Some(0),
            ..Settings::default()
        },
    )?;
    (0..records.div_ceil(2)).try_for_each(|_| call.record(&log, Durability::Written))?;
    log.sync()?;

    rate("bare lines", || {
        Ok(BufReader::new(File::open(path)?).split(b'\n').count() as u64)
    })?;
    rate("verify", || verify(path, None))?;
    rate("verify and parse, as show does", || {
        let (mut reader, mut records) = (Reader::open(path)?, 0);
        while let Some(entry) = reader.next_entry()? {
            records = black_box(entry.record()?).seq;
        }
        Ok(records)
    })
}

fn verify(path: &Path, key: Option<audit::PublicKey>) -> Result<u64> {
    let expected = Expected {
        key,
        ..Expected::default()
    };
    Ok(audit::verify(&mut Reader::open(path)?, &expected, |_| ())?.records)
}

fn median(name: &str, mut step: impl FnMut() -> Result) -> Result {
    let mut times = Vec::new();
    for _ in 0..2000 {
        let started = Instant::now();
        step()?;
        times.push(started.elapsed());
    }
    let middle = times.len() / 2;
    println!(
        "  {name:42}{:10.1}",
        times.select_nth_unstable(middle).1.as_secs_f64() * 1e6
    );
    Ok(())
}

fn rate(name: &str, read: impl FnOnce() -> Result<u64>) -> Result {
    let started = Instant::now();
    let records = read()?;
    println!(
        "  {name:42}{:10.0}",
        records as f64 / started.elapsed().as_secs_f64()
    );
    Ok(())
}
