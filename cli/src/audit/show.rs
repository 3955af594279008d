//! `toolgate audit show`: the log, record by record.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use jiff::tz::TimeZone;
use toolgate_engine::audit::{Decided, Ended, Entry, Event, Kind, Reader, Record, Status};
use toolgate_engine::history::{CallKey, Filter, OpenCalls, Walk, words};
use toolgate_engine::journal::JournalError;
use toolgate_engine::{head, visible};

use super::filter::FilterFlags;
use super::path_filter::PathFilter;
use super::{LogFile, POLL, progress, status};
use crate::show::write_json;
use crate::style::{self, BAD, DIM, GOOD, WARY};

/// Lines about a call start under its tool's name.
const INDENT: &str = "                                        ";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogFile,
    /// Keep printing records as they are written
    #[arg(short, long)]
    follow: bool,
    /// Print the records themselves, as JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterFlags,
    /// Only calls that changed this path, or anything under it
    #[arg(long, help_heading = "Filters")]
    path: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<u8> {
    let reader = Reader::open(&args.log.path()?)?;
    // A progress bar would be drawn over the records.
    let mut walk = match io::stdout().is_terminal() {
        true => Walk::over(reader).on_warning(style::warning),
        false => progress::walk(reader),
    };
    let mut printer = Printer {
        filter: args.filter.filter(),
        json: args.json,
        out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
        colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
        zone: TimeZone::system(),
        shown: OpenCalls::default(),
        last_shown: 0,
        scratch: String::new(),
        path_filter: None,
        waiting: OpenCalls::default(),
        has_met_damage: false,
    };
    if let Some(path) = &args.path {
        printer.path_filter = Some(PathFilter::new(path, &args.log.setup()?)?);
    }
    if !args.follow {
        walk.all(|entry, record| anyhow::Ok(printer.offer(entry, record)?))?;
        printer.out.flush()?;
        return Ok(status(&walk).max(printer.has_met_damage.into()));
    }
    loop {
        walk.available(|entry, record| anyhow::Ok(printer.offer(entry, record)?))?;
        printer.out.flush()?;
        std::thread::sleep(POLL);
    }
}

struct Printer<W> {
    filter: Filter,
    json: bool,
    out: W,
    colour: bool,
    zone: TimeZone,
    /// The calls whose decision was printed and whose outcome is to come, with their subjects.
    shown: OpenCalls<String>,
    /// The record that was printed last.
    last_shown: u64,
    scratch: String,
    path_filter: Option<PathFilter>,
    /// Under `--path`, the decisions whose run has yet to say what it changed, with their lines.
    waiting: OpenCalls<Vec<(Vec<u8>, Record)>>,
    has_met_damage: bool,
}

impl<W: Write> Printer<W> {
    /// Prints a record. Under `--path`, a call's records are buffered until its outcome shows
    /// whether it changed that path.
    fn offer(&mut self, entry: &Entry<'_>, mut record: Record) -> io::Result<()> {
        let Some(path_filter) = &self.path_filter else {
            return self.record(entry.text, &record);
        };
        let Some(key) = CallKey::of(&record) else {
            return Ok(());
        };
        let (seq, mut earlier) = self.waiting.take(&key).unwrap_or((record.seq, Vec::new()));
        let Some(Event::Outcome(ended)) = &mut record.event else {
            earlier.push((entry.text.to_owned(), record));
            self.waiting.put(key, seq, earlier);
            return Ok(());
        };
        let found = path_filter.changed_by(ended);
        match &found {
            Ok(paths) if paths.is_empty() => return Ok(()),
            Ok(paths) => {
                ended.changed.clone_from(paths);
                ended.truncated &= ended.refused_count > ended.refused.len();
            }
            Err(_) => {}
        }
        for (text, decision) in earlier {
            self.record(&text, &decision)?;
        }
        self.record(entry.text, &record)?;
        if let Err(error) = found {
            let is_dropped = matches!(error.downcast_ref(), Some(JournalError::Unknown(_)));
            self.has_met_damage |= !is_dropped;
            let why = match is_dropped {
                true => "its whole list is not in the journal".to_owned(),
                false => error.to_string(),
            };
            self.out.flush()?;
            let seq = record.seq;
            style::warning(&format!(
                "record {seq} may or may not have changed the path: {why}"
            ));
        }
        Ok(())
    }

