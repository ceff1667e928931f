//! A self-signed certificate in a temporary directory, and clients that trust only it.

use std::fs;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use super::router::Launch;

pub struct Authority {
    directory: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap() }
    }

    /// Replaces the files with a new pair.
    pub fn issue(&self) -> Arc<ClientConfig> {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        self.replace("cert.pem", &issued.cert.pem());
        self.replace("key.pem", &issued.signing_key.serialize_pem());
        let mut roots = RootCertStore::empty();
        roots.add(issued.cert.der().clone()).unwrap();
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, which no test needs")]
        let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        // A resumed session would not show which certificate the router has.
        config.resumption = Resumption::disabled();
        config.into()
    }

    pub fn mismatch_key(&self) {
        self.replace("key.pem", &rcgen::KeyPair::generate().unwrap().serialize_pem());
    }

    pub fn launch(&self) -> Launch {
        let listeners = Launch::new().on_free_ports(&["mqtts", "amqps", "wss", "https"]);
        listeners.flag("tls-cert", self.path("cert.pem")).flag("tls-key", self.path("key.pem"))
    }

    fn replace(&self, name: &str, text: &str) {
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.directory.path().join(name)
    }
}
