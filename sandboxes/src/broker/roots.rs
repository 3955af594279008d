//! Finds the CA certificates that a tool's own configuration names. The variable that points the tool to the
//! session's authority overrides that setting, so the tool's bundle must include them.
//!
//! A workspace can write some of these files, so toolgate never verifies a server against their roots.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::logins::setting_value;
use super::outside;
use super::sources::MAX_FILE_BYTES;
use crate::fs::Opened;
use crate::{Sandbox, tls};

/// A command can write these configuration files, so the settings per file and the roots are bounded.
const MAX_SETTINGS_PER_FILE: usize = 32;
const MAX_ROOTS: usize = 512;
const MAX_ROOT_BYTES: usize = 8 << 10;
/// Each setting, and the variable that overrides it.
#[rustfmt::skip]
const SETTINGS: [(&str, &str); 6] = [
    ("sslcainfo", "GIT_SSL_CAINFO"), ("cert", "PIP_CERT"), ("cainfo", "CARGO_HTTP_CAINFO"),
    ("cafile", "npm_config_cafile"), ("ca", "npm_config_cafile"), ("ca[]", "npm_config_cafile"),
];
/// Configuration files to read, besides the session's `tool_settings`.
#[rustfmt::skip]
const FILES: &[&str] = &[
    ".npmrc", ".yarnrc", ".cargo/config.toml", ".venv/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "/etc/npmrc",
    "/usr/etc/npmrc", "/usr/local/etc/npmrc",
];

/// The configured roots in PEM, by the variable that overrides them. Only certificates are taken, and only from
/// files that the call can read.
pub(super) fn configured(sandbox: &Sandbox) -> BTreeMap<&'static str, String> {
    let (options, workspace) = (sandbox.options(), &sandbox.grant().places.workspace);
    let locate = |path: &str| workspace.join(outside::expand(sandbox, path));
    let (pip_config, session) = (options.path_in("PIP_CONFIG_FILE"), sandbox.session());
    // Files are read as the call would see them, with credentials blanked. A separate reader keeps
    // these reads out of the call's report.
    let reader = session.reader(Arc::clone(sandbox.grant()));
    let read = |path: &Path| {
        path.is_file().then_some(())?;
        let Ok(Opened::File(file)) = reader.open_for_reading(path.into()) else {
            return None;
        };
        let (mut file, mut bytes) = (File::from(file).take(MAX_FILE_BYTES), Vec::new());
        file.read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let files = FILES.iter().map(|file| locate(file));
    let files = files.chain(pip_config.map(Path::to_owned));
    let mut found = BTreeMap::<_, Vec<CertificateDer<'_>>>::new();
    for file in files.chain(session.tool_settings()) {
        let variable = variable_for(&file, pip_config);
        // If the user has set the variable, the tool ignores its setting outside the sandbox too.
        let Some(text) = read(&file).filter(|_| options.variable(variable).is_none()) else {
            continue;
        };
        let text = String::from_utf8_lossy(&text);
        let settings = text.lines().filter_map(setting);
        let settings = settings.filter(|(overridden_by, _)| *overridden_by == variable);
        for (_, value) in settings.take(MAX_SETTINGS_PER_FILE) {
            let named = match value.starts_with("-----BEGIN") {
                true => Some(value.replace("\\n", "\n").into_bytes()),
                false => Some(locate(value))
                    .filter(|it| !tls::is_system(it))
                    .and_then(|it| read(&it)),
            };
            for root in CertificateDer::pem_slice_iter(&named.unwrap_or_default()).flatten() {
                // A certificate that does not parse would make OpenSSL reject the whole bundle.
                if root.len() <= MAX_ROOT_BYTES && RootCertStore::empty().add(root.clone()).is_ok()
                {
                    let roots = found.entry(variable).or_default();
                    if roots.len() < MAX_ROOTS && !roots.contains(&root) {
                        roots.push(root);
                    }
                }
            }
        }
    }
    found
        .into_iter()
        .map(|(variable, roots)| (variable, tls::pem(&roots)))
        .collect()
}

/// The variable of the tool that reads `file`. A checkout's `.yarnrc` must not choose git's roots.
fn variable_for(file: &Path, pip_config: Option<&Path>) -> &'static str {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    match () {
        _ if name.contains("npmrc") || name.contains("yarnrc") => "npm_config_cafile",
        _ if file.ends_with("pnpm/rc") => "npm_config_cafile",
        _ if name == "pip.conf" || Some(file) == pip_config => "PIP_CERT",
        _ if name.ends_with(".toml") || file.ends_with(".cargo/config") => "CARGO_HTTP_CAINFO",
        _ => "GIT_SSL_CAINFO",
    }
}

/// The variable that overrides a line's setting, and the setting's value.
fn setting(line: &str) -> Option<(&'static str, &str)> {
    let line = line.trim_start_matches(['\u{feff}', ' ', '\t']);
    let (name, value) = line.split_once(['=', ':', ' ', '\t'])?;
    let name = name.strip_prefix("http.").unwrap_or(name);
    let (_, variable) = SETTINGS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    Some((
        variable,
        setting_value(value.trim_start_matches(['=', ' ', '\t'])),
    ))
}
