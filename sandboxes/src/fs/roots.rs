//! The trees that Landlock confines a call to. They hold everything that `decide` could allow.

use std::io;
use std::path::{Path, PathBuf};

use toolgate_policy::Access;
use toolgate_policy::grant::{Base, SHARED_DIRS};

use super::sandbox::Sandbox;
use crate::host::DEVICES;
use crate::scratch::shared::SHARED_MEMORY;
use crate::{sys, unconfined};

impl Sandbox {
    /// Each tree, with the most that is allowed in it.
    ///
    /// This also opens the state files, and starts the unconfined thread, that the supervisor could
    /// not once Landlock confines it.
    pub fn roots(&self) -> io::Result<Vec<(PathBuf, Access)>> {
        let (session, grant) = (&self.0.planner.session, self.grant());
        let (host, scratch) = (session.host()?, &session.scratch);
        let built_in = match grant.base {
            Base::Readonly => Access::Read,
            Base::Workspace => Access::Write,
        };
        session.record.file.open(true)?;
        unconfined::start()?;
        session.listings.file.open(true)?;
        session.own_env_files.0.open(grant.can_change())?;

        let mut roots = Vec::new();
        // If the journal's folder cannot be made, the call's first change reports that.
        let (store, can_write) = (
            self.journal().store(),
            grant.base == Base::Workspace || !grant.write.is_empty(),
        );
        let running = store.running_dir();
        if can_write
            && store.bounds.is_enabled
            && (sys::is_dir(&running) || sys::make_private_dir(&running).is_ok())
        {
            roots.push((running, Access::Write));
        }
        let mut add = |path: &Path, access| roots.push((path.to_owned(), access));
        host.readable().for_each(|path| add(path, Access::Read));
        add(scratch.parent(), Access::Read);
        add(scratch.temp_dir()?, Access::Write);
        DEVICES
            .iter()
            .for_each(|path| add(Path::new(path), Access::Write));
        SHARED_DIRS
            .iter()
            .for_each(|path| add(Path::new(path), built_in));
        // Even a read-only call has its semaphores there.
        add(Path::new(SHARED_MEMORY), Access::Write);
        add(&grant.places.workspace, built_in);
        host.git_dirs.iter().for_each(|path| add(path, built_in));
        if grant.base == Base::Workspace {
            add(scratch.prepare_caches(&host.shares)?.root(), Access::Write);
        }
        grant
            .read
            .iter()
            .for_each(|pattern| add(pattern.root(), Access::Read));
        for pattern in &grant.write {
            // A file is replaced, and a missing directory made, through the directory above it.
            if let Some(dir) = pattern.root().ancestors().find(|dir| sys::is_dir(dir)) {
                add(dir, Access::Write);
            }
        }
        // Landlock would follow a symlink at a granted path, and a command may have planted one.
        let granted = |path: &Path| grant.read.iter().any(|pattern| pattern.root() == path);
        roots.retain(|(path, _)| !granted(path) || sys::is_real(path));
        Ok(roots)
    }
}
