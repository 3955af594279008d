//! What a notification says, and when there is one.
//!
//! It passes through other people's servers and shows on a locked screen, so it is made only of
//! toolgate's own words, a session's id and the name of its workspace's folder. Even a session's
//! name is left out: by default that is the start of its task or command.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use toolgate_agent::background::{Record, State, Topic};
use toolgate_engine::audit::Kind;
use url::Url;

use crate::board::Listed;
use crate::view::session::project;

/// A model cannot call the user more often than this.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(10);

/// A notification. As JSON, it is what a browser and a webhook are sent.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Notice {
    /// `blocked`, `done`, `failed` or `message`; `test` for a new subscription.
    pub event: &'static str,
    pub session: String,
    pub title: &'static str,
    pub body: String,
    /// The screen that it opens.
    pub url: String,
}

impl Notice {
    pub(super) fn test(page: &Url) -> Self {
        Self {
            event: "test",
            session: String::new(),
            title: "Notifications are on",
            body: "You will hear when a session needs you, is done or fails.".to_owned(),
            url: page.to_string(),
        }
    }

    fn new(event: &'static str, title: &'static str, record: &Record, page: &Url) -> Self {
        let place = project(record).map_or_else(String::new, |it| format!(" in {it}"));
        Self {
            event,
            session: record.id.clone(),
            title,
            body: format!("Session {}{place}", record.id),
            url: format!("{page}#/sessions/{}", record.id),
        }
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.event == "blocked"
    }
}

/// The last state seen of each session, so that each change is notified once.
#[derive(Default)]
pub(super) struct Tracker(HashMap<String, Seen>);

struct Seen {
    state: State,
    token: Option<String>,
    user_calls: u64,
    last_message: Option<Instant>,
}

impl Tracker {
    /// Records the sessions' current state, and returns the notifications that the changes call for.
    pub(super) fn update(&mut self, all: &[Listed], page: &Url) -> Vec<Notice> {
        let (mut before, mut due) = (std::mem::take(&mut self.0), Vec::new());
        for Listed { record, .. } in all {
            let mut seen = before.remove(&record.id).unwrap_or(Seen {
                // A new background session counts as having been working, so that a quick end is notified. A
                // shared session may be idle when first seen, which is no news.
                state: record
                    .interface
                    .as_ref()
                    .map_or(State::Working, |_| record.state),
                token: None,
                user_calls: 0,
                last_message: None,
            });
            let mut tell = |event, title| due.push(Notice::new(event, title, record, page));
            let is_too_soon = seen
                .last_message
                .is_some_and(|it| it.elapsed() < MESSAGE_INTERVAL);
            if record.user_calls > seen.user_calls && !is_too_soon {
                seen.last_message = Some(Instant::now());
                tell("message", "A message for you");
            }
            match (&record.waiting, record.state) {
                (Some(ask), _) if seen.token.as_ref() != Some(&ask.token) => {
                    tell("blocked", title_of(&ask.topic));
                }
                (_, state) if state == seen.state => {}
                (_, State::Done) => tell("done", "Done"),
                (_, State::Failed) => tell("failed", "Failed"),
                _ => {}
            }
            seen.token = record.waiting.as_ref().map(|ask| ask.token.clone());
            seen.user_calls = record.user_calls;
            seen.state = record.state;
            self.0.insert(record.id.clone(), seen);
        }
        due
    }
}

fn title_of(topic: &Topic) -> &'static str {
    match topic {
        Topic::Question(_) => "A question for you",
        Topic::Approval(request) => match request.kind {
            Kind::Call => "Approval needed",
            Kind::Grant => "Approval needed: more access",
            Kind::Unsandboxed => "Approval needed: no sandbox",
            Kind::Change => "Approval needed: protected files",
        },
    }
}
