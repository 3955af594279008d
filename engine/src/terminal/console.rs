//! The user's terminal, shared between a running command and toolgate's own prompts.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::{OptionalActions, tcgetwinsize, tcsetattr, tcsetwinsize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{SignalKind, signal};

use super::filter::Filter;
use super::keyboard::{Keyboard, count_replies};
use super::pty::Pty;
use crate::writer::{BlockingWriter, send};

const CONTROLLING: &str = "/dev/tty";
const CTRL_Z: u8 = 0x1a;
/// How long no key may be pressed before a prompt accepts an answer.
const PAUSE: Duration = Duration::from_millis(500);
/// How long a terminal gets to answer a query.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// A status query, which the terminal answers only after drawing all earlier output. The filter drops
/// the same query from a command, so a reply is always to toolgate's own.
const READY_QUERY: &str = "\x1b[5n";
const READY: &[u8] = b"\x1b[0n";
/// The longest wait for a terminal that does not answer `READY_QUERY`. It gets a millisecond for each
/// byte sent.
const MAX_LAG: Duration = Duration::from_secs(10);
/// How soon after Ctrl-Z a command must stop for toolgate to stop too.
const STOP_WINDOW: Duration = Duration::from_millis(1500);
/// How often toolgate, as a background job, polls for being moved to the foreground, which raises no signal.
const FOREGROUND_POLL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Console {
    screen: Arc<File>,
    /// Held to write to the screen or to read the keyboard, and for the whole of a prompt.
    access: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    filter: Filter,
    /// The running command's terminal, if it has one.
    pty: Option<Arc<Pty>>,
    keyboard: Option<Keyboard>,
    /// Whether a command has started.
    is_used: bool,
    /// How many bytes commands have sent to the screen since the last prompt.
    sent: u64,
    /// When the user last typed Ctrl-Z. toolgate suspends itself only then, or a command could stop the
    /// process that enforces its limits.
    asked_to_stop: Option<Instant>,
}

/// One command's use of the console. Dropping it puts the terminal back as it was.
pub(crate) struct Attached<'a>(&'a Console);

/// A prompt's exclusive use of the console. Dropping it gives the console back to the command.
pub(super) struct PromptGuard<'a> {
    console: &'a Console,
    _access: tokio::sync::MutexGuard<'a, ()>,
}

impl Console {
    pub(crate) fn new(screen: &Arc<File>) -> Self {
        Self {
            screen: Arc::clone(screen),
            access: Default::default(),
            state: Mutex::default(),
        }
    }

    /// This process's controlling terminal, if it has one.
    pub(crate) fn controlling() -> Option<Self> {
        let screen = File::options().write(true).open(CONTROLLING).ok()?;
        Some(Self::new(&Arc::new(screen)))
    }

