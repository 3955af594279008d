//! Captures output of any length in bounded memory and disk. Its start and end stay in memory, and an
//! overflow file has the whole, up to a cap.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use toolgate_sandboxes::SandboxSession;

use crate::text::{finish_digest, head, tail};

/// The most bytes in one file of output.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// How many files of finished calls a session keeps.
const KEPT_FILES: usize = 32;
/// The most bytes that UTF-8 spends on one character.
const CHAR_BYTES: usize = 4;

/// A session's overflow files. Each is deleted once it is neither recent nor in use.
pub(crate) struct OverflowFiles {
    sandboxes: SandboxSession,
    recent: Mutex<VecDeque<Arc<TempPath>>>,
}

impl OverflowFiles {
    pub(crate) fn new(sandboxes: SandboxSession) -> Self {
        let recent = Mutex::default();
        Self { sandboxes, recent }
    }

    fn create(&self) -> io::Result<OverflowFile> {
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix("output-")
            .suffix(".txt")
            .tempfile_in(self.sandboxes.output_dir()?)?;
        let (file, path) = file.into_parts();
        let path = Arc::new(path);
        let mut recent = self.recent.lock();
        if recent.len() == KEPT_FILES {
            recent.pop_front();
        }
        recent.push_back(Arc::clone(&path));
        Ok(OverflowFile {
            file,
            path,
            len: 0,
            full: false,
        })
    }
}

/// The start of some output, on disk.
struct OverflowFile {
    file: File,
    path: Arc<TempPath>,
    len: u64,
    /// Whether writing has stopped, because the cap was reached or a write failed.
    full: bool,
}

impl OverflowFile {
    fn push(&mut self, bytes: &[u8]) {
        let room = usize::try_from(MAX_FILE_BYTES - self.len).unwrap_or(usize::MAX);
        let part = bytes.get(..room).unwrap_or(bytes);
        self.full = self.full || self.file.write_all(part).is_err();
        if !self.full {
            self.len += part.len() as u64;
            self.full = part.len() < bytes.len();
        }
    }
}

/// One stream of output. Clones share it.
#[derive(Clone)]
pub(crate) struct Capture(Arc<Mutex<State>>);

struct State {
    overflow_files: Arc<OverflowFiles>,
    max_chars: usize,
    /// The first and the last bytes, enough for `max_chars` characters each.
    start: Vec<u8>,
    end: Vec<u8>,
    total: u64,
    hasher: Sha256,
    overflow: Option<io::Result<OverflowFile>>,
}

/// A piece of a job's output.
pub(crate) struct Chunk {
    pub(crate) text: String,
    /// Where the next piece starts.
    pub(crate) next: u64,
    /// How many bytes follow.
    pub(crate) left: u64,
}

impl Capture {
    pub(crate) fn new(overflow_files: &Arc<OverflowFiles>, max_chars: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            overflow_files: Arc::clone(overflow_files),
            max_chars,
            start: Vec::new(),
            end: Vec::new(),
            total: 0,
            hasher: Sha256::new(),
            overflow: None,
        })))
    }

    pub(crate) fn push(&self, bytes: &[u8]) {
        let state = &mut *self.0.lock();
        let keep = state.max_chars * CHAR_BYTES;
        if state.start.len() + bytes.len() > keep {
            state.overflow();
        }
        if let Some(Ok(overflow)) = &mut state.overflow {
            overflow.push(bytes);
        }
        let room = keep - state.start.len();
        state.start.extend(bytes.get(..room).unwrap_or(bytes));
        let last = bytes.split_at(bytes.len().saturating_sub(keep)).1;
        state.end.extend(last);
        // Trimming only at twice the size keeps the copying linear.
        if state.end.len() > 2 * keep {
            state.end.drain(..state.end.len() - keep);
        }
        state.total += bytes.len() as u64;
        state.hasher.update(bytes);
    }

    /// The digest of everything so far.
    pub(crate) fn digest(&self) -> String {
        finish_digest(self.0.lock().hasher.clone())
    }

    /// The output so far; or, if that is too long, its start and end with the overflow file's path
    /// between them.
    pub(crate) fn text(&self) -> String {
        let state = &mut *self.0.lock();
        let start = String::from_utf8_lossy(&state.start).into_owned();
        if state.total == state.start.len() as u64 && head(&start, state.max_chars) == start {
            return start;
        }
        // Each end gets a little under half, which leaves room for the remarks around them.
        let each = state.max_chars * 9 / 20;
        let total = state.total;
        let rest = match state.overflow() {
            Ok(file) if file.full => {
                format!("The first {} are in {}", file.len, file.path.display())
            }
            Ok(file) => format!("Read or Grep finds all of it in {}", file.path.display()),
            Err(error) => format!("The rest could not be saved: {error}"),
        };
        let end = String::from_utf8_lossy(&state.end);
        let (start, end) = (head(&start, each), tail(&end, each));
        format!("{start}\n\n[The middle of {total} bytes is left out. {rest}]\n\n{end}")
    }

    /// The last `chars` characters.
    pub(crate) fn last(&self, chars: usize) -> String {
        tail(&String::from_utf8_lossy(&self.0.lock().end), chars).to_owned()
    }

    /// The file that holds the output, if it has outgrown memory.
    pub(crate) fn file(&self) -> Option<PathBuf> {
        let state = self.0.lock();
        Some(state.overflow.as_ref()?.as_ref().ok()?.path.to_path_buf())
    }

    /// At most `limit` bytes, from `cursor` on. Bytes that are in neither the file nor memory are
    /// skipped, with a remark.
    pub(crate) fn read(&self, cursor: u64, limit: usize) -> io::Result<Chunk> {
        let state = self.0.lock();
        let recent = state.total - state.end.len() as u64;
        let (from, mut bytes) = match &state.overflow {
            Some(Ok(overflow)) if cursor < overflow.len.min(recent) => {
                let mut bytes = vec![0; (overflow.len - cursor).min(limit as u64) as usize];
                overflow.file.read_exact_at(&mut bytes, cursor)?;
                (cursor, bytes)
            }
            _ => {
                let from = cursor.clamp(recent, state.total);
                let bytes = state.end.iter().skip((from - recent) as usize).take(limit);
                (from, bytes.copied().collect())
            }
        };
        // A character that is cut in two waits for the next piece.
        if let Some(last) = bytes.utf8_chunks().last()
            && !last.valid().is_empty()
        {
            bytes.truncate(bytes.len() - last.invalid().len());
        }
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if from > cursor {
            text.insert_str(0, &format!("[{} bytes were not kept]\n", from - cursor));
        }
        let next = from + bytes.len() as u64;
        Ok(Chunk {
            text,
            next,
            left: state.total - next,
        })
    }
}

impl State {
    /// The overflow file. It is created on first use, when `start` still holds all the output.
    fn overflow(&mut self) -> &io::Result<OverflowFile> {
        self.overflow.get_or_insert_with(|| {
            let mut overflow = self.overflow_files.create()?;
            overflow.push(&self.start);
            Ok(overflow)
        })
    }
}
