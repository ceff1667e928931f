//! The ways in which a peer gets TLS or WebSocket wrong, and their lines in the log.

use std::collections::HashMap;
use std::mem::{self, Discriminant};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustls::{AlertDescription, Error};

use super::certificates::{REISSUE_AS_V3, is_old_version};
use super::upgrade::Refusal;

/// How long a shard keeps quiet about a kind of fault that it has reported.
const QUIET_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it sent plain text to a TLS port (turn on TLS in the client, or point it at the plain port)")]
    NotTls,
    #[error("it sent no certificate, and this listener requires one (give the client a certificate and its key)")]
    NoCertificate,
    #[error("its certificate is X.509 version 1, which is not supported ({REISSUE_AS_V3})")]
    OldCertificate,
    #[error("its certificate is not accepted: {0} (it must be current, and issued by a CA in --tls-client-ca)")]
    BadCertificate(rustls::CertificateError),
    #[error("it refused our certificate with {0:?} (the client must trust the CA, and dial a name in the certificate)")]
    Distrusted(AlertDescription),
    #[error("{0} (the client must offer TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20)")]
    Incompatible(Error),
    #[error("its TLS handshake message is too large")]
    HandshakeTooLarge,
    #[error("TLS failed: {0}")]
    Tls(Error),
    #[error(transparent)]
    Request(Refusal),
    #[error("it sent a WebSocket text frame (MQTT travels in binary frames)")]
    TextFrame,
    #[error("it sent a WebSocket frame that {0}")]
    Frame(&'static str),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        use AlertDescription::{BadCertificate, CertificateExpired, CertificateUnknown, UnknownCA};
        match error {
            _ if is_old_version(&error) => Self::OldCertificate,
            Error::NoCertificatesPresented => Self::NoCertificate,
            Error::InvalidCertificate(cause) => Self::BadCertificate(cause),
            Error::AlertReceived(alert @ (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA)) => {
                Self::Distrusted(alert)
            }
            Error::PeerIncompatible(_) => Self::Incompatible(error),
            _ => Self::Tls(error),
        }
    }
}

#[derive(Default)]
pub(super) struct FaultLog(HashMap<Discriminant<Fault>, Quiet>);

struct Quiet {
    until: Instant,
    unreported: u64,
}

impl FaultLog {
    pub fn report(&mut self, peer: SocketAddr, fault: &Fault) {
        let now = Instant::now();
        let quiet = self.0.entry(mem::discriminant(fault)).or_insert(Quiet { until: now, unreported: 0 });
        if now < quiet.until {
            quiet.unreported += 1;
            return;
        }
        let unreported = mem::replace(quiet, Quiet { until: now + QUIET_TIME, unreported: 0 }).unreported;
        let similar_unreported = (unreported > 0).then_some(unreported);
        tracing::warn!(%peer, similar_unreported, "closing a connection: {fault}");
    }
}
