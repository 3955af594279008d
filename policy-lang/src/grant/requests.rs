//! `only`: the HTTP requests that a host may be sent.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::{PatternError, name_matches};
use crate::HostPattern;

/// Query parameters that web frameworks take for the request's real method.
const METHOD_PARAMETERS: [&str; 4] = [
    "_method",
    "x-http-method-override",
    "x-method-override",
    "$httpmethod",
];

/// One `net HOST only REQUEST, …`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Only {
    /// The hosts that it limits.
    pub host: HostPattern,
    /// What they may be sent.
    pub requests: Vec<RequestPattern>,
}

/// Methods and a path, such as `GET|POST /repos/*/pulls`. Displays as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    methods: String,
    path: String,
}

impl RequestPattern {
    /// Reads a pattern.
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let help = r#"write a method and a path: "GET /repos/**", "POST|PUT /repos/*/pulls", "* /public/**""#;
        let mistake = |problem: &str| PatternError::new(format!("`{text}` {problem}"), help);
        let is_method =
            |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_uppercase());
        let [methods, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(mistake("is not a method and a path"));
        };
        if methods != "*" && !methods.split('|').all(is_method) {
            return Err(mistake("does not start with a method in capitals"));
        } else if path.contains(['?', '#']) {
            return Err(mistake("has a query, but only paths can be matched"));
        } else if readings(path).is_none() {
            return Err(mistake("has no plain path that starts with `/`"));
        }
        Ok(Self {
            methods: methods.into(),
            path: path.into(),
        })
    }

    /// Whether it covers a request for `target`, a path and perhaps a query, however a server reads that.
    pub fn matches(&self, method: &str, target: &str) -> bool {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let names = |name: &str| name == "*" || name == method || (name, method) == ("GET", "HEAD");
        self.methods.split('|').any(names)
            && !overrides_method(query)
            && readings(&self.path)
                .zip(readings(path))
                .is_some_and(|(patterns, paths)| {
                    patterns
                        .iter()
                        .zip(&paths)
                        .all(|(pattern, path)| segments_match(pattern, path))
                })
    }

    /// Why no pattern covers `target`, if none can.
    pub fn ambiguity(target: &str) -> Option<&'static str> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if readings(path).is_none() {
            return Some(
                "servers differ on a path with dot segments, backslashes, control characters, bad UTF-8 or double encoding",
            );
        }
        overrides_method(query).then_some("its query could give it another method")
    }

    /// Whether it surely covers all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let has_method = |method| self.methods.split('|').any(|it| it == "*" || it == method);
        let tree = self.path.strip_suffix("**").filter(|it| it.ends_with('/'));
        other.methods.split('|').all(has_method)
            && (self.path == other.path || tree.is_some_and(|it| other.path.starts_with(it)))
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.methods, self.path)
    }
}

/// The segments of a path as the strictest and the laxest server would find them. The first
/// decodes each segment. The second decodes the whole, ends it at `?` or `#`, and drops `;parameters`.
///
/// Returns `None` for a path that a server could resolve elsewhere: one with dot segments,
/// backslashes, control characters, or double encoding.
fn readings(path: &str) -> Option<[Vec<String>; 2]> {
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let path = path.strip_prefix('/')?;
    let whole = decode(path)?;
    let before = |text: &str, ends: &[char]| text.split(ends).next().unwrap_or_default().to_owned();
    let is_dots = |part: &str| part.contains('.') && part.trim_matches(['.', ' ']).is_empty();
    // IIS decodes `%u002e`.
    let is_wide_escape = |it: &[u8]| matches!(it, [b'%', b'u' | b'U', code @ ..] if code.iter().all(u8::is_ascii_hexdigit));
    if whole.contains(|it: char| it == '\\' || it.is_control())
        || whole.as_bytes().windows(6).any(is_wide_escape)
        || decode(&whole)? != whole
        || whole.split(['/', ';', '?', '#']).any(is_dots)
    {
        return None;
    }
    let lax = before(&whole, &['?', '#']);
    Some([
        path.split('/').map(decode).collect::<Option<_>>()?,
        lax.split('/')
            .map(|segment| before(segment, &[';']))
            .collect(),
    ])
}

fn overrides_method(query: &str) -> bool {
    // PHP drops a name's leading spaces, ends it at a NUL or an index, and makes dots and spaces underscores.
    let query = query.replace(';', "&");
    url::form_urlencoded::parse(query.as_bytes()).any(|(name, _)| {
        let name = name.trim_start().split(['\0', '[']).next();
        let name = name.unwrap_or_default();
        METHOD_PARAMETERS.contains(&&*name.to_lowercase().replace(['.', ' '], "_"))
    })
}

/// Matches a path by segments. `*` stays within one non-empty segment, and `**` is any number of segments.
fn segments_match(pattern: &[String], path: &[String]) -> bool {
    // How many segments the pattern so far can have used, in rising order.
    let mut used = vec![0];
    for part in pattern {
        let fits = |segment: &String| {
            segment == part || (!segment.is_empty() && name_matches(part, segment))
        };
        used = match used.first() {
            Some(&least) if part == "**" => (least..=path.len()).collect(),
            _ => used
                .iter()
                .filter(|&&at| path.get(at).is_some_and(fits))
                .map(|at| at + 1)
                .collect(),
        };
    }
    used.last() == Some(&path.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(pattern: &str, covered: &[&str], left_out: &[&str]) {
        let pattern = RequestPattern::parse(pattern).unwrap();
        for (requests, expected) in [(covered, true), (left_out, false)] {
            for request in requests {
                let (method, target) = request.split_once(' ').unwrap();
                assert_eq!(pattern.matches(method, target), expected, "{request}");
            }
        }
    }

    #[test]
    fn methods_and_segments_must_match() {
        check(
            "GET /repos/**",
            &[
                "GET /repos",
                "HEAD /repos/a/b?c=../d",
                "GET /%72epos/@a%2fb",
                "GET /repos/.github/a..b",
                "GET /repos/50%25used",
            ],
            &[
                "DELETE /repos/a",
                "get /repos/a",
                "GET /repository",
                "GET /Repos/a",
                "GET //repos/a",
                "GET *",
            ],
        );
        check(
            "POST|PUT /a/*/b",
            &["PUT /a/x/b"],
            &["GET /a/x/b", "PUT /a/x/y/b", "PUT /a//b", "PUT /a/x/b/"],
        );
        check("* /**/z", &["PATCH /z", "GET /a/z/z"], &["GET /z/a"]);
        check("GET /p/a%2Fb/**", &["GET /p/a%2fb/c"], &["GET /p/a/b/c"]);
    }

    #[test]
    fn a_path_that_some_server_would_read_as_another_is_left_out() {
        let tails = [
            "../admin",
            "%2e%2E/admin",
            "a%2f..%2f..%2fadmin",
            "..;/admin",
            "%252e%252e/admin",
            "..\\admin",
            "..%5cadmin",
            "%c0%ae%c0%ae/admin",
            "%u002e%u002e/admin",
            "..%20/admin",
            "a%00",
            "./a",
            "a?_method=DELETE",
            "a?+_method=DELETE",
            "a?_method%00x=DELETE",
            "a?b=1;%5FMethod=PUT",
        ];
        for tail in tails {
            check("GET /repos/**", &[], &[&format!("GET /repos/{tail}")]);
        }
        check(
            "GET /a/*/b",
            &[],
            &["GET /a/x%2Fy/b", "GET /a/x%3F/b", "GET /a/;/b"],
        );
        check("GET /*.txt", &["GET /a.txt"], &["GET /admin;.txt"]);
    }
}
