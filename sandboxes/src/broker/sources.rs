//! Reads a secret's value from where the policy says that it is.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use parking_lot::Mutex;
use toolgate_policy::grant::protected::is_env_name;
use toolgate_policy::grant::{PathPattern, Ruling, Secret, SecretSource, resolve, within};
use toolgate_policy::{Access, HostPattern};

use super::logins::{self, Login};
use super::outside::{self, GitSettings};
use super::{disguise, https_authority};
use crate::secrets::env_file::{self, Credential};
use crate::secrets::is_dummy;
use crate::{Sandbox, sys};

pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;
/// The template for the dummy of a value that is missing, or has yet to be looked up.
const ANY_TOKEN: &[u8] = b"an-access-token-of-forty-characters-long";
/// Bounds `FROM_GIT`, since a command can add any number of remotes with logins.
const MAX_FROM_GIT: usize = 256;

/// The logins that git has returned to this process, for redaction. All sessions share them: they are the user's.
static FROM_GIT: Mutex<Vec<Credential>> = Mutex::new(Vec::new());

/// What a source holds for one secret.
pub(super) struct Value {
    pub dummy: Vec<u8>,
    /// The value of a plain secret, which goes wherever the command puts the dummy. `None` for stored logins.
    pub real: Option<Vec<u8>>,
    /// The stored logins for the secret's hosts, or why there are none. git's come later, from [`Value::logins`].
    pub stored: Result<Vec<Login>, String>,
}

impl Value {
    pub fn of(secret: &Secret, sandbox: &Sandbox) -> Self {
        let (name, options) = (&secret.name, sandbox.options());
        let of_logins = |stored| Self {
            dummy: disguise(name, ANY_TOKEN),
            real: None,
            stored,
        };
        // A value such as `PIP_INDEX_URL`'s is a URL around the secret, and tools need the rest of it.
        let plain = |real: Vec<u8>, dummy| {
            let in_url = for_hosts(secret, logins::in_urls(&String::from_utf8_lossy(&real)));
            match in_url {
                Some(logins) => of_logins(Ok(logins)),
                None => Self {
                    dummy,
                    real: Some(real),
                    stored: Ok(Vec::new()),
                },
            }
        };
        let file = match &secret.source {
            SecretSource::Git => return of_logins(Ok(Vec::new())),
            SecretSource::File(file) => file,
            SecretSource::Variable => {
                return match options.variable(name).map(OsStr::as_bytes) {
                    Some(real @ [_, ..]) => plain(real.to_vec(), disguise(name, real)),
                    _ => of_logins(Err("it is not set in toolgate's environment".into())),
                };
            }
        };
        let bytes = match read(file.root(), sandbox) {
            Ok(bytes) => bytes,
            Err(error) => return of_logins(Err(format!("cannot read {file}: {error}"))),
        };
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}');
        let path = sys::bytes(file.root());
        // Whoever writes the file picks the variables that it expands. A checkout or a command may
        // pick only the one that the policy names, or it could send any other to the host.
        let grant = sandbox.grant();
        let is_users = !within(file.root(), &grant.places.workspace)
            && !grant.gives(file.root(), Access::Write);
        let variable = |asked: &str| {
            let may_expand =
                (is_users || asked == name) && grant.denials.of_variable(asked).is_none();
            Some(
                options
                    .variable(asked)
                    .filter(|_| may_expand)?
                    .to_str()?
                    .to_owned(),
            )
        };
        let stored = if path.ends_with(b"npmrc") {
            logins::in_npmrc(text, variable)
        } else if path.ends_with(b"netrc") {
            logins::in_netrc(text)
        } else if let Some(real) = env_file::value(&bytes, name).filter(|real| !real.is_empty()) {
            let shown = env_file::dummies(&bytes).rfind(|(key, _)| key == name);
            let dummy = shown.map_or_else(|| disguise(name, &real), |(_, dummy)| dummy);
            return plain(real, dummy);
        } else {
            logins::in_urls(text)
        };
        let missing = || match !is_users && text.contains("${") {
            true => format!("{file} has no login for its host, and may use only ${{{name}}}"),
            false => format!("{file} has no value for it, and no login for its host"),
        };
        of_logins(for_hosts(secret, stored).ok_or_else(missing))
    }

    /// The logins for the secret's hosts, git's included.
    pub async fn logins(&self, secret: &Secret, sandbox: &Sandbox) -> Result<Vec<Login>, String> {
        if secret.source != SecretSource::Git {
            return self.stored.clone();
        }
        let found = from_git(secret, sandbox).await;
        let found = found.map_err(|error| error.to_string())?;
        let mut known = FROM_GIT.lock();
        for login in found.iter().flatten() {
            let credential = with_dummy(secret, login);
            if known.len() < MAX_FROM_GIT && !known.contains(&credential) {
                known.push(credential);
            }
        }
        found.ok_or_else(|| {
            "no remote and no credential helper of git's has a login for its host".into()
        })
    }
}

