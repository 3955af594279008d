//! The live board: what its keys do. `draw.rs` says what it looks like.

mod draw;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{
    self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyEvent, KeyModifiers,
};
use ratatui::widgets::TableState;
use toolgate_agent::Choices;
use toolgate_agent::background::{Client, Dispatch, Record, State, Topic, Work};
use toolgate_engine::Approval;

use super::log::{self, Log};
use crate::agent::background::describe_place;
use crate::approver::terminal;
use crate::changes::session::diff_anywhere;
use crate::common::{self, Flags, Interrupts};

const REFRESH: Duration = Duration::from_millis(250);
/// How much of a session's log a peek holds, in bytes.
const PEEK_BYTES: usize = 32 << 10;
const PAGE: isize = 10;

/// The order of the rows: whatever needs a person comes first.
const URGENCY: [State; 5] = [
    State::Blocked,
    State::Failed,
    State::Working,
    State::Done,
    State::Stopped,
];

/// What typing does.
#[derive(Default)]
enum Mode {
    #[default]
    Browse,
    Filter,
    Dispatch,
    /// Asks before it removes the session with this id.
    Remove(String),
    Peek(Box<Peek>),
    Diff(Diff),
}

/// What one session had changed when this was opened.
struct Diff {
    name: String,
    text: String,
    /// How many lines it is scrolled from the top.
    scroll: usize,
}

/// A preview of one session, with a line to answer it on.
struct Peek {
    record: Record,
    log: Log,
    /// The end of the session's log, as drawn.
    past: String,
    /// How many rows it is scrolled from where it opened: the top of a request, or the end of a log.
    scroll: usize,
    /// Whether the end of the request has been on the screen. Until then it cannot be approved.
    is_read: bool,
    /// When a request on display was last settled by someone else. A yes is refused just after that.
    settled_elsewhere_at: Option<Instant>,
}

#[derive(Default)]
struct Board {
    all: Vec<Record>,
    filter: String,
    /// The selected session, which stays selected when the rows move.
    chosen: Option<String>,
    table: TableState,
    mode: Mode,
    input: String,
    /// How the last action went.
    message: String,
    /// What is wrong with the first record that cannot be read.
    fault: Option<String>,
}

/// Why the board leaves the screen.
enum Exit {
    Quit,
    Attach(String),
}

/// The terminal in full-screen mode. Dropping this restores it.
struct FullScreen(DefaultTerminal);

impl FullScreen {
    fn take() -> Result<Self> {
        let screen = Self(ratatui::try_init()?);
        ratatui::crossterm::execute!(std::io::stdout(), EnableBracketedPaste)?;
        Ok(screen)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        let _ = ratatui::crossterm::execute!(std::io::stdout(), DisableBracketedPaste);
        let _ = ratatui::try_restore();
    }
}

pub async fn run(client: &Client, flags: &Flags) -> Result<()> {
    let mut board = Board::default();
    while let Exit::Attach(id) = board.show(client, flags).await? {
        let left = super::attach::run(client, &id).await;
        board.message = left.err().map(|why| why.to_string()).unwrap_or_default();
    }
    Ok(())
}

/// Returns when the terminal has gone. `event::poll` would then block for good, and there may be no `SIGHUP`.
async fn hangup() {
    while std::io::stdin().is_terminal() {
        tokio::time::sleep(REFRESH).await;
    }
}

impl Board {
    async fn show(&mut self, client: &Client, flags: &Flags) -> Result<Exit> {
        let (mut screen, mut interrupts) = (FullScreen::take()?, Interrupts::catch()?);
        loop {
            self.refresh(client)?;
            screen.0.draw(|frame| draw::board(frame, self))?;
            let has_event = tokio::select! {
                polled = tokio::task::spawn_blocking(|| event::poll(REFRESH)) => polled??,
                _ = interrupts.next() => return Ok(Exit::Quit),
                () = hangup() => return Ok(Exit::Quit),
            };
            if !has_event {
                continue;
            }
            match event::read()? {
                Event::Key(key) => match self.press(key, client, flags).await {
                    Ok(Some(exit)) => return Ok(exit),
                    Ok(None) => {}
                    Err(error) => self.message = error.to_string(),
                },
                Event::Paste(text)
                    if !matches!(self.mode, Mode::Browse | Mode::Remove(_) | Mode::Diff(_)) =>
                {
                    self.input += &text.replace("\r\n", "\n").replace('\r', "\n");
                }
                _ => {}
            }
        }
    }

