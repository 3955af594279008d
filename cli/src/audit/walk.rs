//! Reading a log for a person: with progress on a terminal, and a warning for each damaged line.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use toolgate_engine::audit::{Entry, ReadError, Reader, Record};

use crate::style;

/// After this many warnings the rest are only counted.
const MAX_FAULTS: usize = 10;
/// How often a log that is being followed is looked at.
pub const POLL: Duration = Duration::from_millis(100);

/// A bar on stderr, if that is a terminal and the work is not over at once.
pub struct Progress {
    started: Instant,
    total: u64,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(reader: &Reader) -> Self {
        Self {
            started: Instant::now(),
            total: reader.progress().1,
            bar: None,
        }
    }

    pub fn reach(&mut self, bytes: u64) {
        if self.started.elapsed() < Duration::from_millis(300) {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{bar:40} {bytes} of {total_bytes}");
            ProgressBar::new(self.total).with_style(style.unwrap_or(ProgressStyle::default_bar()))
        });
        bar.set_position(bytes);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

/// What was wrong with a log that has been read to its end.
#[derive(Debug, Default)]
pub struct Faults {
    pub count: u64,
    pub first: Vec<String>,
}

impl Faults {
    /// Views show what they can of a damaged log, and then fail.
    pub fn status(&self) -> u8 {
        u8::from(self.count > 0)
    }
}

/// One pass over a log.
pub struct Walk {
    reader: Reader,
    progress: Option<Progress>,
    records: u64,
    pub faults: Faults,
}

impl Walk {
    pub fn open(log: &Path) -> Result<Self> {
        Ok(Self::over(Reader::open(log)?))
    }

    pub fn over(reader: Reader) -> Self {
        let progress = Some(Progress::new(&reader));
        Self {
            reader,
            progress,
            records: 0,
            faults: Faults::default(),
        }
    }

    /// For when the output goes to the same terminal.
    pub fn hide_progress(&mut self) {
        self.progress = None;
    }

    /// Visits every record of a log that must have one.
    pub fn all(&mut self, visit: impl FnMut(&Entry<'_>, Record) -> Result<()>) -> Result<()> {
        self.available(visit)?;
        match (self.records, self.faults.count) {
            (0, 0) => Err(self.reader.no_records().into()),
            (0, _) => bail!("the file has no record that can be read"),
            _ => Ok(()),
        }
    }

    /// Visits the records that have been written since the last call.
    pub fn available(
        &mut self,
        mut visit: impl FnMut(&Entry<'_>, Record) -> Result<()>,
    ) -> Result<()> {
        loop {
            let fault = match self.reader.next_entry() {
                Ok(None) => break,
                Ok(Some(entry)) => match entry.record() {
                    Ok(record) => visit(&entry, record).map(|()| None)?,
                    Err(fault) => Some(fault),
                },
                Err(fault) => Some(fault),
            };
            match fault {
                Some(fault) => self.note(fault)?,
                None => self.records += 1,
            }
            if let Some(progress) = self
                .progress
                .as_mut()
                .filter(|_| self.records.is_multiple_of(4096))
            {
                progress.reach(self.reader.progress().0);
            }
        }
        self.hide_progress();
        Ok(())
    }

    fn note(&mut self, fault: ReadError) -> Result<()> {
        if !matches!(fault, ReadError::Damaged { .. }) {
            return Err(fault.into());
        }
        self.faults.count += 1;
        if self.faults.first.len() < MAX_FAULTS {
            let text = fault.to_string();
            style::warning(&text);
            self.faults.first.push(text);
        } else if self.faults.count == MAX_FAULTS as u64 + 1 {
            style::warning("further damage is not listed");
        }
        Ok(())
    }
}
