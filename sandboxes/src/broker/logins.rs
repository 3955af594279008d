//! Finds the logins in the files that hold them for npm, git, pip and curl.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;
use toolgate_policy::Host;
use url::Url;

use crate::secrets::is_token_like;

/// A user with no password that is shorter than this is a name, however random it looks.
const MIN_LONE_TOKEN: usize = 16;

/// A credential, and the place that it was stored for. It has no `Debug`, so it cannot be logged.
#[derive(Clone)]
pub struct Login {
    pub host: Host,
    pub port: Option<u16>,
    /// The URL path prefix that the login was stored for.
    pub path: String,
    /// `None` if the password is a bearer token.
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
            // A plain user name must not count as a secret, or it would be masked in every response.
            (name, b"") if !is_lone_token(name) => return None,
            (token, b"" | b"x-oauth-basic") => (&b"x-access-token"[..], token),
            pair => pair,
        };
        let mut login = Self::at(url, password).filter(|_| !password.is_empty())?;
        login.user = Some(user.to_vec());
        Some(login)
    }

    /// `host`, or `host:port` if the login names a port.
    pub(super) fn authority(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.to_string(),
        }
    }

    /// Picks the login for a request: of those for its host, the one with the longest matching path, or else
    /// the first. `with_subdomains` lets a login for `example.com` serve `api.example.com`, as `gh` expects.
    pub(super) fn best<'a>(
        all: &'a [Self],
        (host, port, path): (&Host, u16, &str),
        with_subdomains: bool,
    ) -> Option<&'a Self> {
        let is_below = |own: &Host| host.to_string().ends_with(&format!(".{own}"));
        let is_same = |own: &Host| own == host || (is_localhost(own) && is_localhost(host));
        let usable = all.iter().filter(|login| {
            (is_same(&login.host) || (with_subdomains && is_below(&login.host)))
                && login.port.is_none_or(|own| own == port)
        });
        usable.rev().max_by_key(|login| {
            let own = login.path.trim_end_matches('/');
            let is_inside = |rest: &str| rest.is_empty() || rest.starts_with('/');
            let is_on_path = path.strip_prefix(own).is_some_and(is_inside);
            (login.host == *host, is_on_path.then_some(own.len()))
        })
    }
}

/// Whether a host is `localhost` or a loopback address. A name under `.localhost` is neither: a local
/// reverse proxy routes each such name to a different server.
pub fn is_localhost(host: &Host) -> bool {
    host.is_loopback() && !matches!(host, Host::Name(name) if name != "localhost")
}

fn is_lone_token(user: &[u8]) -> bool {
    user.len() >= MIN_LONE_TOKEN && (is_token_like(user) || user.iter().all(u8::is_ascii_hexdigit))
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
    let words = text.lines().flat_map(|line| {
        let words = line.split_whitespace();
        words.take_while(|word| !word.starts_with(['#', ';']))
    });
    let words = words.flat_map(|word| word.split('"'));
    words.filter_map(login).collect()
}

/// The value of a setting in an INI or TOML file, without its quotes or a comment after it.
pub(super) fn setting_value(text: &str) -> &str {
    let text = text.trim();
    let quoted = |quote| Some(text.strip_prefix(quote)?.split_once(quote)?.0);
    let bare = || text.split(['#', ';']).next().unwrap_or_default().trim_end();
    quoted('"').or_else(|| quoted('\'')).unwrap_or_else(bare)
}

