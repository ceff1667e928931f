//! The `uring` driver: multishot receives into shared buffers, and all of a turn's sends in one system call.
//!
//! The ring carries the traffic. Everything rarer is left to an epoll instance that the ring watches: reads before a
//! connection is placed, room in a socket that was full, and death. The ring is a poor judge of the last, since its
//! polls always fire on a half-close, and a multishot receive can sleep through a reset that came right behind data.

mod batching;
mod buffers;
mod ring;

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use io_uring::cqueue;
use rustix::event::{EventfdFlags, eventfd};

use self::batching::{BATCH_WAIT, Batching};
use self::ring::{Completion, Operation, Ring};
use crate::epoll::Epoll;
use crate::event_loop::EventLoop;
use crate::mailbox::Neighbours;
use crate::sends::Outgoing;
use crate::sockets::{Event, Sockets};
use crate::token_map::TokenMap;
use crate::{Doorbell, Engine, Token};

/// How many completions a wait asks for when it wants all that there are.
const FULL_BATCH: usize = 256;
/// Since Linux 6.13 a wait for few completions serves only 20 sockets. This many suggests that it left some.
const CROWD: usize = 16;

pub(crate) struct Uring {
    ring: Ring,
    epoll: Epoll,
    epoll_has_events: bool,
    /// Never read: each write is an edge, and its counter takes centuries to fill.
    doorbell: Arc<OwnedFd>,
    receivers: TokenMap<Receiver>,
    last_serial: u32,
    /// Held back until the wait, so that no entry in the ring names a descriptor that has been closed since.
    requests: Vec<Request>,
    batching: Batching,
}

/// A socket that has been read ahead.
struct Receiver {
    /// Tells its completions from those of an earlier connection with the same token.
    serial: u32,
    receiving: bool,
    batching_window: u32,
}

enum Request {
    Watch(RawFd),
    Receive { token: Token, serial: u32 },
    Cancel { token: Token, serial: u32 },
}

impl Uring {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            ring: Ring::new()?,
            epoll: Epoll::new()?,
            epoll_has_events: false,
            doorbell: Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            receivers: TokenMap::default(),
            last_serial: 0,
            requests: Vec::new(),
            batching: Batching::new(Instant::now()),
        })
    }

    /// Ties the driver to this thread.
    pub fn connect(&mut self, doorbell: &Doorbell) -> io::Result<()> {
        self.ring.enable()?;
        self.requests.extend([self.doorbell.as_raw_fd(), self.epoll.as_raw_fd()].map(Request::Watch));
        let eventfd = self.doorbell.clone();
        doorbell.connect(move || {
            rustix::io::write(&eventfd, &1u64.to_ne_bytes()).expect("cannot wake a shard");
        });
        Ok(())
    }

    pub fn run<E: Engine>(self, engine: E, neighbours: Neighbours<E::Parcel>) -> io::Result<()> {
        let mut event_loop = EventLoop::new(engine, self, neighbours);
        while let ControlFlow::Continue(timeout) = event_loop.turn() {
            event_loop.sockets.wait(timeout)?;
        }
        Ok(())
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.queue_requests()?;
        let has_work = timeout == Some(Duration::ZERO) || self.epoll_has_events || !self.ring.completions().is_empty();
        if self.batching.is_worthwhile(Instant::now()) && !has_work {
            self.ring.wait(FULL_BATCH, Some(timeout.map_or(BATCH_WAIT, |timeout| timeout.min(BATCH_WAIT))))?;
        } else {
            if has_work { self.ring.poll() } else { self.ring.wait(1, timeout) }?;
            if self.ring.completions().len() >= CROWD {
                self.ring.wait(FULL_BATCH, Some(Duration::ZERO))?;
            }
        }
        let epoll = Operation::Watch(self.epoll.as_raw_fd());
        if self.epoll_has_events || self.ring.completions().iter().any(|completion| completion.operation == epoll) {
            self.epoll_has_events = self.epoll.wait(Some(Duration::ZERO))?;
        }
        Ok(())
    }

    fn queue_requests(&mut self) -> io::Result<()> {
        for request in self.requests.drain(..) {
            match request {
                Request::Watch(descriptor) => self.ring.watch(descriptor)?,
                Request::Cancel { token, serial } => self.ring.cancel(Operation::Receive { token, serial })?,
                Request::Receive { token, serial } => {
                    if self.receivers.get(token).is_some_and(|receiver| receiver.serial == serial)
                        && let Some(stream) = self.epoll.stream(token)
                    {
                        self.ring.receive(stream.as_raw_fd(), Operation::Receive { token, serial })?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Sockets for Uring {
    type Stream = <Epoll as Sockets>::Stream;

    fn adopt(&mut self, token: Token, stream: std::net::TcpStream) -> io::Result<()> {
        self.epoll.adopt(token, stream)
    }

    fn stream(&mut self, token: Token) -> Option<&mut Self::Stream> {
        self.epoll.stream(token)
    }

    fn read_into(&mut self, token: Token, packet: &mut Vec<u8>) -> Option<io::Result<usize>> {
        self.epoll.read_into(token, packet)
    }

    fn release(&mut self, token: Token) -> Option<std::net::TcpStream> {
        self.stop_read_ahead(token);
        self.receivers.remove(token);
        self.epoll.release(token)
    }

    fn drain_events(&mut self, mut handle: impl FnMut(Token, Event<'_>)) {
        self.ring.drain_completions(|Completion { operation, flags, .. }, input| {
            let continues = cqueue::more(flags);
            match operation {
                Operation::Watch(descriptor) if !continues => self.requests.push(Request::Watch(descriptor)),
                Operation::Receive { token, serial } => {
                    let Some(receiver) = self.receivers.get_mut(token).filter(|it| it.serial == serial) else { return };
                    if !input.is_empty() {
                        self.batching.count_input(&mut receiver.batching_window, input.len());
                        handle(token, Event::Input(input));
                    }
                    // The end of input, an error, a cancellation, or no room in the buffers or the completion queue.
                    // The event loop's own reads deal with each, and share the turn fairly while there is a glut.
                    if !continues {
                        receiver.receiving = false;
                        handle(token, Event::ReadAheadStopped);
                    }
                }
                Operation::Watch(_) | Operation::Send(_) | Operation::Cancel => {}
            }
        });
        self.epoll.drain_events(handle);
    }

    fn write_batch(&mut self, batch: &mut [Outgoing]) {
        // A spliced send is large, so a system call of its own costs it nothing that shows.
        for outgoing in batch.iter_mut().filter(|outgoing| outgoing.contiguous().is_none()) {
            if let Some(stream) = self.epoll.stream(outgoing.token) {
                outgoing.write_to(stream);
            }
        }
        self.ring.send_contiguous(batch, |token| self.epoll.stream(token).map(|stream| stream.as_raw_fd()));
    }

    fn start_read_ahead(&mut self, token: Token) -> bool {
        if self.receivers.get(token).is_none() {
            if self.epoll.ignore_input(token).is_err() {
                return false;
            }
            self.last_serial = (self.last_serial + 1) % Operation::SERIAL_LIMIT;
            self.receivers.insert(token, Receiver { serial: self.last_serial, receiving: false, batching_window: 0 });
        }
        let Some(receiver) = self.receivers.get_mut(token) else { return false };
        receiver.receiving = true;
        self.requests.push(Request::Receive { token, serial: receiver.serial });
        true
    }

    fn stop_read_ahead(&mut self, token: Token) {
        if let Some(&Receiver { serial, receiving: true, .. }) = self.receivers.get(token) {
            self.requests.push(Request::Cancel { token, serial });
        }
    }
}
