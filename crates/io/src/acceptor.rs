//! The thread that accepts connections and deals them to the shards in turn.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::io::Errno;
use socket2::SockRef;

use crate::listener::{OPTIONS_ARE_INHERITED, set_connection_options};
use crate::mailbox::Mailbox;
use crate::{Arrival, Newcomer};

/// A crowd at one listener does not keep the others waiting.
const MAX_ACCEPTS_PER_ROUND: usize = 64;
const RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const NO_DESCRIPTORS: &str = "refusing new connections: out of file descriptors (raise `ulimit -n`)";
const STOP: Token = Token(usize::MAX);

/// Dropping it closes the listeners.
pub(crate) struct Acceptor {
    stop: Waker,
    /// Until this is dropped, connections wait in the kernel.
    pause: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub fn spawn<Parcel: Send + 'static>(
        listeners: Vec<std::net::TcpListener>,
        mailboxes: Arc<[Mailbox<Parcel>]>,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let watch = |(index, listener): (usize, std::net::TcpListener)| {
            listener.set_nonblocking(true)?;
            set_connection_options(SockRef::from(&listener))?;
            let mut listener = TcpListener::from_std(listener);
            poll.registry().register(&mut listener, Token(index), Interest::READABLE)?;
            Ok(listener)
        };
        let listeners = listeners.into_iter().enumerate().map(watch).collect::<io::Result<_>>()?;
        let dealer = Dealer { listeners, mailboxes, next_shard: 0, spare: open_spare(), last_warning: None };
        let (pause, paused) = channel();
        let thread = thread::Builder::new().name("acceptor".into()).spawn(move || {
            _ = paused.recv();
            dealer.run(poll);
        })?;
        Ok(Self { stop, pause: Some(pause), thread: Some(thread) })
    }

    pub fn begin(&mut self) {
        self.pause = None;
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        if self.stop.wake().is_ok()
            && let Some(thread) = self.thread.take()
        {
            self.begin();
            let _ = thread.join();
        }
    }
}

struct Dealer<Parcel> {
    listeners: Vec<TcpListener>,
    mailboxes: Arc<[Mailbox<Parcel>]>,
    next_shard: usize,
    /// Given up when descriptors run out, so that a newcomer can be refused instead of left hanging.
    spare: Option<File>,
    last_warning: Option<Instant>,
}

impl<Parcel> Dealer<Parcel> {
    fn run(mut self, mut poll: Poll) {
        let mut events = Events::with_capacity(self.listeners.len() + 1);
        let mut unfinished = Vec::new();
        let mut timeout = None;
        loop {
            if let Err(error) = poll.poll(&mut events, timeout) {
                assert_eq!(error.kind(), ErrorKind::Interrupted, "cannot wait for connections: {error}");
            }
            for event in &events {
                match event.token() {
                    STOP => return,
                    Token(listener) if !unfinished.contains(&listener) => unfinished.push(listener),
                    Token(_) => {}
                }
            }
            timeout = None;
            unfinished.retain(|&listener| {
                let delay = self.accept_round(listener);
                timeout = timeout.into_iter().chain(delay).min();
                delay.is_some()
            });
        }
    }

    /// Says how soon to come back, if connections may still be waiting.
    fn accept_round(&mut self, listener: usize) -> Option<Duration> {
        for _ in 0..MAX_ACCEPTS_PER_ROUND {
            match self.accept(listener).map_err(|error| error.kind()) {
                Ok(()) | Err(ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => return None,
                Err(_) => return Some(RETRY_DELAY),
            }
        }
        Some(Duration::ZERO)
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        if self.spare.is_none() {
            self.spare = open_spare();
        }
        let (stream, peer) = match self.listeners[listener].accept() {
            Ok(accepted) => accepted,
            Err(error) => return self.handle_error(listener, error),
        };
        if !Newcomer::Client.may_keep(&stream) {
            self.warn(&Errno::MFILE.into(), NO_DESCRIPTORS);
        } else if OPTIONS_ARE_INHERITED || set_connection_options(SockRef::from(&stream)).is_ok() {
            self.mailboxes[self.next_shard].post(stream.into(), Arrival::Accepted { listener, peer });
            self.next_shard = (self.next_shard + 1) % self.mailboxes.len();
        }
        Ok(())
    }

    fn handle_error(&mut self, listener: usize, error: io::Error) -> io::Result<()> {
        match Errno::from_io_error(&error) {
            Some(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Err(error),
            Some(Errno::MFILE | Errno::NFILE) => {
                self.warn(&error, NO_DESCRIPTORS);
                self.spare = None;
                let refused = self.listeners[listener].accept().map(drop);
                self.spare = open_spare();
                refused
            }
            _ => {
                self.warn(&error, "cannot accept a connection; trying again");
                Err(error)
            }
        }
    }

    fn warn(&mut self, error: &io::Error, message: &str) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(%error, "{message}");
        }
    }
}

fn open_spare() -> Option<File> {
    File::open("/dev/null").ok()
}
