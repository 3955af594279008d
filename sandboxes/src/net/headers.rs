//! What the proxy does to the head of a request. Nothing here touches the network.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use memchr::memmem;
use toolgate_policy::Host;
use toolgate_policy::grant::Secret;

use super::endpoint::Endpoint;
use super::mask::Mask;
use crate::broker::{Credential, is_localhost};

/// Hop-by-hop headers. The framing headers are not listed, since hyper handles those on each hop.
#[rustfmt::skip]
const HOP: &[&str] = &[
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade",
];
/// Headers that some servers believe over `Host`.
const HOST_OVERRIDES: &[&str] = &[
    "x-forwarded-host",
    "x-host",
    "x-original-host",
    "x-http-host-override",
    "forwarded",
];
/// Headers that some servers believe over the request's own method or path.
#[rustfmt::skip]
const REQUEST_OVERRIDES: &[&str] = &[
    "x-http-method-override", "x-http-method", "x-method-override", "x-original-method", "x-forwarded-method",
    "x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri", "x-forwarded-prefix",
];
/// Headers in which a dummy is never replaced: they frame the request or hold a URL.
const NOT_SWAPPED: &[&str] = &[
    "host",
    "content-length",
    "transfer-encoding",
    "referer",
    "origin",
    "destination",
];
/// How many Base64 characters before the secret are kept in the pattern that masks a Basic login. They keep a
/// short secret from matching by chance.
const BASIC_CONTEXT: usize = 32;
/// The most Basic logins in one request whose dummies are replaced. Each adds a search of the whole response.
const MAX_BASIC: usize = 2;

/// Drops the hop-by-hop headers, including those that `Connection` names.
pub(super) fn drop_hop_headers(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter();
    let named = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let named: Vec<_> = named
        .flat_map(|name| HeaderName::from_bytes(name.trim_ascii()))
        .collect();
    let named = named.iter().map(HeaderName::as_str);
    for name in named.chain(HOP.iter().copied()) {
        headers.remove(name);
    }
}

pub(super) fn set(headers: &mut HeaderMap, name: HeaderName, value: &'static str) {
    headers.insert(name, HeaderValue::from_static(value));
}

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Asks for, or agrees to, a WebSocket. No other upgrade is passed on: it could carry more requests.
pub(super) fn upgrade_to_websocket(headers: &mut HeaderMap) {
    set(headers, header::CONNECTION, "Upgrade");
    set(headers, header::UPGRADE, "websocket");
}

/// Why a server might route the request to another host or, under an `only` (`is_limited`), read it as another
/// method or path. `None` if it could not.
pub(super) fn misdirection(head: &Parts, endpoint: &Endpoint, is_limited: bool) -> Option<String> {
    // A direct connection to any loopback name arrives as an address.
    let is_same =
        |host: Host| host == endpoint.host || (host.is_loopback() && is_localhost(&endpoint.host));
    let is_here = |named: &Authority| {
        Host::parse(named.host()).is_some_and(is_same)
            && named.port_u16().is_none_or(|port| port == endpoint.port)
            && !named.as_str().contains('@')
    };
    let hosts = head.headers.get_all(header::HOST).iter();
    let mut hosts = hosts.map(|host| Authority::try_from(host.as_bytes()));
    if !hosts.all(|host| host.as_ref().is_ok_and(is_here))
        || !head.uri.authority().is_none_or(is_here)
    {
        return Some("its `Host` is not the host that was granted".into());
    }
    let name = head.headers.keys().find(|name| {
        // CGI and PHP map `-`, `_` and `.` in a header's name to one character, so all spellings count.
        let is_separator = |it: char| !it.is_ascii_alphanumeric();
        let name = name.as_str().replace(is_separator, "-");
        HOST_OVERRIDES.contains(&&*name) || (is_limited && REQUEST_OVERRIDES.contains(&&*name))
    })?;
    Some(format!("its `{name}` header could make it another request"))
}

/// The host in a request's `Host` header.
pub(super) fn host(headers: &HeaderMap) -> Option<Host> {
    let named = Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok()?;
    Host::parse(named.host())
}

