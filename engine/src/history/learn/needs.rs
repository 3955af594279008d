//! The least sandbox in which a call could have done what it did.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_policy::grant::{PathPattern, Ruling};
use toolgate_policy::{Access, Grant, Host, HostPattern, Places, quote_string};
use toolgate_sandboxes::{Op, Refusal, Use};

use crate::audit::Kind;
use crate::history::calls::Call;
use crate::history::past::moved;

/// Why a call gets no rule.
pub type Obstacle = &'static str;

/// What a sandbox must give. Paths and hosts are patterns, as a policy writes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub net: BTreeSet<String>,
    pub write: BTreeSet<String>,
    pub read: BTreeSet<String>,
    /// The `secret`, `ssh` and `sign` grants, and each `net` with an `only`, as whole lines.
    pub lines: BTreeSet<String>,
    /// Whether the sandbox must be based on `workspace`, and not on `readonly`.
    pub workspace: bool,
}

impl Needs {
    /// What `call` was granted and used. `readonly` is the built-in sandbox, which says what is protected.
    pub fn of(call: &Call, readonly: &Grant) -> Result<Self, Obstacle> {
        if call.is_escape() {
            return Err("it left the sandbox");
        }
        let sandbox = call.ruling().sandbox.as_deref();
        let mut needs = Self {
            workspace: sandbox != Some("readonly"),
            ..Self::default()
        };
        let granted = call
            .decisions()
            .filter(|it| it.allowed && it.kind == Kind::Grant);
        for wanted in granted.filter_map(|decided| decided.wanted.as_ref()) {
            for (paths, access, needed) in [
                (&wanted.read, Access::Read, &mut needs.read),
                (&wanted.write, Access::Write, &mut needs.write),
            ] {
                for path in paths {
                    needed.insert(granted_path(path, access, call, readonly)?);
                }
            }
            needs.lines.extend(wanted.sign.then(|| "sign".to_owned()));
            for host in &wanted.net {
                if !HostPattern::parse(host).is_ok_and(|pattern| !pattern.is_any()) {
                    return Err("it was granted every host");
                }
                needs.net.insert(host.clone());
            }
        }
        if !matches!(sandbox, Some("readonly" | "workspace")) {
            needs.add_hosts_reached(call);
        }
        if let Some(ended) = &call.outcome {
            ended.used.iter().for_each(|used| needs.add_use(used));
            for Refusal { op, target, .. } in &ended.refused {
                // A request that an `only` refused was on a connection that the log shows as allowed.
                // That must not be learned as a grant of the whole host.
                let is_sent_to =
                    |it: &Use| matches!(it, Use::Secret { target: to, .. } if to == target);
                if *op == Op::Connect && !ended.used.iter().any(is_sent_to) {
                    needs.forget(target);
                }
            }
        }
        Ok(needs)
    }

    /// Adds the hosts that a declared sandbox let the call reach unasked. Not for the built-in
    /// sandboxes: those reach only the session's own servers, which need no grant.
    fn add_hosts_reached(&mut self, call: &Call) {
        let connections = call.outcome.iter().flat_map(|ended| &ended.connections);
        let reached = connections.filter(|it| it.allowed).filter_map(|made| {
            let (host, port) = made.target.rsplit_once(':')?;
            Some((Host::parse(host)?, port.parse().ok()?))
        });
        for (host, port) in reached {
            let mut known = self.net.iter().flat_map(|text| HostPattern::parse(text));
            if !known.any(|pattern| pattern.covers(&host, port)) {
                self.net.insert(format!("{host}:{port}"));
            }
        }
    }

    /// Takes out the `net` grants for an endpoint, by name or by address.
    fn forget(&mut self, target: &str) {
        let Ok(target) = HostPattern::parse(target) else {
            return;
        };
        let is_target = |net: HostPattern| net.literal().is_some() && net.overlaps(&target);
        self.net
            .retain(|text| !HostPattern::parse(text).is_ok_and(is_target));
    }

    /// Adds the grant for one use of a credential or an `only` pattern. A host reached under `only`
    /// or `ssh` loses its plain `net` grant, which would be wider.
    fn add_use(&mut self, used: &Use) {
        let quoted = quote_string;
        if let Use::Only { target, .. } | Use::Ssh { target } = used {
            self.forget(target);
        }
        self.lines.insert(match used {
            Use::Secret { name, from, target } => {
                let (name, target) = (quoted(name), quoted(target));
                match from {
                    Some(source) => format!("secret {name} from {} for {target}", quoted(source)),
                    None => format!("secret {name} for {target}"),
                }
            }
            Use::Only { request, target } => {
                format!("net {} only {}", quoted(target), quoted(request))
            }
            Use::Ssh { target } => format!("ssh {}", quoted(target)),
            Use::Sign => "sign".to_owned(),
        });
    }

    /// Replaces write access to the workspace with write access to `files` alone.
    pub fn write_only(&mut self, files: &[PathBuf], readonly: &Grant) -> Result<(), Obstacle> {
        self.workspace = false;
        for file in files {
            self.write
                .insert(permanent_grant(file, Access::Write, readonly)?);
        }
        Ok(())
    }

    pub fn add(&mut self, other: &Self) {
        self.workspace |= other.workspace;
        self.read.extend(other.read.iter().cloned());
        self.write.extend(other.write.iter().cloned());
        self.lines.extend(other.lines.iter().cloned());
        self.net.extend(other.net.iter().cloned());
    }

    /// Whether a built-in sandbox gives all of it.
    pub fn is_built_in(&self) -> bool {
        self.read.is_empty()
            && self.write.is_empty()
            && self.net.is_empty()
            && self.lines.is_empty()
    }
}

/// The pattern for a path that was granted to one call, if it is safe to grant permanently.
fn granted_path(
    text: &str,
    access: Access,
    call: &Call,
    readonly: &Grant,
) -> Result<String, Obstacle> {
    let places = &readonly.places;
    let recorded = &call.origin.workspace;
    let spelled = match text.strip_prefix('~') {
        Some(rest) => places.home.join(rest.trim_start_matches('/')),
        None => moved(&call.first.cwd.join(text), recorded, &places.workspace),
    };
    let pattern = PathPattern::parse(&spelled.to_string_lossy(), places)
        .ok()
        .filter(PathPattern::is_whole_tree)
        .ok_or("it was granted a pattern of paths")?;
    permanent_grant(pattern.root(), access, readonly)
}

/// The pattern for `path`, unless it is too wide or too sensitive to grant permanently.
fn permanent_grant(path: &Path, access: Access, readonly: &Grant) -> Result<String, Obstacle> {
    let places = &readonly.places;
    if places.home.starts_with(path)
        || path != places.workspace && places.workspace.starts_with(path)
    {
        return Err("it was granted the home, or a folder above the workspace");
    }
    match readonly.path(path, access) {
        Ruling::Granted | Ruling::Unmentioned => Ok(path_pattern(path, places)),
        _ => Err("it was granted a protected path"),
    }
}

/// The pattern that names `path` and nothing else.
pub fn path_pattern(path: &Path, places: &Places) -> String {
    let anchors = [
        ("./", places.workspace.as_path()),
        ("~/", &places.home),
        ("/", Path::new("/")),
    ];
    let anchored = anchors
        .iter()
        .find_map(|(mark, root)| Some((*mark, path.strip_prefix(root).ok()?)));
    let (mark, rest) = anchored.unwrap_or(("./", path));
    mark.to_owned() + &PathPattern::escape(&rest.to_string_lossy())
}
