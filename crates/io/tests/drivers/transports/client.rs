//! A client for any stack of layers.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use corelane_io::{ClientCertificate, Transport};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use super::authority::Authority;
use crate::server::Server;

#[derive(Clone)]
pub struct Stack {
    pub transport: Transport,
    pub config: Option<Arc<ClientConfig>>,
}

impl Stack {
    /// TLS, WebSocket, and both.
    pub fn all() -> [Self; 3] {
        let authority = Authority::new();
        [(true, false), (false, true), (true, true)].map(|(tls, websocket)| {
            let tls = authority.transport(ClientCertificate::Optional).tls.filter(|_| tls);
            Self { config: tls.is_some().then(|| authority.client()), transport: Transport { tls, websocket } }
        })
    }

    pub fn connect(&self, server: &Server) -> Client {
        self.over(server.connect())
    }

    pub fn over<S: Read + Write>(&self, socket: S) -> Client<S> {
        let stream = match &self.config {
            Some(config) => Stream::Tls(secure(config, socket).into()),
            None => Stream::Plain(socket),
        };
        if !self.transport.websocket {
            return Client::Bytes(stream);
        }
        let request = ClientRequestBuilder::new("ws://localhost/ws".parse().unwrap()).with_sub_protocol("mqtt");
        let limits = tungstenite::protocol::WebSocketConfig::default().max_frame_size(None);
        Client::Frames(tungstenite::client::client_with_config(request, stream, Some(limits)).unwrap().0.into())
    }
}

pub fn secure<S: Read + Write>(config: &Arc<ClientConfig>, socket: S) -> StreamOwned<ClientConnection, S> {
    StreamOwned::new(ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap(), socket)
}

pub enum Stream<S: Read + Write> {
    Plain(S),
    Tls(Box<StreamOwned<ClientConnection, S>>),
}

impl<S: Read + Write> Read for Stream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

impl<S: Read + Write> Write for Stream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(tls) => tls.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.flush(),
            Self::Tls(tls) => tls.flush(),
        }
    }
}

pub enum Client<S: Read + Write = TcpStream> {
    Bytes(Stream<S>),
    Frames(Box<WebSocket<Stream<S>>>),
}

impl<S: Read + Write> Client<S> {
    pub fn send(&mut self, bytes: &[u8]) {
        match self {
            Self::Bytes(stream) => stream.write_all(bytes).and_then(|()| stream.flush()).unwrap(),
            Self::Frames(socket) => socket.send(Message::binary(bytes.to_vec())).unwrap(),
        }
    }

    pub fn expect(&mut self, expected: &[u8]) {
        let mut received = Vec::new();
        match self {
            Self::Bytes(stream) => drop(stream.take(expected.len() as u64).read_to_end(&mut received).unwrap()),
            Self::Frames(socket) => {
                while received.len() < expected.len() {
                    received.extend_from_slice(&socket.read().unwrap().into_data());
                }
            }
        }
        assert!(received == expected, "the bytes came back changed");
    }

    pub fn expect_echo(&mut self, bytes: &[u8]) {
        self.send(bytes);
        self.expect(bytes);
    }

    pub fn say_goodbye(&mut self) {
        match self {
            Self::Frames(socket) => socket.close(None).unwrap(),
            Self::Bytes(Stream::Plain(_)) => unreachable!("every stack has a layer"),
            Self::Bytes(Stream::Tls(tls)) => {
                tls.conn.send_close_notify();
                tls.flush().unwrap();
            }
        }
    }

    /// rustls reports an end without a close_notify as an error.
    pub fn expect_goodbye(&mut self) {
        let stream = match self {
            Self::Bytes(stream) => stream,
            Self::Frames(socket) => {
                assert!(matches!(socket.read().unwrap(), Message::Close(Some(why)) if why.code == CloseCode::Normal));
                socket.get_mut()
            }
        };
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}
