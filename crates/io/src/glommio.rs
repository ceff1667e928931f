//! The `glommio` driver: the event loop as the one task of a glommio executor, on its sockets and timers.

use std::collections::HashSet;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use glommio::net::{TcpStream, UnixStream};
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use crate::event_loop::EventLoop;
use crate::mailbox::Neighbours;
use crate::sockets::{Event, Readiness, Sockets};
use crate::token_map::TokenMap;
use crate::{Doorbell, Engine, Token};

/// The least that glommio accepts. It is for file I/O, which is not done here.
const IO_MEMORY_BYTES: usize = 64 * 1024;
/// Glommio can only watch a socket by reading it, so paused ones are asked now and then whether they are alive.
const PAUSED_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn probe() -> io::Result<()> {
    // An executor leaves state in the thread that made it.
    let trial = thread::Builder::new().spawn(|| make_executor().map(drop))?;
    trial.join().unwrap_or_else(|_| Err(io::Error::other("its executor panicked")))
}

pub(crate) fn run<E: Engine>(neighbours: Neighbours<E::Parcel>, start: impl FnOnce() -> Option<E>) -> io::Result<()> {
    make_executor()?.run(async {
        let sockets = Glommio::new(&neighbours.doorbell)?;
        let Some(engine) = start() else { return Ok(()) };
        let mut event_loop = EventLoop::new(engine, sockets, neighbours);
        while let ControlFlow::Continue(timeout) = event_loop.turn() {
            event_loop.sockets.wait(timeout).await;
        }
        Ok(())
    })
}

fn make_executor() -> io::Result<LocalExecutor> {
    // The thread is pinned already.
    let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(IO_MEMORY_BYTES);
    builder.make().map_err(|error| io::Error::other(error.to_string()))
}

struct Glommio {
    streams: TokenMap<Stream>,
    news: Arc<News>,
    events: Receiver<(Token, Readiness)>,
    /// The two ends of the socket pair that the doorbell rings through.
    bell: UnixStream,
    bell_push: Arc<std::os::unix::net::UnixStream>,
    paused: HashSet<Token>,
    next_paused_check: Instant,
}

impl Glommio {
    fn new(doorbell: &Doorbell) -> io::Result<Self> {
        let (bell, bell_push) = std::os::unix::net::UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        bell_push.set_nonblocking(true)?;
        let bell_push = Arc::new(bell_push);
        let remote_push = bell_push.clone();
        doorbell.connect(move || push(&remote_push));
        let (sender, events) = crossbeam_channel::unbounded();
        Ok(Self {
            streams: TokenMap::default(),
            news: Arc::new(News { sender, task: OnceLock::new() }),
            events,
            // SAFETY: the descriptor is an open Unix stream, and was just given up by its owner.
            bell: unsafe { UnixStream::from_raw_fd(bell.into_raw_fd()) },
            bell_push,
            paused: HashSet::new(),
            next_paused_check: Instant::now(),
        })
    }

    async fn wait(&mut self, timeout: Option<Duration>) {
        let until_check = self.check_paused();
        let timeout = timeout.into_iter().chain(until_check).min();
        // A task that merely yields keeps the reactor from its sockets until it is preempted. Waiting for the bell
        // does not, so a busy shard rings its own.
        let mut busy = timeout == Some(Duration::ZERO) || !self.events.is_empty();
        let mut timer = timeout.filter(|_| !busy).map(Timer::new);
        let mut suspended = false;
        poll_fn(|context| {
            self.news.task.get_or_init(|| context.waker().clone());
            while let Poll::Ready(Ok(1..)) = Pin::new(&mut self.bell).poll_read(context, &mut [0; 64]) {
                busy = true;
            }
            busy |= timer.as_mut().is_some_and(|timer| timer.poll(context).is_ready());
            if std::mem::replace(&mut suspended, true) {
                return Poll::Ready(());
            }
            if busy {
                push(&self.bell_push);
            }
            Poll::Pending
        })
        .await;
    }

    /// Says how soon to check again.
    fn check_paused(&mut self) -> Option<Duration> {
        if self.paused.is_empty() {
            return None;
        }
        let now = Instant::now();
        if now >= self.next_paused_check {
            self.next_paused_check = now + PAUSED_CHECK_INTERVAL;
            for &token in &self.paused {
                // A socket has no peer after a reset or a time-out, but keeps it after a half-close.
                if self.streams.get(token).is_some_and(|stream| stream.socket.peer_addr().is_err()) {
                    self.news.tell(token, Readiness { dead: true, ..Readiness::default() });
                }
            }
        }
        Some(self.next_paused_check - now)
    }
}

