//! Reads a link's certificates, and says whom it trusts.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use corelane_rules::TlsSpec;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};

/// It reads files, and blocks.
pub(crate) fn configure(spec: &TlsSpec) -> io::Result<ClientConfig> {
    let provider = Arc::new(provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let builder = match spec.verify {
        true => builder.with_root_certificates(roots(spec.ca.as_deref())?),
        false => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(provider.clone()))),
    };
    Ok(match &spec.identity {
        Some((chain, key)) => builder.with_client_cert_resolver(Arc::new(identity(chain, key, &provider)?)),
        None => builder.with_no_client_auth(),
    })
}

/// Whether the files that a link names can be used.
pub fn check_tls_files(spec: &TlsSpec) -> io::Result<()> {
    spec.ca.iter().try_for_each(|ca| roots(Some(ca)).map(drop))?;
    spec.identity.iter().try_for_each(|(chain, key)| identity(chain, key, &provider()).map(drop))
}

fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly anywhere")]
    ring::default_provider()
}

fn roots(ca: Option<&Path>) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match ca {
        Some(ca) => certificates(ca)?.into_iter().try_for_each(|root| roots.add(root)).map_err(blame(ca))?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    if roots.is_empty() {
        return Err(io::Error::other("the system has no root certificates (install some, or set `tls.ca`)"));
    }
    Ok(roots)
}

fn identity(chain: &Path, key: &Path, provider: &CryptoProvider) -> io::Result<SingleCertAndKey> {
    let secret = PrivateKeyDer::from_pem_slice(&read_pem(key)?).map_err(blame(key))?;
    let signer = provider.key_provider.load_private_key(secret).map_err(blame(key))?;
    let identity = CertifiedKey::new(certificates(chain)?, signer);
    // Any other objection is the remote's to make: many accept an X.509 version 1 certificate, which rustls cannot read.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(blame(key)(format!("it is not the key of the first certificate in {}", chain.display())));
    }
    Ok(identity.into())
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<_, _>>().map_err(blame(path))?;
    if all.is_empty() { Err(blame(path)("it holds no PEM certificate")) } else { Ok(all) }
}

/// Each of the files that it was joined from may have had a byte order mark.
fn read_pem(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(blame(path))?;
    Ok(String::from_utf8_lossy(&bytes).replace('\u{FEFF}', "").into_bytes())
}

fn blame<E: Display>(path: &Path) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::other(format!("cannot use {}: {cause}", path.display()))
}

/// `verify = false`. A signature by a certificate that is not checked proves nothing, so that is not checked either.
#[derive(Debug)]
struct AnyServer(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
