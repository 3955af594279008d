//! TLS interception: the session's certificate authority, which commands trust, and the roots that the real
//! server is verified against.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustc_hash::FxHashSet;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use rustls_native_certs::load_certs_from_paths;

use crate::SessionOptions;

/// Where distributions keep their roots.
#[rustfmt::skip]
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
];
/// Variables that name all the roots that a tool trusts.
#[rustfmt::skip]
pub const REPLACING: &[&str] = &[
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE", "npm_config_cafile",
];
/// Variables that name roots for a tool to trust besides its own.
pub const ADDING: &[&str] = &["NODE_EXTRA_CA_CERTS", "DENO_CERT"];
/// Those of [`REPLACING`] whose tools trust only the user's `SSL_CERT_FILE`, if there is one.
const OPENSSL: &[&str] = &["SSL_CERT_FILE", "CURL_CA_BUNDLE"];

/// Bounds the certificate cache, since under a wildcard grant a command chooses how many hosts there are.
const MAX_HOSTS: usize = 256;

/// The cryptography behind all of toolgate's TLS.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds without CMake"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The file name of each CA bundle that commands are given, and the variables that point to it. If two bundles
/// list one variable, the later wins.
pub fn bundles(options: &SessionOptions) -> Vec<(&'static str, &'static [&'static str])> {
    let mut bundles = vec![("roots.pem", REPLACING), ("authority.pem", ADDING)];
    // OpenSSL takes 20 ms to parse the system's roots, so it gets none if the user's `SSL_CERT_FILE` replaced them.
    let has_own_file = options
        .path_in("SSL_CERT_FILE")
        .is_some_and(|file| !is_system(file));
    if has_own_file && options.path_in("SSL_CERT_DIR").is_none() {
        bundles.push(("own-roots.pem", OPENSSL));
    }
    bundles
}

fn certificate_params(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

pub fn is_system(file: &Path) -> bool {
    SYSTEM_ROOTS.map(Path::new).contains(&file)
}

/// Certificates in PEM.
pub fn pem<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> String {
    let mut pem = String::new();
    for certificate in certificates {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    pem
}

/// A session's certificate authority. Its key is never written down.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    hosts: Mutex<HashMap<String, Arc<ServerConfig>>>,
    /// The system's roots, and those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    roots: Vec<CertificateDer<'static>>,
    client: OnceLock<Arc<ClientConfig>>,
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl Authority {
    pub fn new(options: &SessionOptions) -> Result<Self, rcgen::Error> {
        let mut params = certificate_params("toolgate session authority", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let system = SYSTEM_ROOTS.iter().map(Path::new).find(|it| it.exists());
        let mut roots = load_certs_from_paths(system, None).certs;
        let file = options
            .path_in("SSL_CERT_FILE")
            .filter(|&file| Some(file) != system);
        roots.extend(load_certs_from_paths(file, options.path_in("SSL_CERT_DIR")).certs);
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            hosts: Mutex::default(),
            roots,
            client: OnceLock::new(),
        })
    }

    /// One of the [`bundles`], in PEM: the authority, and the roots that the user's own `variables` name.
    ///
    /// Certificates are decoded and encoded again, so that nothing else in those files reaches a command.
    pub fn bundle(&self, variables: &[&str], options: &SessionOptions) -> String {
        let mut files = Vec::from_iter(variables.iter().filter_map(|name| options.path_in(name)));
        // The system's roots are in `self.roots` already.
        files.retain(|file| variables != REPLACING || !is_system(file));
        files.dedup();
        let load = |file| load_certs_from_paths(Some(file), None).certs;
        let named: Vec<_> = files.into_iter().flat_map(load).collect();
        let roots = self.roots.iter().filter(|_| variables == REPLACING);
        let all = [self.issuer.der()].into_iter().chain(roots).chain(&named);
        // `SSL_CERT_DIR` mostly repeats the system's file, and a tool would parse each root twice.
        let mut seen = FxHashSet::default();
        pem(all.filter(|certificate| seen.insert(*certificate)))
    }

    /// The TLS configuration that poses as `host`, a name or an address, to a command.
    pub fn server(&self, host: &str) -> io::Result<Arc<ServerConfig>> {
        let mut hosts = self.hosts.lock();
        if let Some(known) = hosts.get(host) {
            return Ok(Arc::clone(known));
        }
        let config = Arc::new(self.certify(host).map_err(io::Error::other)?);
        if hosts.len() < MAX_HOSTS {
            hosts.insert(host.to_owned(), Arc::clone(&config));
        }
        Ok(config)
    }

    fn certify(&self, host: &str) -> Result<ServerConfig, Box<dyn Error + Send + Sync>> {
        let mut params = certificate_params("toolgate proxy", vec![host.to_owned()])?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python verifies strictly, and wants this.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }

    /// The TLS configuration for real servers. It does not trust the session's authority.
    pub fn client(&self) -> io::Result<Arc<ClientConfig>> {
        if let Some(config) = self.client.get() {
            return Ok(Arc::clone(config));
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        let config = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::clone(self.client.get_or_init(|| config.into())))
    }
}
