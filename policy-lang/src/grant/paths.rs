//! Comparing and resolving absolute paths.

use std::io;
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

/// How an absolute path was resolved.
#[derive(Debug, Default)]
pub struct Trace {
    /// Where it leads.
    pub real: PathBuf,
    /// The names that decide this, besides those in `real`: each symlink that was followed, and
    /// each directory that was entered and then left by `..`.
    pub turns: Vec<PathBuf>,
    /// The first component for which `readlink` failed. If that is a symlink, `real` is wrong.
    pub failure: Option<(PathBuf, io::Error)>,
}

/// [`resolve`], with the names that it depended on.
pub fn trace(path: &Path) -> Trace {
    trace_from(Path::new("/"), path, |_| true)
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
    trace_from(start, path, follow).real
}

fn trace_from(start: &Path, path: &Path, follow: impl Fn(&Path) -> bool) -> Trace {
    let mut trace = Trace {
        real: start.to_owned(),
        ..Trace::default()
    };
    trace.descend(path, &follow, &mut { MAX_LINKS });
    trace
}

impl Trace {
    fn descend(&mut self, path: &Path, follow: &impl Fn(&Path) -> bool, links_left: &mut usize) {
        let mut has_entered = false;
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.turns.extend(has_entered.then(|| self.real.clone()));
                    self.real.pop();
                }
                Component::RootDir | Component::Prefix(_) => self.real.push(component),
                Component::Normal(name) => {
                    has_entered = true;
                    self.real.push(name);
                    if *links_left > 0
                        && follow(&self.real)
                        && let Some(target) = self.read_link()
                    {
                        *links_left -= 1;
                        self.turns.push(self.real.clone());
                        self.real.pop();
                        self.descend(&target, follow, links_left);
                    }
                }
            }
        }
    }

    fn read_link(&mut self) -> Option<PathBuf> {
        use io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
        match self.real.read_link() {
            Ok(target) => return Some(target),
            Err(error) if matches!(error.kind(), InvalidInput | NotFound | NotADirectory) => {}
            Err(error) => _ = self.failure.get_or_insert((self.real.clone(), error)),
        }
        None
    }
}
