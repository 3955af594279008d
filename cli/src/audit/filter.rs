//! The flags that choose calls from a log.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use toolgate_engine::history::{Filter, Verdict};

use crate::common::one_of;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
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
    #[arg(long, value_parser = one_of::<Verdict>(&["allow", "try", "ask", "deny"]), value_delimiter = ',')]
    verdict: Vec<Verdict>,
    /// Only calls that asked to run with no sandbox
    #[arg(long)]
    escapes: bool,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        Filter {
            workspace: None,
            session: self.session.clone(),
            since: self.since,
            until: self.until,
            tool: self.tool.clone(),
            verdict: self.verdict.clone(),
            escapes: self.escapes,
        }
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
