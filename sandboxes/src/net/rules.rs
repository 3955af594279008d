//! What a grant says about a host, an address or a socket. Nothing here sends a packet.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::LazyLock;

use toolgate_policy::grant::{Denial, Ruling};
use toolgate_policy::{Access, Host, HostPattern, Rule};

use super::Network;
use super::endpoint::Endpoint;

/// IPv4 ranges that do not lead to the public internet.
const PRIVATE_V4: [&str; 11] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10", // Carriers, overlay networks, and some clouds' metadata.
    "127.0.0.0/8",
    "168.63.129.16", // Azure's host services, at an address that looks public.
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3", // Multicast, reserved and broadcast.
];

/// Why an endpoint may not be reached.
#[derive(Debug, thiserror::Error)]
pub(super) enum Objection {
    #[error("denied by {0}{reason}", reason = because(.0))]
    Denied(Rule),
    #[error("the sandbox has no `net` grant for it")]
    NotGranted,
    #[error("it is at the private address {0}, which no `net` grant names")]
    Private(Host),
    #[error("the sandbox has no `socket` grant for it")]
    SocketNotGranted,
    #[error("it is one of toolgate's own sockets")]
    OwnSocket,
    #[error("it is reserved for toolgate's remote page")]
    Reserved,
}

impl Objection {
    pub fn is_grantable(&self) -> bool {
        matches!(self, Self::NotGranted | Self::Private(_))
    }
}

fn because(rule: &Rule) -> String {
    let reason = rule.because.as_ref();
    reason.map(|it| format!(" ({it})")).unwrap_or_default()
}

impl Network {
    /// Judges a host as the client spelled it, before any DNS lookup.
    pub(super) fn judge_host(&self, endpoint: &Endpoint) -> Result<(), Objection> {
        self.not_reserved(endpoint)?;
        self.no_denial(|denial| {
            covered(&denial.patterns, endpoint) && !covered(&denial.except, endpoint)
        })?;
        if self.is_named(endpoint) {
            Ok(())
        } else if !covered(&self.sandbox.grant().net, endpoint)
            && !covered(&self.ssh_hosts, endpoint)
            && !self.approvals.allows_public(endpoint)
        {
            Err(Objection::NotGranted)
        } else if is_private(&endpoint.host) {
            Err(Objection::Private(endpoint.host.clone()))
        } else {
            Ok(())
        }
    }

    /// Judges an address that a permitted host resolved to.
    pub(super) fn judge_address(&self, asked: &Endpoint, address: IpAddr) -> Result<(), Objection> {
        let found = Endpoint::from(SocketAddr::new(address, asked.port));
        self.not_reserved(&found)?;
        // Wildcards were applied to the name. If they applied to its address too,
        // `deny net "*" except "example.com"` would leave nothing.
        self.no_denial(|denial| {
            named(&denial.patterns, &found)
                && !covered(&denial.except, &found)
                && !covered(&denial.except, asked)
        })?;
        let approved_as_local = is_private(&asked.host) && self.approvals.is_approved(asked);
        if is_private(&found.host) && !self.is_named(&found) && !approved_as_local {
            return Err(Objection::Private(found.host));
        }
        Ok(())
    }

    /// The session's own servers are not the network, so `deny net "*"` leaves them alone.
    pub(super) fn judge_own(&self, endpoint: &Endpoint) -> Result<(), Objection> {
        self.no_denial(|denial| {
            named(&denial.patterns, endpoint) && !covered(&denial.except, endpoint)
        })
    }

    pub(super) fn judge_socket(&self, path: &Path) -> Result<(), Objection> {
        let grant = self.sandbox.grant();
        if let Some(rule) = grant.denials.of_socket(path) {
            return Err(Objection::Denied(rule.clone()));
        }
        match grant.path(path, Access::Read) {
            Ruling::Denied(rule) => Err(Objection::Denied(rule)),
            _ if self.sandbox.is_forbidden(path) => Err(Objection::OwnSocket),
            ruling => {
                // As with files, a protected one (a key agent's, say) must be named literally.
                let protected = matches!(ruling, Ruling::Protected(_));
                let mut grants = grant.sockets.iter();
                grants
                    .any(|own| own.matches(path) && (!protected || own.literal() == Some(path)))
                    .then_some(())
                    .ok_or(Objection::SocketNotGranted)
            }
        }
    }

    fn not_reserved(&self, endpoint: &Endpoint) -> Result<(), Objection> {
        match self.reserved().covers(endpoint) {
            true => Err(Objection::Reserved),
            false => Ok(()),
        }
    }

    fn no_denial(&self, applies: impl Fn(&Denial<HostPattern>) -> bool) -> Result<(), Objection> {
        let mut denials = self.sandbox.grant().denials.net.iter();
        let found = denials.find(|denial| applies(denial));
        found.map_or(Ok(()), |it| Err(Objection::Denied(it.rule.clone())))
    }

    /// Whether a grant or an approval covers the endpoint without a wildcard, as a private address needs.
    fn is_named(&self, endpoint: &Endpoint) -> bool {
        named(&self.sandbox.grant().net, endpoint)
            || named(&self.ssh_hosts, endpoint)
            || self.approvals.is_approved(endpoint)
    }
}

pub(super) fn covered(patterns: &[HostPattern], Endpoint { host, port }: &Endpoint) -> bool {
    patterns.iter().any(|pattern| pattern.covers(host, *port))
}

fn named(patterns: &[HostPattern], Endpoint { host, port }: &Endpoint) -> bool {
    patterns.iter().any(|pattern| pattern.names(host, *port))
}

/// Whether a host is, by its spelling alone, somewhere other than the public internet.
pub fn is_private(host: &Host) -> bool {
    static RANGES: LazyLock<Vec<HostPattern>> = LazyLock::new(|| {
        PRIVATE_V4
            .into_iter()
            .flat_map(HostPattern::parse)
            .collect()
    });
    let carried = |high: u16, low: u16| {
        let address = Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
        is_private(&IpAddr::V4(address).into())
    };
    match host {
        Host::Name(_) => host.is_loopback(),
        Host::Address(IpAddr::V4(_)) => RANGES.iter().any(|range| range.covers(host, 0)),
        Host::Address(IpAddr::V6(address)) => match address.segments() {
            // NAT64 and 6to4 deliver to the IPv4 address that they carry. Teredo hides which.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => carried(high, low),
            [0x2001, 0, ..] => true,
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}
