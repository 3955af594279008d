//! Notifications: by Web Push to each device that wants them, and to ntfy or a webhook.

mod notice;
mod web_push;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode};
use tokio::task::JoinSet;
use toolgate_engine::setup::RemoteSettings;
use toolgate_engine::{http_client, root_cause};

use self::notice::{Notice, Tracker};
use self::web_push::Identity;
use crate::context::{Context, settings};
use crate::devices::Subscription;
use crate::{Device, Error};

const TIMEOUT: Duration = Duration::from_secs(15);
/// How many seconds pass before each further try.
const RETRIES: [u64; 3] = [1, 5, 30];

pub(crate) struct Notifier {
    context: Arc<Context>,
    identity: Identity,
}

/// Why a notification did not arrive. It never names the address, which may be a credential.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Network(String),
}

impl Notifier {
    pub(crate) fn new(context: Arc<Context>) -> Result<Self, Error> {
        let identity = Identity::open(&context.devices.folder())?;
        Ok(Self { context, identity })
    }

    /// The VAPID public key that a browser subscribes with.
    pub(crate) fn public_key(&self) -> String {
        self.identity.public_key()
    }

    /// Keeps a device's subscription, once a first notification has been accepted for it.
    pub(crate) async fn subscribe(
        &self,
        device: &Device,
        to: Subscription,
        settings: &RemoteSettings,
    ) -> Result<(), Error> {
        let test = Notice::test(&self.context.url);
        let request = self.identity.request(&client()?, &to, &test, settings)?;
        let refused = |why| Error::Refused(format!("the push service cannot be used: {why}"));
        send(request).await.map_err(refused)?;
        self.context.devices.set_push(&device.id, Some(to))
    }

    /// Sends a notification for each later change of a session. The sessions' state at the start causes none.
    pub(crate) async fn run(self: &Arc<Self>) {
        let (mut board, mut tracker) = (self.context.board.clone(), Tracker::default());
        let (mut deliveries, mut is_first) = (JoinSet::new(), true);
        loop {
            let all = board.borrow_and_update().clone();
            let due = all.map(|all| tracker.update(&all, &self.context.url));
            for notice in due.into_iter().flatten().filter(|_| !is_first) {
                let this = Arc::clone(self);
                deliveries.spawn(async move {
                    if let Err(error) = this.deliver(&notice).await {
                        this.note_failure("anyone", &error);
                    }
                });
            }
            is_first = false;
            while deliveries.try_join_next().is_some() {}
            if board.changed().await.is_err() {
                return;
            }
        }
    }

    async fn deliver(&self, notice: &Notice) -> Result<(), Error> {
        let (settings, mut devices) = (settings()?, self.context.devices.list()?);
        devices.retain(Device::is_notified);
        if devices.is_empty() && settings.ntfy.is_none() && settings.webhook.is_none() {
            return Ok(());
        }
        let client = client()?;
        let ntfy = settings.ntfy.as_ref().map(|to| {
            let priority = if notice.is_urgent() {
                "high"
            } else {
                "default"
            };
            let request = client
                .post(to.0.clone())
                .body(notice.body.clone())
                .header("title", notice.title)
                .header("click", &notice.url)
                .header("priority", priority);
            ("ntfy", request)
        });
        let webhook = settings.webhook.as_ref();
        let webhook = webhook.map(|to| ("the webhook", client.post(to.0.clone()).json(notice)));
        let hooks = ntfy
            .into_iter()
            .chain(webhook)
            .map(|(name, request)| async move {
                if let Err(failure) = send_with_retries(request, || true).await {
                    self.note_failure(name, &failure);
                }
            });
        let pushes = devices
            .iter()
            .map(|it| self.push(&client, it, notice, &settings));
        tokio::join!(join_all(hooks), join_all(pushes));
        Ok(())
    }

    async fn push(&self, client: &Client, to: &Device, notice: &Notice, settings: &RemoteSettings) {
        let Some(subscription) = &to.push else {
            return;
        };
        // Between retries, the device may be revoked or replace its subscription.
        let is_same = |it: &Device| it.id == to.id && it.push == to.push;
        let is_current = || {
            self.context
                .devices
                .list()
                .is_ok_and(|all| all.iter().any(is_same))
        };
        let sent = match self
            .identity
            .request(client, subscription, notice, settings)
        {
            Ok(request) => send_with_retries(request, is_current).await,
            Err(error) => return self.note_failure(&to.name, &error),
        };
        if let Err(failure) = sent {
            // The browser has ended the subscription.
            if let Failure::Status(StatusCode::NOT_FOUND | StatusCode::GONE) = failure
                && is_current()
            {
                let _ = self.context.devices.set_push(&to.id, None);
            }
            self.note_failure(&to.name, &failure);
        }
    }

    fn note_failure(&self, whom: &str, why: &dyn std::fmt::Display) {
        (self.context.report)(&format!("could not notify {whom}: {why}"));
    }
}

/// Follows no redirect, which could lead outside the allowed push services.
fn client() -> Result<Client, Error> {
    let client = http_client()
        .redirect(Policy::none())
        .timeout(TIMEOUT)
        .build();
    client.map_err(|error| Error::Refused(root_cause(&error).to_string()))
}

async fn send(request: RequestBuilder) -> Result<(), Failure> {
    match request.send().await.map_err(reqwest::Error::without_url) {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(Failure::Status(response.status())),
        Err(error) => Err(Failure::Network(root_cause(&error).to_string())),
    }
}

/// Retries after a transient failure, for as long as the notification `is_wanted`.
async fn send_with_retries(
    request: RequestBuilder,
    is_wanted: impl Fn() -> bool,
) -> Result<(), Failure> {
    for seconds in RETRIES {
        let Some(copy) = request.try_clone() else {
            break;
        };
        match send(copy).await {
            Err(Failure::Status(it)) if it.is_server_error() || it.as_u16() == 429 => {}
            Err(Failure::Network(_)) => {}
            settled => return settled,
        }
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        if !is_wanted() {
            return Ok(());
        }
    }
    send(request).await
}
