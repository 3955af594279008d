//! The server-sent events that keep a page current. Each has only the parts that changed since the previous one.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::stream;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolgate_agent::background;
use toolgate_engine::visible_lines;

use super::App;
use super::auth::Viewer;
use crate::board::{Board, Listed};
use crate::context::{Context, settings, settings_of};
use crate::feed::{Cursor, Feed};
use crate::{Error, view};

/// The longest gap between events. The page treats prolonged silence as a lost connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
const MAX_DRAFT_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
pub(super) struct Interest {
    /// The session that is open.
    session: Option<String>,
    /// How much of its history the page has.
    after: Option<Cursor>,
}

struct Follower {
    context: Arc<Context>,
    board: Board,
    who: Viewer,
    push_key: String,
    interest: Interest,
    sent: HashMap<&'static str, Value>,
}

/// The stream ends at the first error, as when the device is revoked. The page then reconnects, and gets the
/// error as the response.
pub(super) async fn follow(
    State(App { context, notifier }): State<App>,
    who: Viewer,
    Query(interest): Query<Interest>,
) -> Result<impl IntoResponse, Error> {
    let mut follower = Follower {
        board: context.board.clone(),
        push_key: notifier.public_key(),
        sent: HashMap::new(),
        context,
        who,
        interest,
    };
    let first = Some(follower.news()?);
    let events = stream::unfold((follower, first), |(mut follower, first)| async {
        let news = match first {
            Some(news) => news,
            None => follower.next().await.ok()?,
        };
        Some((Event::default().json_data(news), (follower, None)))
    });
    Ok(Sse::new(events))
}

impl Follower {
    async fn next(&mut self) -> Result<Map<String, Value>, Error> {
        let heartbeat = tokio::time::Instant::now() + HEARTBEAT;
        loop {
            let changed = tokio::time::timeout_at(heartbeat, self.board.changed()).await;
            if let Ok(Err(_)) = changed {
                return Err(Error::NotRunning);
            }
            self.who.device = self.context.devices.with_token(&self.who.token)?;
            self.who.settings = settings()?;
            let news = self.news()?;
            if !news.is_empty() || changed.is_err() {
                return Ok(news);
            }
        }
    }

    fn news(&mut self) -> Result<Map<String, Value>, Error> {
        let all = self.board.borrow_and_update().clone();
        let all = all.map_err(Error::Refused)?;
        let mut news = Map::new();
        let mut parts = vec![
            ("device", self.device()),
            ("sessions", view::session::list(&all)),
        ];
        if let Some(id) = &self.interest.session {
            let open = all.iter().find(|it| it.record.id == *id);
            let detail = open.map(|it| self.detail(it));
            let history = open.map(|it| self.history(it)).transpose()?.flatten();
            parts.push(("session", json!(detail)));
            parts.push(("draft", json!(open.and_then(draft))));
            news.extend(history.map(|it| ("history".to_owned(), it)));
        }
        for (name, part) in parts {
            if self.sent.get(name) != Some(&part) {
                news.insert(name.to_owned(), part.clone());
                self.sent.insert(name, part);
            }
        }
        Ok(news)
    }

    /// The open session. The settings only choose which buttons are shown: each answer is checked again.
    fn detail(&self, listed: &Listed) -> Value {
        let (sessions, record) = (&listed.sessions, &listed.record);
        let own = record.waiting.as_ref().and_then(|_| {
            let client = self.context.client(sessions.clone(), &self.who.device);
            settings_of(&client, record).ok()
        });
        view::session::detail(record, own.as_ref().unwrap_or(&self.who.settings))
    }

    fn device(&self) -> Value {
        let device = &self.who.device;
        let workspaces = self.context.workspaces(&self.who.settings);
        json!({
            "id": device.id,
            "name": device.name,
            "role": device.role,
            "notified": device.is_notified(),
            "home": self.context.home.to_str(),
            "push_key": self.push_key,
            "workspaces": workspaces.iter().filter_map(|it| it.to_str()).collect::<Value>(),
        })
    }

    /// What has been added to the session's history, if anything.
    fn history(&mut self, listed: &Listed) -> Result<Option<Value>, Error> {
        let (record, after) = (&listed.record, self.interest.after);
        let is_finished = record.command.is_some() && !record.state.is_live();
        let read = |path| {
            Feed::open(path)?
                .map(|it| it.after(after, is_finished))
                .transpose()
        };
        let page = listed.history.as_deref().map_or(Ok(None), read);
        let page = page.map_err(Error::io("reading the history"))?;
        let page = page.filter(|page| Some(page.end) != after);
        Ok(page.map(|page| {
            self.interest.after = Some(page.end);
            view::history::page(&page, record)
        }))
    }
}

/// The text so far of the reply that is arriving.
fn draft(listed: &Listed) -> Option<String> {
    if listed.record.state != background::State::Working {
        return None;
    }
    let file = std::fs::File::open(listed.sessions.draft(&listed.record.id)).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_DRAFT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(visible_lines(&String::from_utf8_lossy(&bytes)).into_owned())
}
