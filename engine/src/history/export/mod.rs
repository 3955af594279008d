//! Sends the log to an OpenTelemetry collector, each record at least once and with tokens masked.
//!
//! Start an [`Export`], give it each record of a [`Walk`](super::Walk) over the reader that came
//! with it, and flush. Sending blocks on a runtime of its own, so do it outside async code.

mod collector;
mod cursor;
mod error;
mod otlp;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

pub use self::collector::Collector;
use self::cursor::Cursor;
pub use self::error::ExportError;
use super::Error;
use crate::audit::{Entry, Head, Reader, Record};
use crate::text::count;

/// A request is sent when it has this many records, or this many bytes of log.
const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 512 << 10;

type Warn = dyn Fn(&str) + Send;

enum Destination {
    Collector(Box<Collector>, Cursor, Box<Warn>),
    Writer(Box<dyn Write + Send>),
}

/// An export in progress.
pub struct Export {
    destination: Destination,
    resource: BTreeMap<String, String>,
    /// The last record of an earlier export, until it has been found in the log.
    resume_point: Option<Head>,
    batch: Vec<Value>,
    batch_bytes: usize,
    /// The last record that was taken, by this export or the one that it resumed.
    pub last: Head,
    /// How many records the collector has accepted.
    pub sent: u64,
    /// How many it has rejected. They are not sent again.
    pub rejected: u64,
}

impl Export {
    /// Sends what is new to `collector` since the last export of `log`, or with `restart` all of
    /// it. `warn` hears of retries and of records that the collector rejects.
    pub fn to_collector(
        log: &Path,
        collector: Collector,
        restart: bool,
        warn: impl Fn(&str) + Send + 'static,
    ) -> Result<(Self, Reader), ExportError> {
        // Fail before a cursor file is created beside a log that does not exist.
        Reader::open(log).map_err(Error::Read)?;
        let mut cursor = Cursor::open(log, collector.url.as_str())?;
        let resume_after = if restart { Head::START } else { cursor.read()? };
        let destination = Destination::Collector(Box::new(collector), cursor, Box::new(warn));
        Self::start(log, destination, resume_after)
    }

    /// Writes the requests for the whole of `log` to `out`, one a line, and sends nothing.
    pub fn to_writer(
        log: &Path,
        out: impl Write + Send + 'static,
    ) -> Result<(Self, Reader), ExportError> {
        Self::start(log, Destination::Writer(Box::new(out)), Head::START)
    }

    fn start(
        log: &Path,
        destination: Destination,
        resume_after: Head,
    ) -> Result<(Self, Reader), ExportError> {
        let reader = Reader::open_near(log, resume_after.seq()).map_err(Error::Read)?;
        let host = nix::unistd::gethostname().map_err(io::Error::from)?;
        let mut resource = BTreeMap::from([
            ("service.name".into(), "toolgate".into()),
            ("host.name".into(), host.display().to_string()),
        ]);
        resource.extend(collector::pairs("OTEL_RESOURCE_ATTRIBUTES")?);
        let export = Self {
            destination,
            resource,
            resume_point: Some(resume_after).filter(|head| *head != Head::START),
            batch: Vec::new(),
            batch_bytes: 0,
            last: resume_after,
            sent: 0,
            rejected: 0,
        };
        Ok((export, reader))
    }

    /// Takes the next record, and delivers the batch if that fills it.
    pub fn add(&mut self, entry: &Entry<'_>, record: &Record) -> Result<(), ExportError> {
        if let Some(resume_point) = self.resume_point {
            if entry.head.seq() <= resume_point.seq() {
                self.resume_point
                    .take_if(|resume_point| *resume_point == entry.head);
                return Ok(());
            }
            // The resume point's file may have been archived. The next record's `prev` then confirms it.
            self.resume_point
                .take_if(|resume_point| *resume_point == entry.prev);
            self.require_resumed()?;
        }
        self.batch
            .push(otlp::log_record(entry.text, record, Timestamp::now()).map_err(io::Error::from)?);
        self.batch_bytes += entry.text.len();
        self.last = entry.head;
        if self.batch.len() >= BATCH_RECORDS || self.batch_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Delivers the batch, and only then moves the cursor past it.
    pub fn flush(&mut self) -> Result<(), ExportError> {
        self.require_resumed()?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let records = self.batch.len() as u64;
        let request = otlp::request(&self.resource, std::mem::take(&mut self.batch));
        self.batch_bytes = 0;
        let (collector, cursor, warn) = match &mut self.destination {
            Destination::Collector(collector, cursor, warn) => (collector, cursor, &**warn),
            Destination::Writer(out) => return Ok(writeln!(out, "{request}")?),
        };
        let rejected = collector.send(&request, warn)?.min(records);
        if rejected > 0 {
            let records = count(rejected, "record");
            warn(&format!("the collector rejected {records}"));
        }
        self.rejected += rejected;
        self.sent += records - rejected;
        cursor.save(self.last)
    }

    /// Fails if the log lacks the record that the last export ended on.
    fn require_resumed(&self) -> Result<(), ExportError> {
        self.resume_point.map_or(Ok(()), |resume_point| {
            Err(ExportError::Rewritten(resume_point.seq()))
        })
    }
}