    fn record(&mut self, text: &[u8], record: &Record) -> io::Result<()> {
        let (filter, json) = (&self.filter, self.json);
        if json && filter.is_empty() {
            return write_json(&mut self.out, text);
        }
        let (Some(event), Some(key)) = (&record.event, CallKey::of(record)) else {
            return match filter.is_empty() {
                true => self.other_record(record),
                false => Ok(()),
            };
        };
        match event {
            Event::Policy(_) => return Ok(()),
            Event::Decision(it) if !filter.admits(record.time, &record.origin, it) => return Ok(()),
            Event::Decision(decided) if !json && decided.kind == Kind::Change => {
                self.held_change(key, record, decided)?;
            }
            Event::Decision(decided) => {
                let subject = words::subject(&decided.tool, &decided.input);
                // The hook's earlier answer about the same call, if that was printed.
                let answered =
                    CallKey::answer(&record.origin, decided).and_then(|it| self.shown.take(&it));
                if json {
                    write_json(&mut self.out, text)
                } else if decided.allowed && answered.is_some_and(|(seq, _)| seq == self.last_shown)
                {
                    let by = words::decided_by(decided, &record.origin.workspace);
                    self.detail(DIM, format_args!("then run {by}"))
                } else {
                    self.decision(record, decided, &subject)
                }?;
                if decided.allowed {
                    self.shown.put(key, record.seq, heading(decided, &subject));
                }
            }
            Event::Outcome(ended) => match self.shown.take(&key) {
                None if !filter.is_empty() => return Ok(()),
                _ if json => write_json(&mut self.out, text)?,
                Some((seq, _)) if seq == self.last_shown => self.outcome(record, ended)?,
                begun => {
                    self.start_line(record, "ended", DIM)?;
                    let call = begun.map_or("an earlier call".into(), |(_, it)| it);
                    self.line(Style::new(), call)?;
                    self.outcome(record, ended)?;
                }
            },
        }
        self.last_shown = record.seq;
        Ok(())
    }

    fn decision(&mut self, record: &Record, decided: &Decided, subject: &str) -> io::Result<()> {
        let style = match (decided.allowed, decided.kind) {
            (false, _) => BAD,
            (true, Kind::Unsandboxed) => AnsiColor::Magenta.on_default().bold(),
            (true, _) => GOOD,
        };
        self.start_line(record, words::result(decided), style)?;
        self.line(Style::new(), format_args!("{}  {subject}", decided.tool))?;
        self.detail(DIM, words::decided_by(decided, &record.origin.workspace))?;
        self.terms(decided)
    }

    /// Prints the decision on a held change under its call. The call stays open even if the change was refused.
    fn held_change(&mut self, key: CallKey, record: &Record, decided: &Decided) -> io::Result<()> {
        let subject = words::subject(&decided.tool, &decided.input);
        let begun = self.shown.take(&key);
        if begun.is_none_or(|(seq, _)| seq != self.last_shown) {
            self.start_line(record, "held", WARY)?;
            self.line(Style::new(), format_args!("{}  {subject}", decided.tool))?;
        }
        self.shown.put(key, record.seq, heading(decided, &subject));
        let (style, fate) = match decided.allowed {
            true => (DIM, "accepted"),
            false => (WARY, "not applied, as decided"),
        };
        let by = words::decided_by(decided, &record.origin.workspace);
        self.detail(style, format_args!("held change {fate} {by}"))?;
        self.terms(decided)
    }

    /// Prints a denial's reason, the variables that the call had, and the grants that it wanted.
    fn terms(&mut self, decided: &Decided) -> io::Result<()> {
        if !decided.allowed {
            self.detail(DIM, &decided.reason)?;
        }
        if !decided.variables.is_empty() {
            self.detail(DIM, format_args!("had {}", decided.variables.join(", ")))?;
        }
        words::wanted(decided)
            .try_for_each(|(verb, what)| self.detail(DIM, format_args!("wanted {verb} {what}")))
    }

    fn outcome(&mut self, record: &Record, ended: &Ended) -> io::Result<()> {
        let style = |is_notable| if is_notable { WARY } else { DIM };
        self.detail(style(ended.status != Status::Ok), words::ending(ended))?;
        for (verb, what) in words::effects(ended, &record.origin.workspace) {
            self.detail(style(verb == "refused"), format_args!("{verb} {what}"))?;
        }
        Ok(())
    }

    /// A record that is not about a call.
    fn other_record(&mut self, record: &Record) -> io::Result<()> {
        self.last_shown = record.seq;
        if let Some(Event::Policy(amended)) = &record.event {
            let (word, what) = words::amendment(amended);
            self.start_line(record, word, WARY)?;
            self.line(Style::new(), what)?;
            let who = words::respondent(&amended.approver);
            return self.detail(DIM, format_args!("by {who}"));
        }
        self.start_line(record, "torn", WARY)?;
        self.line(DIM, "a write was interrupted before this point")
    }

    /// Starts a line with the time, the session and one word.
    fn start_line(&mut self, record: &Record, word: &str, style: Style) -> io::Result<()> {
        let (dim, style) = (self.style(DIM), self.style(style));
        let time = self.zone.to_datetime(record.time);
        let (date, time, session) = (time.date(), time.time(), visible(&record.origin.session));
        write!(
            self.out,
            "{dim}{date} {time:.0}  {session:8.8}{dim:#}  {style}{word:8}{style:#} "
        )
    }

    fn detail(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        self.out.write_all(INDENT.as_bytes())?;
        self.line(style, text)
    }

    /// Ends a line with `text`. Whatever a record holds reaches the terminal through here.
    fn line(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        let style = self.style(style);
        self.scratch.clear();
        write!(self.scratch, "{text}").map_err(io::Error::other)?;
        writeln!(self.out, "{style}{}{style:#}", visible(&self.scratch))
    }

    fn style(&self, style: Style) -> Style {
        if self.colour { style } else { Style::new() }
    }
}

/// How a call is named again when it ends after other records.
fn heading(decided: &Decided, subject: &str) -> String {
    format!("{}  {}", decided.tool, head(subject, 60))
}
