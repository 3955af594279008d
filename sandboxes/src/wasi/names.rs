//! What the paths that a guest names stand for.
//!
//! A WASI C library starts in `/` and strips the leading slash, so `src/a.rs` and `/src/a.rs`
//! arrive as the same request. The workspace is that root, so that relative paths work. But models
//! and policies also name files absolutely, and this module tells which was meant. It decides
//! nothing about access: whatever it picks, the sandbox judges.

use std::path::{Component, Path};

use toolgate_policy::Grant;

/// Whether a path from the guest's root is best read with a slash before it.
pub(super) fn was_absolute(
    path: &Path,
    making_dir: bool,
    grant: &Grant,
    temporary: Option<&Path>,
) -> bool {
    let mut components = path.components();
    let Some(Component::Normal(first)) = components.next() else {
        return false;
    };
    let absolute = Path::new("/").join(path);
    let granted = grant.read.iter().chain(&grant.write);
    let known_depth = [grant.places.workspace.as_path(), &grant.places.home]
        .into_iter()
        .chain(temporary)
        .chain(granted.map(|pattern| pattern.root()))
        .filter(|folder| absolute.starts_with(folder))
        .map(|folder| folder.components().skip(1).count())
        .max();
    let has_first = |folder: &Path| folder.join(first).symlink_metadata().is_ok();
    let in_workspace = || has_first(&grant.places.workspace);
    match known_depth {
        // A prefix as long as `home/me/project` is not in the workspace by chance, but `app` may be.
        Some(2..) => true,
        Some(1) => !in_workspace(),
        // A path under a folder that only the real root has could not succeed in the workspace. Making
        // a directory is left to fail there, so that `mkdir -p tmp/x` goes on to make `tmp`.
        _ => {
            !making_dir
                && components.next().is_some()
                && has_first(Path::new("/"))
                && !in_workspace()
        }
    }
}

/// Whether a path, as it is spelled, leaves the directory that it starts from.
pub(super) fn climbs_out(path: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    path.components().try_fold(0, step).is_none()
}
