//! Choosing calls from a log.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use toolgate_engine::audit::{Decided, Kind, Origin};
use toolgate_policy::Decision;

use super::calls::Call;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only the session whose id starts with this, and its subagents
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only calls from this time on: 2h, 3d, 2027-01-31, "2027-01-31 14:00" or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only calls before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only calls of these tools
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tool: Vec<String>,
    /// Only calls that were allowed or denied in the end, or that the policy tried or asked about
    #[arg(long, value_enum, value_delimiter = ',')]
    verdict: Vec<Verdict>,
    /// Only calls that asked to run with no sandbox
    #[arg(long)]
    escapes: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Verdict {
    Allow,
    Try,
    Ask,
    Deny,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        let Self {
            session,
            since,
            until,
            tool,
            verdict,
            escapes,
        } = self;
        let is_unbounded = session.is_none() && since.is_none() && until.is_none();
        is_unbounded && tool.is_empty() && verdict.is_empty() && !escapes
    }

    pub fn admits_call(&self, call: &Call) -> bool {
        call.decisions()
            .any(|decided| self.admits(call.time, &call.origin, decided))
    }

    pub fn admits(&self, time: Timestamp, origin: &Origin, decided: &Decided) -> bool {
        let mut sessions = std::iter::once(&origin.session).chain(&origin.parent);
        let is_tool = |tool: &String| tool.eq_ignore_ascii_case(&decided.tool);
        let is_verdict = |verdict: &Verdict| match verdict {
            Verdict::Allow => decided.allowed,
            Verdict::Deny => !decided.allowed,
            Verdict::Try => decided.verdict == Decision::Try,
            Verdict::Ask => decided.verdict == Decision::Ask,
        };
        self.session
            .as_ref()
            .is_none_or(|id| sessions.any(|session| session.starts_with(id)))
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
            && (self.tool.is_empty() || self.tool.iter().any(is_tool))
            && (self.verdict.is_empty() || self.verdict.iter().any(is_verdict))
            && (!self.escapes || decided.kind == Kind::Unsandboxed)
    }
}

/// An instant, a local date or time, or how long ago.
fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let local = || {
        text.parse::<civil::DateTime>()?
            .to_zoned_datetime(TimeZone::system())
    };
    let ago = || ZonedDateTime::now().checked_sub(text.parse::<Span>()?.abs());
    text.parse()
        .or_else(|_| local().or_else(|_| ago()).map(|zoned| zoned.timestamp()))
        .map_err(|_| "expected a time such as 90m, 3d, 2027-01-31 or 2027-01-31T14:00:00Z")
}
