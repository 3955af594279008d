//! The variables and files through which a command's tools find what they are lent.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use toolgate_policy::Access;
use toolgate_policy::grant::SecretSource;

use super::Broker;
use crate::Sandbox;
use crate::content::credentials::without_logins;

type Variables = Vec<(OsString, OsString)>;

const HELPER: &str = include_str!("helper.sh");

impl Broker {
    /// Each secret's dummy, under its name.
    pub fn dummies(&self) -> Variables {
        let mut variables = Variables::new();
        for (secret, value) in self.values() {
            let name = &secret.name;
            let dummy = OsString::from_vec(value.dummy.clone());
            let logins = value.stored.as_deref().unwrap_or_default();
            if let Some(url) = self.sandbox.options().variable(name)
                && secret.source == SecretSource::Variable
                && !logins.is_empty()
            {
                let url = without_logins(url.as_encoded_bytes());
                variables.push((name.into(), OsString::from_vec(url)));
                continue;
            }
            // npm will not publish unless it believes that it has a token.
            for login in logins.iter().filter(|login| login.user.is_none()) {
                let key = format!(
                    "npm_config_//{}{}:_authToken",
                    login.authority(),
                    login.path
                );
                variables.push((key.into(), dummy.clone()));
            }
            variables.push((name.into(), dummy));
        }
        variables
    }

    /// Adds to a command's variables. `proxy` is where the helper sends its requests.
    pub fn add_variables(&self, variables: &mut Variables, proxy: SocketAddr) -> io::Result<()> {
        let (grant, session) = (self.sandbox.grant(), self.sandbox.session());
        variables.extend(self.dummies());
        #[cfg(feature = "http")]
        if !(grant.secrets.is_empty() && grant.only.is_empty()) {
            self.add_roots(variables)?;
        }
        // Without a `sign` grant, a signature asks the approver. That is set up only if git is configured to sign.
        let signs = grant.sign || (grant.can_change() && session.user_signs());
        if !signs && grant.secrets.is_empty() && grant.ssh.is_empty() {
            return Ok(());
        }
        let helpers = publish(&self.sandbox, "helpers", |path| write_helpers(path, proxy))?;
        let setting = |key: &str, name: &str| format!("{key}={}", helpers.join(name).display());
        let mut git = Vec::new();
        if !grant.secrets.is_empty() {
            // The user's credential helpers would look for what is hidden, and then store a dummy.
            git.push("credential.helper=".to_owned());
            variables.push(("GIT_ASKPASS".into(), helpers.join("askpass").into()));
            // gh will not start if its settings exist and cannot be read, even when it has a token.
            let settings = grant.places.home.join(".config/gh/config.yml");
            if self.sandbox.judge(&settings, Access::Read).is_err() {
                let empty = session.temp_dir()?.join(".gh");
                variables.push(("GH_CONFIG_DIR".into(), empty.into()));
            }
        }
        if signs {
            git.extend([
                setting("gpg.program", "gpg"),
                setting("gpg.x509.program", "gpgsm"),
                setting("gpg.ssh.program", "ssh-keygen"),
                "gpg.ssh.defaultKeyCommand=echo key::default".to_owned(),
            ]);
        }
        if !grant.ssh.is_empty() {
            prepend(variables, "PATH", helpers.join("bin").into(), ":");
            variables.push(("GIT_SSH".into(), helpers.join("bin/ssh").into()));
        }
        for setting in git {
            let quoted = format!("'{}'", setting.replace('\'', r"'\''"));
            prepend(variables, "GIT_CONFIG_PARAMETERS", quoted.into(), " ");
        }
        Ok(())
    }

    /// Points each tool to a bundle with the session's authority and the roots that the tool trusted before.
    #[cfg(feature = "http")]
    fn add_roots(&self, variables: &mut Variables) -> io::Result<()> {
        use sha2::{Digest, Sha256};

        let (session, options) = (self.sandbox.session(), self.sandbox.options());
        let bundle = |file: &str, names, more: &str| {
            publish(&self.sandbox, file, |path| {
                fs::write(path, session.authority()?.bundle(names, options) + more)
            })
        };
        for (file, names) in crate::tls::bundles(options) {
            let path = bundle(file, names, "")?;
            variables.extend(names.iter().map(|name| (name.into(), path.clone().into())));
        }
        for (name, own) in super::roots::configured(&self.sandbox) {
            // The file is named by its digest, since a later call may find other roots.
            let file = format!("roots-{:.16}.pem", hex::encode(Sha256::digest(&own)));
            let path = bundle(&file, crate::tls::REPLACING, &own)?;
            variables.push((name.into(), path.into()));
        }
        Ok(())
    }
}

fn prepend(variables: &mut Variables, name: &str, first: OsString, separator: &str) {
    match variables.iter_mut().rfind(|(known, _)| known == name) {
        Some((_, value)) => *value = [first, value.clone()].join(separator.as_ref()),
        None => variables.push((name.into(), first)),
    }
}

/// Has `make` create a file or a folder once per session, where commands can read it but not change it.
pub(super) fn publish(
    sandbox: &Sandbox,
    name: &str,
    make: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let session = sandbox.session();
    let folder = session.output_dir()?;
    let path = folder.join(name);
    if !path.exists() {
        // Staged and renamed, so that a concurrent call never sees it half written.
        let staging = tempfile::tempdir_in(folder)?;
        let staged = staging.path().join(name);
        make(&staged)?;
        fs::rename(staged, &path)
            .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(path)
}

fn write_helpers(folder: &Path, proxy: SocketAddr) -> io::Result<()> {
    fs::create_dir_all(folder.join("bin"))?;
    fs::write(folder.join("probe"), "Port 1\n")?;
    let script = folder.join("helper");
    let proxy = format!("{}/{}", proxy.ip(), proxy.port());
    fs::write(&script, HELPER.replace("@PROXY@", &proxy))?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o500))?;
    for name in ["askpass", "gpg", "gpgsm", "ssh-keygen"] {
        symlink("helper", folder.join(name))?;
    }
    // Only `bin` is put on `PATH`. git is given the other helpers by their full paths.
    for name in ["bin/ssh", "bin/scp", "bin/sftp"] {
        symlink("../helper", folder.join(name))?;
    }
    Ok(())
}
