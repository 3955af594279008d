//! What the proxy does to the head of a request. Nothing here touches the network.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use memchr::memmem;
use toolgate_policy::Host;
use toolgate_policy::grant::Secret;

use super::endpoint::Endpoint;
use super::mask::Mask;
use crate::broker::{Credential, disguise};

/// Headers that describe one hop. hyper itself frames each hop's body.
#[rustfmt::skip]
const HOP: &[&str] = &[
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade",
];
/// Headers that some servers believe over `Host`.
const OTHER_HOST: &[&str] = &[
    "x-forwarded-host",
    "x-host",
    "x-original-host",
    "x-http-host-override",
    "forwarded",
];
/// Headers that some servers believe over the request's own method or path.
#[rustfmt::skip]
const OTHER_REQUEST: &[&str] = &[
    "x-http-method-override", "x-http-method", "x-method-override", "x-original-method", "x-forwarded-method",
    "x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri", "x-forwarded-prefix",
];
/// A dummy stays as it is in these, which frame the request or hold a URL.
const NOT_SWAPPED: &[&str] = &[
    "host",
    "content-length",
    "transfer-encoding",
    "referer",
    "origin",
    "destination",
];

/// Drops the headers that describe one hop, and those that `Connection` says do.
pub(super) fn drop_hop_headers(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter();
    let named = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let named: Vec<_> = named
        .flat_map(|name| HeaderName::from_bytes(name.trim_ascii()))
        .collect();
    for name in named
        .iter()
        .map(HeaderName::as_str)
        .chain(HOP.iter().copied())
    {
        headers.remove(name);
    }
}

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Asks for, or agrees to, a WebSocket. No other upgrade is passed on: it could carry more requests.
pub(super) fn upgrade_to_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Why a server might take the request for one to another host or, if it `is_limited`, for another request.
pub(super) fn misdirection(head: &Parts, endpoint: &Endpoint, is_limited: bool) -> Option<String> {
    let is_here = |authority: &[u8]| {
        Authority::try_from(authority).is_ok_and(|authority| {
            let is_same = |host: Host| {
                host == endpoint.host || (host.is_loopback() && endpoint.host.is_loopback())
            };
            Host::parse(authority.host()).is_some_and(is_same)
                && authority
                    .port_u16()
                    .is_none_or(|port| port == endpoint.port)
                && !authority.as_str().contains('@')
        })
    };
    let hosts = head
        .headers
        .get_all(header::HOST)
        .iter()
        .map(HeaderValue::as_bytes);
    if !hosts
        .chain(head.uri.authority().map(|it| it.as_str().as_bytes()))
        .all(is_here)
    {
        return Some("its `Host` is not the host that was granted".into());
    }
    let name = head.headers.keys().find(|name| {
        // CGI gives both spellings to a program under one name.
        let name = name.as_str().replace('_', "-");
        OTHER_HOST.contains(&&*name) || (is_limited && OTHER_REQUEST.contains(&&*name))
    })?;
    Some(format!("its `{name}` header could make it another request"))
}

/// The `user:password` in a header, if it is Basic authentication.
pub(super) fn basic_pair(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))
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
    let mut lent = Vec::new();
    for credential in credentials {
        let Credential {
            secret,
            real,
            given,
            login,
        } = *credential;
        let shown = credential.shown();
        let escaped = url::form_urlencoded::byte_serialize(real)
            .collect::<String>()
            .into_bytes();
        mask.add(real.to_vec(), shown.clone());
        mask.add(escaped.clone(), disguise(&secret.name, &escaped));
        if (login.is_some() || as_bearer) && !headers.contains_key(header::AUTHORIZATION) {
            let value = match login.and_then(|login| login.user.as_deref()) {
                Some(user) => format!(
                    "Basic {}",
                    BASE64_STANDARD.encode([user, b":", given].concat())
                )
                .into_bytes(),
                None => [b"Bearer ", given].concat(),
            };
            headers.extend(
                HeaderValue::from_bytes(&value).map(|value| (header::AUTHORIZATION, value)),
            );
        }
        let swap =
            |text: &[u8]| replaced(text, given, real).or_else(|| replaced(text, &shown, real));
        for (_, value) in headers
            .iter_mut()
            .filter(|(name, _)| !NOT_SWAPPED.contains(&name.as_str()))
        {
            let in_pair = basic_pair(value).and_then(|pair| swap(&pair)).map(|pair| {
                let masked =
                    BASE64_STANDARD.encode(replaced(&pair, real, &shown).unwrap_or_default());
                let sent = BASE64_STANDARD.encode(pair);
                mask.add(sent.clone().into(), masked.into());
                format!("Basic {sent}").into_bytes()
            });
            let swapped = in_pair.or_else(|| swap(value.as_bytes()));
            if let Some(swapped) = swapped.and_then(|text| HeaderValue::from_bytes(&text).ok()) {
                *value = swapped;
                lent.push(secret);
            }
        }
    }
    lent
}

/// `text` with each `old` made `new`, if it has any.
fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for start in memmem::find_iter(text, old) {
        result.extend([text.get(copied..start)?, new].concat());
        copied = start + old.len();
    }
    result.extend(text.get(copied..).filter(|_| copied > 0)?);
    Some(result)
}