fn push(mut bell: &std::os::unix::net::UnixStream) {
    // It fails only when the bell is already ringing, or the shard has finished.
    let _ = bell.write(&[0]);
}

impl Sockets for Glommio {
    type Stream = Stream;

    fn adopt(&mut self, token: Token, stream: std::net::TcpStream) -> io::Result<()> {
        let waker = |readiness| Waker::from(Arc::new(SocketWaker { token, readiness, news: self.news.clone() }));
        let readable = waker(Readiness { readable: true, ..Readiness::default() });
        let writable = waker(Readiness { writable: true, ..Readiness::default() });
        // Glommio starts to watch a socket when a read finds nothing.
        readable.wake_by_ref();
        self.streams.insert(token, Stream { socket: socket2::Socket::from(stream).into(), readable, writable });
        Ok(())
    }

    fn stream(&mut self, token: Token) -> Option<&mut Stream> {
        self.streams.get_mut(token)
    }

    fn release(&mut self, token: Token) -> Option<std::net::TcpStream> {
        self.paused.remove(&token);
        let descriptor = self.streams.remove(token)?.socket.into_raw_fd();
        // SAFETY: glommio has just given up this open descriptor, and nothing else owns it.
        Some(unsafe { std::net::TcpStream::from_raw_fd(descriptor) })
    }

    fn drain_events(&mut self, mut handle: impl FnMut(Token, Event<'_>)) {
        self.events.try_iter().for_each(|(token, readiness)| handle(token, Event::Ready(readiness)));
    }

    fn set_paused(&mut self, token: Token, paused: bool) {
        if paused && self.streams.get(token).is_some() {
            self.paused.insert(token);
        } else {
            self.paused.remove(&token);
        }
    }
}

/// Where the sockets' wakers leave their events.
struct News {
    sender: Sender<(Token, Readiness)>,
    task: OnceLock<Waker>,
}

impl News {
    fn tell(&self, token: Token, readiness: Readiness) {
        // Nobody listens once the shard has finished.
        let _ = self.sender.send((token, readiness));
    }
}

struct SocketWaker {
    token: Token,
    readiness: Readiness,
    news: Arc<News>,
}

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        self.news.tell(self.token, self.readiness);
        if let Some(task) = self.news.task.get() {
            task.wake_by_ref();
        }
    }
}

/// A glommio socket, made to behave as a non-blocking one.
///
/// Glommio keeps a waker only from a call that is pending, so a short read or write is repeated until one is.
struct Stream {
    socket: TcpStream,
    readable: Waker,
    writable: Waker,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let context = &mut Context::from_waker(&self.readable);
        transfer(buffer.len(), &self.readable, |done| {
            Pin::new(&mut self.socket).poll_read(context, &mut buffer[done..])
        })
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let context = &mut Context::from_waker(&self.writable);
        transfer(bytes.len(), &self.writable, |done| Pin::new(&mut self.socket).poll_write(context, &bytes[done..]))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let context = &mut Context::from_waker(&self.writable);
        let total_bytes = slices.iter().map(|slice| slice.len()).sum();
        transfer(total_bytes, &self.writable, |done| {
            let socket = Pin::new(&mut self.socket);
            if done == 0 {
                return socket.poll_write_vectored(context, slices);
            }
            let mut rest = &mut slices.to_vec()[..];
            IoSlice::advance_slices(&mut rest, done);
            socket.poll_write_vectored(context, rest)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Repeats `step`, which is told how many bytes are done, until all are or it has to wait.
fn transfer(
    total_bytes: usize,
    waker: &Waker,
    mut step: impl FnMut(usize) -> Poll<io::Result<usize>>,
) -> io::Result<usize> {
    let mut done = 0;
    while done < total_bytes {
        match step(done) {
            Poll::Ready(Ok(length @ 1..)) => done += length,
            Poll::Ready(end) if done == 0 => return end,
            Poll::Pending if done == 0 => return Err(ErrorKind::WouldBlock.into()),
            Poll::Pending => break,
            Poll::Ready(_) => {
                // The bytes are reported now, and the end at the next attempt.
                waker.wake_by_ref();
                break;
            }
        }
    }
    Ok(done)
}