/// The `Authorization` value for a `user:password`.
fn basic(pair: &[u8]) -> Vec<u8> {
    format!("Basic {}", BASE64_STANDARD.encode(pair)).into_bytes()
}

/// The `user:password` in a header, if it is Basic authentication.
pub(super) fn basic_pair(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok();
    pair.filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

/// Puts each value in place of its dummy. Returns the secrets that the request now carries, and
/// adds to `mask` each spelling that a server might send back.
///
/// A request with no `Authorization` is given a stored login, as its tool would have done. With
/// `as_bearer` it is given any other secret too, for a tool that has no way to send a header.
pub(super) fn lend<'a>(
    headers: &mut HeaderMap,
    credentials: &[Credential<'a>],
    as_bearer: bool,
    mask: &mut Mask,
) -> Vec<&'a Secret> {
    for credential in credentials {
        let Credential { given, login, .. } = *credential;
        mask.add(credential.real, &credential.shown());
        if (login.is_some() || as_bearer) && !headers.contains_key(header::AUTHORIZATION) {
            let value = match login.and_then(|login| login.user.as_deref()) {
                Some(user) => basic(&[user, b":", given].concat()),
                None => [b"Bearer ", given].concat(),
            };
            if let Ok(value) = HeaderValue::from_bytes(&value) {
                headers.insert(header::AUTHORIZATION, value);
            }
        }
    }
    let (mut lent, mut pairs) = (Vec::new(), 0);
    let is_swapped = |name: &HeaderName| !NOT_SWAPPED.contains(&name.as_str());
    for (_, value) in headers.iter_mut().filter(|(name, _)| is_swapped(name)) {
        let pair = basic_pair(value);
        pairs += usize::from(pair.is_some());
        let swapped = if let Some(pair) = pair.filter(|_| pairs <= MAX_BASIC)
            && let Some((sent, shown)) = swap(&pair, credentials, &mut lent)
        {
            mask_basic(&sent, &shown, mask);
            Some(basic(&sent))
        } else {
            swap(value.as_bytes(), credentials, &mut lent).map(|(sent, _)| sent)
        };
        if let Some(swapped) = swapped.and_then(|text| HeaderValue::from_bytes(&text).ok()) {
            *value = swapped;
        }
    }
    lent
}

/// Has `mask` replace the Base64 of the login `sent` with that of `shown`.
fn mask_basic(sent: &[u8], shown: &[u8], mask: &mut Mask) {
    // The padding is left out, since a server may escape or drop it.
    let [sent, shown] = [sent, shown].map(|pair| BASE64_STANDARD_NO_PAD.encode(pair));
    // The command chooses the text before the secret, and a long one would make the search slow.
    let prefix = sent.bytes().zip(shown.bytes()).take_while(|(a, b)| a == b);
    let skipped = prefix.count().saturating_sub(BASIC_CONTEXT);
    let [sent, shown] = [&sent, &shown].map(|it| it.as_bytes().split_at(skipped).1);
    mask.add(sent, shown);
}

/// Replaces the dummies in `text`, if it has any. Returns the text to send, and the text to show if the
/// server echoes it. The latter is built from `text` and dummies alone, so it can hold no secret.
fn swap<'a>(
    text: &[u8],
    credentials: &[Credential<'a>],
    lent: &mut Vec<&'a Secret>,
) -> Option<(Vec<u8>, Vec<u8>)> {
    let (mut sent, mut seen, before) = (text.to_vec(), text.to_vec(), lent.len());
    for credential in credentials {
        let shown = credential.shown();
        if let Some(swapped) = replaced(&sent, credential.given, credential.real)
            .or_else(|| replaced(&sent, &shown, credential.real))
        {
            sent = swapped;
            seen = replaced(&seen, credential.given, &shown).unwrap_or(seen);
            lent.push(credential.secret);
        }
    }
    (lent.len() > before).then_some((sent, seen))
}

/// `text` with every `old` replaced by `new`, or `None` if `old` does not occur.
fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for start in memmem::find_iter(text, old) {
        result.extend([text.get(copied..start)?, new].concat());
        copied = start + old.len();
    }
    result.extend(text.get(copied..).filter(|_| copied > 0)?);
    Some(result)
}
