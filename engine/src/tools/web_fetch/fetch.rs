//! From an address to its text, by way of the call's network.

use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, Request, Response};
use toolgate_policy::Grant;
use toolgate_sandboxes::net::NetError;
use toolgate_sandboxes::{Op, Refusal};
use url::Url;

use super::markdown::markdown;
use crate::pipeline::Permit;
use crate::subject::{address, local_host};
use crate::text::head;
use crate::tool::{ToolError, bail};
use crate::tools::blocking::off_thread;

const MAX_BODY_BYTES: usize = 10 << 20;
const MAX_REDIRECTS: usize = 10;
/// How much of an error page is shown.
const ERROR_CHARS: usize = 1000;

const ACCEPTED: &str = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";
const HTML_TYPES: [&str; 2] = ["text/html", "application/xhtml+xml"];
const BINARY_TYPES: [&str; 5] = ["image/", "audio/", "video/", "font/", "application/pdf"];

/// Where a fetch ended.
pub(super) enum Fetched {
    Page(Arc<str>),
    /// At a redirect to another origin, which the policy has not judged.
    Elsewhere(Url),
}

/// The refusal and the error for a local host that no rule names. Allowing or approving a call opens
/// only public hosts.
pub(super) fn local_refusal(url: &Url, grant: &Grant) -> Option<(Refusal, ToolError)> {
    let port = url.port_or_known_default().unwrap_or_default();
    let host = local_host(url).filter(|host| !grant.net.iter().any(|net| net.names(host, port)))?;
    let refusal = Refusal {
        op: Op::Connect,
        target: format!("{host}:{port}"),
        why: "it is a local or private host, and no rule names it".to_owned(),
        grantable: false,
    };
    let text = format!(
        "refused: {refusal}. The user can add `allow WebFetch \"{}\"` to the policy.",
        refusal.target
    );
    Some((refusal, ToolError::new(text)))
}

/// Checks the URL's host against the grant, and opens it to this call if it is public.
pub(super) async fn admit(url: &Url, permit: &Permit) -> Result<(), ToolError> {
    if let Some((refusal, error)) = local_refusal(url, permit.grant()) {
        permit.walls().recorder().refused(refusal);
        return Err(error);
    }
    permit.network().allow_public(url);
    Ok(permit.network().permits(url).await?)
}

/// Fetches an address that has been admitted, following redirects within its host.
pub(super) async fn fetch(first: &Url, permit: &Permit) -> Result<Fetched, ToolError> {
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::new(Method::GET, url.clone());
        let accepted = HeaderValue::from_static(ACCEPTED);
        request.headers_mut().insert(ACCEPT, accepted);
        let response = match permit.network().send_logged_in(request).await {
            Err(NetError::Os(error)) => return Err(failure(&url, &error)),
            response => response?,
        };
        let location = header(&response, LOCATION);
        if !response.status().is_redirection() || location.is_empty() {
            return page(response).await.map(|text| Fetched::Page(text.into()));
        }
        let next = || Ok::<_, ToolError>(address(url.join(&location)?.as_str())?);
        url = next().or_else(|why| bail!("{url} redirects to a bad address: {why}"))?;
        if url.origin() != first.origin() {
            return Ok(Fetched::Elsewhere(url));
        }
    }
    bail!("{first} redirects more than {MAX_REDIRECTS} times.")
}

async fn page(response: Response) -> Result<String, ToolError> {
    let (url, status) = (response.url().clone(), response.status());
    let text = text(response).await;
    if status.is_success() {
        return text;
    }
    let text = text.unwrap_or_default();
    let told = format!("{url} answered {status}.\n{}", head(&text, ERROR_CHARS));
    Err(ToolError::new(told.trim_end()))
}

async fn text(response: Response) -> Result<String, ToolError> {
    let url = response.url().clone();
    let content_type = header(&response, CONTENT_TYPE).to_ascii_lowercase();
    let mut parts = content_type.split(';').map(str::trim);
    let kind = parts.next().unwrap_or_default();
    let encoding = parts
        .find_map(|part| part.strip_prefix("charset="))
        .and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()));
    let not_text = || ToolError::new(format!("{url} is not text ({}).", head(kind, 100)));
    if BINARY_TYPES.iter().any(|start| kind.starts_with(start)) && !kind.ends_with("+xml") {
        return Err(not_text());
    }

    let body = body(response).await?;
    let text = encoding.unwrap_or(UTF_8).decode(&body).0.into_owned();
    if HTML_TYPES.contains(&kind) {
        off_thread(move |stop| markdown(&text, &url, stop)).await
    } else if text.contains('\0') {
        Err(not_text())
    } else {
        Ok(text)
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, ToolError> {
    let url = response.url().clone();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|e| failure(&url, &e))? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            let most = MAX_BODY_BYTES >> 20;
            bail!("{url} is larger than {most} MiB.");
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn header(response: &Response, name: HeaderName) -> String {
    let value = response.headers().get(name).map(HeaderValue::as_bytes);
    String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
}

fn failure(url: &Url, error: &(dyn std::error::Error + 'static)) -> ToolError {
    let cause = crate::root_cause(error);
    ToolError::new(format!("{url} could not be fetched: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_hosts_stay_on_http() {
        for (given, used) in [
            ("http://example.com/a#b", "https://example.com/a"),
            ("HTTP://example.com:80", "https://example.com/"),
            ("http://example.com:443", "https://example.com/"),
            ("http://example.com:8080", "https://example.com:8080/"),
            ("http://localhost:3000", "http://localhost:3000/"),
            ("http://0x7f.1/", "http://127.0.0.1/"),
            ("http://[::1]/", "http://[::1]/"),
            ("http://10.1.2.3/", "http://10.1.2.3/"),
            ("http://wiki./", "http://wiki./"),
        ] {
            assert_eq!(address(given).unwrap().as_str(), used);
        }
    }

    #[test]
    fn other_schemes_and_logins_are_refused() {
        for given in ["example.com", "file:///a", "https://me:pw@example.com"] {
            assert!(address(given).is_err(), "{given}");
        }
    }
}
