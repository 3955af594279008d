//! A request as plain data: what `plan` states, `decide` reads and `execute` carries out.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::{Mode, fstat};
use nix::sys::time::TimeSpec;
use toolgate_policy::grant::Case;

use crate::content::{Vetting, Writing};
use crate::disk::Footprint;
use crate::fault::Cause;
use crate::protection::Protection;
use crate::scratch::shared::{Linked, Owner};
use crate::sys::Kind;

/// Where on the machine a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The workspace, or one of its git directories.
    Project,
    /// The session's `$TMPDIR`.
    Temp,
    /// The session's folder for long output.
    Output,
    /// The workspace's package caches.
    Cache,
    /// toolgate's state, or another workspace's caches.
    Private,
    /// An entry of `/tmp` or `/dev/shm`, or something under one.
    Shared(Owner),
    /// A harmless device, such as `/dev/null`.
    Device,
    /// A pseudo-terminal.
    Terminal,
    /// `/proc`.
    Proc,
    Elsewhere,
}

impl Place {
    /// Whether it is `$TMPDIR`, or an entry of a shared directory that a command made or is making.
    pub fn is_own_temporary(self) -> bool {
        matches!(
            self,
            Self::Temp | Self::Shared(Owner::Workspace | Owner::Nobody)
        )
    }
}

/// Another name that leads to an object, through a symlink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias {
    pub path: PathBuf,
    /// Whether `deny` rules on this name apply to the object too. Protections always do.
    pub applies_deny_rules: bool,
}

/// The facts that come from `stat`, and not from the path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inode {
    pub kind: Kind,
    pub is_empty: bool,
    /// Whether every user may read it.
    pub is_public: bool,
    /// The protection of another hard link to the same inode.
    pub protected_link: Option<Protection>,
}

/// All that is known about one real path.
#[derive(Clone, Debug)]
pub struct Object {
    pub path: PathBuf,
    /// The kind of thing that is there, or that is to be put there.
    pub kind: Kind,
    pub place: Place,
    /// Whether it belongs to the system or a toolchain, which every sandbox reads.
    pub is_system: bool,
    /// Whether it is a semaphore or shared memory that this read-only call made. It is removed when
    /// the call ends.
    pub is_own_shared_memory: bool,
    /// Whether its file system ignores letter case.
    pub case: Case,
    pub aliases: Vec<Alias>,
    /// The protections that cover it and that its name does not show, as for a file that a hook
    /// runs.
    pub protections: Vec<Protection>,
    /// A file or directory that could not be read, and that might protect this path. Access then
    /// fails closed.
    pub unreadable: Option<PathBuf>,
    /// Whether a call that may not read it can be given a copy without its secrets.
    pub has_stand_in: bool,
    /// What is there now. `None` if nothing is, or if the path has not been examined.
    pub inode: Option<Inode>,

    /// How it may be written, if it is a vetted file. This and the facts below are gathered only
    /// for writes.
    pub vetting: Option<Vetting>,
    /// If this is a protected path in a second checkout, the same path in the workspace. An exact
    /// copy of that may be written here.
    pub counterpart: Option<PathBuf>,
    /// Whether it is an env file that holds only what commands wrote, a plain one, or one that is yet
    /// to be made; or a symlink from one `*.env` to another.
    pub is_own_env_file: bool,
    /// For a vetted file, whether its present content makes the host run nothing, so that it may be
    /// moved or removed.
    pub is_inert: bool,
    /// Whether what is there holds credentials that a command is not shown.
    pub has_credentials: bool,
    /// Whether it is an ancestor of a protected or granted path, which a symlink here would
    /// redirect.
    pub leads_to_protected: bool,
    /// Whether it is the workspace, `$TMPDIR` or another root of the sandbox, or an ancestor of
    /// one.
    pub holds_sandbox_root: bool,
}

impl Object {
    /// An object with nothing unusual about it.
    pub fn plain(path: &Path, kind: Kind, place: Place) -> Self {
        Self {
            path: path.to_owned(),
            kind,
            place,
            is_system: false,
            is_own_shared_memory: false,
            case: Case::Exact,
            aliases: Vec::new(),
            protections: Vec::new(),
            unreadable: None,
            has_stand_in: false,
            inode: None,
            vetting: None,
            counterpart: None,
            is_own_env_file: false,
            is_inert: false,
            has_credentials: false,
            leads_to_protected: false,
            holds_sandbox_root: false,
        }
    }

    /// Whether it is written in this way.
    pub fn is_written(&self, writing: Writing) -> bool {
        self.vetting.is_some_and(|it| it.writing == writing)
    }

    /// Whether new content for it can be stored at all, once its format accepts that content.
    pub fn is_vetted(&self) -> bool {
        self.vetting.is_some() && !self.is_written(Writing::Never)
    }
}

/// What an operation would do to one object.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Its content becomes known to the command.
    Read,
    /// It is opened for writing, and made if it is missing.
    Open,
    /// Something new is put there, in place of whatever is.
    Create,
    /// It is a vetted file and gets new content, with its format's verdict on that content.
    Store(Result<(), Cause>),
    /// A draft's placeholder is made there, resized or taken away.
    Placeholder,
    /// It is removed, or replaced by a copy.
    Remove,
    /// It is moved away.
    MoveAway,
    /// It gets a second name.
    Link,
    /// Its mode, owner, times or attributes change.
    SetMetadata,
    /// Its metadata is set in a way that changes nothing for its readers, such as to the mode that
    /// it has.
    SetHarmlessMetadata,
    /// It is cut short, or given new content whole.
    Rewrite,
    /// It moves with a directory above it.
    MoveWithParent(Box<ChildMove>),
    /// A new symlink in the workspace leads to it.
    Expose,
    /// Something that no sandbox does, or that none can vouch for.
    Forbidden(Cause),
}