    fn refresh(&mut self, client: &Client) -> Result<()> {
        let (mut all, faults) = client.sessions.list()?;
        all.sort_by_key(|record| URGENCY.iter().position(|state| *state == record.state));
        (self.all, self.fault) = (all, faults.first().map(ToString::to_string));
        self.step(0);
        let Mode::Peek(peek) = &mut self.mode else {
            return Ok(());
        };
        let Some(record) = self.all.iter().find(|record| record.id == peek.record.id) else {
            self.mode = Mode::Browse;
            return Ok(());
        };
        if record.waiting != peek.record.waiting {
            (peek.scroll, peek.is_read) = (0, false);
            if peek.record.waiting.is_some() {
                peek.settled_elsewhere_at = Some(Instant::now());
            }
            // Typed text was not meant for this new request.
            if record.waiting.is_some() {
                self.input.clear();
            }
        }
        peek.record = record.clone();
        peek.past += &peek.log.news(record)?;
        let excess = peek.past.len().saturating_sub(PEEK_BYTES);
        peek.past.drain(..peek.past.ceil_char_boundary(excess));
        Ok(())
    }

    /// The sessions that match every word of the filter.
    fn rows(&self) -> Vec<&Record> {
        let filter = match self.mode {
            Mode::Filter => self.input.to_lowercase(),
            _ => self.filter.to_lowercase(),
        };
        let matches = |record: &&Record| {
            let cells = super::cells(record).join(" ");
            let text = format!("{cells} {}", record.cwd.display()).to_lowercase();
            filter.split_whitespace().all(|word| text.contains(word))
        };
        self.all.iter().filter(matches).collect()
    }

    fn step(&mut self, by: isize) {
        let rows = self.rows();
        let is_chosen = |record: &&Record| Some(&record.id) == self.chosen.as_ref();
        let at = rows.iter().position(is_chosen).unwrap_or(0);
        let last = rows.len().saturating_sub(1);
        let at = at.saturating_add_signed(by).min(last);
        self.chosen = rows.get(at).map(|record| record.id.clone());
        self.table.select(self.chosen.is_some().then_some(at));
    }

