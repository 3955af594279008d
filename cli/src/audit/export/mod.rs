//! `toolgate audit export`: sends the log to an OpenTelemetry collector, each record at least once.

mod collector;
mod cursor;
mod otlp;

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::Value;
use toolgate_engine::audit::{Entry, Head, Reader, Record};

use super::LogFile;
use super::walk::{POLL, Walk};
use super::words::count;
use crate::style;
use collector::Collector;
use cursor::Cursor;

/// A request is sent when it has this many records, or this many bytes of log.
const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 512 << 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogFile,
    /// The collector's OTLP/HTTP address [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A header for each request; put secret ones in OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Keep sending records as they are written, and wait for a collector that is down
    #[arg(short, long)]
    follow: bool,
    /// Send the whole log, not only what is new to this collector
    #[arg(long)]
    restart: bool,
    /// Print the requests for the whole log, one a line, and send nothing
    #[arg(long, conflicts_with_all = ["endpoint", "header", "restart"])]
    print: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    let log = args.log.path()?;
    // Nothing is made beside a log that is not there.
    Reader::open(&log)?;
    let (mut remote, mut resume_after) = (None, Head::START);
    if !args.print {
        let retries = if args.follow { u32::MAX } else { 4 };
        let collector = Collector::new(args.endpoint.as_deref(), &args.header, retries)?;
        let mut cursor = Cursor::open(&log, collector.url.as_str())?;
        if !args.restart {
            resume_after = cursor.read()?;
        }
        remote = Some((collector, cursor));
    }
    let mut walk = Walk::over(Reader::open_near(&log, resume_after.seq())?);
    let mut export = Export::new(remote, resume_after)?;
    if !args.follow {
        walk.all(|entry, record| export.add(entry, &record))?;
        export.flush()?;
        return Ok(export.summary().max(walk.faults.status()));
    }
    loop {
        walk.available(|entry, record| export.add(entry, &record))?;
        export.flush()?;
        std::thread::sleep(10 * POLL);
    }
}

struct Export {
    remote: Option<(Collector, Cursor)>,
    resource: BTreeMap<String, String>,
    /// The last record of an earlier export, until it has been found in the log.
    sought: Option<Head>,
    batch: Vec<Value>,
    batch_bytes: usize,
    last: Head,
    sent: u64,
    rejected: u64,
}

impl Export {
    fn new(remote: Option<(Collector, Cursor)>, resume_after: Head) -> Result<Self> {
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let own = [
            ("service.name".to_owned(), "toolgate".to_owned()),
            ("host.name".to_owned(), host),
        ];
        Ok(Self {
            remote,
            resource: own
                .into_iter()
                .chain(collector::pairs("OTEL_RESOURCE_ATTRIBUTES")?)
                .collect(),
            sought: Some(resume_after).filter(|head| *head != Head::START),
            batch: Vec::new(),
            batch_bytes: 0,
            last: resume_after,
            sent: 0,
            rejected: 0,
        })
    }

    fn add(&mut self, entry: &Entry<'_>, record: &Record) -> Result<()> {
        if let Some(sought) = self.sought {
            if entry.head.seq() <= sought.seq() {
                self.sought.take_if(|sought| *sought == entry.head);
                return Ok(());
            }
            // The file that held it may have been archived since.
            self.sought.take_if(|sought| *sought == entry.prev);
            self.require_resumed()?;
        }
        self.batch
            .push(otlp::log_record(entry.text, record, Timestamp::now())?);
        self.batch_bytes += entry.text.len();
        self.last = entry.head;
        if self.batch.len() >= BATCH_RECORDS || self.batch_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Delivers the batch, and only then moves the cursor past it.
    fn flush(&mut self) -> Result<()> {
        self.require_resumed()?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let records = self.batch.len() as u64;
        let request = otlp::request(self.resource.iter(), std::mem::take(&mut self.batch));
        self.batch_bytes = 0;
        let Some((collector, cursor)) = &self.remote else {
            return Ok(writeln!(io::stdout(), "{request}")?);
        };
        let rejected = collector.send(&request)?.min(records);
        if rejected > 0 {
            style::warning(&format!(
                "the collector rejected {}",
                count(rejected, "record")
            ));
        }
        self.rejected += rejected;
        self.sent += records - rejected;
        cursor.save(self.last)
    }

    fn require_resumed(&self) -> Result<()> {
        if let Some(sought) = self.sought {
            bail!(
                "record {} is no longer the one that was exported: the log has been cut, rewritten \
                 or replaced; --restart sends it from the beginning",
                sought.seq()
            );
        }
        Ok(())
    }

    /// Says what was sent, and returns the exit status.
    fn summary(&self) -> u8 {
        if self.remote.is_some() {
            let sent = count(self.sent, "record");
            style::remark(
                style::GOOD,
                &format!("sent {sent}, up to record {}", self.last.seq()),
            );
        }
        u8::from(self.rejected > 0)
    }
}
