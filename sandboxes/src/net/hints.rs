//! Hints for the model when a host was sent a dummy, which would otherwise look like a plain failed login.

use hyper::header::HeaderMap;
use memchr::memmem;
use toolgate_policy::grant::Secret;

use super::endpoint::Endpoint;
use super::rules::covered;
use super::{Network, headers};
use crate::secrets::is_dummy;
use crate::{Report, Use};

const REMEDY: &str =
    "To send it the real value, the user can add this to the sandbox in the policy:";
/// What programs print when a host rejects a credential.
const AUTH_FAILURES: [&str; 3] = ["401", "Unauthorized", "Authentication failed"];

impl Network {
    /// Adds a hint for each dummy in a request to a host that has no secret for it.
    pub(super) fn note_unswapped(&self, headers: &HeaderMap, endpoint: &Endpoint) {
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

    /// The hints about secrets for a finished call. The proxy cannot see into most connections, so whether the
    /// call meant to use a secret is inferred from its `input` and `output`.
    pub fn hints(&self, report: &Report, input: &str, output: &str) -> Vec<String> {
        let mut hints = Vec::from_iter(report.hints.iter().cloned());
        let is_named = |secret: &Secret| {
            let was_sent =
                |used: &Use| matches!(used, Use::Secret { name, .. } if *name == secret.name);
            input.contains(&secret.name) && !report.used.iter().any(was_sent)
        };
        for (secret, why) in self.broker.missing() {
            if is_named(secret) && report.refused.is_empty() {
                hints.push(format!("The secret {} cannot be used: {why}.", secret.name));
            }
        }
        let auth_failed = || AUTH_FAILURES.iter().any(|sign| output.contains(sign));
        let reached = report.connections.iter().filter(|it| it.allowed);
        for endpoint in reached.filter_map(|connection| self.uninspected(&connection.target)) {
            let granted = self.broker.granted();
            let granted = granted.filter(|(secret, _)| is_named(secret) || auth_failed());
            let in_env_files = self.broker.stand_ins().filter(|(it, _)| is_named(it));
            for (secret, _) in granted.chain(in_env_files) {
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

    /// The endpoint that a connection went to, unless the proxy inspected it or its server may be the session's own.
    fn uninspected(&self, target: &str) -> Option<Endpoint> {
        let (host, port) = target.rsplit_once(':')?;
        let endpoint = Endpoint::parse(host, port.parse().ok()?)?;
        let is_granted = covered(&self.sandbox.grant().net, &endpoint);
        (!self.inspects(&endpoint) && (is_granted || !endpoint.host.is_loopback()))
            .then_some(endpoint)
    }
}
