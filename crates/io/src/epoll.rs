//! The `epoll` driver: edge-triggered readiness from mio, which is kqueue on the BSDs.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Waker};
use rustix::buffer::spare_capacity;

use crate::event_loop::EventLoop;
use crate::mailbox::Neighbours;
use crate::sockets::{Event, Readiness, Sockets};
use crate::token_map::TokenMap;
use crate::{Doorbell, Engine, Token};

const MAX_EVENTS_PER_WAIT: usize = 1024;
const DOORBELL: mio::Token = mio::Token(usize::MAX);

pub(crate) struct Epoll {
    poll: Poll,
    events: Events,
    streams: TokenMap<TcpStream>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            poll: Poll::new()?,
            events: Events::with_capacity(MAX_EVENTS_PER_WAIT),
            streams: TokenMap::default(),
        })
    }

    pub fn connect(&self, doorbell: &Doorbell) -> io::Result<()> {
        let waker = Waker::new(self.poll.registry(), DOORBELL)?;
        doorbell.connect(move || waker.wake().expect("cannot wake a shard"));
        Ok(())
    }

    pub fn run<E: Engine>(self, engine: E, neighbours: Neighbours<E::Parcel>) -> io::Result<()> {
        let mut event_loop = EventLoop::new(engine, self, neighbours);
        while let ControlFlow::Continue(timeout) = event_loop.turn() {
            event_loop.sockets.wait(timeout)?;
        }
        Ok(())
    }

    /// Returns whether events may have been left for the next wait.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        match self.poll.poll(&mut self.events, timeout) {
            Ok(()) => Ok(self.events.iter().count() == MAX_EVENTS_PER_WAIT),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Leaves only room to write, and death, to be reported.
    #[cfg(target_os = "linux")]
    pub fn ignore_input(&mut self, token: Token) -> io::Result<()> {
        let stream = self.streams.get_mut(token).ok_or(ErrorKind::NotFound)?;
        self.poll.registry().reregister(stream, mio::Token(token as usize), Interest::WRITABLE)
    }
}

impl std::os::fd::AsRawFd for Epoll {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.poll.as_raw_fd()
    }
}

impl Sockets for Epoll {
    type Stream = TcpStream;

    fn adopt(&mut self, token: Token, stream: std::net::TcpStream) -> io::Result<()> {
        let mut stream = TcpStream::from_std(stream);
        // Room to write is only reported after a write found none, so asking for it once is free.
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream, mio::Token(token as usize), interest)?;
        self.streams.insert(token, stream);
        Ok(())
    }

    fn stream(&mut self, token: Token) -> Option<&mut TcpStream> {
        self.streams.get_mut(token)
    }

    fn read_into(&mut self, token: Token, packet: &mut Vec<u8>) -> Option<io::Result<usize>> {
        Some(rustix::io::read(self.streams.get(token)?, spare_capacity(packet)).map_err(io::Error::from))
    }

    fn release(&mut self, token: Token) -> Option<std::net::TcpStream> {
        let mut stream = self.streams.remove(token)?;
        // This can only fail for a socket that is not registered.
        let _ = self.poll.registry().deregister(&mut stream);
        Some(stream.into())
    }

    fn drain_events(&mut self, mut handle: impl FnMut(Token, Event<'_>)) {
        for event in self.events.iter().filter(|event| event.token() != DOORBELL) {
            let readiness = Readiness {
                readable: event.is_readable(),
                writable: event.is_writable(),
                input_ended: event.is_read_closed(),
                dead: event.is_error() || event.is_write_closed(),
            };
            handle(event.token().0 as Token, Event::Ready(readiness));
        }
        self.events.clear();
    }
}
