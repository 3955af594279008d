//! `--approver remote`: the paired devices, as the approver of a session that has no other.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use toolgate_engine::audit::{REMOTE_CHANNEL, Respondent};
use toolgate_engine::{Answers, Approval, ApprovalRequest, Approver, Awaited, Question, Setup};

use super::link::Link;
use super::{Error, ProcessLock, Share};

/// Asks the paired devices. No answer in time is a no. Until its first question, nothing is shared.
pub struct RemoteApprover {
    setup: Setup,
    interface: String,
    share: Mutex<Option<Share>>,
}

impl RemoteApprover {
    /// `interface` is the name of the command that asks. Fails if remote control is forbidden.
    pub fn new(setup: &Setup, interface: &str) -> Result<Self, Error> {
        setup.config.remote.check_enabled()?;
        Ok(Self {
            setup: setup.clone(),
            interface: interface.to_owned(),
            share: Mutex::default(),
        })
    }

    fn link(&self) -> io::Result<Arc<Link>> {
        if !ProcessLock::of_remote_page(&self.setup.dirs.state).is_held() {
            return Err(io::Error::other("`toolgate remote` is not running"));
        }
        let mut share = self.share.lock();
        if let Some(share) = &*share {
            return Ok(share.link());
        }
        let opened = Share::of_approver(&self.setup, &self.interface).map_err(io::Error::other)?;
        Ok(share.insert(opened).link())
    }

    async fn in_time<T>(&self, asking: Awaited<'_, T>) -> io::Result<T> {
        let timeout = self.setup.config.remote.timeout();
        let late = |_| {
            let why = format!("no device answered within {} s", timeout.as_secs());
            io::Error::new(io::ErrorKind::TimedOut, why)
        };
        tokio::time::timeout(timeout, asking).await.map_err(late)?
    }
}

impl Approver for RemoteApprover {
    fn channel(&self) -> &'static str {
        REMOTE_CHANNEL
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        Box::pin(async { Ok(self.respond(request).await?.0) })
    }

    fn respond<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, (Approval, Respondent)> {
        Box::pin(async { self.in_time(self.link()?.respond(request)).await })
    }

    fn answer<'a>(&'a self, id: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        Box::pin(async { Ok(self.interview(id, questions).await?.0) })
    }

    fn interview<'a>(
        &'a self,
        id: &'a str,
        questions: &'a [Question],
    ) -> Awaited<'a, (Answers, Respondent)> {
        Box::pin(async { self.in_time(self.link()?.interview(id, questions)).await })
    }
}
