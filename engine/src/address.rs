//! The URL that a `WebFetch` call stands for. A policy judges such calls, for the hook and for
//! replay, even in a build without the tool.

use toolgate_policy::Host;
use toolgate_sandboxes::net::is_private;
use url::Url;

const MAX_URL_BYTES: usize = 8000;

/// The address that is really asked for, and so the one that the policy judges.
pub(crate) fn address(text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("`url` is longer than {MAX_URL_BYTES} bytes"));
    }
    let mut url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("`url` must be a whole address that starts with https:// or http://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("`url` must not hold a user name or a password".to_owned());
    }
    url.set_fragment(None);
    // Local servers seldom have certificates.
    if local_host(&url).is_none() {
        url.set_scheme("https")
            .map_err(|()| "`url` cannot use https")?;
    }
    Ok(url)
}

/// The host, if its spelling shows that it is not on the public internet.
pub(crate) fn local_host(url: &Url) -> Option<Host> {
    Host::parse(url.host_str()?)
        .filter(|host| is_private(host) || matches!(host, Host::Name(name) if !name.contains('.')))
}
