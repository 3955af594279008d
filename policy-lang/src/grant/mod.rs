//! The terms on which a call runs: what its sandbox grants, and the denials that override any grant.

mod case;
mod glob;
mod paths;
mod pattern;
pub mod protected;
mod requests;
mod ruling;
mod secret;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::case::Case;
pub use self::glob::name_matches;
pub use self::paths::{SHARED_DIRS, Trace, beneath, resolve, trace, within};
pub use self::pattern::PathPattern;
pub use self::requests::{Only, RequestPattern};
pub use self::ruling::Ruling;
pub use self::secret::{Secret, SecretSource};
pub use crate::error::PatternError;
use crate::{ExecRules, Host, HostPattern, Rule};

/// The two directories that path patterns are anchored to. Both have their symlinks resolved.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Places {
    /// What `./` stands for.
    pub workspace: PathBuf,
    /// What `~/` stands for.
    pub home: PathBuf,
}

/// What is done to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Access {
    /// Reading content, or listing a directory.
    Read,
    /// Making, changing, moving or removing.
    Write,
}

/// One `deny` of paths, hosts or variables.
#[derive(Clone, Debug)]
pub struct Denial<P> {
    /// What is denied.
    pub patterns: Vec<P>,
    /// The exceptions to `patterns`.
    pub except: Vec<P>,
    /// Where it was written.
    pub rule: Rule,
}

/// toolgate's own files and folders, with their symlinks resolved. Nothing lifts their protection.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    /// Never written: policies, configuration, hook programs, compiled code.
    pub frozen: Vec<PathBuf>,
    /// Neither read nor written: keys, sockets, transcripts.
    pub secret: Vec<PathBuf>,
    /// Audit logs. Each is secret, as is every sibling whose name starts with its own and a dot.
    pub logs: Vec<PathBuf>,
    /// Whether `.toolgate` folders may be written, as when a person accepts or undoes a change. No policy sets it.
    pub is_waived: bool,
}

/// The denials that apply in every sandbox of a policy.
#[derive(Clone, Debug, Default)]
pub struct Denials {
    /// Paths that are neither read nor changed.
    pub read: Vec<Denial<PathPattern>>,
    /// Paths that are not changed.
    pub write: Vec<Denial<PathPattern>>,
    /// Hosts that are not reached.
    pub net: Vec<Denial<HostPattern>>,
    /// Unix sockets that are not connected to.
    pub sockets: Vec<Denial<PathPattern>>,
    /// Variables that no command gets.
    pub env: Vec<Denial<String>>,
    /// Programs that are not started.
    pub exec: ExecRules,
    /// toolgate's own files.
    pub own: OwnFiles,
}

impl Denials {
    /// The `deny env` that covers a variable.
    pub fn of_variable(&self, name: &str) -> Option<&Rule> {
        let covers = |patterns: &[String]| patterns.iter().any(|it| name_matches(it, name));
        let mut denials = self.env.iter();
        let denial = denials.find(|it| covers(&it.patterns) && !covers(&it.except))?;
        Some(&denial.rule)
    }

    /// The `deny socket` that covers a real path.
    pub fn of_socket(&self, path: &std::path::Path) -> Option<&Rule> {
        let denial = self.sockets.iter().find(|denial| {
            denial.patterns.iter().any(|it| it.reaches(path))
                && !denial.except.iter().any(|it| it.matches(path))
        })?;
        Some(&denial.rule)
    }
}

/// The built-in sandbox that a grant adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    /// Reads the workspace and the system; writes only a private `$TMPDIR`.
    Readonly,
    /// Also writes the workspace.
    Workspace,
}

/// Bounds on one call. `None` leaves the sandbox's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Wall-clock time.
    pub time: Option<Duration>,
    /// Bytes of memory, over all its processes.
    pub memory: Option<u64>,
    /// Bytes that it adds to the files that it writes.
    pub disk: Option<u64>,
    /// Processes alive at once.
    pub processes: Option<u64>,
    /// Bytes of output.
    pub output: Option<u64>,
}

