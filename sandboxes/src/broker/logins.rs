//! Finds the logins in the files that hold them for npm, git, pip and curl.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;
use toolgate_policy::Host;
use url::Url;

/// A credential, and the place that it was stored for. It has no `Debug`, so it cannot be logged.
#[derive(Clone)]
pub struct Login {
    pub host: Host,
    pub port: Option<u16>,
    /// What the paths that it is for start with.
    pub path: String,
    /// With none, the password is a bearer token.
    pub user: Option<Vec<u8>>,
    pub password: Vec<u8>,
}

impl Login {
    /// A bearer token for the place that a URL names.
    pub(super) fn at(url: &str, token: &[u8]) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        Some(Self {
            host: Host::parse(url.host_str()?)?,
            port: url.port(),
            path: url.path().to_owned(),
            user: None,
            password: token.to_vec(),
        })
    }

    /// From the `user:password` of Basic authentication. A token may stand alone, or as the user.
    pub(super) fn basic(url: &str, pair: &[u8]) -> Option<Self> {
        let mut parts = pair.splitn(2, |byte| *byte == b':');
        let (user, password) = match (parts.next()?, parts.next().unwrap_or_default()) {
            (token, b"" | b"x-oauth-basic") => (&b"x-access-token"[..], token),
            pair => pair,
        };
        let mut login = Self::at(url, password).filter(|_| !password.is_empty())?;
        login.user = Some(user.to_vec());
        Some(login)
    }

    /// Its host, and its port if it has one.
    pub(super) fn authority(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.to_string(),
        }
    }

    /// The one that was stored for the place nearest to a request's, or else the first.
    pub(super) fn best<'a>(
        all: &'a [Self],
        host: &Host,
        port: u16,
        path: &str,
    ) -> Option<&'a Self> {
        all.iter().rev().max_by_key(|login| {
            let is_here = login.host == *host && login.port.is_none_or(|own| own == port);
            let depth = path.starts_with(&login.path).then_some(login.path.len());
            (is_here, depth)
        })
    }
}

/// The `user:password@` of each URL in `text`, as in a git remote, `.git-credentials` or `pip.conf`.
pub fn in_urls(text: &str) -> Vec<Login> {
    let login = |word: &str| {
        let (before, _) = word.split_once("://")?;
        let word = word.get(before.rfind('=').map_or(0, |sign| sign + 1)..)?;
        let url = Url::parse(word).ok()?;
        url.scheme().starts_with("http").then_some(())?;
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        Login::basic(word, &percent_decode_str(&pair).collect::<Vec<_>>())
    };
    text.split(|it: char| it.is_whitespace() || it == '"')
        .filter_map(login)
        .collect()
}

/// The logins in an `.npmrc`. `variable` gives the value of a `${NAME}`.
pub fn in_npmrc(text: &str, variable: impl Fn(&str) -> Option<String>) -> Vec<Login> {
    let settings: Vec<_> = text.lines().filter_map(|it| it.split_once('=')).collect();
    let get = |key: &str| {
        let (_, value) = settings.iter().rfind(|(name, _)| name.trim() == key)?;
        let value = value.trim().trim_matches(['"', '\'']);
        let name = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
        name.map_or_else(|| Some(value.to_owned()), &variable)
    };
    let login = |key: &str| {
        let (place, field) = key.rsplit_once(':').unwrap_or(("", key));
        let url = match place {
            "" => get("registry").unwrap_or_else(|| "https://registry.npmjs.org/".into()),
            _ => format!("https://{}", place.strip_prefix("//")?),
        };
        let decoded = || BASE64_STANDARD.decode(get(key)?).ok();
        match field {
            "_authToken" => Login::at(&url, get(key).filter(|token| !token.is_empty())?.as_bytes()),
            "_auth" => Login::basic(&url, &decoded()?),
            "_password" => {
                let user = get(&key.replace("_password", "username"))?;
                Login::basic(&url, &[user.as_bytes(), b":", &decoded()?].concat())
            }
            _ => None,
        }
    };
    let keys = settings.iter().map(|(key, _)| key.trim());
    keys.filter_map(login).collect()
}

/// The logins in a `.netrc`.
pub fn in_netrc(text: &str) -> Vec<Login> {
    let words: Vec<_> = text.split_whitespace().collect();
    let login = |entry: &[&str]| {
        let (host, fields) = entry.split_first()?;
        let (pairs, _) = fields.as_chunks();
        let field = |name| Some(pairs.iter().find(|[key, _]| *key == name)?[1]);
        let pair = format!("{}:{}", field("login")?, field("password")?);
        Login::basic(&format!("https://{host}/"), pair.as_bytes())
    };
    let entries = words.split(|word| *word == "machine").skip(1);
    entries.filter_map(login).collect()
}

/// The login in one `http.URL.extraheader AUTHORIZATION: basic …`, which is how CI checkouts store theirs.
pub fn in_git_header(key: &str, value: &str) -> Option<Login> {
    let url = key.strip_prefix("http.")?.strip_suffix(".extraheader")?;
    let (name, value) = value.split_once(':')?;
    name.eq_ignore_ascii_case("authorization").then_some(())?;
    let (scheme, token) = value.trim().split_once(' ')?;
    match scheme.eq_ignore_ascii_case("basic") {
        true => Login::basic(url, &BASE64_STANDARD.decode(token).ok()?),
        false => Login::at(url, token.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(login: &Login) -> String {
        let user = login.user.as_deref().unwrap_or(b"(bearer)").escape_ascii();
        format!(
            "{}{} {user} {}",
            login.host,
            login.path,
            login.password.escape_ascii()
        )
    }

    #[test]
    fn each_format_gives_its_logins() {
        let npmrc = "registry=https://a.test/\n_auth = \"bWU6cHc=\"\r\n//b.test/x/:_authToken=${T}\n\
            ;//c.test/:_authToken=old\n//d.test/:username=me\n//d.test/:_password=cHc=\n";
        let urls = "url = https://me:p%40w@a.test/r.git\nindex-url=https://t@b.test/\nhttps://c.test ssh://git@d.test";
        let found = [
            in_npmrc(npmrc, |name| Some(format!("from-{name}"))),
            in_urls(urls),
            in_netrc("machine a.test\n login me password pw\nmachine b.test login nobody"),
            Vec::from_iter(in_git_header(
                "http.https://a.test/.extraheader",
                "AUTHORIZATION: basic bWU6cHc=",
            )),
        ];
        assert_eq!(
            found.iter().flatten().map(show).collect::<Vec<_>>(),
            [
                "a.test/ me pw",
                "b.test/x/ (bearer) from-T",
                "d.test/ me pw",
                "a.test/r.git me p@w",
                "b.test/ x-access-token t",
                "a.test/ me pw",
                "a.test/ me pw",
            ]
        );
    }

    #[test]
    fn the_login_for_the_nearest_place_is_chosen() {
        let logins = in_urls("https://u:1@a.test/ https://u:2@b.test/ https://u:3@b.test/x/");
        let best = |host, path| {
            &Login::best(&logins, &Host::parse(host).unwrap(), 443, path)
                .unwrap()
                .password
        };
        assert_eq!(
            [
                best("b.test", "/y"),
                best("b.test", "/x/y"),
                best("api.a.test", "/")
            ],
            [b"2", b"3", b"1"]
        );
    }
}
