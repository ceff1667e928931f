//! How a socket reaches a shard, from the acceptor or from another shard.

use std::net::TcpStream;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use crate::linger::Linger;
use crate::{Arrival, Doorbell};

pub(crate) type Inbox<Parcel> = Receiver<(TcpStream, Arrival<Parcel>)>;

/// The sending side. It needs no bound of its own: each entry holds one of the process's descriptors.
pub(crate) struct Mailbox<Parcel> {
    sender: Sender<(TcpStream, Arrival<Parcel>)>,
    doorbell: Doorbell,
}

impl<Parcel> Mailbox<Parcel> {
    pub fn new(doorbell: Doorbell) -> (Self, Inbox<Parcel>) {
        let (sender, inbox) = crossbeam_channel::unbounded();
        (Self { sender, doorbell }, inbox)
    }

    /// If the shard has finished, the socket is closed.
    pub fn post(&self, stream: TcpStream, arrival: Arrival<Parcel>) {
        if self.sender.send((stream, arrival)).is_ok() {
            self.doorbell.ring();
        }
    }
}

/// One shard's ties to the other threads.
pub(crate) struct Neighbours<Parcel> {
    pub doorbell: Doorbell,
    pub inbox: Inbox<Parcel>,
    pub mailboxes: Arc<[Mailbox<Parcel>]>,
    pub linger: Linger,
}
