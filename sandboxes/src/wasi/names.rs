//! What the paths that a guest names stand for.
//!
//! A WASI C library starts in `/` and strips the leading slash, so `src/a.rs` and `/src/a.rs`
//! arrive as the same request. The workspace is that root, so that relative paths work. But models
//! and policies also name files absolutely, and this module tells which was meant. It decides
//! nothing about access: whatever it picks, the walls judge.

use std::io;
use std::path::{Component, Path, PathBuf};

use crate::Walls;

pub(super) struct Names {
    pub walls: Walls,
    /// The guest's `$TMPDIR`, once it has been told.
    temporary: Option<PathBuf>,
}

impl Names {
    pub fn new(walls: Walls) -> Self {
        Self {
            walls,
            temporary: None,
        }
    }

    /// A command's environment, but for what WASI cannot carry: it has only Unicode.
    pub fn environment(&mut self) -> io::Result<Vec<(String, String)>> {
        let variables = self.walls.environment()?.into_iter();
        let variables: Vec<_> = variables
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            // Go takes its directory from `PWD`.
            .filter(|(name, _)| name != "PWD")
            .collect();
        let temporary = variables.iter().find(|(name, _)| name == "TMPDIR");
        self.temporary = temporary.map(|(_, path)| path.into());
        Ok(variables)
    }

    /// A path from the guest's root: absolute, or relative to the workspace.
    pub fn meaning(&self, path: &Path, making_directory: bool) -> PathBuf {
        let absolute = Path::new("/").join(path);
        if self.is_absolute(path, &absolute, making_directory) {
            absolute
        } else {
            path.to_owned()
        }
    }

    fn is_absolute(&self, path: &Path, absolute: &Path, making_directory: bool) -> bool {
        let mut components = path.components();
        let Some(Component::Normal(first)) = components.next() else {
            return false;
        };
        let known = self.roots().filter(|root| absolute.starts_with(root));
        let depth = known.map(|root| root.components().skip(1).count()).max();
        let has_first = |folder: &Path| folder.join(first).symlink_metadata().is_ok();
        match depth {
            // No workspace holds `home/me/project` by chance. It may well hold `app`.
            Some(2..) => true,
            _ if has_first(&self.walls.grant().places.workspace) => false,
            Some(1) => true,
            // In the workspace it could only fail, which `mkdir -p tmp/x` relies on.
            _ => !making_directory && components.next().is_some() && has_first(Path::new("/")),
        }
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        let grant = self.walls.grant();
        let granted = grant.read.iter().chain(&grant.write);
        [grant.places.workspace.as_path(), &grant.places.home]
            .into_iter()
            .chain(self.temporary.as_deref())
            .chain(granted.map(|pattern| pattern.root()))
    }
}
