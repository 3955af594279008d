//! Patterns for network endpoints: `example.com`, `*.example.org:443`, `127.0.0.1:5432`, `*`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::grant::PatternError;

/// A name or an address, in one spelling, so that no other spelling gets past a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// In lower-case ASCII, with no trailing dot.
    Name(String),
    /// The address that a connection really goes to.
    Address(IpAddr),
}

impl Host {
    /// Reads a host as a URL would (`0x7f.1`, `BÜCHER.example.`). IPv6 needs no brackets.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(address.into());
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(IpAddr::V4(address).into()),
            url::Host::Ipv6(address) => Some(IpAddr::V6(address).into()),
            // Parse again without the trailing dots, since the rest may be an address.
            url::Host::Domain(name) if name.ends_with('.') => {
                Self::parse(name.trim_end_matches('.'))
            }
            url::Host::Domain(name) => Some(Self::Name(name)),
        }
    }

    /// Whether it means this machine by definition: `localhost`, a name under it, or a loopback address.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl From<IpAddr> for Host {
    /// The kernel sends `::ffff:a.b.c.d` to the IPv4 address, and `0.0.0.0` and `::` to loopback.
    fn from(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        })
    }
}

/// As in a URL: an IPv6 address has brackets.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// A name, wildcard, address or range, with one port or all of them. Displays as written.
#[derive(Clone, Debug)]
pub struct HostPattern {
    written: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    Loopback,
    Name(String),
    /// Names with this ending, which starts with a dot.
    Under(String),
    /// A range of addresses, or a single one.
    Range(IpNet),
}

impl HostPattern {
    /// Reads a pattern.
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        if text.contains("://") {
            return Err(not_a_url(text));
        }
        let (hosts, port) = split_port(text);
        let hosts = Hosts::parse(hosts)?;
        let port = match port {
            None | Some("*") => None,
            Some(port) => Some(parse_port(port)?),
        };
        Ok(Self {
            written: text.to_owned(),
            hosts,
            port,
        })
    }

    /// Whether it covers this endpoint. `host` is a name or an address, in any spelling.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        match Host::parse(host) {
            Some(host) => self.covers(&host, port),
            None => self.is_any() && self.has_port(port),
        }
    }

    /// [`HostPattern::matches`], for a host that has been read already.
    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.has_port(port) && self.hosts.contain(host)
    }

    /// Whether a request whose `Host` is `site` is for a server that this names. Every loopback name
    /// is one host to the network, but a local reverse proxy routes each name under `.localhost` apart.
    pub fn serves_site(&self, site: &Host) -> bool {
        let virtual_name = |host: &Host| match host {
            Host::Name(name) if name.ends_with(".localhost") => Some(name.clone()),
            _ => None,
        };
        let written = split_port(&self.written).0;
        match (written.strip_prefix('*'), virtual_name(site)) {
            (Some(ending), Some(name)) => name.ends_with(&ending.to_ascii_lowercase()),
            (Some(_), None) => self.hosts != Hosts::Loopback,
            (None, name) => name == Host::parse(written).as_ref().and_then(virtual_name),
        }
    }

    /// Whether it covers this endpoint other than by a wildcard.
    pub fn names(&self, host: &Host, port: u16) -> bool {
        !matches!(self.hosts, Hosts::Any | Hosts::Under(_)) && self.covers(host, port)
    }

    /// Whether some endpoint is covered by both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let holds = |outer: &Self, inner: &Self| outer.hosts.contain(&inner.hosts.example());
        (holds(self, other) || holds(other, self))
            && self.port.is_none_or(|port| other.has_port(port))
    }

    /// The host that it covers and its port, if it has no wildcard. A range gives its first address.
    pub fn literal(&self) -> Option<(Host, Option<u16>)> {
        let host = match self.hosts {
            Hosts::Any | Hosts::Under(_) => return None,
            _ => self.hosts.example(),
        };
        Some((host, self.port))
    }

    /// Whether it grants all that `other` does. A wildcard includes no address, since an address may be private.
    pub fn includes(&self, other: &Self) -> bool {
        let has_hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Any, Hosts::Name(_) | Hosts::Under(_)) => true,
            (Hosts::Under(ending), Hosts::Name(name) | Hosts::Under(name)) => {
                name.ends_with(ending)
            }
            (Hosts::Range(outer), Hosts::Range(inner)) => outer.contains(inner),
            (Hosts::Loopback, Hosts::Range(range)) => {
                range.addr().is_loopback() && range.prefix_len() >= 8
            }
            (own, other) => own == other,
        };
        has_hosts && self.port.is_none_or(|port| other.port == Some(port))
    }

    /// Whether it covers every host.
    pub fn is_any(&self) -> bool {
        self.hosts == Hosts::Any
    }

    fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }
}

