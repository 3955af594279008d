//! How long to wait before an HTTP request is made again.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// Pauses that double from `first` to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The pause before the first retry.
    pub first: Duration,
    /// Where the doubling stops.
    pub longest: Duration,
}

impl Backoff {
    /// The pause after `retries` earlier retries. It is never shorter than the server `asked` for, and
    /// has up to 25% of jitter, so that clients which failed together do not retry together.
    pub fn pause(&self, retries: u32, asked: Option<Duration>) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(retries));
        let (own, asked) = (doubled.min(self.longest), asked.unwrap_or_default());
        let jitter = |pause: Duration| (pause / 4).mul_f64(fastrand::f64());
        (own - jitter(own)).max(asked.saturating_add(jitter(asked)))
    }
}

/// The pause that a response's `Retry-After` asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
    date.duration_since(Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_pause_doubles_varies_and_is_never_shorter_than_was_asked() {
        fastrand::seed(1);
        let backoff = Backoff {
            first: Duration::from_secs(1),
            longest: Duration::from_secs(8),
        };
        for (retries, asked, range) in [
            (0, None, 750..=1000),
            (2, None, 3000..=4000),
            (u32::MAX, None, 6000..=8000),
            (0, Some(0), 750..=1000),
            (0, Some(100), 100_000..=125_000),
        ] {
            let pause = |_| backoff.pause(retries, asked.map(Duration::from_secs));
            let pauses: HashSet<_> = (0..50).map(pause).collect();
            assert!(pauses.len() > 25, "{retries}, {asked:?}");
            assert!(pauses.iter().all(|it| range.contains(&it.as_millis())));
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked = |value: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            retry_after(&headers)
        };
        assert_eq!(asked("12"), Some(Duration::from_secs(12)));
        assert!(asked("Tue, 31 Dec 2999 23:59:59 GMT") > Some(Duration::from_secs(86_400)));
        for odd in ["Sun, 06 Nov 1994 08:49:37 GMT", "-1", "NaN", "soon"] {
            assert_eq!(asked(odd), None, "{odd}");
        }
    }
}
