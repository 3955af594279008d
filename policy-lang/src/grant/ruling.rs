//! What a grant says about a path.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::case::{Case, in_ascii_letters};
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
    /// The policy is silent. The sandbox decides, since it knows the system directories, toolchains and `/tmp`.
    Unmentioned,
}

impl Grant {
    /// Judges an absolute path whose symlinks are resolved.
    pub fn path(&self, path: &Path, access: Access) -> Ruling {
        self.rule(path, false, access, self.case_of(path, false, access))
    }

    /// [`Self::path`] for what is known to be a directory. Some protected names are harmless as
    /// directories: an empty `.git/hooks`, or a virtual environment called `.env`.
    pub fn directory(&self, path: &Path, access: Access) -> Ruling {
        self.rule(path, true, access, self.case_of(path, true, access))
    }

    /// Adjusts `ruling` for a call that runs in this sandbox, where a protected file is not refused
    /// if a stand-in can be read, or if a change can be held for approval.
    pub(crate) fn inside(&self, ruling: Ruling, path: &Path, access: Access) -> Ruling {
        let is_reachable = self.gives(path, access) || within(path, &self.places.workspace);
        // Under `/tmp`, access depends on who made the folder, which only the sandbox knows.
        let is_temporary = within(path, Path::new("/tmp")) && !within(path, &self.places.home);
        let has_substitute = match (&ruling, access) {
            (Ruling::Protected(why), _) if *why == protected::ENV_FILE => {
                is_reachable || is_temporary
            }
            (Ruling::Protected(_), Access::Write) => is_reachable || is_temporary,
            (Ruling::Own, Access::Write) => {
                within(path, &self.places.workspace) && self.path(path, Access::Read) != Ruling::Own
            }
            _ => false,
        };
        match has_substitute {
            false => ruling,
            true if self.gives(path, access) => Ruling::Granted,
            true => Ruling::Unmentioned,
        }
    }

    /// How the names in `path` must be compared. The file system is asked only if that matters.
    pub fn case_of(&self, path: &Path, is_dir: bool, access: Access) -> Case {
        let says = |case| {
            let leads_to_protected = access == Access::Write && self.leads_to_protected(path, case);
            (self.rule(path, is_dir, access, case), leads_to_protected)
        };
        // Whatever matches exactly also matches with case ignored, and most paths match nothing.
        let loosely = says(Case::Ignored);
        if matches!(loosely, (Ruling::Granted | Ruling::Unmentioned, false))
            || says(Case::Exact) == loosely
        {
            Case::Exact
        } else {
            Case::of(path)
        }
    }

    /// Whether a denied or protected path goes through `path`, so that a symlink put there would move it.
    pub fn leads_to_protected(&self, path: &Path, case: Case) -> bool {
        let denials = self.denials.read.iter().chain(&self.denials.write);
        let own = &self.denials.own;
        denials
            .flat_map(|denial| &denial.patterns)
            .any(|pattern| pattern.passes_through(path, case))
            || [&own.frozen, &own.secret, &own.logs]
                .into_iter()
                .flatten()
                .any(|own| case.beneath(own, path).is_some())
            || self.holds(path, case)
            || self.held.iter().any(|it| it.passes_through(path, case))
            || protected::passes_through(&for_protections(path, case), &self.places)
    }

    /// Whether a grant without wildcards names `protected`, or something in it, and covers `path`.
    pub fn names(&self, protected: &Path, path: &Path, access: Access) -> bool {
        self.lifts(bytes(protected).len(), path, access)
    }

    /// The protected paths that it grants by name, which lifts their protection, each with its access.
    pub fn lifted(&self) -> impl Iterator<Item = (&Path, Access)> {
        let read = self.read.iter().map(|pattern| (pattern, Access::Read));
        let write = self.write.iter().map(|pattern| (pattern, Access::Write));
        read.chain(write)
            .filter_map(|(pattern, access)| Some((pattern.literal()?, access)))
            .filter(|&(path, access)| {
                protected::find(path, false, access, &self.places, |_| false).is_some()
                    || protected::has_env_ending(path, &self.places)
            })
    }

