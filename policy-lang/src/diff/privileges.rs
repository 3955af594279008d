//! What one sandbox gives that another does not, and which resource rules a policy lacks.

use std::fmt::Display;

use super::Edge;
use super::claim::{covers, written};
use crate::grant::{Access, Base, Denial, Grant, Limits, PathPattern, Ruling, name_matches};
use crate::host::HostPattern;
use crate::policy::Policy;

/// What `ours` can do and `theirs` cannot, each as a verb and its object.
pub(super) fn gains(ours: &Grant, theirs: &Grant) -> Vec<String> {
    let mut found = Vec::new();
    if ours.base > theirs.base {
        found.push("write the workspace".to_owned());
    }
    for (verb, access, patterns) in [
        ("read", Access::Read, &ours.read),
        ("write", Access::Write, &ours.write),
    ] {
        for pattern in patterns {
            let lifts = pattern
                .literal()
                .filter(|path| ours.lifted().any(|it| it == (path, access)));
            let given = theirs
                .write
                .iter()
                .chain(theirs.read.iter().filter(|_| access == Access::Read));
            let has_workspace = access == Access::Read || theirs.base == Base::Workspace;
            let is_given = (has_workspace && pattern.root().starts_with(&theirs.places.workspace))
                || given.into_iter().any(|it| it.includes(pattern));
            if lifts.is_some_and(|path| matches!(theirs.path(path, access), Ruling::Protected(_))) {
                found.push(format!("{verb} \"{pattern}\", which is protected"));
            } else if !is_given {
                found.push(format!("{verb} \"{pattern}\""));
            }
        }
    }
    let includes = PathPattern::includes;
    found.extend(beyond(
        "leave out of the journal",
        &ours.state,
        &theirs.state,
        includes,
    ));
    let mut written = theirs.held.clone();
    written.retain(|held| {
        ours.write
            .iter()
            .any(|it| it.includes(held) || held.includes(it))
    });
    found.extend(beyond("change unasked", &written, &ours.held, includes));
    found.extend(ours.net.iter().filter_map(|host| reach(host, ours, theirs)));
    found.extend(beyond(
        "log in by SSH to",
        &ours.ssh,
        &theirs.ssh,
        HostPattern::includes,
    ));
    // A protected socket needs its very name, so no wildcard stands in for one.
    let same_socket = |a: &PathPattern, b: &PathPattern| {
        a.includes(b) && (b.literal().is_none() || a.literal() == b.literal())
    };
    found.extend(beyond(
        "connect to the socket",
        &ours.sockets,
        &theirs.sockets,
        same_socket,
    ));
    found.extend(beyond(
        "see the variable",
        &ours.env,
        &theirs.env,
        |a, b| name_matches(a, b),
    ));
    for secret in &ours.secrets {
        let same = theirs
            .secrets
            .iter()
            .filter(|it| (&it.name, &it.source) == (&secret.name, &secret.source));
        let hosts: Vec<_> = same.flat_map(|it| &it.hosts).collect();
        if !secret
            .hosts
            .iter()
            .all(|host| hosts.iter().any(|it| it.includes(host)))
        {
            found.push(format!("use the {secret}"));
        }
    }
    if ours.sign && !theirs.sign {
        found.push("sign commits and tags".to_owned());
    }
    let bounds = |it: Limits| {
        [
            it.time.map(|time| time.as_millis()),
            it.memory.map(u128::from),
            it.disk.map(u128::from),
            it.processes.map(u128::from),
            it.output.map(u128::from),
        ]
    };
    let pairs = bounds(ours.limits).into_iter().zip(bounds(theirs.limits));
    for (name, (own, other)) in ["time", "memory", "disk", "processes", "output"]
        .into_iter()
        .zip(pairs)
    {
        if other.is_some_and(|other| own.is_none_or(|own| own > other)) {
            found.push(format!("go past a lower limit on {name}"));
        }
    }
    found
}

