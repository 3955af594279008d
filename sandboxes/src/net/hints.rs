//! Tells the caller when a host was sent a dummy, since all that it sees is a failed login.

use hyper::header::HeaderMap;
use memchr::memmem;
use toolgate_policy::grant::Secret;

use super::endpoint::Endpoint;
use super::{Network, headers};
use crate::secrets::is_dummy;
use crate::{Report, Use};

const REMEDY: &str =
    "To send it the real value, the user can add this to the sandbox in the policy:";
/// What programs print when a host turns down a credential.
const TURNED_DOWN: [&str; 3] = ["401", "Unauthorized", "Authentication failed"];

impl Network {
    /// Notes each dummy in a request that stays a dummy.
    pub(super) fn note_strays(&self, headers: &HeaderMap, endpoint: &Endpoint) {
        let pairs = headers.values().filter_map(headers::basic_pair);
        let values = headers.values().map(|value| value.as_bytes().to_vec());
        let text = values.chain(pairs).collect::<Vec<_>>().join(&b'\n');
        let stand_ins = is_dummy(&text).then(|| self.broker.stand_ins());
        for (secret, dummy) in self.broker.granted().chain(stand_ins.into_iter().flatten()) {
            if memmem::find(&text, dummy).is_some()
                && let Some(line) = self.broker.grant_for(secret, &endpoint.host, endpoint.port)
            {
                let name = &secret.name;
                let hint = format!(
                    "{endpoint} has no secret for {name}, and was sent its dummy. {REMEDY} {line}"
                );
                self.sandbox.recorder().hint(hint);
            }
        }
    }

    /// All that a finished call should be told about its secrets. The proxy cannot see into most
    /// connections, so it is the call's `input` and `output` that show whether it meant to use one.
    pub fn hints(&self, report: &Report, input: &str, output: &str) -> Vec<String> {
        let mut hints = Vec::from_iter(report.hints.iter().cloned());
        let is_named = |secret: &Secret| {
            let was_sent =
                |used: &Use| matches!(used, Use::Secret { name, .. } if *name == secret.name);
            input.contains(&secret.name) && !report.used.iter().any(was_sent)
        };
        let missing = self
            .broker
            .missing()
            .filter(|(secret, _)| is_named(secret) && report.refused.is_empty());
        hints.extend(
            missing
                .map(|(secret, why)| format!("The secret {} cannot be used: {why}.", secret.name)),
        );

        let reached = report
            .connections
            .iter()
            .filter(|connection| connection.allowed);
        for endpoint in reached.filter_map(|connection| self.unread(&connection.target)) {
            let was_turned_down = || TURNED_DOWN.iter().any(|sign| output.contains(sign));
            let granted = self
                .broker
                .granted()
                .filter(|(secret, _)| is_named(secret) || was_turned_down());
            for (secret, _) in granted.chain(
                self.broker
                    .stand_ins()
                    .filter(|(secret, _)| is_named(secret)),
            ) {
                if let Some(line) = self.broker.grant_for(secret, &endpoint.host, endpoint.port)
                    && !hints.iter().any(|hint| hint.ends_with(&line.to_string()))
                {
                    let name = &secret.name;
                    hints.push(format!("{endpoint} has no secret for {name}, so it can have had only the dummy. {REMEDY} {line}"));
                }
            }
        }
        hints
    }

    /// The endpoint that a connection went to, unless it was read or may be the session's own.
    fn unread(&self, target: &str) -> Option<Endpoint> {
        let (host, port) = target.rsplit_once(':')?;
        let endpoint = Endpoint::parse(host, port.parse().ok()?)?;
        let is_granted = self
            .sandbox
            .grant()
            .net
            .iter()
            .any(|net| net.covers(&endpoint.host, endpoint.port));
        (!self.inspects(&endpoint) && (is_granted || !endpoint.host.is_loopback()))
            .then_some(endpoint)
    }
}
