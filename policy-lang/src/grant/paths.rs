//! Comparing and resolving absolute paths.

use std::path::{Component, Path, PathBuf};

use super::Places;

/// The directories that sandboxes share with the host's other programs.
pub const SHARED_DIRS: [&str; 2] = ["/tmp", "/dev/shm"];

/// The kernel's own bound on the symlinks in one look-up.
const MAX_LINKS: usize = 40;

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// What follows `root` in `path`, without a leading slash. `None` if `path` is neither `root` nor under it.
///
/// Both must be normal: no `.`, `..`, doubled or trailing slash. That makes this one `memcmp`,
/// where [`Path::strip_prefix`] parses both.
pub fn beneath<'a>(path: &'a Path, root: &Path) -> Option<&'a [u8]> {
    match bytes(path).strip_prefix(bytes(root))? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        rest => (bytes(root) == b"/").then_some(rest),
    }
}

/// Whether the normal path `path` is `root` or under it.
pub fn within(path: &Path, root: &Path) -> bool {
    beneath(path, root).is_some()
}

/// Where an absolute path really leads, whether or not its end exists.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_from(Path::new("/"), path, |_| true)
}

impl Places {
    /// [`resolve`], but not through a symlink that a sandboxed command could have planted.
    pub fn resolve_trusted(&self, path: &Path) -> PathBuf {
        resolve_from(Path::new("/"), path, |link| !self.is_plantable(link))
    }

    pub(super) fn is_plantable(&self, link: &Path) -> bool {
        let in_shared = |dir| beneath(link, Path::new(dir)).is_some_and(|rest| !rest.is_empty());
        within(link, &self.workspace)
            || (!within(link, &self.home) && SHARED_DIRS.into_iter().any(in_shared))
    }
}

/// Where `path` leads from the real directory `start`, through the symlinks that `follow` accepts.
pub(super) fn resolve_from(start: &Path, path: &Path, follow: impl Fn(&Path) -> bool) -> PathBuf {
    let mut real = start.to_owned();
    let mut links_left = MAX_LINKS;
    descend(&mut real, path, &follow, &mut links_left);
    real
}

fn descend(
    real: &mut PathBuf,
    path: &Path,
    follow: &impl Fn(&Path) -> bool,
    links_left: &mut usize,
) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            Component::RootDir | Component::Prefix(_) => real.push(component),
            Component::Normal(name) => {
                real.push(name);
                if *links_left > 0
                    && follow(real)
                    && let Ok(target) = real.read_link()
                {
                    *links_left -= 1;
                    real.pop();
                    descend(real, &target, follow, links_left);
                }
            }
        }
    }
}