/// One sandbox of a policy, or the union of several.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Its name; a union's is its members', joined with `+`.
    pub name: String,
    /// The built-in sandbox that it extends.
    pub base: Base,
    /// More paths to read.
    pub read: Vec<PathPattern>,
    /// More paths to read and write.
    pub write: Vec<PathPattern>,
    /// The paths among `write` whose changes are held for approval, unless `state` covers them.
    pub held: Vec<PathPattern>,
    /// The paths among `write` that hold a program's own state, which the journal leaves out.
    pub state: Vec<PathPattern>,
    /// A folder among `state` that is removed when the program ends.
    pub temp_dir: Option<PathBuf>,
    /// Hosts to reach.
    pub net: Vec<HostPattern>,
    /// Limits on HTTP requests. A host that one covers gets only the listed requests, even if `net` also grants it.
    pub only: Vec<Only>,
    /// Credentials that the proxy puts in place of their dummies.
    pub secrets: Vec<Secret>,
    /// Hosts to log in to with the user's SSH keys.
    pub ssh: Vec<HostPattern>,
    /// Whether git may sign with the user's key.
    pub sign: bool,
    /// Unix sockets to connect to.
    pub sockets: Vec<PathPattern>,
    /// More variables to pass on, by name; `*` matches any run of characters.
    pub env: Vec<String>,
    /// Its resource limits.
    pub limits: Limits,
    /// The workspace and the home.
    pub places: Arc<Places>,
    /// The policy's denials, which override every grant.
    pub denials: Arc<Denials>,
}

impl Grant {
    /// The built-in sandbox `base`, with nothing added.
    pub fn builtin(base: Base, places: Arc<Places>, denials: Arc<Denials>) -> Self {
        Self {
            name: base.name().to_owned(),
            base,
            read: Vec::new(),
            write: Vec::new(),
            held: Vec::new(),
            state: Vec::new(),
            temp_dir: None,
            net: Vec::new(),
            only: Vec::new(),
            secrets: Vec::new(),
            ssh: Vec::new(),
            sign: false,
            sockets: Vec::new(),
            env: Vec::new(),
            limits: Limits::default(),
            places,
            denials,
        }
    }

    /// The union of two grants. The name leaves out a plain `readonly`, which adds nothing.
    pub fn union(&self, other: &Self) -> Self {
        let names = |grant: &Self| grant.name.split('+').map(String::from).collect::<Vec<_>>();
        let mut names = merged(&names(self), &names(other));
        if names.len() > 1 {
            names.retain(|name| name != Base::Readonly.name());
        }
        Self {
            name: names.join("+"),
            base: self.base.max(other.base),
            read: merged(&self.read, &other.read),
            write: merged(&self.write, &other.write),
            held: merged(&self.held, &other.held),
            state: merged(&self.state, &other.state),
            temp_dir: self.temp_dir.clone().or_else(|| other.temp_dir.clone()),
            net: merged(&self.net, &other.net),
            only: merged(&self.only, &other.only),
            secrets: merged(&self.secrets, &other.secrets),
            ssh: merged(&self.ssh, &other.ssh),
            sign: self.sign || other.sign,
            sockets: merged(&self.sockets, &other.sockets),
            env: merged(&self.env, &other.env),
            limits: self.limits.union(other.limits),
            places: Arc::clone(&self.places),
            denials: Arc::clone(&self.denials),
        }
    }

    /// Whether it grants anything that `other` lacks, other than ordinary paths.
    pub fn has_privilege_beyond(&self, other: &Self) -> bool {
        // If `other` names the path too, only a `deny` keeps it out, and that binds both grants.
        let lifts_more = |(path, access)| {
            other.path(path, access) != Ruling::Granted
                && !other.lifted().any(|named| named == (path, access))
        };
        exceeds(&self.env, &other.env)
            || exceeds(&self.state, &other.state)
            || exceeds(&self.net, &other.net)
            || exceeds(&self.only, &other.only)
            || exceeds(&self.secrets, &other.secrets)
            || exceeds(&self.ssh, &other.ssh)
            || exceeds(&self.sockets, &other.sockets)
            || (self.sign && !other.sign)
            || self.lifted().any(lifts_more)
    }

    /// Whether a call under it can change anything beyond its private `$TMPDIR`.
    pub fn can_change(&self) -> bool {
        self.base == Base::Workspace || !self.write.is_empty() || self.sign || self.reaches_out()
    }

