//! The packages that the host's own tools have downloaded.

use std::path::{Path, PathBuf};

use toolgate_policy::grant::within;

use super::home::Home;
use crate::options::SessionOptions;
use crate::sys;

/// Where a tool keeps downloads on the host, and which of them to share.
struct Downloads {
    variable: &'static str,
    /// The tool's folder under the home, if the variable is not set.
    default: &'static str,
    /// The tool's folder under toolgate's caches.
    ours: &'static str,
    shared: &'static [&'static str],
}

#[rustfmt::skip]
const DOWNLOADS: &[Downloads] = &[
    Downloads { variable: "CARGO_HOME", default: ".cargo", ours: "cargo",
                shared: &["registry/index", "registry/cache", "git/db", "config.toml", "config"] },
    Downloads { variable: "npm_config_cache", default: ".npm", ours: "npm", shared: &["_cacache"] },
    Downloads { variable: "GOMODCACHE", default: "go/pkg/mod", ours: "go/pkg/mod", shared: &["cache/download"] },
    Downloads { variable: "PIP_CACHE_DIR", default: ".cache/pip", ours: "xdg/pip", shared: &["http", "http-v2", "wheels"] },
    Downloads { variable: "XDG_CACHE_HOME", default: ".cache", ours: "xdg",
                shared: &["yarn", "node/corepack", "node-gyp", "ms-playwright", "composer/files"] },
    Downloads { variable: "GRADLE_USER_HOME", default: ".gradle", ours: "gradle", shared: &["wrapper/dists", "caches/modules-2"] },
    Downloads { variable: "MAVEN_USER_HOME", default: ".m2", ours: "maven", shared: &["repository"] },
];

/// One tree of the host's downloads.
#[derive(Clone, Debug)]
pub struct Share {
    /// Its real path.
    pub host: PathBuf,
    /// Where it appears, under the caches.
    pub ours: PathBuf,
}

/// Whether `path` is in a tool's download folder on the host. Tools whose variable `is_moved` are left out.
pub fn is_cache(options: &SessionOptions, path: &Path, is_moved: impl Fn(&str) -> bool) -> bool {
    let kept = DOWNLOADS.iter().filter(|it| !is_moved(it.variable));
    kept.map(|it| options.real(&options.path_in_or(it.variable, it.default)))
        .any(|folder| within(path, &folder))
}

/// The downloads that this host has.
pub fn shares(options: &SessionOptions, home: &Home<'_>) -> Vec<Share> {
    let mut shares = Vec::new();
    for downloads in DOWNLOADS {
        let Some(dir) = home.find_or(options.path_in(downloads.variable), downloads.default) else {
            continue;
        };
        // Cargo also reads `.cargo` in every directory above the project, and would add up both copies' lists.
        let (parent, name) = sys::split(&dir);
        let finds_config = name == b".cargo" && within(&options.places.workspace, parent);
        for name in downloads.shared {
            if !(finds_config && name.starts_with("config")) && dir.join(name).exists() {
                shares.push(Share {
                    host: options.real(&dir.join(name)),
                    ours: Path::new(downloads.ours).join(name),
                });
            }
        }
    }
    shares
}
