//! What may be read right now, as trees that the kernel can be left to enforce alone.

use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ANYWHERE, IN_HOME};
use toolgate_policy::grant::within;

use super::sys::{self, Kind};
use super::{Call, Walls};

/// The most names that one snapshot looks at.
const MAX_NAMES: usize = 200_000;

/// The most rules that one snapshot gives the kernel.
const MAX_TREES: usize = 4000;

/// What a distribution installs under `/`, `/usr` and `/usr/local`. Nobody keeps a project there.
const INSTALLED: &[&str] = &[
    "bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share",
];

/// Other trees that are taken whole.
const WHOLE: &[&str] = &["/sys", "/proc", "/nix/store", "/gnu/store"];

impl Walls {
    /// Trees that hold nothing unreadable at this moment: each path, with `true` if all of it may be
    /// read and `false` if it may only be listed. `None` if finding them would take too long.
    ///
    /// The workspace and `/etc` are searched. Installed software and toolchains are too large for
    /// that, and are only split around the secrets known to be there. Whatever else the walls let
    /// a call read, such as `/opt` and `/tmp`, is left out, as is any file that is read through a filter.
    pub fn clear_trees(&self) -> Option<Vec<(PathBuf, bool)>> {
        let call = &*self.0;
        let (host, workspace) = (call.site.host(), &call.grant.places.workspace);
        let mut search = Search {
            call,
            trees: Vec::new(),
            names_left: MAX_NAMES,
        };

        let git_dir = host.git_dirs.last().filter(|dir| !within(dir, workspace));
        for root in [workspace.as_path(), Path::new("/etc")]
            .into_iter()
            .chain(git_dir.map(PathBuf::as_path))
        {
            search.add(root, &|_| true)?;
        }

        let secrets = call.known_secrets();
        let denials = || {
            call.grant
                .denials
                .read
                .iter()
                .flat_map(|denial| &denial.patterns)
        };
        let may_hide = |dir: &Path| {
            within(dir, workspace)
                || secrets.iter().any(|secret| within(secret, dir))
                || denials()
                    .any(|pattern| within(dir, pattern.root()) || pattern.passes_through(dir))
        };
        let prefixes = ["/", "/usr", "/usr/local"].map(Path::new);
        let installed = prefixes
            .iter()
            .flat_map(|prefix| INSTALLED.iter().map(|name| prefix.join(name)));
        for root in installed
            .chain(WHOLE.iter().map(PathBuf::from))
            .chain(host.toolchains.iter().cloned())
        {
            search.add(&root, &may_hide)?;
        }
        (search.trees.len() <= MAX_TREES).then_some(search.trees)
    }
}

impl Call {
    /// The unreadable paths that can be named without a search.
    fn known_secrets(&self) -> Vec<PathBuf> {
        let (host, places, own) = (
            self.site.host(),
            &self.grant.places,
            &self.grant.denials.own,
        );
        let hidden = ANYWHERE
            .iter()
            .chain(IN_HOME)
            .filter(|group| group.from == Access::Read);
        let options = self.site.options();
        hidden
            .flat_map(|group| group.paths)
            .map(|path| places.home.join(path))
            .chain(host.guards.iter().map(|guard| guard.path.clone()))
            .chain(host.filtered.iter().map(|(path, _)| path.clone()))
            .chain(own.secret.iter().chain(&own.logs).cloned())
            .chain(
                [&places.workspace, &options.state_dir, &options.cache_dir]
                    .map(|dir| options.real(dir)),
            )
            .collect()
    }

    /// Whether opening `path` gives exactly what the kernel would.
    fn is_clear(&self, path: &Path, kind: Kind) -> bool {
        let Ok(zone) = self.readable(path, kind) else {
            return false;
        };
        let needs_status = within(path, Path::new("/etc")) || self.knows_hard_links();
        let passes = || {
            sys::stat_in(AT_FDCWD, path)
                .is_ok_and(|stat| self.check_object(zone, path, &stat, Access::Read).is_ok())
        };
        match kind {
            Kind::Device => false,
            Kind::File => self.keep_credentials(path).is_ok() && (!needs_status || passes()),
            _ => true,
        }
    }
}

struct Search<'a> {
    call: &'a Call,
    trees: Vec<(PathBuf, bool)>,
    names_left: usize,
}

impl Search<'_> {
    fn add(&mut self, root: &Path, look_inside: &dyn Fn(&Path) -> bool) -> Option<()> {
        let kind = sys::stat(root).map_or(Kind::Symlink, |stat| Kind::of(&stat));
        if kind != Kind::Symlink && self.visit(root, kind, look_inside)? {
            self.trees.push((root.to_owned(), true));
        }
        Some(())
    }

    /// Whether all of `path` is clear. If not, its clear parts have been added.
    ///
    /// The depth is bounded, because a path that is too long for the kernel cannot be listed.
    fn visit(
        &mut self,
        path: &Path,
        kind: Kind,
        look_inside: &dyn Fn(&Path) -> bool,
    ) -> Option<bool> {
        if !self.call.is_clear(path, kind) {
            // The right to list is inherited, so a directory that may not be listed rules out a snapshot.
            return (kind != Kind::Dir
                || !matches!(
                    self.call.readable(path, kind),
                    Err(super::fault::Bar::Rule(_))
                ))
            .then_some(false);
        }
        if kind != Kind::Dir || !look_inside(path) {
            return Some(true);
        }
        let Ok(entries) = sys::list(path, self.names_left) else {
            return Some(false);
        };
        self.names_left = self
            .names_left
            .checked_sub(entries.len())
            .filter(|left| *left > 0)?;
        let mut clear = Vec::with_capacity(entries.len());
        let mut is_whole = true;
        for (name, kind) in entries
            .into_iter()
            .filter(|(_, kind)| *kind != Kind::Symlink)
        {
            let inner = path.join(name);
            if self.visit(&inner, kind, look_inside)? {
                clear.push((inner, true));
            } else {
                is_whole = false;
            }
        }
        if !is_whole {
            self.trees.append(&mut clear);
            self.trees.push((path.to_owned(), false));
        }
        Some(is_whole)
    }
}