/// Patterns are equal if they mean the same, however they were written.
impl PartialEq for HostPattern {
    fn eq(&self, other: &Self) -> bool {
        self.hosts == other.hosts && self.port == other.port
    }
}

impl Eq for HostPattern {}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.written)
    }
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, PatternError> {
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Some((start, bits)) = text.split_once('/') {
            return Self::range(start, bits);
        }
        let parent = text.strip_prefix("*.");
        let host = Host::parse(parent.unwrap_or(text)).ok_or_else(|| not_a_host(text))?;
        match (host, parent) {
            (Host::Name(name), _) if !is_plain_name(&name) => Err(not_a_host(text)),
            (host @ Host::Name(_), _) if host.is_loopback() => Ok(Self::Loopback),
            (Host::Name(name), None) => Ok(Self::Name(name)),
            (Host::Name(name), Some(_)) => Ok(Self::Under(format!(".{name}"))),
            (Host::Address(address), None) => Ok(Self::Range(address.into())),
            (Host::Address(_), Some(_)) => Err(not_a_host(text)),
        }
    }

    fn range(start: &str, bits: &str) -> Result<Self, PatternError> {
        let text = format!("{start}/{bits}");
        let (Ok(start), Ok(bits)) = (
            start.trim_start_matches('[').parse::<IpAddr>(),
            bits.trim_end_matches(']').parse::<u32>(),
        ) else {
            return Err(PatternError::new(
                format!("`{text}` has a path, but only hosts can be matched"),
                format!("write \"{start}\", which covers every path on it"),
            ));
        };
        // A mapped range is compared as IPv4, as the addresses in it are.
        let width = |address| u32::from(IpNet::from(address).max_prefix_len());
        let (most, mapped) = (width(start), width(start) - width(start.to_canonical()));
        let own_bits = u8::try_from(bits.saturating_sub(mapped)).unwrap_or(0);
        match IpNet::new(start.to_canonical(), own_bits) {
            Ok(range) if own_bits > 0 => Ok(Self::Range(range)),
            _ => Err(PatternError::new(
                format!("`{text}` is not a range of addresses"),
                format!(
                    "the number after `/` is from {} to {most}; for any host, write \"*\"",
                    mapped + 1
                ),
            )),
        }
    }

    fn example(&self) -> Host {
        match self {
            Self::Any => Host::Name(String::new()),
            Self::Loopback => Host::Name("localhost".into()),
            Self::Name(name) | Self::Under(name) => Host::Name(name.clone()),
            Self::Range(range) => Host::Address(range.addr()),
        }
    }

    fn contain(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::Loopback, host) => host.is_loopback(),
            (Self::Name(own), Host::Name(name)) => own == name,
            (Self::Under(ending), Host::Name(name)) => name.ends_with(ending),
            (Self::Name(_) | Self::Under(_), Host::Address(_)) => false,
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            (Self::Range(range), Host::Name(_)) => {
                let own: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
                host.is_loopback() && own.iter().any(|address| range.contains(address))
            }
        }
    }
}

/// URLs allow names that no resolver knows, and a rule for one of those would silently match nothing.
fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.split('.')
        .all(|label| !label.is_empty() && label.bytes().all(is_plain))
}

/// An IPv6 address has colons of its own, so it takes a port only after brackets.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

fn parse_port(text: &str) -> Result<u16, PatternError> {
    match text.parse() {
        Ok(port) if port != 0 => Ok(port),
        _ => Err(PatternError::new(
            format!("`{text}` is not a port"),
            "a port is one number from 1 to 65535; leave it out to cover them all",
        )),
    }
}

fn not_a_url(text: &str) -> PatternError {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or("");
    let host = authority.rsplit('@').next().filter(|host| !host.is_empty());
    let host = host.unwrap_or("example.com");
    PatternError::new(
        format!("`{text}` is a URL, but only hosts can be matched"),
        format!("write \"{host}\", which covers every path on it"),
    )
}