    async fn press(
        &mut self,
        key: KeyEvent,
        client: &Client,
        flags: &Flags,
    ) -> Result<Option<Exit>> {
        self.message.clear();
        match (&mut self.mode, key.code) {
            (_, KeyCode::Char(letter)) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                match letter {
                    'c' => return Ok(Some(Exit::Quit)),
                    'u' => self.input.clear(),
                    _ => {}
                }
            }
            (Mode::Browse, code) => return self.browse(code, client, flags).await,
            (Mode::Diff(diff), code) => {
                let rows = match code {
                    KeyCode::Up | KeyCode::Char('k') => -1,
                    KeyCode::Down | KeyCode::Char('j') => 1,
                    KeyCode::PageUp => -PAGE,
                    KeyCode::PageDown | KeyCode::Char(' ') => PAGE,
                    _ => 0,
                };
                diff.scroll = diff.scroll.saturating_add_signed(rows);
                if matches!(code, KeyCode::Esc | KeyCode::Char('q' | 'd')) {
                    self.mode = Mode::Browse;
                }
            }
            (Mode::Remove(id), code) => {
                let id = std::mem::take(id);
                self.mode = Mode::Browse;
                if code == KeyCode::Char('y') {
                    self.message = super::remove(client, &id, false).await?;
                }
            }
            (Mode::Peek(_), KeyCode::Char(' ')) if self.input.is_empty() => {
                self.mode = Mode::Browse
            }
            (Mode::Peek(peek), KeyCode::Up) => peek.scroll_down(-1),
            (Mode::Peek(peek), KeyCode::Down) => peek.scroll_down(1),
            (Mode::Peek(peek), KeyCode::PageUp) => peek.scroll_down(-PAGE),
            (Mode::Peek(peek), KeyCode::PageDown) => peek.scroll_down(PAGE),
            (_, KeyCode::Esc) => (self.mode, self.input) = Default::default(),
            (_, KeyCode::Enter) => return self.submit(client, flags).await,
            (_, KeyCode::Backspace) => drop(self.input.pop()),
            (_, KeyCode::Char(letter)) => self.input.push(letter),
            _ => {}
        }
        Ok(None)
    }

    async fn browse(
        &mut self,
        code: KeyCode,
        client: &Client,
        flags: &Flags,
    ) -> Result<Option<Exit>> {
        let is_chosen = |record: &&Record| Some(&record.id) == self.chosen.as_ref();
        match (code, self.all.iter().find(is_chosen).cloned()) {
            (KeyCode::Esc, _) if !self.filter.is_empty() => self.filter.clear(),
            (KeyCode::Char('q') | KeyCode::Esc, _) => return Ok(Some(Exit::Quit)),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.step(-1),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.step(1),
            (KeyCode::Char('/'), _) => {
                (self.mode, self.input) = (Mode::Filter, std::mem::take(&mut self.filter))
            }
            (KeyCode::Char('n'), _) => (self.mode, self.input) = (Mode::Dispatch, String::new()),
            (KeyCode::Enter, Some(record)) => return Ok(Some(Exit::Attach(record.id))),
            (KeyCode::Char(' '), Some(record)) => {
                let peek = Peek {
                    log: Log::new(&record)?,
                    record,
                    past: String::new(),
                    scroll: 0,
                    is_read: false,
                    settled_elsewhere_at: None,
                };
                (self.mode, self.input) = (Mode::Peek(Box::new(peek)), String::new());
            }
            (KeyCode::Char('d'), Some(record)) => {
                let text = diff_anywhere(flags.options(), &record.session_id)?;
                self.mode = Mode::Diff(Diff {
                    name: record.name,
                    text: anstream::adapter::strip_str(&text).to_string(),
                    scroll: 0,
                });
            }
            (KeyCode::Char('s'), Some(record)) => {
                self.message = super::stop(client, &record.id).await?
            }
            (KeyCode::Char('r'), Some(record)) => {
                self.message = super::respawn(client, &record).await?
            }
            (KeyCode::Char('x'), Some(record)) => self.mode = Mode::Remove(record.id),
            _ => {}
        }
        Ok(None)
    }

    /// Acts on the typed line, which is kept if that fails.
    async fn submit(&mut self, client: &Client, flags: &Flags) -> Result<Option<Exit>> {
        let line = self.input.trim().to_owned();
        match &mut self.mode {
            Mode::Peek(peek) if line.is_empty() => {
                return Ok(Some(Exit::Attach(peek.record.id.clone())));
            }
            Mode::Peek(peek) => {
                self.message = peek.answer(client, &line).await?;
                // Clear the request, so that `refresh` does not take it for one that was settled elsewhere.
                peek.record.waiting = None;
            }
            Mode::Dispatch if !line.is_empty() => {
                let work = match line.strip_prefix('!') {
                    Some(command) => Work::Command(command.to_owned()),
                    None => Work::Task(line),
                };
                let setup = common::load(&flags.options())?;
                let warnings = setup.warnings.join("; ");
                let dispatch = Dispatch {
                    setup,
                    work,
                    name: None,
                    choices: Choices::default(),
                    plan: false,
                    in_place: false,
                };
                let record = client.dispatch(dispatch).await?;
                self.message = match warnings.is_empty() {
                    true => describe_place(&record),
                    false => warnings,
                };
                (self.mode, self.chosen, self.filter) =
                    (Mode::Browse, Some(record.id), String::new());
            }
            Mode::Filter => (self.mode, self.filter) = (Mode::Browse, line),
            _ => self.mode = Mode::Browse,
        }
        self.input.clear();
        Ok(None)
    }
}

impl Peek {
    /// The pending request by itself, so that all of it can be read. With none, the end of the log.
    fn text(&self) -> String {
        let text = match &self.record.waiting {
            Some(ask) => log::request(ask),
            None => format!("{}{}", self.past, log::status_line(&self.record)),
        };
        anstream::adapter::strip_str(text.trim_matches('\n')).to_string()
    }

    fn scroll_down(&mut self, rows: isize) {
        let is_request = self.record.waiting.is_some();
        let away = if is_request { rows } else { -rows };
        self.scroll = self.scroll.saturating_add_signed(away);
    }

    async fn answer(&self, client: &Client, line: &str) -> Result<String> {
        let topic = self.record.waiting.as_ref().map(|ask| &ask.topic);
        let Some(Topic::Approval(request)) = topic else {
            return super::reply(client, &self.record, line).await;
        };
        let verdict = terminal::verdict(request, line);
        if !matches!(verdict, Approval::No(_)) {
            let is_too_soon = |it: Instant| it.elapsed() < terminal::PAUSE_AFTER_OTHERS_ANSWER;
            anyhow::ensure!(self.is_read, "Scroll to the end of the request first.");
            anyhow::ensure!(
                !self.settled_elsewhere_at.is_some_and(is_too_soon),
                "The last request was settled elsewhere. This is a new one."
            );
        }
        super::answer(client, &self.record, verdict).await
    }
}
