//! What one sandbox gives that another does not, and which resource rules a policy lacks.

use super::claim::{Pattern, covers, written};
use crate::call::{Call, Target};
use crate::decision::Decision;
use crate::grant::{Access, Base, Denial, Grant, Limits, Only, Ruling, Secret};
use crate::host::HostPattern;
use crate::policy::Policy;

/// What `ours` can do and `theirs` cannot, each as a verb and its object.
pub(super) fn gains(ours: &Grant, theirs: &Grant) -> Vec<String> {
    let mut found = Vec::new();
    if ours.base > theirs.base {
        found.push("write the workspace".to_owned());
    }
    for (access, patterns) in [(Access::Read, &ours.read), (Access::Write, &ours.write)] {
        let (verb, reads) = (access.verb(), access == Access::Read);
        let has_workspace = reads || theirs.base == Base::Workspace;
        let lifts = |path| {
            ours.lifted().any(|it| it == (path, access))
                && matches!(theirs.path(path, access), Ruling::Protected(_))
        };
        for pattern in patterns {
            let is_given = (has_workspace && pattern.root().starts_with(&theirs.places.workspace))
                || pattern.is_in(&theirs.write)
                || (reads && pattern.is_in(&theirs.read));
            if pattern.literal().is_some_and(lifts) {
                found.push(format!("{verb} \"{pattern}\", which is protected"));
            } else if !is_given {
                found.push(format!("{verb} \"{pattern}\""));
            }
        }
    }
    let unjournalled = beyond("leave out of the journal", &ours.state, &theirs.state);
    found.extend(unjournalled);
    let mut written = theirs.held.clone();
    written.retain(|held| held.is_in(&ours.write) || ours.write.iter().any(|it| held.includes(it)));
    found.extend(beyond("change unasked", &written, &ours.held));
    found.extend(ours.net.iter().filter_map(|host| reach(host, ours, theirs)));
    found.extend(beyond("log in by SSH to", &ours.ssh, &theirs.ssh));
    for socket in &ours.sockets {
        // A protected socket needs its very name, so no wildcard stands in for one.
        let mut covering = theirs.sockets.iter().filter(|it| it.includes(socket));
        if !covering.any(|it| socket.literal().is_none() || it.literal() == socket.literal()) {
            found.push(format!("connect to the socket \"{socket}\""));
        }
    }
    found.extend(beyond("see the variable", &ours.env, &theirs.env));
    // A secret's variable holds a dummy, even if `env` names it too.
    for Secret { name, .. } in &theirs.secrets {
        if ours.passes_variable(name) && ours.secrets.iter().all(|it| it.name != *name) {
            found.push(format!("see the variable \"{name}\""));
        }
    }
    for secret in &ours.secrets {
        let is_same = |it: &&Secret| it.name == secret.name && it.source == secret.source;
        let same = theirs.secrets.iter().filter(is_same);
        let hosts: Vec<_> = same.flat_map(|it| it.hosts.clone()).collect();
        if !secret.hosts.iter().all(|host| host.is_in(&hosts)) {
            found.push(format!("use the {secret}"));
        }
    }
    if ours.sign && !theirs.sign {
        found.push("sign commits and tags".to_owned());
    }
    let bounds = |it: Limits| {
        let processes = it.processes.or(Some(Limits::PROCESSES));
        stated(Limits { processes, ..it })
    };
    for ((name, own), (_, other)) in std::iter::zip(bounds(ours.limits), bounds(theirs.limits)) {
        // The default on memory depends on the machine, so the lowest one stands for it.
        let lowest = own.and((name == "memory").then_some(Limits::PLUGIN_MEMORY.into()));
        if other
            .or(lowest)
            .is_some_and(|other| own.is_none_or(|own| own > other))
        {
            found.push(format!("go past a lower limit on {name}"));
        }
    }
    found
}