fn not_a_host(text: &str) -> PatternError {
    let help = if text.contains([',', ' ', '|']) {
        "write each host in its own quotes, with no spaces: \"a.example\", \"b.example\"".to_owned()
    } else if text.starts_with('.') {
        format!("for the names under a domain, write \"*{text}\"")
    } else if text.contains('*') {
        "a wildcard stands alone or first, as in \"*.example.com\"; for addresses, write a range \
         such as \"10.0.0.0/8\""
            .to_owned()
    } else {
        "write a name or an address, then a port if you wish: \"example.com\", \"10.0.0.7:5432\", \
         \"[::1]:80\""
            .to_owned()
    };
    let message = match text {
        "" => "the host is missing".to_owned(),
        _ => format!("`{text}` is not a host"),
    };
    PatternError::new(message, help)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        HostPattern::parse(text).unwrap()
    }

    #[track_caller]
    fn check(text: &str, covered: &[&str], left_out: &[&str]) {
        for host in covered {
            assert!(pattern(text).matches(host, 443), "{text} misses {host}");
        }
        for host in left_out {
            assert!(!pattern(text).matches(host, 443), "{text} covers {host}");
        }
    }

    #[test]
    fn a_name_matches_in_any_case_and_with_trailing_dots() {
        check(
            "Example.COM.",
            &["example.com", "EXAMPLE.com.", "example。com.."],
            &["a.example.com", "example.com.evil.test", "xexample.com", ""],
        );
        check("bücher.example", &["xn--bcher-kva.example"], &[]);
    }

    #[test]
    fn a_wildcard_covers_names_at_any_depth_but_not_their_parent() {
        check(
            "*.example.org",
            &["a.example.org", "a.b.EXAMPLE.org."],
            &["example.org", "aexample.org", "a.example.org.test"],
        );
        check("*", &["a.test", "192.0.2.1", "not a host"], &[]);
    }

    #[test]
    fn an_address_matches_in_every_spelling() {
        let spellings = [
            "192.0.2.1",
            "192.0.2.1..",
            "0xc0.0.513",
            "0300.0.2.1",
            "3221225985",
            "::ffff:192.0.2.1",
            "[::FFFF:c000:201]",
        ];
        for spelling in spellings {
            check(spelling, &spellings, &["192.0.2.2", "::c000:201"]);
        }
        check("[2001:DB8::1]:443", &["2001:db8:0:0::1"], &["2001:db8::2"]);
    }

    #[test]
    fn localhost_covers_everything_that_reaches_loopback() {
        check(
            "localhost:443",
            &[
                "127.0.0.1",
                "127.9.9.9",
                "::1",
                "0.0.0.0",
                "::",
                "a.localhost",
            ],
            &["10.0.0.1", "localhost.test", "notlocalhost"],
        );
        check("127.0.0.1", &["localhost", "0"], &["127.0.0.2", "::1"]);
    }

    #[test]
    fn a_range_covers_the_addresses_in_it() {
        check("10.0.0.0/8:443", &["10.255.0.1"], &["11.0.0.0", "a00::"]);
        check("[fd00::/8]:443", &["fd12::1"], &["fc00::1", "localhost"]);
        check("::ffff:10.0.0.0/104", &["10.1.1.1"], &["11.1.1.1"]);
    }

    #[test]
    fn a_port_narrows_a_pattern() {
        check("example.com:80", &[], &["example.com"]);
        check("*:80", &[], &["example.com", "not a host"]);
        assert_eq!(pattern("example.com:*"), pattern("EXAMPLE.com"));
    }

    #[test]
    fn a_wildcard_names_nothing() {
        let host = Host::parse("a.example.com").unwrap();
        assert!(pattern("a.example.com").names(&host, 1));
        assert!(!pattern("*.example.com").names(&host, 1));
        assert!(!pattern("*").names(&host, 1));
    }

    #[test]
    fn mistakes_are_refused_with_what_to_write_instead() {
        for (text, advice) in [
            ("https://me@example.com:8443/a?b", "\"example.com:8443\""),
            ("example.com/docs", "\"example.com\""),
            (".example.com", "\"*.example.com\""),
            ("api-*.example.com", "stands alone or first"),
            ("10.0.*.*", "10.0.0.0/8"),
            ("a.test, b.test", "its own quotes"),
            ("example.com:https", "1 to 65535"),
            ("example.com:0", "1 to 65535"),
            ("example.com:", "1 to 65535"),
            ("10.0.0.0/33", "1 to 32"),
            ("0.0.0.0/0", "\"*\""),
            ("300.1.1.1", "a name or an address"),
            ("a..test", "a name or an address"),
            ("", "a name or an address"),
        ] {
            let help = HostPattern::parse(text).unwrap_err().help.unwrap();
            assert!(help.contains(advice), "{text}: {help}");
        }
    }

    #[test]
    fn any_host_reads_back_as_itself() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12))
                .filter_map(|_| random.choice("01fxA.:[]*/%é。".chars().collect::<Vec<_>>()))
                .collect();
            if let Some(host) = Host::parse(&text) {
                assert_eq!(Host::parse(&host.to_string()), Some(host), "{text}");
            }
            if let Ok(parsed) = HostPattern::parse(&text) {
                assert_eq!(parsed.to_string(), text);
            }
        }
    }
}
