//! A stream of bytes to the router, over TCP, TLS or WebSocket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use super::{KIB, PATIENCE};

/// How a write is cut up. It applies at each layer, so packets, frames and records all arrive in pieces.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    Whole,
    ByteAtATime,
    Random { seed: u64 },
}

trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

pub struct Link {
    pub socket: Arc<TcpStream>,
    pub input: BytesMut,
    pub is_closed: bool,
    stream: Box<dyn Stream>,
    pace: Pace,
}

impl Link {
    pub fn tcp(address: SocketAddr) -> Self {
        Self::paced(address, Pace::Whole)
    }

    pub fn paced(address: SocketAddr, pace: Pace) -> Self {
        let socket = Arc::new(TcpStream::connect(address).unwrap());
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let stream = Paced::layer(Socket(socket.clone()), pace);
        Self { socket, input: BytesMut::new(), is_closed: false, stream, pace }
    }

    /// Sends the ClientHello. The first write finishes the handshake.
    pub fn tls(mut self, config: &Arc<ClientConfig>) -> Self {
        let mut connection = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        while connection.wants_write() {
            connection.write_tls(&mut self.stream).unwrap();
        }
        Self { stream: Paced::layer(StreamOwned::new(connection, self.stream), self.pace), ..self }
    }

    pub fn websocket(self, origin: Option<&str>) -> Self {
        let request = ClientRequestBuilder::new("ws://localhost/ws".parse().unwrap()).with_sub_protocol("mqtt");
        let request = origin.into_iter().fold(request, |request, origin| request.with_header("Origin", origin));
        let (socket, _) = tungstenite::client(request, self.stream).unwrap_or_else(|error| panic!("{error}"));
        Self { stream: Paced::layer(Frames { socket, unread: io::Cursor::default() }, self.pace), ..self }
    }

    pub fn try_send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).and_then(|()| self.stream.flush())
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.try_send(bytes).expect("the router takes what is sent");
    }

    /// The next packet or frame, whose whole length `measure` tells once it can. `None` if the router has closed.
    pub fn next(&mut self, measure: impl Fn(&[u8]) -> Option<usize>) -> Option<BytesMut> {
        loop {
            match measure(&self.input).filter(|&len| len <= self.input.len()) {
                Some(len) => return Some(self.input.split_to(len)),
                None if self.is_closed => return None,
                None => self.fill(),
            }
        }
    }

    /// All that the router sends until it closes.
    pub fn rest(&mut self) -> Vec<u8> {
        self.next(|_| None);
        self.input.split().to_vec()
    }

    fn fill(&mut self) {
        let mut buffer = [0; 32 * KIB];
        match self.stream.read(&mut buffer) {
            Ok(len @ 1..) => self.input.extend_from_slice(&buffer[..len]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the router has fallen silent"),
            _ => self.is_closed = true,
        }
    }
}

/// As many sockets as are wanted, or as this process may open.
pub fn allowed_crowd(wanted: usize) -> usize {
    let crowd = wanted.min(rlimit::increase_nofile_limit(u64::MAX).unwrap().saturating_sub(500) as usize);
    if crowd < wanted {
        eprintln!("the limit on open files allows only {crowd} of {wanted} sockets");
    }
    crowd
}

/// Shares a socket without a second descriptor.
struct Socket(Arc<TcpStream>);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Paced<S> {
    stream: S,
    most_bytes: usize,
    random: fastrand::Rng,
}

impl<S: Stream + 'static> Paced<S> {
    fn layer(stream: S, pace: Pace) -> Box<dyn Stream> {
        let (most_bytes, seed) = match pace {
            Pace::Whole => return Box::new(stream),
            Pace::ByteAtATime => (1, 0),
            Pace::Random { seed } => (40, seed),
        };
        Box::new(Self { stream, most_bytes, random: fastrand::Rng::with_seed(seed) })
    }
}

impl<S: Read> Read for Paced<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl<S: Write> Write for Paced<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..self.random.usize(1..=self.most_bytes).min(bytes.len())];
        self.stream.write_all(piece)?;
        self.stream.flush()?;
        // Lets the router read this piece before the next one joins it.
        std::thread::sleep(Duration::from_micros(1));
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Each write is one binary frame.
struct Frames {
    socket: WebSocket<Box<dyn Stream>>,
    unread: io::Cursor<bytes::Bytes>,
}

impl Read for Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let len @ 1.. = self.unread.read(buffer)? {
                return Ok(len);
            }
            match self.socket.read() {
                Ok(Message::Binary(bytes)) => self.unread = io::Cursor::new(bytes),
                Err(tungstenite::Error::Io(error)) => return Err(error),
                _ => return Ok(0),
            }
        }
    }
}

impl Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.send(Message::binary(bytes.to_vec())).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
