//! The hosts that one call was given beyond its grant, and the asking for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::AskHost;
use super::endpoint::Endpoint;

/// The most hosts that one call may ask about, so that it cannot bury the approver in prompts.
pub(super) const MAX_QUESTIONS: usize = 32;

type Answer = Shared<BoxFuture<'static, bool>>;

pub(super) struct Approvals {
    ask: Option<AskHost>,
    answers: Mutex<HashMap<Endpoint, Answer>>,
    public: Mutex<HashSet<Endpoint>>,
}

impl Approvals {
    pub fn new(ask: Option<AskHost>) -> Self {
        Self {
            ask,
            answers: Mutex::default(),
            public: Mutex::default(),
        }
    }

    pub fn can_ask(&self) -> bool {
        self.ask.is_some()
    }

    pub fn allow_public(&self, endpoint: Endpoint) {
        self.public.lock().insert(endpoint);
    }

    pub fn allows_public(&self, endpoint: &Endpoint) -> bool {
        self.public.lock().contains(endpoint)
    }

    /// Whether the approver has said yes to exactly this endpoint.
    pub fn is_approved(&self, endpoint: &Endpoint) -> bool {
        self.answers.lock().get(endpoint).and_then(Shared::peek) == Some(&true)
    }

    /// Asks once for each endpoint. Connections that arrive meanwhile wait for the same answer.
    pub async fn ask(&self, endpoint: &Endpoint) -> bool {
        match self.question(endpoint) {
            Some(answer) => answer.await,
            None => false,
        }
    }

    fn question(&self, endpoint: &Endpoint) -> Option<Answer> {
        let ask = self.ask.as_ref()?;
        let mut answers = self.answers.lock();
        if !answers.contains_key(endpoint) && answers.len() < MAX_QUESTIONS {
            // A task of its own, so that the prompt outlives a client that times out and tries again.
            let (ask, target) = (Arc::clone(ask), endpoint.to_string());
            let prompt = AbortOnDropHandle::new(tokio::spawn(async move { ask(target).await }));
            let answer = prompt.map(|answer| answer.unwrap_or(false));
            answers.insert(endpoint.clone(), answer.boxed().shared());
        }
        answers.get(endpoint).cloned()
    }
}
