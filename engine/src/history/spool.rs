//! A list that may be as long as a log, and so is kept on disk.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::Error;

/// A list up to this size stays in memory. A longer one goes to an unlinked temporary file, since
/// the calls in it may hold secrets.
const IN_MEMORY_BYTES: usize = 1 << 20;

/// Counts values without keeping them. The hash has a random key, so no log can be made to collide.
#[derive(Debug, Default)]
pub struct Counter {
    hasher: RandomState,
    counts: HashMap<u64, u64>,
}

impl Counter {
    /// Counts a value, and says whether it is new.
    pub fn add(&mut self, value: impl Hash) -> bool {
        let count = self.counts.entry(self.hasher.hash_one(value)).or_default();
        *count += 1;
        *count == 1
    }

    pub fn count(&self, value: impl Hash) -> u64 {
        let count = self.counts.get(&self.hasher.hash_one(value));
        count.copied().unwrap_or(0)
    }

    pub fn distinct(&self) -> usize {
        self.counts.len()
    }
}

/// Items that are first all written, and then read any number of times.
#[derive(Debug)]
pub struct Spool<T> {
    file: BufWriter<SpooledTempFile>,
    items: PhantomData<T>,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)),
            items: PhantomData,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn push(&mut self, item: &T) -> Result<(), Error> {
        let written = serde_json::to_writer(&mut self.file, item).map_err(io::Error::from);
        written
            .and_then(|()| writeln!(self.file))
            .map_err(Error::Spool)
    }

    pub fn read(&mut self) -> Result<impl Iterator<Item = Result<T, Error>>, Error> {
        self.file.rewind().map_err(Error::Spool)?;
        let parse = |line: io::Result<String>| Ok(serde_json::from_str(&line?)?);
        let lines = BufReader::new(self.file.get_mut()).lines();
        Ok(lines.map(move |line| parse(line).map_err(Error::Spool)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_leaves_memory_and_is_read_whole_each_time() {
        let item = |number| format!("{number}\n{}", "x".repeat(1000));
        let mut spool = Spool::default();
        (0..2000).for_each(|number| spool.push(&item(number)).unwrap());
        assert!(spool.file.get_ref().is_rolled());
        for _ in 0..2 {
            let items = spool.read().unwrap().map(Result::unwrap);
            assert!(items.eq((0..2000).map(item)));
        }
    }
}