/// Where an object ends up when a directory above it is moved.
#[derive(Clone, Debug)]
pub struct ChildMove {
    pub to: Object,
    /// Whether it is in a `.git` that moves along with its checkout.
    pub is_in_whole_repository: bool,
    /// Whether the moved directory, at its old or its new path, is an ancestor of a protected path.
    pub dir_leads_to_protected: bool,
    /// Whether reading it at its new path would still blank its credentials.
    pub keeps_filter: bool,
}

/// One object that an operation touches, and how.
#[derive(Clone, Debug)]
pub struct Step {
    pub object: Object,
    pub effect: Effect,
}

/// A name in a pinned directory.
#[derive(Debug)]
pub struct Entry {
    pub dir: OwnedFd,
    /// The last name, with the caller's trailing slash if it had one.
    pub name: PathBuf,
    /// The real path.
    pub path: PathBuf,
}

/// A change to a file that leaves its name as it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Metadata {
    /// Its length.
    Length(i64),
    /// Its mode.
    Mode(Mode),
    /// Its user and group. An id of -1 leaves that one as it is.
    Owner(u32, u32),
    /// Its times of access and of modification.
    Times([TimeSpec; 2]),
    /// An extended attribute, with its value and `setxattr`'s flags; with neither, it is removed.
    Attribute(CString, Option<(Vec<u8>, u32)>),
}

/// Vetted bytes. They go into a new inode, so that no descriptor or link that a command kept reaches them.
#[derive(Debug)]
pub struct Vetted {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub mode: Mode,
}

/// Makes a name in a directory.
pub type Maker<'a> = Box<dyn FnOnce(BorrowedFd<'_>, &OsStr) -> io::Result<()> + 'a>;

/// The system calls that carry a plan out, at its target.
pub enum Operation<'a> {
    /// Opens the pinned file, or makes one.
    Open(Option<OwnedFd>, OFlag, Mode),
    /// Makes an empty file with this mode, to stand for a draft. With `None`, the file is there
    /// already.
    Reserve(Option<Mode>),
    /// Opens an `O_TMPFILE` in the target, which is a directory.
    OpenTmpfile(OFlag, Mode),
    Make(Entry, Maker<'a>),
    Remove(Entry, Kind),
    Rename(Entry, Entry, RenameFlags),
    SetMetadata(OwnedFd, Metadata),
    /// Gives a file new content. The metadata is the file as the caller last saw it.
    Save(Option<&'a std::fs::Metadata>, &'a [u8]),
    /// Nothing but storing the vetted bytes.
    StoreOnly,
}

impl Operation<'_> {
    /// What it will do to the space that the call takes.
    pub fn footprint(&self) -> Footprint {
        let on_device = |entry: &Entry, footprint: fn(u64) -> Footprint| {
            fstat(&entry.dir).map_or(Footprint::Nothing, |dir| footprint(dir.st_dev))
        };
        match self {
            Self::Open(found, ..) => Footprint::Opens {
                is_new: found.is_none(),
            },
            Self::OpenTmpfile(..) => Footprint::Opens { is_new: false },
            Self::Make(entry, _) => on_device(entry, Footprint::Adds),
            Self::Remove(entry, _) => on_device(entry, Footprint::Removes),
            Self::Rename(from, to, flags) if flags.contains(RenameFlags::RENAME_EXCHANGE) => {
                Footprint::Exchanges([from.path.clone(), to.path.clone()])
            }
            Self::Rename(from, to, _) => Footprint::Moves(from.path.clone(), to.path.clone()),
            Self::Reserve(_) | Self::SetMetadata(..) | Self::Save(..) | Self::StoreOnly => {
                Footprint::Nothing
            }
        }
    }
}

/// One request to change files.
pub struct Plan<'a> {
    /// The real path that it is mainly about.
    pub target: PathBuf,
    pub steps: Vec<Step>,
    /// The places in scratch space or installed packages that a new symlink will lead to. They get
    /// the workspace's protections while the link exists.
    pub linked: Vec<Linked>,
    /// Stored before the operation.
    pub vetted: Vec<Vetted>,
    /// Whether the target has hard links that the call may not change, and is first replaced by a copy.
    pub unshares: bool,
    pub operation: Operation<'a>,
}

impl<'a> Plan<'a> {
    pub fn new(target: &Path, operation: Operation<'a>) -> Self {
        Self {
            target: target.to_owned(),
            steps: Vec::new(),
            linked: Vec::new(),
            vetted: Vec::new(),
            unshares: false,
            operation,
        }
    }

    pub fn add(&mut self, object: Object, effect: Effect) {
        self.steps.push(Step { object, effect });
    }
}

/// What opening a path gives.
#[derive(Debug)]
pub enum Opened {
    /// The open file.
    File(OwnedFd),
    /// An `O_PATH` descriptor for a FIFO that may be opened, which would wait for its other end.
    Fifo(OwnedFd),
}