/// The values of `secrets` with their dummies, except those that [only git can find](values_from_git).
pub fn known_values<'a>(
    secrets: impl Iterator<Item = &'a Secret>,
    sandbox: &Sandbox,
) -> Vec<Credential> {
    let mut known = Vec::new();
    for secret in secrets {
        let value = Value::of(secret, sandbox);
        let (dummy, logins) = (value.dummy, value.stored.unwrap_or_default());
        known.extend(value.real.map(|real| Credential { real, dummy }));
        known.extend(logins.iter().map(|login| with_dummy(secret, login)));
    }
    known
}

/// The logins that `from "git"` has found so far, with their dummies. Finding one can run a
/// credential helper, so it waits for a request that needs it.
pub fn values_from_git() -> Vec<Credential> {
    FROM_GIT.lock().clone()
}

fn with_dummy(secret: &Secret, login: &Login) -> Credential {
    Credential {
        real: login.password.clone(),
        dummy: disguise(&secret.name, &login.password),
    }
}

/// The dummies in the env files at the top of the workspace, each with a secret that has no hosts.
pub(super) fn stand_ins(sandbox: &Sandbox) -> Vec<(Secret, Vec<u8>)> {
    let places = &sandbox.grant().places;
    let mut found = Vec::new();
    let entries = fs::read_dir(&places.workspace).into_iter().flatten();
    for entry in entries.flatten() {
        let name = format!("./{}", entry.file_name().display());
        if is_env_name(entry.file_name().as_bytes())
            && let Ok(file) = PathPattern::parse(&name, places)
            && let Ok(bytes) = read(&entry.path(), sandbox)
        {
            for (key, dummy) in env_file::dummies(&bytes).filter(|(_, dummy)| is_dummy(dummy)) {
                let secret = Secret {
                    name: key.to_owned(),
                    source: SecretSource::File(file.clone()),
                    hosts: Vec::new(),
                };
                found.push((secret, dummy));
            }
        }
    }
    found
}

fn for_hosts(secret: &Secret, mut logins: Vec<Login>) -> Option<Vec<Login>> {
    logins.retain(|login| {
        let place = HostPattern::parse(&login.authority());
        place.is_ok_and(|place| secret.hosts.iter().any(|host| host.overlaps(&place)))
    });
    (!logins.is_empty()).then_some(logins)
}

/// Reads a source file. Whoever makes a symlink chooses the file, so two kinds are refused: a symlink that a
/// command could have made, and one that leads out of the workspace, which a checkout may have brought.
fn read(path: &Path, sandbox: &Sandbox) -> io::Result<Vec<u8>> {
    let grant = sandbox.grant();
    let (places, real) = (&grant.places, resolve(path));
    let folder = sys::split(path).0;
    let is_users_link = matches!(grant.path(path, Access::Write), Ruling::Protected(_))
        && resolve(folder) == folder
        && (places.resolve_trusted(path) == real || within(&real, &places.workspace));
    if real != path && !is_users_link {
        return Err(io::Error::other(
            "it is a link that may not be the user's, so the policy must name the file that it leads to",
        ));
    }
    if sandbox.is_forbidden(path) || sandbox.is_forbidden(&real) {
        return Err(io::Error::other("the policy denies reading it"));
    }
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = File::from(sys::open(&real, flags, Mode::empty())?);
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// Looks where git would: in its configuration, and then with its credential helpers.
async fn from_git(secret: &Secret, sandbox: &Sandbox) -> io::Result<Option<Vec<Login>>> {
    let mut stored = Vec::new();
    for (key, value) in GitSettings::read(sandbox, None).await?.all() {
        stored.extend(logins::in_git_header(key, value));
        if key.starts_with("remote.") {
            stored.extend(logins::in_urls(value));
        } else if let Some(rest) = key.strip_prefix("url.")
            && let Some(base) = rest.strip_suffix(".insteadof")
        {
            stored.extend(logins::in_urls(base));
        }
    }
    let mut found = Vec::new();
    for (host, port) in secret.hosts.iter().filter_map(HostPattern::literal) {
        let url = format!("https://{}/", https_authority(&host, port.unwrap_or(443)));
        let mut git = outside::git(sandbox)?;
        // Credential helpers run in `/`, so that a relative name cannot resolve to a program in the workspace.
        git.env("GIT_DIR", sandbox.grant().places.workspace.join(".git"));
        git.args(["-c", "credential.interactive=false", "credential", "fill"])
            .current_dir("/");
        let answer = outside::run(&mut git, format!("url={url}\n\n").as_bytes()).await;
        let answer = answer.unwrap_or_default();
        let field = |name| answer.lines().find_map(|line| line.strip_prefix(name));
        if let Some((user, password)) = field("username=").zip(field("password=")) {
            found.extend(Login::basic(&url, format!("{user}:{password}").as_bytes()));
        }
    }
    // A remote's user name can look like a token, so a helper's answer replaces it.
    stored.retain(|login| found.is_empty() || login.user.as_deref() != Some(b"x-access-token"));
    Ok(for_hosts(secret, [stored, found].concat()))
}
