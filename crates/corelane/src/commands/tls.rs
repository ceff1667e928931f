//! The certificates with which a command reaches an HTTPS listener.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use ureq::tls::{ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use crate::input::read_file;

#[derive(clap::Args)]
pub struct TlsOptions {
    /// The CA that issued the router's certificate, in PEM [default: the public ones]
    #[arg(long, global = true, env = "CORELANE_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A client certificate, in PEM, for a listener that requires one
    #[arg(long, global = true, env = "CORELANE_CLIENT_CERT", value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// Its private key [default: in the same file]
    #[arg(long, global = true, env = "CORELANE_CLIENT_KEY", value_name = "FILE")]
    client_key: Option<PathBuf>,
}

impl TlsOptions {
    pub fn config(&self) -> Result<TlsConfig> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly anywhere")]
        let provider = rustls::crypto::ring::default_provider();
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.into());
        if let Some(path) = &self.ca_cert {
            tls = tls.root_certs(RootCerts::new_with_certs(&read_certificates(path)?));
        }
        if let Some(path) = &self.client_cert {
            let key_path = self.client_key.as_ref().unwrap_or(path);
            let key = PrivateKey::from_pem(&read_file(key_path)?).map_err(|_| {
                anyhow!("{} holds no private key in PEM (give one with --client-key)", key_path.display())
            })?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&read_certificates(path)?, key)));
        }
        Ok(tls.build())
    }
}

fn read_certificates(path: &Path) -> Result<Vec<ureq::tls::Certificate<'static>>> {
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    let certificates: Vec<_> = ureq::tls::parse_pem(&read_file(path)?).filter_map(certificate).collect();
    if certificates.is_empty() {
        bail!("{} holds no certificate (it must be PEM, starting -----BEGIN CERTIFICATE-----)", path.display());
    }
    Ok(certificates)
}
