//! A certificate authority, and the server's files in a temporary directory.

use std::fs;
use std::sync::Arc;

use corelane_io::{CertificateFiles, Certificates, ClientCertificate, Transport};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

pub struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
    pub files: CertificateFiles,
    _directory: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let params = |name: &str| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let root = CertifiedIssuer::self_signed(params("root"), KeyPair::generate().unwrap()).unwrap();
        let intermediate = CertifiedIssuer::signed_by(params("issuing"), KeyPair::generate().unwrap(), &root).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let [chain, key, ca] = ["chain.pem", "key.pem", "ca.pem"].map(|name| directory.path().join(name));
        fs::write(&ca, root.pem()).unwrap();
        let files = CertificateFiles { chain, key, client_ca: Some(ca) };
        let authority = Self { root, intermediate, files, _directory: directory };
        authority.install(&authority.issue());
        authority
    }

    /// A chain and its key, as one PEM text.
    pub fn issue(&self) -> String {
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &self.intermediate).unwrap();
        leaf.pem() + &self.intermediate.pem() + &key.serialize_pem()
    }

    pub fn install(&self, pem: &str) {
        fs::write(&self.files.chain, pem).unwrap();
        fs::write(&self.files.key, pem).unwrap();
    }

    pub fn load(&self) -> Certificates {
        Certificates::load(self.files.clone()).unwrap()
    }

    pub fn transport(&self, client_certificate: ClientCertificate) -> Transport {
        Transport { tls: Some(self.load().tls(client_certificate).unwrap()), websocket: false }
    }

    pub fn root(&self) -> String {
        self.root.pem()
    }

    pub fn client(&self) -> Arc<ClientConfig> {
        client_config(&self.root(), None, &rustls::version::TLS13)
    }
}

pub fn first_certificate(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

pub fn client_config(
    trusted: &str,
    identity: Option<&str>,
    version: &'static SupportedProtocolVersion,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(first_certificate(trusted)).unwrap();
    #[expect(deprecated, reason = "it is the provider that the router is built with")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let Some(pem) = identity else { return builder.with_no_client_auth().into() };
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect();
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
    let key = builder.crypto_provider().key_provider.load_private_key(key).unwrap();
    builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)))).into()
}
