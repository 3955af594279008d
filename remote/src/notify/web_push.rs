//! Web Push: a message that only the device can read (RFC 8291), signed by this server (RFC 8292).

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolgate_agent::stored;
use toolgate_engine::setup::RemoteSettings;
use url::Url;
use web_push_native::p256::PublicKey;
use web_push_native::p256::ecdsa::signature::Signer;
use web_push_native::p256::ecdsa::{Signature, SigningKey};

use super::notice::Notice;
use crate::Error;
use crate::devices::{Subscription, random, read_optional};

/// The push services of Chrome, Firefox, Safari and Edge. A device chooses the URL that the server posts to, so
/// this allowlist prevents server-side request forgery.
const SERVICES: [&str; 4] = [
    "fcm.googleapis.com",
    "push.services.mozilla.com",
    "push.apple.com",
    "notify.windows.com",
];
/// How long a service keeps a message for a device that is off, and a signature is good.
const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
/// The VAPID contact. Apple's service rejects a signature with none, or with `localhost`.
const CONTACT: &str = "mailto:toolgate@example.com";

/// The key that browsers know this server by.
pub(super) struct Identity(SigningKey);

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
}

impl Identity {
    /// Reads the key, or makes it.
    pub(super) fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("push-key.json");
        let stored = match read_optional(&path)? {
            Some(stored) => stored,
            None => {
                let key = BASE64.encode(random::<32>()?);
                let made = Stored { key };
                stored::write(&path, &made).map(|()| made)?
            }
        };
        let bytes = BASE64.decode(stored.key).unwrap_or_default();
        let damaged = |_| Error::Refused(format!("{} is damaged; remove it", path.display()));
        SigningKey::from_slice(&bytes).map(Self).map_err(damaged)
    }

    pub(super) fn public_key(&self) -> String {
        BASE64.encode(self.0.verifying_key().to_encoded_point(false))
    }

    /// The request that delivers `notice`.
    pub(super) fn request(
        &self,
        client: &Client,
        to: &Subscription,
        notice: &Notice,
        settings: &RemoteSettings,
    ) -> Result<RequestBuilder, Error> {
        let endpoint = service(&to.endpoint, settings)?;
        let body = encrypt(json!(notice).to_string(), to);
        let body = body.ok_or_else(|| Error::refused("the subscription's keys are not valid"))?;
        let request = client.post(endpoint.clone()).body(body);
        Ok(request
            .header("authorization", self.authorization(&endpoint))
            .header("content-encoding", "aes128gcm")
            .header("content-type", "application/octet-stream")
            .header("ttl", LIFETIME.as_secs())
            .header(
                "urgency",
                if notice.is_urgent() { "high" } else { "normal" },
            ))
    }

    fn authorization(&self, endpoint: &Url) -> String {
        let claims = json!({
            "aud": endpoint.origin().ascii_serialization(),
            "exp": jiff::Timestamp::now().as_second().saturating_add_unsigned(LIFETIME.as_secs()),
            "sub": CONTACT,
        });
        let parts = [json!({"typ": "JWT", "alg": "ES256"}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let signature: Signature = self.0.sign(signed.as_bytes());
        let signature = BASE64.encode(signature.to_bytes());
        format!("vapid t={signed}.{signature}, k={}", self.public_key())
    }
}

fn encrypt(message: String, to: &Subscription) -> Option<Vec<u8>> {
    let key = PublicKey::from_sec1_bytes(&BASE64.decode(&to.p256dh).ok()?).ok()?;
    let auth: [u8; 16] = BASE64.decode(&to.auth).ok()?.try_into().ok()?;
    web_push_native::encrypt(message.into_bytes(), &key, &auth.into()).ok()
}

/// Parses a subscription's URL, and refuses it unless it is at an allowed push service.
fn service(endpoint: &str, settings: &RemoteSettings) -> Result<Url, Error> {
    let is_known = |url: &Url| {
        let host = format!(".{}", url.host_str().unwrap_or_default());
        let is_common = SERVICES.iter().any(|it| host.ends_with(&format!(".{it}")));
        let mut listed = settings.push_services.iter();
        is_common && url.scheme() == "https" && url.port().is_none()
            || listed.any(|it| it.0.origin() == url.origin())
    };
    let unknown = "this browser's push service is not a known one; list it as `push_services` under `[remote]`";
    let url = Url::parse(endpoint).ok().filter(is_known);
    url.ok_or_else(|| Error::refused(unknown))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_browsers_own_services_are_posted_to() {
        let is_known = |endpoint| service(endpoint, &RemoteSettings::default()).is_ok();
        assert!(is_known("https://fcm.googleapis.com/fcm/send/a"));
        assert!(is_known("https://web.push.apple.com/a"));
        for endpoint in [
            "http://fcm.googleapis.com/a",
            "https://fcm.googleapis.com:8443/a",
            "https://fcm.googleapis.com.other.test/a",
            "https://fcm.googleapis.com@other.test/a",
            "https://notpush.apple.com/a",
            "https://localhost/a",
            "file:///a",
        ] {
            assert!(!is_known(endpoint), "{endpoint}");
        }
    }
}
