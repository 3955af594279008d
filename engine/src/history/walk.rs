//! One pass over a log, which carries on past damaged lines.

use super::Error;
use crate::audit::{Entry, ReadError, Reader, Record};

/// After this many warnings the rest are only counted.
const MAX_FAULTS: usize = 10;

/// What was wrong with a log that has been read to its end.
#[derive(Debug, Default)]
pub struct Faults {
    /// How many damaged places it has.
    pub count: u64,
    /// The first few, in words.
    pub first: Vec<String>,
}

/// One pass over a log.
pub struct Walk {
    reader: Reader,
    progress: Option<Box<dyn FnMut(u64) + Send>>,
    warn: Box<dyn Fn(&str) + Send>,
    records: u64,
    /// The damage met so far. Damaged lines are skipped, so check this before taking the log for complete.
    pub faults: Faults,
}

impl Walk {
    /// Starts where `reader` is.
    pub fn over(reader: Reader) -> Self {
        Self {
            reader,
            progress: None,
            warn: Box::new(|_| ()),
            records: 0,
            faults: Faults::default(),
        }
    }

    /// Tells `progress` now and then how many bytes have been read, and drops it at the log's end.
    #[must_use]
    pub fn on_progress(mut self, progress: impl FnMut(u64) + Send + 'static) -> Self {
        self.progress = Some(Box::new(progress));
        self
    }

    /// Tells `warn` of the first few damaged lines as they are met.
    #[must_use]
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + 'static) -> Self {
        self.warn = Box::new(warn);
        self
    }

    /// Visits every record. A log with no readable record is an error.
    pub fn all<E: From<Error>>(
        &mut self,
        visit: impl FnMut(&Entry<'_>, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.available(visit)?;
        match (self.records, self.faults.count) {
            (0, 0) => Err(Error::from(self.reader.no_records()).into()),
            (0, _) => Err(Error::AllDamaged.into()),
            _ => Ok(()),
        }
    }

    /// Visits the records that have been written since the last call.
    pub fn available<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&Entry<'_>, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let visited = match self.reader.next_entry() {
                Ok(None) => break,
                Ok(Some(entry)) => entry.record().map(|record| visit(&entry, record)),
                Err(fault) => Err(fault),
            };
            match visited {
                Ok(visited) => visited.map(|()| self.records += 1)?,
                Err(fault) => self.note(fault)?,
            }
            if let Some(progress) = &mut self.progress
                && self.records.is_multiple_of(4096)
            {
                progress(self.reader.progress().0);
            }
        }
        self.progress = None;
        Ok(())
    }

    fn note(&mut self, fault: ReadError) -> Result<(), Error> {
        if !matches!(fault, ReadError::Damaged { .. }) {
            return Err(fault.into());
        }
        self.faults.count += 1;
        if self.faults.first.len() < MAX_FAULTS {
            let text = fault.to_string();
            (self.warn)(&text);
            self.faults.first.push(text);
        } else if self.faults.count == MAX_FAULTS as u64 + 1 {
            (self.warn)("further damage is not listed");
        }
        Ok(())
    }
}
