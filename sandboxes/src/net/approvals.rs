//! Asks the approver for hosts or signing beyond a call's grant, and caches the answers for that call.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use toolgate_policy::Permissions;

use super::Ask;
use super::endpoint::Endpoint;

/// The most hosts that one call may ask about, so that it cannot bury the approver in prompts.
pub(super) const MAX_QUESTIONS: usize = 32;

type Answer = Shared<BoxFuture<'static, bool>>;

pub(super) struct Approvals {
    ask: Option<Ask>,
    /// Keyed by endpoint. The key `None` is the question about signing.
    answers: Mutex<HashMap<Option<Endpoint>, Answer>>,
    /// Endpoints that count as granted, as long as they lead to no private address.
    public: Mutex<HashSet<Endpoint>>,
}

impl Approvals {
    pub fn new(ask: Option<Ask>) -> Self {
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
        let answers = self.answers.lock();
        answers.get(&Some(endpoint.clone())).and_then(Shared::peek) == Some(&true)
    }

    /// Asks about an endpoint, or with `None` about signing. Each question is asked once per call: a rebase
    /// that signs many commits prompts once, and concurrent connections wait for the same answer.
    pub async fn ask(&self, about: Option<&Endpoint>) -> bool {
        match self.question(about.cloned()) {
            Some(answer) => answer.await,
            None => false,
        }
    }

    fn question(&self, about: Option<Endpoint>) -> Option<Answer> {
        let ask = self.ask.as_ref()?;
        let mut answers = self.answers.lock();
        if !answers.contains_key(&about) && answers.len() < MAX_QUESTIONS {
            let wanted = Permissions {
                net: about.iter().map(Endpoint::to_string).collect(),
                sign: about.is_none(),
                ..Permissions::default()
            };
            // The prompt runs in its own task, so that it outlives a client that times out and retries.
            let ask = Arc::clone(ask);
            let prompt = AbortOnDropHandle::new(tokio::spawn(async move { ask(wanted).await }));
            let answer = prompt.map(|answer| answer.unwrap_or(false));
            answers.insert(about.clone(), answer.boxed().shared());
        }
        answers.get(&about).cloned()
    }
}
