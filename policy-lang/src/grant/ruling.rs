//! What a grant says about a path.

use std::path::Path;

use super::paths::{beneath, bytes, within};
use super::{Access, Base, Denial, Grant, OwnFiles, PathPattern, protected};
use crate::Rule;

/// The folder that makes a directory a workspace, and holds its policy.
const WORKSPACE_FOLDER: &[u8] = b".toolgate";

/// What a grant says about a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// A `deny` rule covers it.
    Denied(Rule),
    /// It is protected, for the reason given. A grant that names it literally would lift this.
    Protected(&'static str),
    /// It is one of toolgate's own files.
    Own,
    /// It is in the workspace, or a pattern grants it.
    Granted,
    /// The policy is silent. The host decides: system directories, toolchains and `/tmp` are the sandbox's to know.
    Unmentioned,
}

impl Grant {
    /// Judges an absolute path whose symlinks are resolved.
    pub fn path(&self, path: &Path, access: Access) -> Ruling {
        self.rule(path, false, access)
    }

    /// [`Self::path`] for what is known to be a directory. Some protected names are harmless as
    /// directories: an empty `.git/hooks`, or a virtual environment called `.env`.
    pub fn directory(&self, path: &Path, access: Access) -> Ruling {
        self.rule(path, true, access)
    }

    /// Whether a denied or protected path goes through `path`, so that a symlink put there would move it.
    pub fn shelters(&self, path: &Path) -> bool {
        let denials = self.denials.read.iter().chain(&self.denials.write);
        let own = &self.denials.own;
        denials
            .flat_map(|denial| &denial.patterns)
            .any(|pattern| pattern.passes_through(path))
            || [&own.frozen, &own.secret, &own.logs]
                .into_iter()
                .flatten()
                .any(|own| within(own, path))
            || protected::passes_through(path, &self.places)
    }

    /// Whether a grant without wildcards names `protected`, or something in it, and covers `path`.
    pub fn names(&self, protected: &Path, path: &Path, access: Access) -> bool {
        self.lifts(bytes(protected).len(), path, access)
    }

    /// The protected paths that it names, and for what.
    pub fn lifted(&self) -> impl Iterator<Item = (&Path, Access)> {
        let read = self.read.iter().map(|pattern| (pattern, Access::Read));
        let write = self.write.iter().map(|pattern| (pattern, Access::Write));
        read.chain(write)
            .filter_map(|(pattern, access)| Some((pattern.literal()?, access)))
            .filter(|&(path, access)| {
                protected::find(path, false, access, &self.places, |_| false).is_some()
            })
    }

    fn rule(&self, path: &Path, is_dir: bool, access: Access) -> Ruling {
        if let Some(denial) = self.denial(path, is_dir, access) {
            return Ruling::Denied(denial.rule.clone());
        }
        if self.denials.own.cover(path, access) || self.is_workspace_folder(path, access) {
            return Ruling::Own;
        }
        let lifted = |len| self.lifts(len, path, access);
        if let Some(why) = protected::find(path, is_dir, access, &self.places, lifted) {
            return Ruling::Protected(why);
        }
        let built_in = access == Access::Read || self.base == Base::Workspace;
        if (built_in && within(path, &self.places.workspace))
            || self.patterns(access).any(|pattern| pattern.matches(path))
        {
            return Ruling::Granted;
        }
        Ruling::Unmentioned
    }

    fn denial(&self, path: &Path, is_dir: bool, access: Access) -> Option<&Denial<PathPattern>> {
        let write = self
            .denials
            .write
            .iter()
            .filter(|_| access == Access::Write);
        // A directory can be listed for the sake of the exceptions in it.
        let listing = is_dir && access == Access::Read;
        let spares =
            |except: &PathPattern| except.matches(path) || (listing && except.passes_through(path));
        self.denials.read.iter().chain(write).find(|denial| {
            denial.patterns.iter().any(|pattern| pattern.reaches(path))
                && !denial.except.iter().any(spares)
        })
    }

    /// One made deeper in the workspace would take over the sessions that start there.
    fn is_workspace_folder(&self, path: &Path, access: Access) -> bool {
        access == Access::Write
            && beneath(path, &self.places.workspace).is_some_and(|rest| {
                rest.split(|byte| *byte == b'/')
                    .any(|name| name.eq_ignore_ascii_case(WORKSPACE_FOLDER))
            })
    }

    fn lifts(&self, protected_len: usize, path: &Path, access: Access) -> bool {
        self.patterns(access)
            .filter_map(PathPattern::literal)
            .any(|named| bytes(named).len() >= protected_len && within(path, named))
    }

    fn patterns(&self, access: Access) -> impl Iterator<Item = &PathPattern> {
        let read = self.read.iter().filter(move |_| access == Access::Read);
        self.write.iter().chain(read)
    }
}

impl OwnFiles {
    fn cover(&self, path: &Path, access: Access) -> bool {
        let is_log = |log: &Path| {
            matches!(
                bytes(path).strip_prefix(bytes(log)),
                Some([] | [b'.' | b'/', ..])
            )
        };
        self.secret.iter().any(|secret| within(path, secret))
            || self.logs.iter().any(|log| is_log(log))
            || (access == Access::Write && self.frozen.iter().any(|frozen| within(path, frozen)))
    }
}