    /// [`Self::path`] or [`Self::directory`], with no look at the file system.
    pub fn rule(&self, path: &Path, is_dir: bool, access: Access, case: Case) -> Ruling {
        if let Some(denial) = self.denial(path, is_dir, access, case) {
            return Ruling::Denied(denial.rule.clone());
        }
        if self.denials.own.cover(path, access, case) || self.is_workspace_folder(path, access) {
            return Ruling::Own;
        }
        let lifted = |len| self.lifts(len, path, access);
        let respelled = for_protections(path, case);
        if let Some(why) = protected::find(&respelled, is_dir, access, &self.places, lifted) {
            return Ruling::Protected(why);
        }
        if access == Access::Write && !is_dir && self.holds(path, case) {
            Ruling::Protected(protected::HELD)
        } else if !self.gives(path, access) {
            Ruling::Unmentioned
        } else if !is_dir
            && protected::has_env_ending(&respelled, &self.places)
            && !self.is_state(path)
            && !lifted(bytes(path).len())
        {
            // It comes last, since the sandbox may waive it. Toolchains, with their `go.env`, never get here.
            Ruling::Protected(protected::ENV_FILE)
        } else {
            Ruling::Granted
        }
    }

    /// Whether `path` is in the workspace or a pattern grants it, before any denial or protection.
    pub fn gives(&self, path: &Path, access: Access) -> bool {
        let built_in = access == Access::Read || self.base == Base::Workspace;
        (built_in && within(path, &self.places.workspace))
            || self.patterns(access).any(|pattern| pattern.matches(path))
    }

    /// Whether a `hold` covers a real path, and no `state` does.
    pub fn holds(&self, path: &Path, case: Case) -> bool {
        let covers = |it: &PathPattern| it.reaches_as(path, case) && !self.is_checkout_in(it, path);
        self.held.iter().any(covers) && !self.is_state(path)
    }

    /// Whether a `state` covers a real path.
    pub fn is_state(&self, path: &Path) -> bool {
        let covers = |it: &PathPattern| it.matches(path) && !self.is_checkout_in(it, path);
        self.state.iter().any(covers)
    }

    /// Whether a real path is state that a later run of the program, perhaps with no sandbox, will trust.
    pub fn is_lasting_state(&self, path: &Path) -> bool {
        self.is_state(path) && !self.temp_dir.as_ref().is_some_and(|it| within(path, it))
    }

    /// Whether `path` is in the workspace, and `pattern` starts outside it. Agents keep checkouts in
    /// their state folders, and a `hold` or `state` of such a folder must not cover the workspace.
    fn is_checkout_in(&self, pattern: &PathPattern, path: &Path) -> bool {
        let workspace = &self.places.workspace;
        within(path, workspace) && !within(pattern.root(), workspace)
    }

    fn denial(
        &self,
        path: &Path,
        is_dir: bool,
        access: Access,
        case: Case,
    ) -> Option<&Denial<PathPattern>> {
        let write = self
            .denials
            .write
            .iter()
            .filter(|_| access == Access::Write);
        // A directory can be listed for the sake of the exceptions in it.
        let listing = is_dir && access == Access::Read;
        let spares = |except: &PathPattern| {
            except.matches(path) || (listing && except.passes_through(path, Case::Exact))
        };
        self.denials.read.iter().chain(write).find(|denial| {
            denial
                .patterns
                .iter()
                .any(|pattern| pattern.reaches_as(path, case))
                && !denial.except.iter().any(spares)
        })
    }

    /// Whether this writes a `.toolgate` folder, at any depth: a nested one would supply the policy of
    /// sessions that start below it.
    fn is_workspace_folder(&self, path: &Path, access: Access) -> bool {
        access == Access::Write
            && !self.denials.own.is_waived
            && beneath(path, &self.places.workspace).is_some_and(|rest| {
                rest.split(|byte| *byte == b'/')
                    .any(|name| name.eq_ignore_ascii_case(WORKSPACE_FOLDER))
            })
    }

    /// Whether a literal grant covers `path` and is no shorter than its protected prefix of
    /// `protected_len` bytes. A grant of a parent directory therefore lifts nothing.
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

/// The path to look up among protected names. That look-up ignores only ASCII case, so `.ſsh` is
/// respelled where the file system folds it to `.ssh`.
fn for_protections(path: &Path, case: Case) -> Cow<'_, Path> {
    match case {
        Case::Exact => Cow::Borrowed(path),
        Case::Ignored => in_ascii_letters(path),
    }
}

impl OwnFiles {
    fn cover(&self, path: &Path, access: Access, case: Case) -> bool {
        let holds = |own: &PathBuf| case.beneath(path, own).is_some();
        let is_rotated = |log: &PathBuf| match bytes(path).split_at_checked(bytes(log).len()) {
            Some((start, [b'.', ..])) if case == Case::Ignored => {
                start.eq_ignore_ascii_case(bytes(log))
            }
            Some((start, [b'.', ..])) => start == bytes(log),
            _ => false,
        };
        self.secret.iter().chain(&self.logs).any(holds)
            || self.logs.iter().any(is_rotated)
            || (access == Access::Write && self.frozen.iter().any(holds))
    }
}
