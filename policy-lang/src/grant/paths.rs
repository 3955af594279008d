//! Comparing and resolving absolute paths.

use std::path::{Component, Path, PathBuf};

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
