//! Arguments, environment, clocks and randomness.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;

use super::Call;
use super::abi::{self, GuestMemory};

const REAL_TIME: u32 = 0;
const LAST_CLOCK: u32 = 3;
const MAX_SUBSCRIPTIONS: u32 = 1024;

impl Call<'_> {
    pub fn args_sizes_get(&mut self, count: u32, size: u32) -> io::Result<()> {
        self.memory.put_sizes(&self.guest.arguments, count, size)
    }

    pub fn args_get(&mut self, pointers: u32, buffer: u32) -> io::Result<()> {
        self.memory
            .put_strings(&self.guest.arguments, pointers, buffer)
    }

    pub fn environ_sizes_get(&mut self, count: u32, size: u32) -> io::Result<()> {
        let variables = self.variables()?;
        self.memory.put_sizes(&variables, count, size)
    }

    pub fn environ_get(&mut self, pointers: u32, buffer: u32) -> io::Result<()> {
        let variables = self.variables()?;
        self.memory.put_strings(&variables, pointers, buffer)
    }

    fn variables(&mut self) -> io::Result<Vec<String>> {
        let variables = self.guest.files.environment()?.into_iter();
        let joined = variables.map(|(name, value)| format!("{name}={value}"));
        Ok(joined.collect())
    }

    pub fn random_get(&mut self, buffer: u32, size: u32) -> io::Result<()> {
        getrandom::fill(self.memory.bytes(buffer, size)?).map_err(io::Error::other)
    }

    pub fn clock_res_get(&mut self, clock: u32, result: u32) -> io::Result<()> {
        self.now(clock)?;
        self.memory.put_words(result, &[1])
    }

    pub fn clock_time_get(&mut self, clock: u32, _precision: u64, result: u32) -> io::Result<()> {
        let now = self.now(clock)?;
        self.memory.put_words(result, &[now])
    }

    /// A clock's reading in nanoseconds. The monotonic and CPU-time clocks all give the time since the start.
    fn now(&self, clock: u32) -> Result<u64, Errno> {
        let time = match clock {
            REAL_TIME => UNIX_EPOCH.elapsed().unwrap_or_default(),
            1..=LAST_CLOCK => self.guest.started.elapsed(),
            _ => return Err(Errno::EINVAL),
        };
        time.as_nanos().try_into().map_err(|_| Errno::EOVERFLOW)
    }

    /// Writes the events of the subscriptions that are due first, and says how long until then.
    pub fn next_events(
        &mut self,
        subscriptions: u32,
        events: u32,
        count: u32,
        result: u32,
    ) -> io::Result<Duration> {
        if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
            return Err(Errno::EINVAL.into());
        }
        let words = self.memory.words(subscriptions, count * 6)?;
        let mut due = Vec::new();
        for &[label, kind, subject, time, _precision, flags] in words.as_chunks().0 {
            let (kind, is_absolute) = (kind & 0xff, flags & 1 != 0);
            let wait = match kind {
                0 if is_absolute => Ok(time.saturating_sub(self.now(subject as u32)?)),
                0 => Ok(time),
                // A file is always ready to be read or written.
                _ => self.file_or_stream(subject as u32).map(|_| 0),
            };
            let error = wait.as_ref().err().map_or(0, abi::error_number);
            let event = [label, u64::from(error) | kind << 16, 1, 0];
            due.push((wait.unwrap_or(0), event));
        }
        let first = due.iter().map(|&(wait, _)| wait).min().unwrap_or_default();
        let due = due.into_iter().filter(|&(wait, _)| wait == first);
        let due: Vec<_> = due.map(|(_, event)| event).collect();
        self.memory.put_words(events, due.as_flattened())?;
        self.memory.put_size(result, due.len())?;
        Ok(Duration::from_nanos(first))
    }
}

impl GuestMemory<'_> {
    fn put_sizes(&mut self, strings: &[String], count: u32, size: u32) -> io::Result<()> {
        self.put_size(count, strings.len())?;
        self.put_size(size, strings.iter().map(|text| text.len() + 1).sum())
    }

    fn put_strings(&mut self, strings: &[String], pointers: u32, buffer: u32) -> io::Result<()> {
        let (mut addresses, mut bytes) = (Vec::new(), Vec::new());
        for text in strings {
            addresses.extend(buffer.wrapping_add(bytes.len() as u32).to_le_bytes());
            bytes.extend(text.bytes().chain([0]));
        }
        self.put(pointers, &addresses)?;
        self.put(buffer, &bytes)
    }
}
