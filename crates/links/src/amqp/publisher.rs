//! A channel with confirms, which sends a round of messages in one piece and learns what became of each.

use std::sync::Arc;

use corelane_core::translate::Translator;
use corelane_core::{Message, Stored, trail};
use corelane_rules::Place;
use corelane_wire::amqp::{self, FRAME_OVERHEAD, MAX_SHORT_STRING_BYTES, NO_PROPERTIES, Properties, Publish, method};

use super::TOPIC_EXCHANGE;
use super::channel::{Channel, Closed, Event};
use super::connection::Connection;
use crate::link::Fate;

/// What a content header has before its properties.
const HEADER_FIELD_BYTES: usize = 12;

/// How a shipment's messages are addressed.
#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub place: &'a Place,
    pub adds_trails: bool,
}

/// Messages that are under way together.
pub(super) struct Round {
    /// `None` while it is not known.
    pub fates: Vec<Option<Fate>>,
    /// For each message that was written, in order of their tags: its index, until it is confirmed.
    unconfirmed: Vec<Option<usize>>,
    /// How many at the start of `unconfirmed` are confirmed.
    settled: usize,
    first_tag: u64,
}

pub(super) struct Publisher {
    channel: Channel,
    frame_max: u32,
    next_tag: u64,
    translator: Translator,
    properties: Vec<u8>,
}

impl Publisher {
    pub async fn open(connection: &Arc<Connection>) -> Result<Self, Closed> {
        let mut channel = Channel::open(connection).await?;
        channel.call(&method!(Confirm, confirm::Select { nowait: false })).await?;
        let (translator, properties) = (Translator::keeping_all_headers(), Vec::new());
        Ok(Self { channel, frame_max: connection.terms.frame_max, next_tag: 1, translator, properties })
    }

    pub fn is_open(&self) -> bool {
        self.channel.is_open()
    }

    pub fn send(&mut self, messages: &[Stored], address: Address<'_>) -> Round {
        let (fates, unconfirmed) = (vec![None; messages.len()], Vec::with_capacity(messages.len()));
        let mut round = Round { fates, unconfirmed, settled: 0, first_tag: self.next_tag };
        self.channel.write(|out, number| {
            for (index, stored) in messages.iter().enumerate() {
                let mut message = self.translator.for_amqp(&stored.message(), TOPIC_EXCHANGE.as_bytes());
                if message.properties.is_empty() {
                    message.properties = NO_PROPERTIES;
                }
                if address.adds_trails
                    && !message.trail.is_empty()
                    && let Ok(properties) = Properties::parse(message.properties)
                {
                    message.properties = trail::in_amqp_properties(properties, message.trail, &mut self.properties);
                }
                match write_message(&message, address.place, self.frame_max, out, number) {
                    Ok(()) => round.unconfirmed.push(Some(index)),
                    Err(why) => round.fates[index] = Some(Fate::Refused(why.into())),
                }
            }
        });
        self.next_tag += round.unconfirmed.len() as u64;
        round
    }

    /// Waits for all the confirms of the round. It may be interrupted, and called again.
    pub async fn finish(&mut self, round: &mut Round, place: &Place) -> Result<(), Closed> {
        while round.settled < round.unconfirmed.len() {
            match self.channel.next().await {
                Event::Confirm { tag, multiple, is_taken: true } => round.confirm(tag, multiple, &Fate::Delivered),
                Event::Confirm { tag, multiple, is_taken: false } => {
                    let why =
                        format!("the remote does not take messages for {} now (is a queue full?)", describe(place));
                    round.confirm(tag, multiple, &Fate::Later(why.into()));
                }
                // A return does not say which message it is, but it comes before that one's confirm.
                Event::Returned => {
                    if let Some(&Some(index)) = round.unconfirmed.get(round.settled) {
                        round.fates[index] = Some(Fate::Later(format!("the remote has no {}", describe(place)).into()));
                    }
                }
                Event::Closed(why) => return Err(why),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Round {
    fn confirm(&mut self, tag: u64, multiple: bool, fate: &Fate) {
        let Some(last) = tag.checked_sub(self.first_tag).and_then(|last| usize::try_from(last).ok()) else { return };
        let first = if multiple { self.settled } else { last };
        for index in self.unconfirmed.get_mut(first..=last).into_iter().flatten().filter_map(Option::take) {
            self.fates[index].get_or_insert_with(|| fate.clone());
        }
        self.settled += self.unconfirmed[self.settled..].iter().take_while(|index| index.is_none()).count();
    }
}

/// Writes nothing if AMQP cannot carry the message.
fn write_message(
    message: &Message<'_>,
    place: &Place,
    frame_max: u32,
    out: &mut Vec<u8>,
    channel: u16,
) -> Result<(), String> {
    let (exchange, routing_key, mandatory) = match place {
        Place::Queue(name) => ("", name.as_bytes(), true),
        Place::Exchange { name, .. } => (name.as_str(), message.name, false),
        Place::Topic(_) | Place::Kafka { .. } => (TOPIC_EXCHANGE, message.name, false),
    };
    if routing_key.len() > MAX_SHORT_STRING_BYTES {
        return Err(format!("a routing key of {} bytes is too long for AMQP", routing_key.len()));
    }
    let size = message.properties.len();
    if FRAME_OVERHEAD + HEADER_FIELD_BYTES + size > frame_max as usize {
        return Err(format!("properties of {size} bytes are too large for the remote's frame_max of {frame_max}"));
    }
    Publish { exchange: exchange.as_bytes(), routing_key, mandatory, immediate: false }.write(out, channel);
    amqp::write_content_header(out, channel, message.body.len() as u64, message.properties);
    amqp::write_body(out, channel, message.body, frame_max);
    Ok(())
}

fn describe(place: &Place) -> String {
    match place {
        Place::Queue(name) => format!("queue {name:?}"),
        Place::Exchange { name, .. } => format!("exchange {name:?}"),
        Place::Topic(_) | Place::Kafka { .. } => format!("exchange {TOPIC_EXCHANGE:?}"),
    }
}
