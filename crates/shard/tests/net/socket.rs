//! A TCP connection in memory, and the client's end of it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::Hasher;
use std::rc::Rc;

use corelane_core::{Protocol, Token};

use super::Net;

pub struct Socket {
    pub protocol: Protocol,
    pub to_router: VecDeque<u8>,
    pub to_client: Vec<u8>,
    /// The shard that has it, and its token there.
    pub place: (usize, Token),
    /// The client does not read, so no send finishes.
    pub is_stalled: bool,
    pub is_closed_by_client: bool,
    pub is_closed_by_router: bool,
}

impl Socket {
    pub fn new(protocol: Protocol) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            protocol,
            to_router: VecDeque::new(),
            to_client: Vec::new(),
            place: (0, 0),
            is_stalled: false,
            is_closed_by_client: false,
            is_closed_by_router: false,
        }))
    }
}

/// Dropping it tells the router nothing, as when a device vanishes.
pub struct Plug {
    pub net: Net,
    socket: Rc<RefCell<Socket>>,
}

impl Plug {
    pub(super) fn new(net: Net, socket: Rc<RefCell<Socket>>) -> Self {
        Self { net, socket }
    }

    pub fn write(&self, bytes: &[u8]) {
        self.socket.borrow_mut().to_router.extend(bytes);
    }

    /// Takes the whole packets that have arrived. `parse` takes one from the front of its input, if one is there.
    pub fn read<T>(&self, mut parse: impl FnMut(&mut &[u8]) -> Option<T>) -> Vec<T> {
        let arrived = &mut self.socket.borrow_mut().to_client;
        let mut rest = &arrived[..];
        let packets = std::iter::from_fn(|| parse(&mut rest)).collect();
        let taken = arrived.drain(..arrived.len() - rest.len());
        self.net.0.borrow_mut().digest.write(taken.as_slice());
        packets
    }

    /// Closes behind what has been written, and lets the router notice.
    pub fn close(&self) {
        self.net.settle();
        self.cut(0);
        self.net.settle();
    }

    /// Closes at once. Up to `lost_bytes` from the end of what is on its way never arrive.
    pub fn cut(&self, lost_bytes: usize) {
        let socket = &mut *self.socket.borrow_mut();
        socket.to_router.truncate(socket.to_router.len().saturating_sub(lost_bytes));
        socket.is_closed_by_client = true;
    }

    pub fn stall(&self, is_stalled: bool) {
        self.socket.borrow_mut().is_stalled = is_stalled;
    }

    /// Whether the router has closed its end so far.
    pub fn has_ended(&self) -> bool {
        self.socket.borrow().is_closed_by_router
    }

    pub fn is_open(&self) -> bool {
        self.net.settle();
        !self.has_ended()
    }

    /// What the router has not taken from the socket.
    pub fn unread_bytes(&self) -> usize {
        self.net.settle();
        self.socket.borrow().to_router.len()
    }

    pub fn place(&self) -> (usize, Token) {
        self.socket.borrow().place
    }
}
