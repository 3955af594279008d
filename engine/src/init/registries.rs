//! Finds a project's package registries in its tools' own configuration.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use toolgate_policy::grant::name_matches;
use url::Url;

use crate::setup::Setup;
use crate::system::{open_regular, variable};
use crate::text::web_url;

/// The most that is read of one configuration file, in bytes.
const MAX_BYTES: u64 = 1 << 20;

/// A family of package managers.
pub(super) struct Ecosystem {
    /// The files that show that a project uses it.
    markers: &'static [&'static str],
    /// Where packages come from unless something says otherwise.
    defaults: &'static [&'static str],
    /// Its configuration files. A relative name is looked for in each project's folder and above
    /// it. Names that start with `~`, `$` or `/` are the user's own.
    files: &'static [&'static str],
    /// The variables and `section.key` patterns whose URLs replace the default registries.
    replacing: &'static [&'static str],
    /// The variables and keys whose URLs are used besides the defaults.
    adding: &'static [&'static str],
    /// The requests that an installation makes.
    pub(super) requests: &'static str,
    /// The commands that upload to the same hosts.
    pub(super) publishing: Option<&'static str>,
}

const GET: &str = r#""GET /**""#;

#[rustfmt::skip]
const ECOSYSTEMS: &[Ecosystem] = &[
    Ecosystem {
        markers: &["package.json"],
        defaults: &["https://registry.npmjs.org", "https://registry.yarnpkg.com"],
        files: &[".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "~/.npmrc", "~/.yarnrc", "~/.yarnrc.yml", "$NPM_CONFIG_USERCONFIG"],
        replacing: &["NPM_CONFIG_REGISTRY", "npm_config_registry", ".registry", "install.registry"],
        adding: &[".@*:registry", ".npmRegistryServer"],
        // `npm install` also asks for advisories, which takes a POST.
        requests: r#""GET /**", "POST /**/-/npm/v1/security/**""#,
        publishing: Some("npm|pnpm|yarn|bun publish|unpublish|deprecate|dist-tag *"),
    },
    Ecosystem {
        markers: &["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile"],
        defaults: &["https://pypi.org", "https://files.pythonhosted.org"],
        files: &["requirements.txt", "pyproject.toml", "uv.toml", "Pipfile", "pip.conf", "$PIP_CONFIG_FILE", "$XDG_CONFIG_HOME/pip/pip.conf",
                 "~/.config/pip/pip.conf", "~/.pip/pip.conf", "~/.config/uv/uv.toml", "/etc/pip.conf"],
        replacing: &["PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "*.index-url", "*.index_url", ".--index-url", ".-i"],
        adding: &["PIP_EXTRA_INDEX_URL", "*extra-index-url", "*.extra_index_url", "*index.url", "*source.url"],
        requests: GET,
        publishing: None,
    },
    Ecosystem {
        markers: &["Cargo.toml"],
        defaults: &["https://index.crates.io", "https://static.crates.io"],
        files: &[".cargo/config.toml", ".cargo/config", "$CARGO_HOME/config.toml", "~/.cargo/config.toml", "~/.cargo/config"],
        replacing: &["source.*.registry"],
        adding: &["CARGO_REGISTRIES_*_INDEX", "registries.*"],
        requests: GET,
        publishing: Some("cargo publish|yank *"),
    },
    Ecosystem {
        markers: &["go.mod", "go.work"],
        defaults: &["https://proxy.golang.org", "https://sum.golang.org"],
        files: &["$GOENV", "~/.config/go/env"],
        replacing: &["GOPROXY", ".GOPROXY"],
        adding: &[],
        requests: GET,
        publishing: None,
    },
    Ecosystem {
        markers: &["Gemfile"],
        defaults: &["https://rubygems.org", "https://index.rubygems.org"],
        files: &["Gemfile"],
        replacing: &[],
        adding: &[".source"],
        requests: GET,
        publishing: Some("gem push|yank *"),
    },
];

/// A server that packages come from.
pub(super) struct Registry {
    pub(super) url: Url,
    pub(super) ecosystem: &'static Ecosystem,
    /// The file or the variable that names it; `None` for a default.
    pub(super) origin: Option<String>,
    /// Whether the user named it. A file in the workspace came with the repository.
    pub(super) is_users: bool,
    /// The start of the `secret` line that lends the user's login for it, if they have one.
    pub(super) login: Option<String>,
}

/// The registries of each ecosystem that has a marker at the workspace's root or among the `tracked` files.
pub(super) fn find(setup: &Setup, tracked: &[PathBuf]) -> Vec<Registry> {
    let of = |ecosystem: &'static Ecosystem| {
        let markers = || ecosystem.markers.iter().map(Path::new);
        let at_root = markers().filter(|name| setup.workspace().join(name).exists());
        let tracked = tracked.iter().map(PathBuf::as_path);
        let marked = tracked.filter(|file| markers().any(|name| file.ends_with(name)));
        let projects: Vec<_> = at_root.chain(marked).filter_map(Path::parent).collect();
        (!projects.is_empty()).then(|| ecosystem.registries(setup, &projects))
    };
    ECOSYSTEMS.iter().filter_map(of).flatten().collect()
}

impl Ecosystem {
    /// The registries that the `projects` use, which are folders relative to the workspace.
    fn registries(&'static self, setup: &Setup, projects: &[&Path]) -> Vec<Registry> {
        // `replaced_in` has the folders whose settings replace the defaults. The user's own
        // settings count as the root folder's, so that they apply to every project.
        let (mut found, mut replaced_in, root) = (Vec::new(), BTreeSet::new(), Path::new(""));
        let mut add_setting = |key: &str, value: &str, origin: &str, is_users, folder| {
            let is_among = |keys: &[&str]| keys.iter().any(|it| name_matches(it, key));
            for url in urls(value).filter(|_| is_among(self.replacing) || is_among(self.adding)) {
                replaced_in.extend(is_among(self.replacing).then_some(folder));
                found.push(Registry {
                    url,
                    ecosystem: self,
                    origin: Some(origin.to_owned()),
                    login: None,
                    is_users,
                });
            }
        };
        for (name, value) in &setup.env {
            let name = name.to_string_lossy();
            add_setting(
                &name,
                &value.to_string_lossy(),
                &format!("${name}"),
                true,
                root,
            );
        }
        let folders: BTreeSet<_> = projects.iter().flat_map(|it| it.ancestors()).collect();
        for name in self.files {
            let is_users = name.starts_with(['~', '$', '/']);
            for &folder in folders.iter().filter(|it| !is_users || **it == root) {
                let origin = folder.join(name);
                let path = match is_users {
                    true => locate(setup, name),
                    false => Some(setup.workspace().join(&origin)),
                };
                let text = path.and_then(|path| read(&path).ok());
                for (key, value) in settings(&text.unwrap_or_default()) {
                    add_setting(&key, value, &origin.to_string_lossy(), is_users, folder);
                }
            }
        }
        let has_own = |project: &&Path| project.ancestors().any(|it| replaced_in.contains(it));
        let defaults = if projects.iter().all(has_own) {
            &[]
        } else {
            self.defaults
        };
        found.extend(defaults.iter().flat_map(|it| urls(it)).map(|url| Registry {
            url,
            ecosystem: self,
            origin: None,
            login: None,
            is_users: false,
        }));
        let npmrc = read(&setup.sources.places.home.join(".npmrc")).unwrap_or_default();
        for registry in &mut found {
            registry.login = registry.login_in(&npmrc);
        }
        found
    }
}

impl Registry {
    /// Whether only the repository's files name it: it is neither public nor among the user's own.
    pub(super) fn is_unvouched(&self, all: &[Self]) -> bool {
        let public = self.ecosystem.defaults.iter().flat_map(|it| urls(it));
        let users = all.iter().filter(|it| it.is_users).map(|it| it.url.clone());
        !public
            .chain(users)
            .any(|url| url.origin() == self.url.origin())
    }

    /// The start of a `secret` line for the user's login: from a password in the URL, or else a token in `npmrc`.
    fn login_in(&self, npmrc: &str) -> Option<String> {
        let origin = self
            .origin
            .as_deref()
            .filter(|_| self.is_users && self.url.password().is_some());
        let authority = format!("//{}/", self.url.authority().rsplit('@').next()?);
        let has_token =
            |line: &str| line.trim_start().starts_with(&authority) && line.contains(":_");
        match origin.map(|it| (it, it.strip_prefix('$'))) {
            Some((file, None)) => Some(format!("secret \"REGISTRY_LOGIN\" from \"{file}\"")),
            Some((_, Some(variable))) if variable.contains("INDEX") => {
                Some(format!("secret \"{variable}\""))
            }
            _ => npmrc
                .lines()
                .any(has_token)
                .then(|| "secret \"NPM_TOKEN\" from \"~/.npmrc\"".to_owned()),
        }
    }
}

/// The path of one of the user's files. `None` if it is under a variable that is not set.
fn locate(setup: &Setup, name: &str) -> Option<PathBuf> {
    let Some(name) = name.strip_prefix('$') else {
        let places = &setup.sources.places;
        return Some(places.anchor(name.as_ref(), setup.workspace()));
    };
    let (name, rest) = name.split_once('/').unwrap_or((name, ""));
    let path = Path::new(variable(&setup.env, name)?).join(rest);
    Some(path.components().collect())
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(open_regular(path)?.take(MAX_BYTES)).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Pairs each line with its `section.key`. This crude reading finds URLs alike in INI, TOML, YAML
/// and requirements files.
fn settings(text: &str) -> Vec<(String, &str)> {
    let (mut found, mut section, mut key) = (Vec::new(), "", "");
    for line in text.split(['\n', '\r']).map(str::trim) {
        let line = line.split(" #").next().unwrap_or(line);
        let first = line.split(['=', ' ', '\t']).next().unwrap_or(line);
        if line.starts_with('[') {
            section = line.trim_matches(['[', ']', ' ']);
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            // A line that starts with a URL continues the previous key's value, unless that key was
            // an option in a requirements file.
            if !first.contains("://") || key.starts_with('-') {
                key = first.trim_matches(['"', ':']);
            }
            found.push((format!("{section}.{key}"), line));
        }
    }
    found
}

fn urls(text: &str) -> impl Iterator<Item = Url> {
    let words = text.split(|it: char| it.is_whitespace() || "\"',|=".contains(it));
    words.filter_map(|word| web_url(word.trim_start_matches("sparse+")))
}