/// Each limit's name, and its amount unless it is left to the default.
pub(super) fn stated(limits: Limits) -> [(&'static str, Option<u128>); 5] {
    [
        ("time", limits.time.map(|time| time.as_millis())),
        ("memory", limits.memory.map(u128::from)),
        ("disk", limits.disk.map(u128::from)),
        ("processes", limits.processes.map(u128::from)),
        ("output", limits.output.map(u128::from)),
    ]
}

/// What `ours` can send to `host` and `theirs` cannot.
fn reach(host: &HostPattern, ours: &Grant, theirs: &Grant) -> Option<String> {
    let overlaps = |limit: &&Only| limit.host.overlaps(host);
    let is_limited = |host| ours.only.iter().any(|it| it.host.includes(host));
    let own = ours.only.iter().filter(overlaps);
    let mut sent: Vec<_> = own.flat_map(|it| &it.requests).collect();
    if host.is_in(&theirs.net) {
        let mut limits = theirs.only.iter().filter(overlaps);
        if !is_limited(host)
            && let Some(lifted) = limits.clone().find(|it| !is_limited(&it.host))
        {
            return Some(format!("send any request to \"{}\"", lifted.host));
        }
        sent.retain(|request| {
            let has = |limit: &Only| limit.requests.iter().any(|it| it.includes(request));
            !limits.clone().all(has) && !limits.clone().any(|it| it.host.includes(host) && has(it))
        });
        limits.next().filter(|_| !sent.is_empty())?;
    } else if !is_limited(host) {
        return Some(format!("reach \"{host}\""));
    }
    let sent: Vec<_> = sent.iter().map(|it| format!("\"{it}\"")).collect();
    Some(format!("send {} to \"{host}\"", sent.join(", ")))
}

fn beyond<P: Pattern>(verb: &str, ours: &[P], theirs: &[P]) -> Vec<String> {
    let more = ours.iter().filter(|own| !own.is_in(theirs));
    more.map(|it| format!("{verb} \"{it}\"")).collect()
}

/// `workspace`, with what the policy's `grant` statements give.
pub(super) fn standing(policy: &Policy) -> Grant {
    let given = &policy.compiled.rules.standing;
    Grant {
        read: given.read.clone(),
        write: given.write.clone(),
        net: given.net.clone(),
        ..Grant::clone(policy.sandbox_at(crate::rules::WORKSPACE))
    }
}

/// The variables that a line may set under `ours`, and not under `theirs`, where a sandbox passes them on.
pub(super) fn freed_variables<'a>(ours: &Policy, theirs: &'a Policy) -> Vec<&'a String> {
    let is_restricted = |pattern: &&String| {
        let text = &format!("{}=1", pattern.replace('*', "any_name"));
        let cwd = &theirs.places().workspace;
        let target = Target::Line { text, cwd };
        let decision = |tool| theirs.decide(&Call { tool, target }).decision;
        ["Bash", "Monitor"].map(decision) != [Decision::Allow; 2]
    };
    let passed = theirs.programs().passed.iter();
    let lost = passed.filter(|pattern| !ours.programs().is_sensitive_name(pattern));
    lost.filter(is_restricted).collect()
}

/// What the resource rules of `theirs` deny, and those of `ours` do not.
pub(super) fn lost_denials(ours: &Policy, theirs: &Policy) -> Vec<String> {
    let (own, other) = (&ours.compiled.denials, &theirs.compiled.denials);
    // What cannot be read cannot be written.
    let unwritable = [own.read.clone(), own.write.clone()].concat();
    let mut lost = missing("reading", &own.read, &other.read);
    lost.extend(missing("writing", &unwritable, &other.write));
    lost.extend(missing("reaching", &own.net, &other.net));
    lost.extend(missing("the socket", &own.sockets, &other.sockets));
    lost.extend(missing("the variable", &own.env, &other.env));
    if ours.compiled.rules.no_grants.is_none() && theirs.compiled.rules.no_grants.is_some() {
        lost.push("asking for more than a sandbox gives".to_owned());
    }
    lost
}

fn missing<P: Pattern>(what: &str, ours: &[Denial<P>], theirs: &[Denial<P>]) -> Vec<String> {
    let mut lost = Vec::new();
    for denial in theirs {
        for pattern in &denial.patterns {
            let holds = |own: &Denial<P>| {
                let mut outer = own.patterns.iter();
                outer.any(|it| covers((Some(it), &own.except), (Some(pattern), &denial.except)))
            };
            if ours.iter().any(holds) {
                continue;
            }
            // If only the exceptions differ, they are what is no longer denied.
            match ours.iter().find(|own| pattern.is_in(&own.patterns)) {
                Some(own) => lost.extend(beyond(what, &own.except, &denial.except)),
                None => lost.push(format!("{what}{}", written(Some(pattern), &denial.except))),
            }
        }
    }
    lost
}
