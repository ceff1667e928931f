//! The server's certificate, its key and the clients' CA: read from files, and renewed while the router runs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::{fs, io};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{Error, RootCertStore, ServerConfig};

pub(super) const REISSUE_AS_V3: &str = "issue it again as version 3, by adding an extension such as subjectAltName";
const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// Paths of PEM files.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    /// The server's certificate, then its intermediates.
    pub chain: PathBuf,
    /// PKCS#1, PKCS#8 or SEC1. It may be the same file as the chain.
    pub key: PathBuf,
    /// Without it, clients are not asked for a certificate.
    pub client_ca: Option<PathBuf>,
}

/// Whether a listener lets in a client that shows no certificate. One that is shown must always be valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientCertificate {
    #[default]
    Optional,
    Required,
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} holds no whole certificate (it must be PEM, starting -----BEGIN CERTIFICATE-----)", .0.display())]
    NoCertificate(PathBuf),
    #[error("{} holds no private key (it must be PEM; remove a passphrase with `openssl pkey`)", .0.display())]
    NoKey(PathBuf),
    #[error("the key in {} is not supported (use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519)", .0.display())]
    UnsupportedKey(PathBuf),
    #[error(
        "the key in {} does not match the certificate in {} (give the key that it was issued for, and put the \
         server's own certificate first)", .key.display(), .chain.display()
    )]
    Mismatch { chain: PathBuf, key: PathBuf },
    #[error("the certificate in {} is X.509 version 1, which is not supported ({REISSUE_AS_V3})", .0.display())]
    OldVersion(PathBuf),
    #[error("cannot use the certificates in {}: {cause}", .path.display())]
    Invalid { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("a listener requires client certificates, and there is no CA for them (give one with --tls-client-ca)")]
    NoClientCa,
}

/// What [`Certificates::reload`] found.
#[derive(Debug)]
pub enum Renewal {
    /// The files are as they were last time, whether they were good or broken then.
    Unchanged,
    Renewed,
    /// The old certificates stay in use.
    Refused(CertificateError),
}

/// A handle on the certificates in use. Its clones share them.
#[derive(Clone)]
pub struct Certificates(Arc<Shared>);

struct Shared {
    files: CertificateFiles,
    current: RwLock<Current>,
}

struct Current {
    configs: Configs,
    /// Of the files when they were last read.
    digest: u64,
}

struct Configs {
    optional: Arc<ServerConfig>,
    required: Arc<ServerConfig>,
}

/// One listener's TLS.
#[derive(Clone)]
pub struct Tls {
    certificates: Certificates,
    client_certificate: ClientCertificate,
}

impl Certificates {
    pub fn load(files: CertificateFiles) -> Result<Self, CertificateError> {
        let contents = Contents::read(&files);
        let current = Current { digest: contents.digest(), configs: contents.configure()? };
        Ok(Self(Arc::new(Shared { files, current: RwLock::new(current) })))
    }

    pub fn tls(&self, client_certificate: ClientCertificate) -> Result<Tls, CertificateError> {
        if client_certificate == ClientCertificate::Required && self.0.files.client_ca.is_none() {
            return Err(CertificateError::NoClientCa);
        }
        Ok(Tls { certificates: self.clone(), client_certificate })
    }

    /// Reads the files, and logs the outcome if they have changed. Connections that are open are not affected.
    ///
    /// It compares contents, because a swapped symbolic link or a quick rewrite can leave the times the same.
    pub fn reload(&self) -> Renewal {
        let Shared { files, current } = &*self.0;
        let contents = Contents::read(files);
        let digest = contents.digest();
        if current.read().unwrap_or_else(PoisonError::into_inner).digest == digest {
            return Renewal::Unchanged;
        }
        let configs = contents.configure();
        let outcome = {
            let mut current = current.write().unwrap_or_else(PoisonError::into_inner);
            current.digest = digest;
            configs.map(|configs| current.configs = configs)
        };
        match outcome {
            Ok(()) => {
                tracing::info!("new TLS connections get the renewed certificate in {}", files.chain.display());
                Renewal::Renewed
            }
            Err(error) => {
                tracing::error!("keeping the old TLS certificate: {error}");
                Renewal::Refused(error)
            }
        }
    }
}