    /// Whether a call under it can read variables or protected files that others cannot.
    pub(crate) fn holds_credentials(&self) -> bool {
        !self.env.is_empty() || self.lifted().next().is_some()
    }

    /// Whether it grants any host or socket.
    pub fn reaches_out(&self) -> bool {
        !(self.net.is_empty() && self.ssh.is_empty() && self.sockets.is_empty())
    }

    /// The requests that an endpoint is limited to. There are none if no `only` covers it.
    pub fn requests_to(&self, host: &Host, port: u16) -> impl Iterator<Item = &RequestPattern> {
        let covering = self
            .only
            .iter()
            .filter(move |only| only.host.covers(host, port));
        covering.flat_map(|only| &only.requests)
    }

    /// Whether one of its `env` patterns names this variable, and no rule denies it.
    pub fn passes_variable(&self, name: &str) -> bool {
        self.env.iter().any(|pattern| name_matches(pattern, name))
            && self.denials.of_variable(name).is_none()
    }

    /// What it allows, in a few short lines for an approval prompt.
    pub fn describe(&self) -> Vec<String> {
        let (writes, reaches) = match self.base {
            Base::Readonly => ("a private $TMPDIR", "nothing"),
            Base::Workspace => ("the workspace, temporary files", "its own servers"),
        };
        let reaches = (self.base == Base::Workspace || self.net.is_empty()).then_some(reaches);
        let lifted: Vec<_> = self.lifted().map(|(path, _)| path.display()).collect();
        let only = self.only.iter().map(|Only { host, requests }| {
            let requests: Vec<_> = requests.iter().map(ToString::to_string).collect();
            format!("requests to {host}: only {}", requests.join(", "))
        });
        let secrets = self
            .secrets
            .iter()
            .map(|secret| format!("uses, but cannot read: {secret}"));
        let reach = [
            line(
                "read",
                Some("the workspace, the system, toolchains"),
                &self.read,
            ),
            line("write", Some(writes), &self.write),
            line("network", reaches, &self.net),
        ];
        let rest = [
            line("logs in by SSH as you to", None, &self.ssh),
            self.sign
                .then(|| "signs as you: commits and tags".to_owned()),
            line("changes held", None, &self.held),
            line("changes not journalled", None, &self.state),
            line("sockets", None, &self.sockets),
            line("variables", None, &self.env),
            line("protection lifted", None, &lifted),
        ];
        let first = reach.into_iter().flatten().chain(only).chain(secrets);
        first.chain(rest.into_iter().flatten()).collect()
    }
}

impl Base {
    /// What policies call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Readonly => "readonly",
            Self::Workspace => "workspace",
        }
    }
}

impl Limits {
    /// The default on processes.
    pub const PROCESSES: u64 = 2048;
    /// The default on the time of a search or a plugin.
    pub const TOOL_TIME: Duration = Duration::from_secs(120);
    /// The default on a plugin's memory.
    pub const PLUGIN_MEMORY: u64 = 1 << 30;
    /// The default on a plugin's output.
    pub const PLUGIN_OUTPUT: u64 = 16 << 20;

    /// The larger of each limit. A stated limit wins over an unset one, or adding `| tail` to a line
    /// would lift its limits.
    fn union(self, other: Self) -> Self {
        Self {
            time: self.time.max(other.time),
            memory: self.memory.max(other.memory),
            disk: self.disk.max(other.disk),
            processes: self.processes.max(other.processes),
            output: self.output.max(other.output),
        }
    }
}

fn exceeds<T: PartialEq>(first: &[T], second: &[T]) -> bool {
    first.iter().any(|item| !second.contains(item))
}

fn merged<T: Clone + PartialEq>(first: &[T], second: &[T]) -> Vec<T> {
    let more = second.iter().filter(|item| !first.contains(item));
    first.iter().chain(more).cloned().collect()
}

fn line(label: &str, built_in: Option<&str>, more: &[impl ToString]) -> Option<String> {
    let more = more.iter().map(ToString::to_string);
    let items: Vec<_> = built_in.map(String::from).into_iter().chain(more).collect();
    (!items.is_empty()).then(|| format!("{label}: {}", items.join(", ")))
}
