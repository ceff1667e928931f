//! One channel, as the task that owns it sees it.

use std::fmt;
use std::sync::Arc;

use corelane_wire::amqp::{self, AMQPClass, method};
use tokio::sync::mpsc;

use super::connection::Connection;
use super::content::Delivery;

pub(super) enum Event {
    /// The `-ok` of the last request.
    Reply,
    Delivered(Delivery),
    /// The consumer has ended, at either end's wish.
    Cancelled,
    Confirm {
        tag: u64,
        multiple: bool,
        is_taken: bool,
    },
    /// A mandatory message that is not confirmed yet has reached no queue.
    Returned,
    Closed(Closed),
}

/// Why there is no channel.
#[derive(Clone, Debug)]
pub(super) enum Closed {
    /// With the remote's reply code and text.
    Channel(u16, Arc<str>),
    Connection(u16, Arc<str>),
    Lost,
    NoneFree,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Channel(_, text) | Self::Connection(_, text) => write!(f, "the remote answered {text}"),
            Self::Lost => f.write_str("the connection was lost"),
            Self::NoneFree => f.write_str("the remote allows no more channels (raise its `channel_max`)"),
        }
    }
}

/// Dropping it closes it, and the remote puts back what has not been acknowledged.
pub(super) struct Channel {
    connection: Arc<Connection>,
    number: u16,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Channel {
    pub async fn open(connection: &Arc<Connection>) -> Result<Self, Closed> {
        let (number, events) = connection.add_channel()?;
        let mut channel = Self { connection: connection.clone(), number, events };
        channel.call(&method!(Channel, channel::Open {})).await?;
        Ok(channel)
    }

    /// For a channel on which no message is under way.
    pub async fn call(&mut self, request: &AMQPClass) -> Result<(), Closed> {
        self.send(request);
        loop {
            match self.next().await {
                Event::Reply => return Ok(()),
                Event::Closed(why) => return Err(why),
                _ => {}
            }
        }
    }

    pub fn send(&self, method: &AMQPClass) {
        self.write(|out, number| amqp::write_method(out, number, method));
    }

    /// Does nothing once the channel is closed, because its number may be another's by then.
    pub fn write(&self, write: impl FnOnce(&mut Vec<u8>, u16)) {
        if self.is_open() {
            self.connection.write(|out| write(out, self.number));
        }
    }

    pub fn is_open(&self) -> bool {
        !self.events.is_closed()
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or(Event::Closed(Closed::Lost))
    }

    pub fn try_next(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.send(&method!(Channel, channel::Close { reply_code: 200, ..Default::default() }));
    }
}
