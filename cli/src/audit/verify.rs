//! `toolgate audit verify`, `head` and `keygen`: making a log checkable, and checking it.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use toolgate_engine::audit::{self, Damage, Expected, Head, PublicKey, ReadError, Reader};
use toolgate_engine::{count, visible};

use super::{LogFile, progress};
use crate::style;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogFile,
    /// A value that `audit head` printed earlier: the log must still hold that record
    #[arg(long, value_name = "HEAD")]
    head: Option<Head>,
    /// Trust the log up to this head: earlier records may be archived, or unsealed
    #[arg(long, value_name = "HEAD")]
    from: Option<Head>,
    /// The public key, or a file that holds it: every record must be sealed with it
    #[arg(long, value_parser = |text: &str| public_key(text).map(Box::new))]
    key: Option<Box<PublicKey>>,
}

pub fn run(args: &Args) -> Result<u8> {
    let expected = Expected {
        head: args.head,
        from: args.from,
        key: args.key.as_deref().copied(),
    };
    let mut reader = Reader::open(&args.log.path()?)?;
    let bar = progress::bar(&reader);
    let verified = match audit::verify(&mut reader, &expected, bar) {
        Err(ref fault @ ReadError::Damaged { ref cause, .. })
            if matches!(cause, Damage::LostBeginning(_)) =>
        {
            bail!("{fault}. If older files were archived, pass the head of the last one as --from")
        }
        other => other?,
    };
    let mut out = io::stdout().lock();
    let sealed = args.key.as_ref().map_or("", |_| ", sealed with this key");
    let records = count(verified.records, "record");
    writeln!(out, "ok: {records} in one chain{sealed}")?;
    writeln!(out, "head: {}", verified.head)?;
    if verified.marks > 0 {
        let writes = count(verified.marks, "interrupted write");
        writeln!(out, "note: {writes} left a torn line, kept and marked")?;
    }
    if let Some((path, line)) = reader.torn_end() {
        let place = format!("{}: line {line}", visible(&path.to_string_lossy()));
        writeln!(out, "note: {place} is torn; the next writer will mark it")?;
    }
    Ok(0)
}

pub fn head(log: &LogFile) -> Result<u8> {
    writeln!(io::stdout(), "{}", audit::head(&log.path()?)?)?;
    Ok(0)
}

pub fn keygen(file: &Path) -> Result<u8> {
    let file = std::path::absolute(file)?;
    writeln!(io::stdout(), "{}", audit::generate_key(&file)?)?;
    let setting = toml::Value::from(file.to_string_lossy().as_ref());
    let advice = "that is the public key. To seal records, add this to config.toml:";
    style::remark(
        style::GOOD,
        &format!("{advice}\n\n[audit]\nseal_key = {setting}"),
    );
    Ok(0)
}

fn public_key(text: &str) -> Result<PublicKey, audit::KeyError> {
    fs::read_to_string(text).as_deref().unwrap_or(text).parse()
}
