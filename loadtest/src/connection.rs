//! A transport with its unsent and unparsed bytes: blocking during set-up, then driven by an event loop.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::broker::Broker;
use crate::endpoint::Endpoint;
use crate::error::Fault;
use crate::interrupt::Interrupt;
use crate::transport::{self, Transport};

/// A good size for the `scratch` that reads go into.
pub const READ_BYTES: usize = 256 << 10;

pub struct Connection {
    transport: Box<dyn Transport>,
    /// The start of a packet whose end has not arrived.
    unparsed: Vec<u8>,
    pub out: Vec<u8>,
    written_bytes: usize,
    timeout: Duration,
    interrupt: Interrupt,
}

#[derive(PartialEq)]
pub enum Reading {
    Drained,
    MayHaveMore,
}

impl Connection {
    pub fn open(endpoint: &Endpoint, broker: &Broker) -> Result<Self, Fault> {
        Ok(Self {
            transport: transport::dial(endpoint, broker.timeout)?,
            unparsed: Vec::new(),
            out: Vec::new(),
            written_bytes: 0,
            timeout: broker.timeout,
            interrupt: broker.interrupt.clone(),
        })
    }

    /// Writes `bytes`, waiting no longer than the timeout.
    pub fn send(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.out.extend_from_slice(bytes);
        let started = Instant::now();
        while !self.flush()? {
            self.check_patience(started)?;
        }
        Ok(())
    }

    /// Waits for one packet. `length_of` gives its size once all of it has arrived.
    pub fn receive(&mut self, length_of: impl Fn(&[u8]) -> Result<Option<usize>, Fault>) -> Result<Vec<u8>, Fault> {
        let started = Instant::now();
        let mut chunk = [0; 4096];
        loop {
            if let Some(length) = length_of(&self.unparsed)? {
                return Ok(self.unparsed.drain(..length).collect());
            }
            self.check_patience(started)?;
            let count = self.read_some(&mut chunk)?;
            self.unparsed.extend_from_slice(&chunk[..count]);
        }
    }

    /// Sends what is pending, then waits until `parse` has used some input. It starts with what set-up left unread.
    pub fn exchange(
        &mut self,
        scratch: &mut [u8],
        mut parse: impl FnMut(&[u8], &mut Vec<u8>) -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        self.send(&[])?;
        let started = Instant::now();
        let mut used = parse(&self.unparsed, &mut self.out)?;
        self.unparsed.drain(..used);
        while used == 0 {
            self.check_patience(started)?;
            self.read(scratch, |input, out| parse(input, out).inspect(|&bytes| used = bytes))?;
        }
        Ok(())
    }

    /// Sends `farewell`, and gives `parse` what comes until the broker hangs up.
    ///
    /// The side that closes first holds the port for a minute, and we would run out of ports.
    pub fn part(
        &mut self,
        farewell: &[u8],
        scratch: &mut [u8],
        mut parse: impl FnMut(&[u8]) -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        self.send(farewell)?;
        loop {
            match self.exchange(scratch, |input, _| parse(input)) {
                Err(Fault::Closed) => return Ok(()),
                outcome => outcome?,
            }
        }
    }

    /// A reset leaves neither side in TIME_WAIT, so any number of connections may follow without running out of ports.
    pub fn reset_on_close(&self) -> io::Result<()> {
        socket2::SockRef::from(self.transport.socket()).set_linger(Some(Duration::ZERO))
    }

    /// Fails if the broker has hung up. Ends set-up: nothing blocks afterwards.
    pub fn check_open(&mut self) -> Result<(), Fault> {
        self.transport.socket().set_nonblocking(true)?;
        while self.read_some(&mut [0; 256])? > 0 {}
        Ok(())
    }

    /// Ends set-up: nothing blocks afterwards.
    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let socket = self.transport.socket();
        socket.set_nonblocking(true)?;
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Reads once, into the thread's `scratch`. `parse` may append answers, and returns the bytes it used.
    pub fn read(
        &mut self,
        scratch: &mut [u8],
        parse: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<usize, Fault>,
    ) -> Result<Reading, Fault> {
        // Carrying a huge packet to the scratch buffer and back on every read would be quadratic.
        let is_huge = self.unparsed.len() > scratch.len() / 2;
        let carried = if is_huge { 0 } else { self.unparsed.len() };
        let count = self.read_some(&mut scratch[carried..])?;
        if count == 0 {
            return Ok(Reading::Drained);
        }
        let filled = carried + count;
        if is_huge {
            self.unparsed.extend_from_slice(&scratch[..filled]);
            let used = parse(&self.unparsed, &mut self.out)?;
            self.unparsed.drain(..used);
        } else {
            scratch[..carried].copy_from_slice(&self.unparsed);
            let used = parse(&scratch[..filled], &mut self.out)?;
            self.unparsed.clear();
            self.unparsed.extend_from_slice(&scratch[used..filled]);
        }
        let is_drained = filled < scratch.len() && self.transport.short_read_drains();
        Ok(if is_drained { Reading::Drained } else { Reading::MayHaveMore })
    }

    /// Writes what the socket takes, and says whether that was everything.
    pub fn flush(&mut self) -> Result<bool, Fault> {
        while self.written_bytes < self.out.len() {
            match unless_blocked(|| self.transport.write(&self.out[self.written_bytes..]))? {
                Some(0) => return Err(Fault::Closed),
                Some(count) => self.written_bytes += count,
                None => return Ok(false),
            }
        }
        self.out.clear();
        self.written_bytes = 0;
        Ok(unless_blocked(|| self.transport.flush())?.is_some())
    }

    /// Zero means that nothing waits.
    fn read_some(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        match unless_blocked(|| self.transport.read(buffer))? {
            Some(0) => Err(Fault::Closed),
            count => Ok(count.unwrap_or(0)),
        }
    }

    fn check_patience(&self, started: Instant) -> Result<(), Fault> {
        if self.interrupt.is_raised() {
            Err(Fault::Interrupted)
        } else if started.elapsed() > self.timeout {
            Err(Fault::Silent(self.timeout))
        } else {
            Ok(())
        }
    }
}

fn unless_blocked<T>(mut call: impl FnMut() -> io::Result<T>) -> Result<Option<T>, Fault> {
    loop {
        match call() {
            Ok(value) => return Ok(Some(value)),
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::WouldBlock => return Ok(None),
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => return Err(Fault::Closed),
                _ => return Err(error.into()),
            },
        }
    }
}
