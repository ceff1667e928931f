//! Connections from the command line's addresses, against echo servers of rustls and tungstenite.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::{fs, thread};

use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use tungstenite::Message;

use super::tls::provider;
use crate::args::tests::parse;
use crate::connection::Connection;
use crate::error::Fault;
use crate::interrupt::Interrupt;

trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

/// Sends `payload` to a server that requires a client certificate, and returns what comes back.
fn echo(scheme: &'static str, shows_certificate: bool, payload: &[u8]) -> Result<Vec<u8>, Fault> {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("own.pem");
    fs::write(&file, own.cert.pem() + &own.signing_key.serialize_pem()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().unwrap(),
        )
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())
        .unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, length) = (listener.local_addr().unwrap(), payload.len());
    thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        let mut stream: Box<dyn Stream> = Box::new(socket.try_clone().unwrap());
        if scheme != "ws" {
            stream = Box::new(StreamOwned::new(ServerConnection::new(config.into()).unwrap(), stream));
        }
        if scheme == "mqtts" {
            echo_bytes(stream, length)
        } else {
            echo_frames(stream, length)
        }
        // Closing with unread input would reset the connection.
        let _ = std::io::copy(&mut socket, &mut std::io::sink());
    });

    let file = file.display();
    let identity = if shows_certificate { format!("--client-cert {file} --client-key {file}") } else { String::new() };
    let args = parse(&format!("--mqtt {scheme}://{address} --ca-cert {file} {identity}"));
    let broker =
        args.broker(&args.contenders().unwrap()[0], &args.workloads().unwrap()[0], &Interrupt::default()).unwrap();
    let mut connection = Connection::open(&broker.mqtt, &broker)?;
    connection.send(payload)?;
    connection.receive(|bytes| Ok((bytes.len() >= length).then_some(length)))
}

fn echo_bytes(mut stream: Box<dyn Stream>, length: usize) {
    let mut bytes = vec![0; length];
    if stream.read_exact(&mut bytes).is_ok() {
        stream.write_all(&bytes).and_then(|()| stream.flush()).unwrap();
    }
}

fn echo_frames(stream: Box<dyn Stream>, length: usize) {
    let mut socket = tungstenite::accept(stream).ok().unwrap();
    let mut bytes = Vec::new();
    while bytes.len() < length {
        bytes.extend_from_slice(&socket.read().unwrap().into_data());
    }
    socket.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("there?".into()));
    bytes.chunks(4093).for_each(|chunk| socket.send(Message::binary(chunk.to_vec())).unwrap());
}

#[test]
fn every_scheme_carries_small_and_large_payloads() {
    for scheme in ["mqtts", "ws", "wss"] {
        for length in [1, 1_000_003] {
            let payload: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
            assert!(echo(scheme, true, &payload).unwrap() == payload, "{scheme}");
        }
    }
}

#[test]
fn a_missing_client_certificate_names_its_flag() {
    let message = echo("mqtts", false, b"x").unwrap_err().to_string();
    assert!(message.contains("--client-cert"), "{message}");
}
