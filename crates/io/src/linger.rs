//! The thread that closes sockets gently.
//!
//! Closing a socket that has unread input, or that receives more afterwards, resets the connection, and the reset
//! destroys output that is still on its way: often the very packet that says what went wrong. So the write side is
//! shut first, and input is thrown away until the peer closes too, or its time is up.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token, Waker};

const LINGER_TIME: Duration = Duration::from_secs(2);
/// Shorter, because the process is waiting to exit.
const FINAL_LINGER_TIME: Duration = Duration::from_millis(250);
/// Sockets gather for this long, so that a crowd that leaves costs one wake, and most have closed their side by then.
const GATHER_TIME: Duration = Duration::from_millis(2);
const MAX_SOCKETS: usize = 1024;
/// Enough for a peer to finish writing the large message that it was refused for, and turn to reading.
const MAX_DRAINED_BYTES: usize = 32 * 1024 * 1024;
const WAKER: Token = Token(0);

enum Request {
    Close(std::net::TcpStream),
    Finish,
}

#[derive(Clone)]
pub(crate) struct Linger {
    requests: Sender<Request>,
    waker: Arc<Waker>,
}

impl Linger {
    pub fn spawn() -> io::Result<(Self, JoinHandle<()>)> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let (requests, inbox) = crossbeam_channel::unbounded();
        let closer = Closer { poll, inbox, sockets: BTreeMap::new(), last_token: WAKER };
        let thread = thread::Builder::new().name("linger".into()).spawn(|| closer.run())?;
        Ok((Self { requests, waker }, thread))
    }

    pub fn close(&self, stream: std::net::TcpStream) {
        if stream.shutdown(Shutdown::Write).is_ok() {
            self.request(Request::Close(stream));
        }
    }

    /// Lets the thread end, once the sockets that it has are closed.
    pub fn finish(&self) {
        self.request(Request::Finish);
    }

    fn request(&self, request: Request) {
        // Without the thread, a socket is simply closed.
        if self.requests.send(request).is_ok() {
            let _ = self.waker.wake();
        }
    }
}

struct Closer {
    poll: Poll,
    inbox: Receiver<Request>,
    /// Tokens only grow, so the first entry is the next to expire.
    sockets: BTreeMap<Token, Lingering>,
    last_token: Token,
}

struct Lingering {
    stream: TcpStream,
    since: Instant,
    drained_bytes: usize,
}

impl Closer {
    fn run(mut self) {
        let mut events = Events::with_capacity(256);
        let mut scratch = vec![0; 64 * 1024];
        let mut finishing = false;
        loop {
            while let Ok(request) = self.inbox.try_recv() {
                match request {
                    Request::Close(stream) => self.admit(TcpStream::from_std(stream), &mut scratch),
                    Request::Finish => finishing = true,
                }
            }
            let timeout = self.expire(if finishing { FINAL_LINGER_TIME } else { LINGER_TIME });
            if finishing && self.sockets.is_empty() {
                return;
            }
            if let Err(error) = self.poll.poll(&mut events, timeout) {
                assert_eq!(error.kind(), ErrorKind::Interrupted, "cannot wait for closing sockets: {error}");
            }
            for token in events.iter().map(|event| event.token()) {
                if self.sockets.get_mut(&token).is_some_and(|socket| !socket.drain(&mut scratch)) {
                    self.sockets.remove(&token);
                }
            }
            if events.iter().any(|event| event.token() == WAKER) {
                thread::sleep(GATHER_TIME);
            }
        }
    }

    fn admit(&mut self, stream: TcpStream, scratch: &mut [u8]) {
        let mut socket = Lingering { stream, since: Instant::now(), drained_bytes: 0 };
        self.last_token = Token(self.last_token.0.wrapping_add(1).max(1));
        if socket.drain(scratch)
            && self.poll.registry().register(&mut socket.stream, self.last_token, Interest::READABLE).is_ok()
        {
            self.sockets.insert(self.last_token, socket);
        }
        if self.sockets.len() > MAX_SOCKETS {
            self.sockets.pop_first();
        }
    }

    /// Closes the sockets whose time is up, and says when the next one's will be.
    fn expire(&mut self, linger_time: Duration) -> Option<Duration> {
        loop {
            let oldest = self.sockets.first_entry()?;
            match linger_time.checked_sub(oldest.get().since.elapsed()) {
                Some(left) => return Some(left),
                None => oldest.remove(),
            };
        }
    }
}

impl Lingering {
    /// Returns whether the peer is still there.
    fn drain(&mut self, scratch: &mut [u8]) -> bool {
        while self.drained_bytes < MAX_DRAINED_BYTES {
            match self.stream.read(scratch) {
                Ok(0) => return false,
                Ok(length) => self.drained_bytes += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        true
    }
}
