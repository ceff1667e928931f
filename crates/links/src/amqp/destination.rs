//! One route's destination: how many messages go in a round, and which of them an error is to be blamed on.
//!
//! An AMQP error names no message. So those that were unconfirmed become suspects, and go one at a time until the
//! error comes again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use corelane_core::{Message, Stored};
use corelane_wire::amqp::ReplyCode;
use parking_lot::Mutex;
use tokio::sync::{RwLock, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::channel::Closed;
use super::connection::Connection;
use super::publisher::{Address, Publisher};
use crate::link::{Fate, Shipment, Wishes};

/// A route that is silent for so long may be gone, and gives up its channel.
const IDLE: Duration = Duration::from_secs(300);
/// No broker refuses a body of this size.
const HARMLESS_BYTES: usize = 1024;

/// What a link remembers of errors across its connections.
#[derive(Default)]
pub(super) struct Suspects {
    /// By route, how many of its next messages may have closed the connection.
    counts: Mutex<HashMap<Arc<str>, usize>>,
    /// A suspect has the connection to itself, so that even an error of the whole connection is its own.
    floor: RwLock<()>,
}

impl Suspects {
    fn count(&self, route: &str) -> usize {
        self.counts.lock().get(route).copied().unwrap_or(0)
    }

    fn set(&self, route: &Arc<str>, count: usize) {
        let mut counts = self.counts.lock();
        if count == 0 {
            counts.remove(route);
        } else {
            counts.insert(route.clone(), count);
        }
    }
}

pub(super) struct Destination {
    connection: Arc<Connection>,
    wishes: watch::Receiver<Wishes>,
    suspects: Arc<Suspects>,
    publisher: Option<Publisher>,
    /// The most messages in a round. It doubles from 1 after each setback, so that few overtake one that is put off.
    stride: usize,
    /// How many of the next messages may have closed the channel.
    channel_suspects: usize,
    /// The largest body that the remote has taken.
    proven_bytes: usize,
    /// Messages that the remote took after the route had been told to send them again, as a part of their shipment.
    overdue: Option<(Arc<[Stored]>, std::ops::Range<usize>)>,
}

/// The answer to a shipment, in the making.
struct Answer {
    fates: Vec<Fate>,
    reply: Option<oneshot::Sender<Vec<Fate>>>,
    /// How many fates were final when the reply went.
    told: usize,
}

impl Answer {
    fn send(&mut self, last: Option<Fate>) {
        if let Some(reply) = self.reply.take() {
            self.told = self.fates.len();
            _ = reply.send(self.fates.iter().cloned().chain(last).collect());
        }
    }
}

impl Destination {
    pub fn new(connection: Arc<Connection>, wishes: watch::Receiver<Wishes>, suspects: Arc<Suspects>) -> Self {
        Self {
            connection,
            wishes,
            suspects,
            publisher: None,
            stride: 1,
            channel_suspects: 0,
            proven_bytes: HARMLESS_BYTES,
            overdue: None,
        }
    }

    pub async fn serve(mut self, mut shipments: mpsc::UnboundedReceiver<Shipment>) {
        while let Ok(Some(shipment)) = timeout(IDLE, shipments.recv()).await {
            self.ship(shipment).await;
        }
    }

    async fn ship(&mut self, Shipment { route_name, place, is_untouched, messages, reply }: Shipment) {
        let adds_trails = !is_untouched && (self.wishes.borrow().needs_trails || self.connection.terms.is_corelane);
        let address = Address { place: &place, adds_trails };
        let mut answer =
            Answer { fates: vec![Fate::Delivered; self.count_overdue(&messages)], reply: Some(reply), told: 0 };
        let mut last = None;
        while answer.fates.len() < messages.len() && answer.reply.is_some() {
            if let Err(later) =
                self.send_round(&route_name, &messages[answer.fates.len()..], address, &mut answer).await
            {
                (last, self.stride) = (later, 1);
                break;
            }
        }
        answer.send(last);
        let taken = answer.fates[answer.told..].iter().take_while(|&fate| *fate == Fate::Delivered).count();
        if taken > 0 {
            self.overdue = Some((messages, answer.told..answer.told + taken));
        }
    }

    /// How many of these have been delivered already.
    fn count_overdue(&mut self, messages: &[Stored]) -> usize {
        let Some((earlier, range)) = self.overdue.take() else { return 0 };
        let pairs = earlier[range.clone()].iter().zip(messages);
        let count = pairs.take_while(|(earlier, again)| is_same(&earlier.message(), &again.message())).count();
        if count == messages.len() && count < range.len() {
            self.overdue = Some((earlier, range.start + count..range.end));
        }
        count
    }

    /// Sends the first few messages. An error ends the shipment, with the reason if the connection is still there.
    async fn send_round(
        &mut self,
        route: &Arc<str>,
        messages: &[Stored],
        address: Address<'_>,
        answer: &mut Answer,
    ) -> Result<(), Option<Fate>> {
        let mut blocked = self.connection.blocked.subscribe();
        if let Some(reason) = blocked.borrow().clone() {
            return Err(Some(Fate::Later(reason)));
        }
        let (suspects, suspect_count) = (self.suspects.clone(), self.suspects.count(route));
        let _floor = match suspect_count {
            0 => (Some(suspects.floor.read().await), None),
            _ => (None, Some(suspects.floor.write().await)),
        };
        let messages =
            &messages[..if suspect_count + self.channel_suspects > 0 { 1 } else { self.round_len(messages) }];
        let mut publisher = match self.publisher.take().filter(Publisher::is_open) {
            Some(publisher) => publisher,
            None => Publisher::open(&self.connection).await.map_err(put_off)?,
        };
        let mut round = publisher.send(messages, address);
        let outcome = loop {
            let reason = async { blocked.wait_for(Option::is_some).await.ok()?.clone() };
            tokio::select! {
                biased;
                outcome = publisher.finish(&mut round, address.place) => break outcome,
                // The route learns why it waits. The round goes on, and what it delivers is not sent twice.
                Some(reason) = reason, if answer.reply.is_some() => answer.send(Some(Fate::Later(reason))),
            }
        };
        self.publisher = Some(publisher);

        let mut open = messages.len();
        for (fate, stored) in round.fates.into_iter().map_while(|fate| fate).zip(messages) {
            match fate {
                Fate::Later(_) => return Err(Some(fate)),
                Fate::Delivered => self.proven_bytes = self.proven_bytes.max(stored.message().body.len()),
                Fate::Refused(_) => {}
            }
            answer.fates.push(fate);
            open -= 1;
        }
        match outcome {
            Ok(()) => {
                suspects.set(route, suspect_count.saturating_sub(1));
                self.channel_suspects = self.channel_suspects.saturating_sub(1);
                self.stride = self.stride.max(2 * messages.len());
                Ok(())
            }
            Err(why) if open == 0 || !can_be_caused_by_message(&why) => Err(put_off(why)),
            Err(why @ Closed::Channel(..)) => {
                if open == 1 {
                    answer.fates.push(Fate::Refused(why.to_string().into()));
                }
                (self.channel_suspects, self.stride) = (if open == 1 { 0 } else { open }, 1);
                Ok(())
            }
            Err(why) => {
                if suspect_count > 0 {
                    answer.fates.push(Fate::Refused(why.to_string().into()));
                }
                suspects.set(route, if suspect_count > 0 { 0 } else { open });
                Err(None)
            }
        }
    }

    /// A body that is larger than any before starts a round. If it is too large, no confirm is lost with the channel.
    fn round_len(&self, messages: &[Stored]) -> usize {
        let limit = self.proven_bytes.max(messages[0].message().body.len());
        messages.iter().take(self.stride).take_while(|stored| stored.message().body.len() <= limit).count()
    }
}

fn put_off(why: Closed) -> Option<Fate> {
    matches!(why, Closed::Channel(..) | Closed::NoneFree).then(|| Fate::Later(why.to_string().into()))
}

fn can_be_caused_by_message(why: &Closed) -> bool {
    use ReplyCode::{AccessRefused, ContentTooLarge, FrameError, InternalError, PreconditionFailed, SyntaxError};
    match *why {
        Closed::Channel(code, _) => {
            matches!(ReplyCode::from_code(code), Some(AccessRefused | ContentTooLarge | PreconditionFailed))
        }
        Closed::Connection(code, _) => {
            matches!(ReplyCode::from_code(code), Some(FrameError | SyntaxError | InternalError))
        }
        Closed::Lost | Closed::NoneFree => false,
    }
}

fn is_same(a: &Message<'_>, b: &Message<'_>) -> bool {
    (a.name, a.properties, a.body) == (b.name, b.properties, b.body)
}
