//! Notifications, as a push service, ntfy and a webhook on loopback get them.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use ring::{aead, agreement, hmac, signature};
use serde_json::{Value, json};

use super::super::model::{Turn, call, say};
use super::super::{Stage, assert_has, bash};
use super::Remote;
use super::browser::Browser;
use crate::support::{PATIENCE, until};

/// A server that takes every request, unless its path is `/gone`, which it takes only once.
pub struct Service {
    pub port: u16,
    requests: Receiver<Received>,
}

struct Received {
    path: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, (sender, requests)) = (listener.local_addr().unwrap().port(), channel());
        std::thread::spawn(move || {
            let mut is_gone = false;
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let mut lines = (&mut stream).lines().map_while(Result::ok);
                let first = lines.next().unwrap_or_default();
                let path = first.split(' ').nth(1).unwrap_or_default().to_owned();
                let pair = |line: String| line.split_once(": ").map(|(a, b)| (a.into(), b.into()));
                let headers: HashMap<String, String> = lines
                    .take_while(|it| !it.is_empty())
                    .filter_map(pair)
                    .collect();
                let mut body = vec![
                    0;
                    headers
                        .get("content-length")
                        .map_or(0, |it| it.parse().unwrap())
                ];
                stream.read_exact(&mut body).unwrap();
                let status = if is_gone && path == "/gone" { 410 } else { 200 };
                is_gone |= path == "/gone";
                let head = "content-type: text/plain\r\ncontent-length: 2\r\nconnection: close";
                let _ = write!(stream.get_mut(), "HTTP/1.1 {status} X\r\n{head}\r\n\r\nok");
                let _ = sender.send(Received {
                    path,
                    headers,
                    body,
                });
            }
        });
        Self { port, requests }
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn next(&self) -> Received {
        self.requests.recv_timeout(PATIENCE).unwrap()
    }
}

/// A browser's half of RFC 8291, on another library than the server's. It reads one message.
struct Subscriber {
    key: agreement::EphemeralPrivateKey,
    public: Vec<u8>,
}

const AUTH: &[u8; 16] = b"dummy-auth-bytes";

impl Subscriber {
    fn new() -> Self {
        let random = ring::rand::SystemRandom::new();
        let key = agreement::EphemeralPrivateKey::generate(&agreement::ECDH_P256, &random).unwrap();
        let public = key.compute_public_key().unwrap().as_ref().to_vec();
        Self { key, public }
    }

    fn subscription(&self, endpoint: &str) -> Value {
        json!({"endpoint": endpoint, "p256dh": BASE64.encode(&self.public), "auth": BASE64.encode(AUTH)})
    }

    fn decrypt(self, body: &[u8]) -> Value {
        let derive = |salt: &[u8], secret: &[u8], info: &[u8]| {
            let mac = |key, data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data);
            let extracted = mac(salt, secret);
            mac(extracted.as_ref(), &[info, &[1]].concat())
                .as_ref()
                .to_vec()
        };
        let (salt, sender, mut sealed) = (&body[..16], &body[21..86], body[86..].to_vec());
        let peer = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, sender);
        let shared = agreement::agree_ephemeral(self.key, &peer, <[u8]>::to_vec).unwrap();
        let secret = derive(
            AUTH,
            &shared,
            &[b"WebPush: info\0", &self.public[..], sender].concat(),
        );
        let key = derive(salt, &secret, b"Content-Encoding: aes128gcm\0");
        let nonce = derive(salt, &secret, b"Content-Encoding: nonce\0");
        let key =
            aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_128_GCM, &key[..16]).unwrap());
        let nonce = aead::Nonce::try_assume_unique_for_key(&nonce[..12]).unwrap();
        let opened = key
            .open_in_place(nonce, aead::Aad::empty(), &mut sealed)
            .unwrap();
        serde_json::from_slice(opened.strip_suffix(&[2]).unwrap()).unwrap()
    }
}