/// The logins in an `.npmrc`. `variable` gives the value of a `${NAME}`.
pub fn in_npmrc(text: &str, variable: impl Fn(&str) -> Option<String>) -> Vec<Login> {
    let settings: Vec<_> = text.lines().filter_map(|it| it.split_once('=')).collect();
    let get = |key: &str| {
        let (_, value) = settings.iter().rfind(|(name, _)| name.trim() == key)?;
        let value = setting_value(value);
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
    let (mut rest, mut entries) = (text, Vec::<[String; 3]>::new());
    // Only a keyword can start a comment, since a password may start with `#`.
    while let Some(keyword) = netrc_word(&mut rest) {
        let mut value = || netrc_word(&mut rest).unwrap_or_default();
        match (&*keyword, entries.last_mut()) {
            ("machine", _) => entries.push([value(), String::new(), String::new()]),
            // `default` gets an entry with no host, so that its fields do not overwrite the previous machine's.
            ("default", _) => entries.push(Default::default()),
            ("login" | "user", Some([_, user, _])) => *user = value(),
            ("password", Some([_, _, password])) => *password = value(),
            ("account", _) => drop(value()),
            ("macdef", _) => {
                let lines = rest.split_inclusive('\n');
                let body = lines.take_while(|line| !line.trim().is_empty());
                rest = rest.split_at(body.map(str::len).sum()).1;
            }
            _ if keyword.starts_with('#') => rest = rest.trim_start_matches(|it| it != '\n'),
            _ => {}
        }
    }
    let login = |[host, user, password]: &[String; 3]| {
        let pair = format!("{user}:{password}");
        Login::basic(&format!("https://{host}/"), pair.as_bytes())
    };
    entries.iter().filter_map(login).collect()
}

/// Takes the next word off a `.netrc`. Between double quotes it may have spaces and escapes.
fn netrc_word(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let Some(mut quoted) = text.strip_prefix('"').map(str::chars) else {
        let word = text.split_whitespace().next()?;
        *rest = text.strip_prefix(word)?;
        return Some(word.into());
    };
    let mut word = String::new();
    while let Some(letter) = quoted.next().filter(|it| *it != '"') {
        word.push(if letter == '\\' {
            quoted.next()?
        } else {
            letter
        });
    }
    *rest = quoted.as_str();
    Some(word)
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
        let urls = "url = https://me:p%40w@a.test/r.git\nindex-url=https://R7t2Lq9Xw4Bn6Vc1Zk8H@b.test/\nhttps://c.test ssh://git@d.test";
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
                "b.test/ x-access-token R7t2Lq9Xw4Bn6Vc1Zk8H",
                "a.test/ me pw",
                "a.test/ me pw",
            ]
        );
    }

    #[test]
    fn a_user_name_alone_is_no_login() {
        let urls = "https://alice@a.test/r.git https://mschwartz1985@a.test \
            https://alice.liddell%40example.com@a.test";
        assert!(in_urls(urls).is_empty());
    }

    #[test]
    fn a_login_for_localhost_serves_any_spelling_of_it() {
        let logins = in_netrc("machine localhost login me password pw");
        let serves =
            |host| Login::best(&logins, (&Host::parse(host).unwrap(), 80, "/"), false).is_some();
        assert!(serves("127.0.0.1") && !serves("a.test"));
    }

    #[test]
    fn comments_and_quotes_are_read_as_the_tools_read_them() {
        let netrc = "# machine a.test login me password old\r\nmachine a.test # it's \"new\r\n\
            #password older\r\n login me password \"two \\\"words\"\r\n\
            macdef init\r\nmachine x.test login x password x\r\n\r\n\
            machine b.test login machine account password password #1\n\
            machine c.test login me\ndefault login any password other";
        let pip = "# index-url = https://me:old@a.test/\n  ;index-url=https://me:old@a.test/\n\
            index-url = https://me:new@a.test/ # https://me:old@a.test/";
        let npmrc = "#//a.test/:_authToken=old\n//a.test/:_authToken=new ; since May";
        let found = [in_netrc(netrc), in_urls(pip), in_npmrc(npmrc, |_| None)];
        assert_eq!(
            found.iter().flatten().map(show).collect::<Vec<_>>(),
            [
                r#"a.test/ me two \"words"#,
                "b.test/ machine #1",
                "a.test/ me new",
                "a.test/ (bearer) new"
            ]
        );
    }

    #[test]
    fn a_login_serves_its_own_host_and_the_nearest_path_wins() {
        let logins = in_urls(
            "https://u:1@a.test/ https://u:2@b.test/ https://u:3@b.test/acme https://u:4@c.test:8443/",
        );
        for (host, path, with_subdomains, expected) in [
            ("b.test", "/acme-other/x", false, Some(b'2')),
            ("b.test", "/acme/x", false, Some(b'3')),
            ("b.test", "/acme", false, Some(b'3')),
            ("api.a.test", "/", true, Some(b'1')),
            ("api.a.test", "/", false, None),
            ("nota.test", "/", true, None),
            ("c.test", "/", true, None),
        ] {
            let place = (&Host::parse(host).unwrap(), 443, path);
            let best = Login::best(&logins, place, with_subdomains);
            assert_eq!(best.map(|it| it.password[0]), expected, "{host}{path}");
        }
    }
}
