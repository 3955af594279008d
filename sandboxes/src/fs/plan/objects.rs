//! Gathers the facts about one path.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::stat::{FileStat, Mode};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use toolgate_policy::grant::{Base, Case, beneath, protected, within};
use toolgate_policy::{Access, Grant};

use super::hard_links::HardLinks;
use super::repositories::{Enclosing, Repositories};
use super::shared_memory::SharedMemory;
use super::survey::{Survey, SurveyCache};
use crate::content::{self, Format, Writing, git};
use crate::fault::Fault;
use crate::fs::facts::{Alias, Inode, Object, Place};
use crate::fs::resolve::Real;
use crate::fs::session::Shared;
use crate::host::DEVICES;
use crate::protection::{Protection, env_link_target, is_in_package};
use crate::scratch::shared::{Owner, entry_of};
use crate::sys::{self, Identity, Kind};

/// Finds facts for one call, and remembers those that are costly.
#[derive(Debug)]
pub struct Planner {
    pub(in crate::fs) session: Arc<Shared>,
    pub grant: Arc<Grant>,
    for_reading: SurveyCache,
    for_writing: SurveyCache,
    pub(super) repositories: Repositories,
    pub(super) hard_links: HardLinks,
    shared_memory: SharedMemory,
    /// The latest files that this call wrote in full, and can therefore read unfiltered. Each is
    /// kept open, so that its inode number cannot be reused by a file with secrets.
    pub(super) authored: Mutex<VecDeque<(Identity, OwnedFd)>>,
    /// The content of the vetted files that this call has removed. git replaces a file by removing
    /// it first, and the new content is vetted against the old.
    pub(super) removed: Mutex<FxHashMap<PathBuf, Vec<u8>>>,
}

/// The repositories and git directories that an object is described among. To plan a rename, its
/// files are described as they would be afterwards.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    /// `None` to look them up from the object's path.
    pub enclosing: Option<&'a Enclosing>,
    pub is_git_dir: &'a dyn Fn(&Path) -> bool,
}

impl Surroundings<'_> {
    pub const CURRENT: Surroundings<'static> = Surroundings {
        enclosing: None,
        is_git_dir: &git::is_git_dir,
    };
}

impl Planner {
    pub(in crate::fs) fn new(session: Arc<Shared>, grant: Arc<Grant>) -> Self {
        Self {
            session,
            grant,
            for_reading: SurveyCache::default(),
            for_writing: SurveyCache::default(),
            repositories: Repositories::default(),
            hard_links: HardLinks::default(),
            shared_memory: SharedMemory::default(),
            authored: Mutex::default(),
            removed: Mutex::default(),
        }
    }

    /// The facts that `access` to a path is decided by, without a look at what is there.
    pub fn object(&self, real: Real<'_>, kind: Kind, access: Access) -> Result<Object, Fault> {
        self.object_in(Surroundings::CURRENT, real, kind, access)
    }

    /// The facts for changing the `found` object, or for putting one of this `kind` at its path.
    pub fn target(
        &self,
        real: Real<'_>,
        kind: Kind,
        found: Option<&FileStat>,
    ) -> Result<Object, Fault> {
        let mut object = self.object(real, kind, Access::Write)?;
        if let Some(stat) = found {
            object.inode = Some(self.inode(&object, stat)?);
            self.add_content(Surroundings::CURRENT, &mut object, Kind::of(stat))?;
        }
        Ok(object)
    }

    pub fn inode(&self, object: &Object, stat: &FileStat) -> Result<Inode, Fault> {
        let kind = Kind::of(stat);
        let mut protected_link = None;
        if kind == Kind::File
            && stat.st_nlink > 1
            && !object.is_system
            && object.unreadable.is_none()
        {
            // Its other names can be anywhere. Nearly all of a package's files have some, in a store.
            let survey = self.survey(match self.is_users(object) {
                true => Access::Write,
                false => Access::Read,
            })?;
            let is_same_inode = |(identity, known): &&(_, Protection)| {
                *identity == sys::identity(stat) && known.path != object.path
            };
            protected_link = survey
                .protected_inodes
                .iter()
                .filter(is_same_inode)
                // An env file gets a stand-in, so another kind of secret comes first.
                .min_by_key(|(_, known)| known.why == protected::ENV_FILE)
                .map(|(_, known)| known.clone());
        }
        Ok(Inode {
            kind,
            is_empty: stat.st_size == 0,
            is_public: sys::mode_of(stat).contains(Mode::S_IROTH),
            protected_link,
        })
    }

