//! Certificate files, their renewal, client certificates, and peers that get TLS wrong.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use corelane_io::{CertificateError, CertificateFiles, Certificates, ClientCertificate, Renewal, Transport};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};

use super::authority::{Authority, client_config, first_certificate};
use super::client::secure;
use super::{ANY_DRIVER, log};
use crate::echo::Habits;
use crate::server::Server;

/// Self-signed certificates with their keys, in forms that rcgen does not make.
const RSA_PKCS1: &str = include_str!("fixtures/rsa-pkcs1.pem");
const EC_SEC1: &str = include_str!("fixtures/ec-sec1.pem");
const VERSION_1: &str = include_str!("fixtures/version-1.pem");

type Tls = StreamOwned<ClientConnection, TcpStream>;

fn serve(transport: Transport) -> Server {
    ANY_DRIVER.serve(transport, 1, Habits::default())
}

fn ping(client: &mut Tls) -> io::Result<()> {
    client.write_all(b"?")?;
    client.read_exact(&mut [0])
}

fn admitted(server: &Server, config: &Arc<ClientConfig>) -> Tls {
    let mut client = secure(config, server.connect());
    ping(&mut client).unwrap();
    client
}

fn expect_refusal(server: &Server, config: &Arc<ClientConfig>, logged: &str) {
    let mut client = secure(config, server.connect());
    let error = ping(&mut client).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{error} instead of an alert");
    client.sock.read_to_end(&mut Vec::new()).unwrap();
    assert!(log::mentions(&client.sock, logged), "no line with {logged:?}");
}

#[test]
fn every_form_of_key_and_text_is_served_on_both_versions() {
    let authority = Authority::new();
    let windows = authority.issue().replace('\n', "\r\n").replace("-----BEGIN", "\u{FEFF}-----BEGIN");
    for (pem, trusted) in [(RSA_PKCS1, RSA_PKCS1), (EC_SEC1, EC_SEC1), (&windows, &authority.root())] {
        authority.install(pem);
        let server = serve(authority.transport(ClientCertificate::Optional));
        for version in [&TLS12, &TLS13] {
            admitted(&server, &client_config(trusted, None, version));
        }
        server.finish();
    }
}

#[test]
fn unusable_files_are_named_with_what_to_do() {
    let authority = Authority::new();
    let good = authority.issue();
    for (chain, key, advice) in [
        (&*good, RSA_PKCS1, "key.pem does not match"),
        (VERSION_1, VERSION_1, "chain.pem is X.509 version 1"),
        (&good[..200], &good, "chain.pem holds no whole certificate"),
        (&good, &authority.root(), "key.pem holds no private key"),
    ] {
        fs::write(&authority.files.chain, chain).unwrap();
        fs::write(&authority.files.key, key).unwrap();
        let message = Certificates::load(authority.files.clone()).err().unwrap().to_string();
        assert!(message.contains(advice), "{message}");
    }
    authority.install(&good);
    let without_ca = Certificates::load(CertificateFiles { client_ca: None, ..authority.files.clone() }).unwrap();
    assert!(matches!(without_ca.tls(ClientCertificate::Required), Err(CertificateError::NoClientCa)));
}

#[test]
fn renewal_reaches_new_connections_and_a_broken_pair_is_refused_once() {
    let authority = Authority::new();
    let certificates = authority.load();
    let server = serve(Transport { tls: certificates.tls(ClientCertificate::Optional).ok(), websocket: false });
    let served = || admitted(&server, &authority.client()).conn.peer_certificates().unwrap()[0].clone();
    let mut old = admitted(&server, &authority.client());
    assert!(matches!(certificates.reload(), Renewal::Unchanged));

    let renewed = authority.issue();
    authority.install(&renewed);
    assert!(matches!(certificates.reload(), Renewal::Renewed));
    assert_eq!(served(), first_certificate(&renewed));

    fs::write(&authority.files.chain, authority.issue()).unwrap();
    assert!(matches!(certificates.reload(), Renewal::Refused(CertificateError::Mismatch { .. })));
    assert!(matches!(certificates.reload(), Renewal::Unchanged));
    fs::remove_file(&authority.files.key).unwrap();
    assert!(matches!(certificates.reload(), Renewal::Refused(CertificateError::Unreadable { .. })));
    assert!(matches!(certificates.reload(), Renewal::Unchanged));
    assert_eq!(served(), first_certificate(&renewed));
    ping(&mut old).unwrap();
    server.finish();
}

#[test]
fn a_client_certificate_is_optional_but_must_be_valid() {
    let authority = Authority::new();
    let server = serve(authority.transport(ClientCertificate::Optional));
    let showing = |identity: &str| client_config(&authority.root(), Some(identity), &TLS13);
    admitted(&server, &authority.client());
    admitted(&server, &showing(&authority.issue()));
    expect_refusal(&server, &showing(EC_SEC1), "--tls-client-ca");
    expect_refusal(&server, &showing(VERSION_1), "X.509 version 1");
    expect_refusal(&server, &client_config(EC_SEC1, None, &TLS13), "refused our certificate");
    server.finish();
}

#[test]
fn resuming_does_not_get_round_a_listener_that_requires_a_certificate() {
    let authority = Authority::new();
    let certificates = authority.load();
    let [lenient, strict] = [ClientCertificate::Optional, ClientCertificate::Required]
        .map(|terms| serve(Transport { tls: certificates.tls(terms).ok(), websocket: false }));
    let anonymous = authority.client();
    admitted(&lenient, &anonymous);
    assert_eq!(admitted(&lenient, &anonymous).conn.handshake_kind(), Some(HandshakeKind::Resumed));

    expect_refusal(&strict, &anonymous, "requires one");
    admitted(&strict, &client_config(&authority.root(), Some(&authority.issue()), &TLS12));
    lenient.finish();
    strict.finish();
}

#[test]
fn plain_text_is_closed_and_logged_but_not_every_time() {
    let server = serve(Authority::new().transport(ClientCertificate::Optional));
    let logged = [(); 20].map(|()| {
        let mut client = server.connect();
        client.write_all(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00").unwrap();
        client.read_to_end(&mut Vec::new()).unwrap();
        log::mentions(&client, "plain text to a TLS port")
    });
    assert!(logged[0] && logged.contains(&false));
    server.finish();
}

#[test]
fn keys_can_be_updated_and_a_forged_record_ends_the_connection() {
    let authority = Authority::new();
    let server = serve(authority.transport(ClientCertificate::Optional));
    let mut client = admitted(&server, &authority.client());
    client.conn.refresh_traffic_keys().unwrap();
    (0..2).for_each(|_| ping(&mut client).unwrap());

    client.sock.write_all(&[&[0x17, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::InvalidData);
    assert_eq!(client.sock.read(&mut [0]).unwrap(), 0);
    server.finish();
}
