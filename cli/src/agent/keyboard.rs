//! Reads what the user types, in a way that notifications and approvals can interrupt.
//!
//! A line editor cannot be interrupted, so it starts only at the first key. Until then the prompt
//! is just drawn, and news or an approval can take its place.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use nix::libc::VMIN;
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Config, DefaultEditor};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use tokio::net::unix::pipe::Receiver;
use toolgate_agent::Secret;
use toolgate_engine::setup::{Dirs, make_private_dir};
use toolgate_engine::system::open_nonblocking;

const ERASE_LINE: &str = "\r\x1b[K";
/// Turn bracketed paste on and off. While it is on, a line break in pasted text does not submit the line.
const BRACKETED_PASTE: [&str; 2] = ["\x1b[?2004h", "\x1b[?2004l"];
const HISTORY_LINES: usize = 1000;

/// Whether a prompt is drawn. It is global because a process has one terminal.
static PROMPTING: AtomicBool = AtomicBool::new(false);

/// What the user did at a prompt.
pub enum Typed {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of the input.
    End,
}

/// The start of an answer to a prompt, for [`Keyboard::finish`].
pub enum Start {
    Whole(Typed),
    FirstKey(Prompting),
}

/// A terminal with a line editor, or else the lines of standard input.
pub struct Keyboard {
    piped: Option<Lines<BufReader<Stdin>>>,
    state: PathBuf,
    secret: Secret,
}

impl Keyboard {
    pub fn new(dirs: &Dirs) -> Self {
        let is_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        Self {
            piped: (!is_terminal).then(|| BufReader::new(tokio::io::stdin()).lines()),
            state: dirs.state.clone(),
            secret: Secret::of_this_process(),
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.piped.is_none()
    }

    /// Draws the prompt, and waits for the first key. Cancel-safe.
    pub async fn first_key(&mut self, prompt: &'static str) -> io::Result<Start> {
        if let Some(lines) = &mut self.piped {
            let line = lines
                .next_line()
                .await?
                .map(|line| line.trim_start_matches('\u{feff}').to_owned());
            return Ok(Start::Whole(line.map_or(Typed::End, Typed::Line)));
        }
        // Opened afresh: `O_NONBLOCK` on the inherited descriptor would affect the user's shell too.
        let keys = open_nonblocking(terminal_path()?)?;
        if let Some(typed) = typed_ahead(&keys) {
            return Ok(Start::Whole(typed));
        }
        let prompting = Prompting::begin(prompt)?;
        Receiver::from_file_unchecked(keys)?.readable().await?;
        Ok(Start::FirstKey(prompting))
    }

    /// Reads the rest of the line.
    pub async fn finish(&self, start: Start) -> Result<Typed> {
        let prompting = match start {
            Start::Whole(typed) => return Ok(typed),
            Start::FirstKey(prompting) => prompting,
        };
        make_private_dir(&self.state)?;
        let (history, secret) = (self.state.join("prompt-history"), self.secret.clone());
        tokio::task::spawn_blocking(move || edit(&prompting, &history, &secret)).await?
    }
}

fn terminal_path() -> io::Result<PathBuf> {
    match File::open("/dev/tty") {
        Ok(_) => Ok("/dev/tty".into()),
        Err(_) => Ok(nix::unistd::ttyname(io::stdin())?),
    }
}

/// A whole line that was typed while the agent worked. The terminal hands those over one at a
/// time, whereas the editor would take them all and keep the first.
fn typed_ahead(mut keys: &File) -> Option<Typed> {
    let mut line = [0; 4096];
    let length = keys.read(&mut line).ok()?;
    Some(match line.get(..length)? {
        [] => Typed::End,
        text => Typed::Line(String::from_utf8_lossy(text).into_owned()),
    })
}

/// Reads one line. An editor keeps its SIGINT handler until it is dropped, so each line gets a new editor.
fn edit(prompting: &Prompting, history: &std::path::Path, secret: &Secret) -> Result<Typed> {
    let config = Config::builder().max_history_size(HISTORY_LINES)?.build();
    let mut editor =
        DefaultEditor::with_history(config.clone(), FileHistory::with_config(&config))?;
    // History is a convenience, so failures to load or save it are ignored.
    let _ = editor.load_history(history);
    control(ERASE_LINE);
    match editor.readline(prompting.prompt) {
        Ok(line) => {
            editor.add_history_entry(secret.redact(line.clone()))?;
            let _ = editor.append_history(history);
            Ok(Typed::Line(line))
        }
        Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
        Err(ReadlineError::Eof) => Ok(Typed::End),
        Err(error) => Err(error.into()),
    }
}

/// A prompt on the screen, with the terminal set to hand over each key without echo.
pub struct Prompting {
    prompt: &'static str,
    before: Termios,
}

impl Prompting {
    fn begin(prompt: &'static str) -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut keys = before.clone();
        keys.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG;
        keys.control_chars[VMIN] = 1;
        tcsetattr(io::stdin(), SetArg::TCSANOW, &keys)?;
        control(&format!("{ERASE_LINE}{}{prompt}", BRACKETED_PASTE[0]));
        PROMPTING.store(true, Relaxed);
        Ok(Self { prompt, before })
    }

    pub fn is_on() -> bool {
        PROMPTING.load(Relaxed)
    }
}

impl Drop for Prompting {
    fn drop(&mut self) {
        erase_prompt();
        control(BRACKETED_PASTE[1]);
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
    }
}

/// Erases the prompt, if one is drawn, so that output can take its line.
pub fn erase_prompt() {
    if PROMPTING.swap(false, Relaxed) {
        control(ERASE_LINE);
    }
}

/// Writes past `anstream`, which would drop these sequences along with the colours.
fn control(sequence: &str) {
    let mut screen = io::stdout();
    let _ = screen
        .write_all(sequence.as_bytes())
        .and_then(|()| screen.flush());
}