    /// [`Self::object`], in these surroundings.
    pub(super) fn object_in(
        &self,
        surroundings: Surroundings<'_>,
        real: Real<'_>,
        kind: Kind,
        access: Access,
    ) -> Result<Object, Fault> {
        let (path, host) = (real.path, self.session.host()?);
        let mut object = Object::plain(path, kind, self.place(path)?);
        object.case = self.grant.case_of(path, kind == Kind::Dir, access);
        if matches!(object.place, Place::Proc | Place::Device | Place::Terminal) {
            return Ok(object);
        }
        object.is_own_shared_memory = kind == Kind::File
            && self.is_for_shared_memory(path)
            && (object.place == Place::Shared(Owner::Nobody) || self.shared_memory.has(path));
        if !self.is_scratch(&object) {
            object.is_system = object.place != Place::Project && host.is_readable(path);
            object.has_stand_in = self.listed(path)?.is_some_and(Format::stands_in);
            add_protections(&mut object, &host.protections);
        }
        let counts = |spelling: &&PathBuf| match object.place {
            Place::Project | Place::Elsewhere => true,
            // Commands may choose any name in `/tmp`, so only a spelling in the workspace counts.
            Place::Shared(_) => within(spelling, &self.grant.places.workspace),
            _ => false,
        };
        let spelled = real.spellings.iter().filter(counts).cloned();
        object.aliases.extend(spelled.map(|path| Alias {
            path,
            applies_deny_rules: true,
        }));
        let found = self
            .add_from_survey(&mut object, access)
            .and_then(|()| match access {
                Access::Read => Ok(()),
                Access::Write => self.add_for_writing(surroundings, &mut object),
            });
        match found {
            Err(Fault::Unreadable(blocked)) => object.unreadable = Some(blocked),
            found => found?,
        }
        Ok(object)
    }

    pub(super) fn place(&self, path: &Path) -> Result<Place, Fault> {
        let session = &self.session;
        let [temp, output, caches] = session
            .scratch
            .roots()
            .map(|root| root.is_some_and(|root| within(path, root)));
        let git_dirs = &session.host()?.git_dirs;
        Ok(match entry_of(path) {
            _ if within(path, Path::new("/proc")) => Place::Proc,
            _ if DEVICES
                .iter()
                .any(|device| device.as_bytes() == sys::bytes(path)) =>
            {
                Place::Device
            }
            _ if within(path, Path::new("/dev/pts")) => Place::Terminal,
            _ if temp => Place::Temp,
            _ if output => Place::Output,
            _ if caches => Place::Cache,
            _ if session.is_private(path) => Place::Private,
            _ if within(path, &self.grant.places.workspace)
                || git_dirs.iter().any(|dir| within(path, dir)) =>
            {
                Place::Project
            }
            Some(entry) => Place::Shared(session.record.owner(entry)),
            None => Place::Elsewhere,
        })
    }

    /// Whether a file that the call makes at `path` would end with the call.
    fn is_for_shared_memory(&self, path: &Path) -> bool {
        self.grant.base != Base::Workspace
            && SharedMemory::could_be_at(path)
            && !self.grant.gives(path, Access::Write)
    }

    pub(super) fn is_scratch(&self, object: &Object) -> bool {
        matches!(object.place, Place::Temp | Place::Output | Place::Cache)
    }

    /// Whether commands may give files protected names at `path`, as when they unpack an archive.
    pub(super) fn allows_protected_names(&self, path: &Path, place: Place) -> bool {
        match place {
            Place::Temp | Place::Cache | Place::Shared(_) | Place::Private => true,
            _ => is_in_package(
                beneath(path, &self.grant.places.workspace).unwrap_or(sys::bytes(path)),
            ),
        }
    }