#[test]
fn a_push_is_signed_is_decrypted_by_the_device_and_leads_to_its_session() {
    let (stage, service) = (Stage::new([bash("touch private-word")]), Service::start());
    let remote = Remote::start(&stage, &[]);
    let mut phone = Browser::paired(&remote, &[]);
    let subscriber = Subscriber::new();
    // The browser's own push service is out of reach, so its answer is made up.
    let made_up = subscriber.subscription(&service.url("/device"));
    phone.eval(&format!(
        "PushManager.prototype.getSubscription = async () => null;
        PushManager.prototype.subscribe = async (options) => {{
            window.key = options.applicationServerKey;
            return {{ toJSON: () => ({{ endpoint: {}, keys: {made_up} }}) }};
        }}",
        made_up["endpoint"]
    ));
    phone.call(
        "Browser.grantPermissions",
        json!({"permissions": ["notifications"]}),
    );
    phone.press("This device");
    // This also installs the service worker, which a busy Chromium may fail to do at first.
    until("its push service is refused", || {
        phone.press("Turn on notifications");
        phone.wait("!document.querySelector('[aria-busy]')");
        phone.text().contains("is not a known one")
    });
    stage.configure(&format!(
        "[remote]\npush_services = [\"{}\"]\n",
        service.url("")
    ));
    phone.press("Turn on notifications");
    phone.see("Notifications are on");
    service.next();

    let id = stage.dispatch("ask Bash", &["Do the private-word"]);
    let push = service.next();
    let notice = subscriber.decrypt(&push.body);
    let expected = json!({
        "event": "blocked", "session": id, "title": "Approval needed",
        "body": format!("Session {id} in project"), "url": format!("{}#/sessions/{id}", remote.url()),
    });
    assert_eq!(
        (&notice, &*push.headers["content-encoding"]),
        (&expected, "aes128gcm")
    );

    let (token, key) = push.headers["authorization"]
        .strip_prefix("vapid t=")
        .unwrap()
        .split_once(", k=")
        .unwrap();
    let (signed, signature) = token.rsplit_once('.').unwrap();
    assert_eq!(phone.eval("window.key"), key);
    let key = signature::UnparsedPublicKey::new(
        &signature::ECDSA_P256_SHA256_FIXED,
        BASE64.decode(key).unwrap(),
    );
    key.verify(signed.as_bytes(), &BASE64.decode(signature).unwrap())
        .unwrap();
    let claims = BASE64.decode(signed.split_once('.').unwrap().1).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&claims).unwrap()["aud"],
        service.url("")
    );

    phone.call("ServiceWorker.enable", json!({}));
    let delivery =
        json!({"origin": remote.url(), "registrationId": "0", "data": notice.to_string()});
    let shown = "new Promise((it) => setTimeout(it, 300)).then(() => navigator.serviceWorker.ready)
        .then((it) => it.getNotifications()).then(([it]) => it && [it.title, it.data])";
    // Chromium sometimes loses one that is delivered this way. A repeat has the same tag, and replaces it.
    until("the notification is shown", || {
        phone.call("ServiceWorker.deliverPushMessage", delivery.clone());
        phone.eval(shown) == json!(["Approval needed", format!("#/sessions/{id}")])
    });
}

#[test]
fn ntfy_and_a_webhook_hear_of_each_event_and_nothing_that_a_model_or_user_wrote() {
    let stage = Stage::new([
        call("PushNotification", json!({"message": "private-word"})),
        bash("touch private-word"),
        say("private-word"),
        Turn::Status(401, "private-word"),
    ]);
    let (ntfy, webhook, push) = (Service::start(), Service::start(), Service::start());
    stage.configure(&format!(
        "[remote]\nntfy = \"{}\"\nwebhook = \"{}\"\npush_services = [\"{}\"]\n",
        ntfy.url("/topic"),
        webhook.url("/hook"),
        push.url("")
    ));
    let remote = Remote::start(&stage, &[]);
    let phone = remote.pair(&[]);
    let subscription = Subscriber::new().subscription(&push.url("/gone"));
    assert_eq!(phone.request("PUT /api/push", subscription).status, 200);
    let started = stage.agent("use readonly\nask Bash", &["--bg", "private-word"]);
    let (id, mut heard) = (started.out.trim(), Vec::new());
    let mut hear = || {
        let (text, json) = (ntfy.next(), webhook.next());
        let link = format!("{}#/sessions/{id}", remote.url());
        assert_eq!((&*text.path, &text.headers["click"]), ("/topic", &link));
        let all = format!(
            "{:?} {}",
            text.headers,
            String::from_utf8([text.body, json.body.clone()].concat()).unwrap()
        );
        assert!(!all.contains("private-word"), "{all}");
        heard.push(serde_json::from_slice::<Value>(&json.body).unwrap()["event"].to_string());
    };
    hear();
    hear();
    phone.answer(&phone.asked("touch"), "allow");
    hear();
    phone.act(id, "say", json!({"text": "More"}));
    hear();
    heard[..2].sort();
    assert_eq!(heard.concat(), r#""blocked""message""done""failed""#);
    assert_has(&stage.told(1), &["being notified"]);
    until("the ended subscription is dropped", || {
        !stage.cli(&["remote", "devices"]).out.contains("notified")
    });
}
