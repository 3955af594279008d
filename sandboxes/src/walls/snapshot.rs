//! What may be read right now, as trees that the kernel can be left to enforce alone.

use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{self, ANYWHERE, IN_HOME};
use toolgate_policy::grant::within;

use super::fault::Bar;
use super::sys::{self, Kind};
use super::{Call, Walls, credentials};

/// With fewer names than this, supervising each read costs too little to give up the report for.
const MIN_NAMES: usize = 200;

/// The most names that one snapshot looks at.
const MAX_NAMES: usize = 1_000_000;

/// The most rules that one snapshot gives the kernel.
const MAX_TREES: usize = 4000;

/// Where a distribution installs programs, under `/`, `/usr` and `/usr/local`.
const INSTALLED: &[&str] = &["bin", "sbin", "lib", "lib32", "lib64", "libexec"];
const STORES: &[&str] = &["/nix/store", "/gnu/store"];

impl Walls {
    /// What holds nothing unreadable at this moment, among the real directories `searched` and what
    /// starting a program needs: each path, with `true` if all of it may be read and `false` if it
    /// may only be listed. `None` if `searched` holds too little to be worth it, or too much.
    ///
    /// Installed programs and toolchains are too large to search, so they are only split around the
    /// secrets known to be there. A file that is read through a filter counts as unreadable.
    pub fn clear_trees(&self, searched: &[PathBuf]) -> Option<Vec<(PathBuf, bool)>> {
        let call = &*self.0;
        let mut search = Search {
            call,
            secrets: call.known_secrets(),
            trees: Vec::new(),
            names: 0,
        };
        for root in searched {
            search.add(root, Depth::Everything)?;
        }
        if search.names < MIN_NAMES {
            return None;
        }
        let prefixes = ["/", "/usr", "/usr/local"].map(Path::new);
        let installed = prefixes
            .iter()
            .flat_map(|prefix| INSTALLED.iter().map(|name| prefix.join(name)));
        let toolchains = call.site.host().toolchains.iter().cloned();
        for root in installed
            .chain(STORES.iter().map(PathBuf::from))
            .chain(toolchains)
        {
            search.add(&root, Depth::KnownSecrets)?;
        }
        (search.trees.len() <= MAX_TREES).then_some(search.trees)
    }
}

impl Call {
    /// The unreadable paths that can be named without a search.
    fn known_secrets(&self) -> Vec<PathBuf> {
        let (host, options, own) = (
            self.site.host(),
            self.site.options(),
            &self.grant.denials.own,
        );
        let hidden = ANYWHERE
            .iter()
            .chain(IN_HOME)
            .filter(|group| group.from == Access::Read);
        let guards = host.guards.iter().chain(self.linked_guards());
        hidden
            .flat_map(|group| group.paths)
            .map(|path| options.places.home.join(path))
            .chain(guards.map(|guard| guard.path.clone()))
            .chain(host.filtered.iter().map(|(path, _)| path.clone()))
            .chain(own.secret.iter().chain(&own.logs).cloned())
            .chain([&options.state_dir, &options.cache_dir].map(|dir| options.real(dir)))
            .collect()
    }

    /// Whether opening `path` gives exactly what the kernel would.
    fn is_clear(&self, path: &Path, kind: Kind) -> Result<bool, Bar> {
        let zone = self.readable(path, kind)?;
        let passes = |stat| self.check_object(zone, path, &stat, Access::Read).is_ok();
        Ok(match kind {
            Kind::Device => false,
            Kind::File => {
                self.keep_credentials(path).is_ok()
                    && (!self.needs_status(path) || sys::stat_in(AT_FDCWD, path).is_ok_and(passes))
            }
            _ => true,
        })
    }

    /// Whether a file at or under `path` could be refused for something other than its name.
    fn needs_status(&self, path: &Path) -> bool {
        self.knows_hard_links() || within(path, Path::new("/etc"))
    }
}

/// How far a search goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Everything,
    KnownSecrets,
}

struct Search<'a> {
    call: &'a Call,
    secrets: Vec<PathBuf>,
    trees: Vec<(PathBuf, bool)>,
    names: usize,
}

impl Search<'_> {
    fn add(&mut self, root: &Path, depth: Depth) -> Option<()> {
        let kind = sys::stat(root).map_or(Kind::Symlink, |stat| Kind::of(&stat));
        if kind != Kind::Symlink && self.visit(root, kind, depth)? {
            self.trees.push((root.to_owned(), true));
        }
        Some(())
    }

    /// Whether all of `path` is clear. If not, its clear parts have been added.
    fn visit(&mut self, path: &Path, kind: Kind, depth: Depth) -> Option<bool> {
        match self.call.is_clear(path, kind) {
            Ok(true) if kind == Kind::Dir => self.visit_dir(path, depth),
            // The right to list is inherited, so it could not be kept from this directory.
            Err(Bar::Rule(_)) if kind == Kind::Dir => None,
            is_clear => Some(is_clear == Ok(true)),
        }
    }

    /// The recursion is bounded, because a path that is too long for the kernel cannot be listed.
    fn visit_dir(&mut self, dir: &Path, depth: Depth) -> Option<bool> {
        let may_hide = self.may_hide(dir);
        let workspace = &self.call.grant.places.workspace;
        if depth == Depth::KnownSecrets
            && (dir == workspace || !(may_hide || within(workspace, dir)))
        {
            return Some(dir != workspace);
        }
        let mut entries = sys::list(dir, MAX_NAMES).ok()?;
        self.names = Some(self.names + entries.len()).filter(|names| *names < MAX_NAMES)?;
        entries.retain(|(_, kind)| *kind != Kind::Symlink);

        let is_plain_dir = !may_hide
            && !protected::may_start_with(sys::split(dir).1)
            && !self.call.needs_status(dir);
        let is_plain = |name: &[u8]| {
            !protected::may_start_with(name) && credentials::format_by_name(name).is_none()
        };
        let (total, mut clear) = (entries.len(), Vec::with_capacity(entries.len()));
        for (name, kind) in entries {
            if (kind == Kind::File && is_plain_dir && is_plain(name.as_encoded_bytes()))
                || self.visit(&dir.join(&name), kind, depth)?
            {
                clear.push(name);
            }
        }
        let is_whole = clear.len() == total;
        if !is_whole {
            self.trees
                .extend(clear.iter().map(|name| (dir.join(name), true)));
            self.trees.push((dir.to_owned(), false));
        }
        Some(is_whole)
    }

    /// Whether something under `dir` is unreadable for another reason than its own name.
    fn may_hide(&self, dir: &Path) -> bool {
        let mut denied = self
            .call
            .grant
            .denials
            .read
            .iter()
            .flat_map(|denial| &denial.patterns);
        self.secrets.iter().any(|secret| within(secret, dir))
            || denied.any(|pattern| pattern.overlaps(dir))
    }
}