    pub(super) fn latest(&self, access: Access) -> &SurveyCache {
        match access {
            Access::Read => &self.for_reading,
            Access::Write => &self.for_writing,
        }
    }

    pub(super) fn survey(&self, access: Access) -> Result<Arc<Survey>, Fault> {
        let (survey, is_new) = self
            .latest(access)
            .get(&self.session, &self.grant, access)?;
        if is_new && access == Access::Write {
            self.repositories.forget();
        }
        Ok(survey)
    }

    /// Adds what the survey of the workspace found. Paths that the grant does not give skip it, so
    /// that loading a program's libraries never waits for a survey.
    fn add_from_survey(&self, object: &mut Object, access: Access) -> Result<(), Fault> {
        let is_given = matches!(
            object.place,
            Place::Project | Place::Shared(Owner::Workspace | Owner::Nobody)
        ) || self.grant.gives(&object.path, access);
        let access = if self.grant.can_change() {
            access
        } else {
            Access::Read
        };
        if is_given && !self.is_scratch(object) {
            let is_deep = access == Access::Write || self.may_be_linked_to(object);
            let survey = self.survey(if is_deep { Access::Write } else { access })?;
            object
                .aliases
                .extend(survey.aliases(&object.path).collect::<Vec<_>>());
            object.leads_to_protected = survey.leads_through(&object.path);
            object.unreadable = survey.unsearchable_above(&object.path);
            add_protections(object, &survey.protections);
            // The workspace's repository can protect paths outside the workspace, and a search
            // upward from such a path would not find it.
            let workspace = &self.grant.places.workspace;
            if access == Access::Write && !within(&object.path, workspace) {
                let own = &self.enclosing_dir(workspace)?.protections;
                object.leads_to_protected |= own.iter().any(|known| known.is_beyond(&object.path));
                add_protections(object, own);
            }
        }
        Ok(())
    }

    fn add_for_writing(
        &self,
        surroundings: Surroundings<'_>,
        object: &mut Object,
    ) -> Result<(), Fault> {
        let (path, kind) = (object.path.clone(), object.kind);
        let enclosing = self.enclosing(&path, surroundings)?;
        let enclosing = surroundings.enclosing.unwrap_or(&enclosing);
        add_protections(object, &enclosing.protections);
        if self.allows_protected_names(&path, object.place) {
            object.aliases.extend(self.linked_names(&path)?);
        }
        if matches!(kind, Kind::Dir | Kind::Symlink) {
            object.leads_to_protected |= self.leads_to_protected(object, enclosing)?;
            object.holds_sandbox_root = self.holds_sandbox_root(&path)?;
        }
        let format = self.format_at(surroundings, &path, kind, &enclosing.protections)?;
        object.vetting = format.and_then(Format::vetting).filter(|vetting| {
            // A grant that names the file lifts its vetting. For a hook, the grant must name the
            // hooks directory.
            let hooks = path
                .ancestors()
                .find(|dir| vetting.writing == Writing::Never && dir.ends_with("hooks"));
            vetting.why == protected::HELD
                || !(self.grant).names(hooks.unwrap_or(&path), &path, Access::Write)
        });
        if object.vetting.is_none()
            && surroundings.enclosing.is_none()
            && self.is_own_env_file(object)
        {
            (object.is_own_env_file, object.vetting) = (true, content::OwnEnvFile.vetting());
        }
        if kind == Kind::Symlink
            && surroundings.enclosing.is_none()
            && let Some(target) = env_link_target(&path)
        {
            object.is_own_env_file = self.is_own_env_link(object, &target);
        }
        if let (None, Some(top), None) = (object.vetting, &enclosing.top, surroundings.enclosing) {
            self.add_counterpart(object, top)?;
        }
        Ok(())
    }

