//! Opens a link's connection: TCP, and TLS on top of it if the link asks for that.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use corelane_rules::{Server, TlsSpec};

/// For each step of connecting. A client should allow its login as long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

const TCP_KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// TLS holds back what is written to it until it is flushed.
pub(crate) type Stream = Box<dyn Duplex>;

/// Certificates are read at each call, so renewed ones need no reload. An error is fit to be shown as it is.
pub(crate) async fn dial(link_name: &str, server: &Server, tls: Option<&TlsSpec>) -> io::Result<Stream> {
    let Some(spec) = tls else { return Ok(Box::new(connect(server).await?)) };
    let connector = TlsConnector::from(Arc::new(configure(spec)?));
    let name = spec.server_name.as_ref().unwrap_or(&server.host);
    let name = ServerName::try_from(name.clone())
        .map_err(|_| io::Error::other(format!("no certificate can have the name {name:?} (set `tls.server_name`)")))?;
    let socket = connect(server).await?;
    if !spec.verify {
        tracing::warn!("link {link_name:?} has `verify = false`, so anyone can pose as {}", server.host);
    }
    let stream = within_timeout(connector.connect(name, socket)).await.map_err(|error| {
        let (Server { host, port }, advice) = (server, advice_on(&error));
        io::Error::new(error.kind(), format!("the TLS handshake with {host}:{port} failed: {error}{advice}"))
    })?;
    Ok(Box::new(stream))
}

async fn connect(Server { host, port }: &Server) -> io::Result<TcpStream> {
    let socket = within_timeout(TcpStream::connect((host.as_str(), *port)))
        .await
        .map_err(|error| io::Error::new(error.kind(), format!("cannot connect to {host}:{port}: {error}")))?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TCP_KEEPALIVE)?;
    Ok(socket)
}

pub(crate) async fn within_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", TIMEOUT.as_secs()));
    timeout(TIMEOUT, step).await.map_err(late)?
}

fn advice_on(error: &io::Error) -> &'static str {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => " (check `tls.ca` and `tls.server_name`)",
        Some(rustls::Error::AlertReceived(_)) => " (does the remote want a `tls.cert` and a `tls.key`?)",
        _ => " (does this port speak TLS?)",
    }
}

fn configure(spec: &TlsSpec) -> io::Result<ClientConfig> {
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
