//! What carries a connection's bytes. TLS or WebSocket would be one more `Transport`, chosen in `dial`.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::error::Fault;
use crate::interrupt::CHECK_INTERVAL;

/// A byte stream over a socket. One that buffers sends on `flush`. Any call may fail with `WouldBlock`.
pub trait Transport: Read + Write + Send {
    fn socket(&self) -> &TcpStream;

    /// Whether a read that leaves room in the buffer proves that nothing more waits, which saves a system call.
    fn short_read_drains(&self) -> bool {
        false
    }
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }

    fn short_read_drains(&self) -> bool {
        true
    }
}

/// Connects to the first address that answers. Reads and writes block, but only briefly.
pub fn dial(addresses: &[SocketAddr], timeout: Duration) -> Result<Box<dyn Transport>, Fault> {
    let mut fault = Fault::Broken(io::ErrorKind::AddrNotAvailable.into());
    for &address in addresses {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                socket.set_read_timeout(Some(CHECK_INTERVAL))?;
                socket.set_write_timeout(Some(CHECK_INTERVAL))?;
                return Ok(Box::new(socket));
            }
            Err(cause) => fault = Fault::Unreachable { address, cause },
        }
    }
    Err(fault)
}