    /// The format of a path that is not written freely. `enclosing` is what the repositories above it protect.
    pub(super) fn format_at(
        &self,
        surroundings: Surroundings<'_>,
        path: &Path,
        kind: Kind,
        enclosing: &[Protection],
    ) -> Result<Option<&'static dyn Format>, Fault> {
        if kind == Kind::File && self.grant.holds(path, Case::Exact) {
            return Ok(content::when_held(path).or(content::for_writing(
                path,
                kind,
                enclosing,
                surroundings.is_git_dir,
            )));
        }
        let format = content::for_writing(path, kind, enclosing, surroundings.is_git_dir);
        if format.is_some() && self.place(path)?.is_own_temporary() {
            return Ok(git::sealed::written_as(path, kind, surroundings.is_git_dir).or(format));
        }
        Ok(format)
    }

    pub(super) fn enclosing(
        &self,
        path: &Path,
        surroundings: Surroundings<'_>,
    ) -> Result<Arc<Enclosing>, Fault> {
        match surroundings.enclosing {
            Some(_) => Ok(Arc::default()),
            None => self.enclosing_dir(sys::split(path).0),
        }
    }

    pub(super) fn enclosing_dir(&self, dir: &Path) -> Result<Arc<Enclosing>, Fault> {
        self.repositories
            .enclosing(dir, &self.session.host()?.git_settings)
    }

    /// The names that `path` has in the workspace, by way of symlinks that commands have made there.
    fn linked_names(&self, path: &Path) -> Result<Vec<Alias>, Fault> {
        let targets = self.session.record.linked_around(path)?;
        Ok(targets
            .iter()
            .filter_map(|target| self.linked_name(path, target))
            .collect())
    }

    /// The alias of `path` through a link to `target`. A link can be renamed, so a fixed
    /// unprotected name is used in place of its own.
    pub(super) fn linked_name(&self, path: &Path, target: &Path) -> Option<Alias> {
        let rest = sys::as_path(beneath(path, target)?);
        Some(Alias {
            path: sys::join(&self.grant.places.workspace.join("link"), rest),
            applies_deny_rules: false,
        })
    }

    fn leads_to_protected(&self, object: &Object, enclosing: &Enclosing) -> Result<bool, Fault> {
        let (grant, host, path) = (&self.grant, self.session.host()?, &object.path);
        let patterns = grant.read.iter().chain(&grant.write).chain(&grant.sockets);
        let mut trusted = patterns
            .map(|pattern| pattern.root())
            .chain(host.readable());
        let names = object.aliases.iter().map(|alias| &alias.path).chain([path]);
        Ok(names
            .into_iter()
            .any(|name| grant.leads_to_protected(name, object.case))
            || enclosing
                .protections
                .iter()
                .chain(&host.protections)
                .any(|protection| protection.is_beyond(path))
            || (!within(path, &grant.places.workspace) && trusted.any(|root| within(root, path))))
    }

    fn holds_sandbox_root(&self, path: &Path) -> Result<bool, Fault> {
        let workspace = &self.grant.places.workspace;
        let git_dirs = self
            .session
            .host()?
            .git_dirs
            .iter()
            .filter(|dir| !within(dir, workspace));
        let scratch = self.session.scratch.roots().into_iter().flatten();
        let mut roots = git_dirs
            .chain([workspace])
            .map(PathBuf::as_path)
            .chain(scratch);
        Ok(roots.any(|dir| within(dir, path)))
    }

    /// Invalidates the cached facts that an operation on `path` may have changed.
    pub fn note_changed(&self, path: &Path, moves_dir: bool) {
        let (dir, name) = sys::split(path);
        if self.is_for_shared_memory(path) && self.session.record.owner(path) != Owner::OtherProgram
        {
            self.shared_memory.note(path);
        }
        let is_repository = name.eq_ignore_ascii_case(b".git");
        let is_submodules =
            name.starts_with(b"config") && !name.ends_with(b".lock") && git::is_submodule_dir(dir);
        if is_repository && sys::pin(path).is_err() {
            self.repositories.note_removed(dir);
        } else if is_submodules || (is_repository && within(path, &self.grant.places.workspace)) {
            self.for_writing.expire();
        }
        self.for_writing.note_changed(path, moves_dir);
        if is_repository || moves_dir || (git::is_marker(name) && !git::is_named_git_dir(dir)) {
            self.repositories.forget();
        }
    }
}

fn add_protections(object: &mut Object, known: &[Protection]) {
    let covering = known
        .iter()
        .filter(|protection| protection.covers(&object.path));
    let covering: Vec<_> = covering.cloned().collect();
    object.protections.extend(covering);
}