impl Tls {
    /// The configuration for one new connection. Ask again for the next, which may get a renewed one.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        let configs = &self.certificates.0.current.read().unwrap_or_else(PoisonError::into_inner).configs;
        match self.client_certificate {
            ClientCertificate::Optional => configs.optional.clone(),
            ClientCertificate::Required => configs.required.clone(),
        }
    }
}

/// rustls passes this on as an opaque error of its certificate parser.
pub(super) fn is_old_version(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(cause) if format!("{cause:?}").contains("UnsupportedCertVersion"))
}

struct Contents<'a> {
    chain: PemFile<'a>,
    key: PemFile<'a>,
    client_ca: Option<PemFile<'a>>,
}

impl<'a> Contents<'a> {
    fn read(files: &'a CertificateFiles) -> Self {
        let client_ca = files.client_ca.as_deref().map(PemFile::read);
        Self { chain: PemFile::read(&files.chain), key: PemFile::read(&files.key), client_ca }
    }

    fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for file in [&self.chain, &self.key].into_iter().chain(&self.client_ca) {
            file.text.as_ref().map_err(io::Error::kind).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn configure(self) -> Result<Configs, CertificateError> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly anywhere")]
        let provider = Arc::new(ring::default_provider());
        let chain_path = self.chain.path;
        let identity = Arc::new(identity(self.chain, self.key, &provider)?);
        let configure = |verifier| server_config(&identity, verifier, &provider).map_err(invalid(chain_path));
        let Some(client_ca) = self.client_ca else {
            let config = configure(WebPkiClientVerifier::no_client_auth())?;
            return Ok(Configs { optional: config.clone(), required: config });
        };
        let ca_path = client_ca.path;
        let mut roots = RootCertStore::empty();
        client_ca.certificates()?.into_iter().try_for_each(|root| roots.add(root)).map_err(invalid(ca_path))?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        Ok(Configs {
            optional: configure(verifier.clone().allow_unauthenticated().build().map_err(invalid(ca_path))?)?,
            required: configure(verifier.build().map_err(invalid(ca_path))?)?,
        })
    }
}

fn identity(chain: PemFile<'_>, key: PemFile<'_>, provider: &CryptoProvider) -> Result<CertifiedKey, CertificateError> {
    let (chain_path, key_path) = (chain.path, key.path);
    let (chain, key) = (chain.certificates()?, key.private_key()?);
    let key = provider.key_provider.load_private_key(key);
    let identity = CertifiedKey::new(chain, key.map_err(|_| CertificateError::UnsupportedKey(key_path.into()))?);
    match identity.keys_match() {
        Ok(()) => Ok(identity),
        Err(Error::InconsistentKeys(_)) => {
            Err(CertificateError::Mismatch { chain: chain_path.into(), key: key_path.into() })
        }
        Err(error) if is_old_version(&error) => Err(CertificateError::OldVersion(chain_path.into())),
        Err(error) => Err(invalid(chain_path)(error)),
    }
}

fn server_config(
    identity: &Arc<CertifiedKey>,
    verifier: Arc<dyn ClientCertVerifier>,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<ServerConfig>, Error> {
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())));
    // Each configuration has a ticket key of its own, so resuming cannot get round a stricter listener or a new CA.
    config.ticketer = ring::Ticketer::new()?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 1;
    Ok(Arc::new(config))
}

fn invalid<E: std::error::Error + Send + Sync + 'static>(path: &Path) -> impl Fn(E) -> CertificateError {
    move |cause| CertificateError::Invalid { path: path.into(), cause: cause.into() }
}

struct PemFile<'a> {
    path: &'a Path,
    text: io::Result<String>,
}

impl<'a> PemFile<'a> {
    fn read(path: &'a Path) -> Self {
        // A chain that was joined from several files can have a mark before each certificate.
        Self { path, text: fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).replace(BYTE_ORDER_MARK, "")) }
    }

    fn into_text(self) -> Result<String, CertificateError> {
        self.text.map_err(|cause| CertificateError::Unreadable { path: self.path.into(), cause })
    }

    fn certificates(self) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
        let path = self.path;
        let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.into_text()?.as_bytes()).collect();
        parsed.ok().filter(|all| !all.is_empty()).ok_or_else(|| CertificateError::NoCertificate(path.into()))
    }

    fn private_key(self) -> Result<PrivateKeyDer<'static>, CertificateError> {
        let path = self.path;
        PrivateKeyDer::from_pem_slice(self.into_text()?.as_bytes()).map_err(|_| CertificateError::NoKey(path.into()))
    }
}