/// What `ours` can send to `host` and `theirs` cannot.
fn reach(host: &HostPattern, ours: &Grant, theirs: &Grant) -> Option<String> {
    let requests = |grant: &Grant, host: &HostPattern| -> Vec<_> {
        let limits = grant.only.iter().filter(|it| it.host.overlaps(host));
        limits.flat_map(|it| it.requests.clone()).collect()
    };
    let is_limited = |host| ours.only.iter().any(|it| it.host.includes(host));
    let mut sent = requests(ours, host);
    if theirs.net.iter().any(|it| it.includes(host)) {
        let mut limits = theirs.only.iter().filter(|it| it.host.overlaps(host));
        if let Some(lifted) = limits
            .clone()
            .find(|it| !is_limited(&it.host) && !is_limited(host))
        {
            return Some(format!("send any request to \"{}\"", lifted.host));
        }
        sent.retain(|request| {
            let has =
                |limit: &crate::grant::Only| limit.requests.iter().any(|it| it.includes(request));
            !limits.clone().all(has) && !limits.clone().any(|it| it.host.includes(host) && has(it))
        });
        limits.next().filter(|_| !sent.is_empty())?;
    } else if !is_limited(host) {
        return Some(format!("reach \"{host}\""));
    }
    let sent: Vec<_> = sent.iter().map(|it| format!("\"{it}\"")).collect();
    Some(format!("send {} to \"{host}\"", sent.join(", ")))
}

fn beyond<P: Display>(
    verb: &str,
    ours: &[P],
    theirs: &[P],
    includes: impl Fn(&P, &P) -> bool,
) -> Vec<String> {
    let more = ours
        .iter()
        .filter(|own| !theirs.iter().any(|it| includes(it, own)));
    more.map(|pattern| format!("{verb} \"{pattern}\""))
        .collect()
}

/// The resource rules that only `theirs` has, and the `grant` statements that only `ours` has.
pub(super) fn resources(ours: &Policy, theirs: &Policy) -> Vec<Edge> {
    let (own, other) = (&ours.compiled.denials, &theirs.compiled.denials);
    // What cannot be read cannot be written.
    let unwritable = [own.read.clone(), own.write.clone()].concat();
    let lost = [
        missing("reading", &own.read, &other.read, PathPattern::includes),
        missing("writing", &unwritable, &other.write, PathPattern::includes),
        missing("reaching", &own.net, &other.net, HostPattern::includes),
        missing(
            "the socket",
            &own.sockets,
            &other.sockets,
            PathPattern::includes,
        ),
        missing("the variable", &own.env, &other.env, |a, b| {
            name_matches(a, b)
        }),
    ];
    let mut edges: Vec<_> = lost.into_iter().flatten().collect();
    let (own, other) = (&ours.compiled.rules, &theirs.compiled.rules);
    if own.no_grants.is_none() && other.no_grants.is_some() {
        edges.push(Edge::Lacks(
            "denies asking for more than a sandbox gives".to_owned(),
        ));
    }
    let standing = |policy: &Policy| {
        let given = &policy.compiled.rules.standing;
        Grant {
            read: given.read.clone(),
            write: given.write.clone(),
            net: given.net.clone(),
            ..Grant::clone(policy.sandbox_at(crate::rules::WORKSPACE))
        }
    };
    let granted = gains(&standing(ours), &standing(theirs)).into_iter();
    edges.extend(granted.map(|it| Edge::Has(format!("lets any call {it}"))));
    edges
}

fn missing<P: Display>(
    what: &str,
    ours: &[Denial<P>],
    theirs: &[Denial<P>],
    includes: impl Fn(&P, &P) -> bool,
) -> Vec<Edge> {
    let mut edges = Vec::new();
    for Denial {
        patterns, except, ..
    } in theirs
    {
        for pattern in patterns {
            let holds = |own: &Denial<P>| {
                let mut outer = own.patterns.iter();
                outer.any(|it| covers((Some(it), &own.except), (Some(pattern), except), &includes))
            };
            if ours.iter().any(holds) {
                continue;
            }
            let is_new = |hole: &&P| !except.iter().any(|it| includes(it, hole));
            // If only the exceptions differ, they are what is no longer denied.
            let lost: Vec<_> = match ours
                .iter()
                .find(|own| own.patterns.iter().any(|it| includes(it, pattern)))
            {
                Some(own) => own
                    .except
                    .iter()
                    .filter(is_new)
                    .map(|hole| written(Some(hole), &[]))
                    .collect(),
                None => vec![written(Some(pattern), except)],
            };
            edges.extend(
                lost.iter()
                    .map(|it| Edge::Lacks(format!("denies {what}{it}"))),
            );
        }
    }
    edges
}