    /// Attaches a command. Its `pty` gets the size of the screen, and the terminal settings of `keys`.
    pub(crate) fn attach(
        &self,
        pty: Option<&Arc<Pty>>,
        keys: Option<&File>,
    ) -> io::Result<Attached<'_>> {
        let attached = Attached(self);
        let mut state = self.state.lock();
        (state.pty, state.is_used) = (pty.cloned(), true);
        self.resize(&state, 0);
        if let Some((pty, keys)) = pty.zip(keys)
            && let Some(keyboard) = state.take_keyboard(keys)?
        {
            tcsetattr(&pty.slave, OptionalActions::Now, &keyboard.saved)?;
        }
        Ok(attached)
    }

    /// Filters a command's output and writes it to `screen`. Suspends toolgate if the command stopped
    /// on Ctrl-Z.
    pub(crate) async fn show(&self, screen: &Arc<File>, output: &[u8]) -> io::Result<()> {
        let _access = self.access.lock().await;
        let passed = {
            let mut state = self.state.lock();
            state.sent += output.len() as u64;
            state.filter.pass(output)
        };
        send(screen, io::Cursor::new(passed)).await?;
        let mut state = self.state.lock();
        if !std::mem::take(&mut state.filter.screen.has_stopped) {
            return Ok(());
        }
        let asked = state.asked_to_stop.take();
        if asked.is_some_and(|at| at.elapsed() < STOP_WINDOW) {
            self.restore(&mut state);
            state.release_keyboard();
            // Stop the process group, as Ctrl-Z would have. This returns when the user's shell
            // continues the job.
            kill_current_process_group(Signal::TSTP)?;
            self.write(&state.filter.screen.redo_sequence());
            self.resize(&state, 0);
        }
        // The `JOB_CONTROL` script resumes its job on a NUL. If the pty is full, the keys in it wake
        // the script.
        let _ = state.pty.as_ref().map(|pty| (&pty.master).write(b"\0"));
        Ok(())
    }

    /// Forwards what is typed at `keys`, and each change of size, until the terminal is closed.
    pub(crate) async fn forward_keys(&self, keys: &File, pty: &Pty) -> io::Result<()> {
        let (ready, mut to_command) = (
            Receiver::from_file_unchecked(keys.try_clone()?)?,
            pty.keys()?,
        );
        let mut resized = signal(SignalKind::window_change())?;
        loop {
            let typed = {
                let _access = self.access.lock().await;
                let mut state = self.state.lock();
                self.resize(&state, 0);
                state.take_keyboard(keys)?;
                // Clears tokio's readiness flag, so that `readable` below waits for new input.
                let _ = ready.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                state.read(Duration::ZERO)?
            };
            if !typed.is_empty() {
                to_command.write_all(&typed).await?;
                continue;
            }
            tokio::select! {
                readable = ready.readable() => readable?,
                _ = resized.recv() => {}
                () = tokio::time::sleep(FOREGROUND_POLL) => {}
            }
        }
    }

    /// Takes the screen and the keyboard from the command, and shows `heading` below its output.
    /// Locking `input` keeps the discarded keys from a command that reads a pipe.
    pub(super) async fn take_for_prompt(
        &self,
        heading: &str,
        input: &tokio::sync::Mutex<()>,
    ) -> io::Result<PromptGuard<'_>> {
        let guard = PromptGuard {
            console: self,
            _access: self.access.lock().await,
        };
        let is_used = {
            let mut state = self.state.lock();
            self.restore(&mut state);
            // Narrowed by one column, so that restoring the size makes a full-screen program redraw.
            self.resize(&state, 1);
            let clear_below = if state.is_used { "\x1b[J" } else { "" };
            self.write(&format!("\r\n{clear_below}{heading}\r"));
            state.is_used
        };
        if is_used {
            let _input = input.lock().await;
            self.discard_keys().await?;
        }
        let state = self.state.lock();
        state.keyboard.iter().try_for_each(Keyboard::make_cooked)?;
        Ok(guard)
    }

    /// Discards keys until the screen has caught up and typing has paused. Until then the user may be
    /// typing to the command, or answering a prompt that it forged.
    async fn discard_keys(&self) -> io::Result<()> {
        let (has_keyboard, sent) = {
            let mut state = self.state.lock();
            (state.keyboard.is_some(), std::mem::take(&mut state.sent))
        };
        let borrowed = match File::open(CONTROLLING) {
            Ok(keys) if !has_keyboard => Keyboard::take(&keys)?,
            _ => None,
        };
        let typed = || match &borrowed {
            Some(keyboard) => keyboard.read(Duration::ZERO),
            None => self.state.lock().read(Duration::ZERO),
        };
        if sent > 0 && (has_keyboard || borrowed.is_some()) {
            self.write(READY_QUERY);
            let deadline = Instant::now() + Duration::from_millis(sent).min(MAX_LAG);
            let mut keys = Vec::new();
            while Instant::now() < deadline && !keys.windows(READY.len()).any(|it| it == READY) {
                tokio::time::sleep(Duration::from_millis(10)).await;
                keys.extend(typed()?);
            }
        }
        tokio::time::sleep(PAUSE).await;
        while !typed()?.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    /// Undoes the command's modes, and consumes the replies to its queries, so that no prompt or shell
    /// reads them.
    fn restore(&self, state: &mut State) {
        self.write(&state.filter.screen.undo_sequence());
        while state.filter.screen.pending_replies > 0 {
            match (state.read(ANSWER_TIMEOUT), &state.pty) {
                (Ok(keys), Some(pty)) if !keys.is_empty() => drop((&pty.master).write(&keys)),
                _ => state.filter.screen.pending_replies = 0,
            }
        }
    }

    /// Gives the command's terminal the size of the screen, `narrower` by some columns.
    fn resize(&self, state: &State, narrower: u16) {
        if let (Some(pty), Ok(mut size)) = (&state.pty, tcgetwinsize(&*self.screen)) {
            size.ws_col = size.ws_col.saturating_sub(narrower);
            let _ = tcsetwinsize(&pty.master, size);
        }
    }

    /// Errors are ignored: a write fails only if the terminal is gone.
    fn write(&self, text: &str) {
        let _ = BlockingWriter(&self.screen).write_all(text.as_bytes());
    }
}

impl State {
    fn take_keyboard(&mut self, keys: &File) -> io::Result<Option<&Keyboard>> {
        if self.keyboard.is_none() {
            self.keyboard = Keyboard::take(keys)?;
            self.filter.screen.takes_queries = self.keyboard.is_some();
        }
        Ok(self.keyboard.as_ref())
    }

    fn release_keyboard(&mut self) {
        (self.keyboard, self.filter.screen.takes_queries) = (None, false);
    }

    fn read(&mut self, timeout: Duration) -> io::Result<Vec<u8>> {
        let keyboard = self.keyboard.as_ref();
        let keys = keyboard.map_or(Ok(Vec::new()), |it| it.read(timeout))?;
        let pending_replies = &mut self.filter.screen.pending_replies;
        *pending_replies = pending_replies.saturating_sub(count_replies(&keys));
        if keys.contains(&CTRL_Z) {
            self.asked_to_stop = Some(Instant::now());
        }
        Ok(keys)
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        self.0.restore(&mut state);
        *state = State {
            is_used: state.is_used,
            sent: state.sent,
            ..State::default()
        };
    }
}

impl Drop for PromptGuard<'_> {
    fn drop(&mut self) {
        let state = self.console.state.lock();
        let _ = state.keyboard.as_ref().map(Keyboard::make_raw);
        // The prompt is scrolled off the screen, so that no command can draw its own question under the
        // user's mark.
        let rows = tcgetwinsize(&*self.console.screen).map_or(0, |size| size.ws_row);
        let (away, redoing) = (
            "\n".repeat(rows.into()),
            state.filter.screen.redo_sequence(),
        );
        self.console.write(&format!("{away}\x1b[H\x1b[J{redoing}"));
        self.console.resize(&state, 0);
    }
}
