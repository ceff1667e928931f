//! The client's side of TLS, and its flags.

use std::fmt::Display;
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, ClientConfig, ClientConnection, RootCertStore};

use super::layer::Layer;
use crate::error::Error;

#[derive(Debug, Default, Args)]
pub struct TlsArgs {
    /// The CA that issued the broker's certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "address")]
    ca_cert: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["ca_cert", "client_key"])]
    client_cert: Option<PathBuf>,
    /// That certificate's key, as PEM
    #[arg(long, value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

#[derive(Clone)]
pub struct TlsTarget {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

pub struct Tls {
    connection: ClientConnection,
    has_ended: bool,
}

impl TlsArgs {
    /// `unusable` blames the address.
    pub fn target(&self, host: &str, unusable: impl Fn(&str) -> Error) -> Result<TlsTarget, Error> {
        let name = host.to_owned().try_into().map_err(|_| unusable("no certificate could name its host"))?;
        let ca =
            self.ca_cert.as_deref().ok_or_else(|| unusable("TLS needs the broker's CA (give it with --ca-cert)"))?;
        let mut roots = RootCertStore::empty();
        certificates(ca)?.into_iter().try_for_each(|root| roots.add(root)).map_err(blame(ca))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for both versions")
            .with_root_certificates(roots);
        let config = match self.client_cert.as_deref().zip(self.client_key.as_deref()) {
            Some((chain, key)) => builder
                .with_client_auth_cert(certificates(chain)?, PrivateKeyDer::from_pem_file(key).map_err(blame(key))?)
                .map_err(blame(chain))?,
            None => builder.with_no_client_auth(),
        };
        Ok(TlsTarget { config: config.into(), name })
    }
}

impl TlsTarget {
    pub(super) fn begin(&self) -> io::Result<Tls> {
        let mut connection = ClientConnection::new(self.config.clone(), self.name.clone()).map_err(explain)?;
        connection.set_buffer_limit(None);
        Ok(Tls { connection, has_ended: false })
    }
}

impl Tls {
    fn take_records(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(wire)?;
        }
        Ok(())
    }
}

impl Layer for Tls {
    fn encode(&mut self, payload: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        self.connection.writer().write_all(payload)?;
        self.take_records(wire)
    }

    fn decode(&mut self, mut input: &[u8], payload: &mut Vec<u8>, wire: &mut Vec<u8>) -> io::Result<()> {
        while !input.is_empty() && !self.has_ended {
            self.connection.read_tls(&mut input)?;
            self.has_ended = self.connection.process_new_packets().map_err(explain)?.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                payload.extend_from_slice(chunk);
                let count = chunk.len();
                reader.consume(count);
            }
        }
        self.take_records(wire)
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly anywhere")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(blame(path))?;
    if all.is_empty() { Err(blame(path)("it holds no PEM certificate")) } else { Ok(all) }
}

fn blame<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |reason| Error::Certificate { path: path.into(), reason: reason.to_string() }
}

fn explain(error: rustls::Error) -> io::Error {
    let advice = match error {
        rustls::Error::InvalidCertificate(_) => " (check --ca-cert, and the host in the address)",
        rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => " (give --client-cert and --client-key)",
        rustls::Error::InvalidMessage(_) => " (does this port speak TLS?)",
        _ => "",
    };
    io::Error::other(format!("TLS: {error}{advice}"))
}
