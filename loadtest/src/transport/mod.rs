//! What carries a connection's bytes: TCP, with TLS and WebSocket on top where the address asks for them.

mod layer;
mod tls;
mod websocket;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use self::layer::Layered;
pub use self::tls::{TlsArgs, TlsTarget};
use self::websocket::WebSocket;
use crate::endpoint::Endpoint;
use crate::error::Fault;
use crate::interrupt::CHECK_INTERVAL;

/// A byte stream over a socket. One that buffers sends on `flush`. Any call may fail with `WouldBlock`.
pub trait Transport: Read + Write + Send {
    fn socket(&self) -> &TcpStream;

    /// Whether a read that leaves room in the buffer proves that nothing more waits, which saves a system call.
    fn short_read_drains(&self) -> bool;
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }

    fn short_read_drains(&self) -> bool {
        true
    }
}

/// Reads and writes block, but only briefly. The first of them also carry out the handshakes.
pub fn dial(endpoint: &Endpoint, timeout: Duration) -> Result<Box<dyn Transport>, Fault> {
    let mut transport: Box<dyn Transport> = Box::new(connect(&endpoint.addresses, timeout)?);
    if let Some(target) = &endpoint.tls {
        transport = Box::new(Layered::new(target.begin()?, transport));
    }
    if let Some(url) = &endpoint.websocket {
        transport = Box::new(Layered::new(WebSocket::begin(url)?, transport));
    }
    Ok(transport)
}

/// Connects to the first address that answers.
fn connect(addresses: &[SocketAddr], timeout: Duration) -> Result<TcpStream, Fault> {
    let mut fault = Fault::Broken(io::ErrorKind::AddrNotAvailable.into());
    for &address in addresses {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                socket.set_read_timeout(Some(CHECK_INTERVAL))?;
                socket.set_write_timeout(Some(CHECK_INTERVAL))?;
                return Ok(socket);
            }
            Err(cause) => fault = Fault::Unreachable { address, cause },
        }
    }
    Err(fault)
}

#[cfg(test)]
mod tests;
