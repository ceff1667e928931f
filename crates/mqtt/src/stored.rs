//! What a kept session leaves in the store, and how it comes back. These types are part of the data format.

use corelane_core::keys::{self, Key, Part};
use corelane_core::{Cx, DeliveryId, Local, Message, Millis, Node, QueueId, ShardId, Stored, Terms, Topology};
use corelane_wire::mqtt::QoS;
use serde::{Deserialize, Serialize};

use crate::Mqtt;
use crate::flights::Awaiting;
use crate::session::{Identity, Presence, Received, Session, allowed_expiry_s};
use crate::will::Will;

#[derive(Serialize, Deserialize)]
struct SessionRecord<'a> {
    vhost: &'a str,
    client_id: &'a [u8],
    owner: &'a str,
    expiry_s: u32,
    /// `None` while the client is connected.
    away_since: Option<Millis>,
    will: Option<WillRecord<'a>>,
}

#[derive(Serialize, Deserialize)]
struct WillRecord<'a> {
    message: &'a [u8],
    delay_s: u32,
    expiry_s: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct SubscriptionRecord {
    max_qos: u8,
    no_local: bool,
    keeps_retain_flag: bool,
    subscription_id: u32,
}

/// The shard on which a stored session belongs.
pub fn home_of_stored_session(value: &[u8], topology: &Topology, node: &Node) -> Option<ShardId> {
    let record: SessionRecord<'_> = keys::decode(value)?;
    Some(node.home_of(topology.find_vhost(record.vhost.as_bytes())?, record.client_id))
}

impl Session {
    fn key<'a>(&self, part: Part<'a>) -> Key<'a> {
        Key::Owned { store_id: self.store_id, part }
    }

    pub fn save(&self, cx: &mut Cx<'_>) {
        if !self.is_kept {
            return;
        }
        let will = self.will.as_ref().map(|will| (will, will.message.message().encode()));
        let record = SessionRecord {
            vhost: &cx.topology.vhost(self.vhost).name,
            client_id: &self.client_id,
            owner: &self.owner,
            expiry_s: self.expiry_s,
            away_since: if let Presence::Away { since } = self.presence { Some(since) } else { None },
            will: will.as_ref().map(|(will, message)| WillRecord {
                message,
                delay_s: will.delay_s,
                expiry_s: will.expiry_s,
            }),
        };
        cx.hub.local.journal.put(&self.key(Part::Session), &record);
    }

    /// With no terms the subscription is removed.
    pub fn save_subscription(&self, filter: &[u8], terms: Option<Terms>, local: &mut Local) {
        let key = self.key(Part::Subscription { filter });
        match terms {
            _ if !self.is_kept => {}
            None => local.journal.delete(&key),
            Some(Terms { max_qos, no_local, keeps_retain_flag, subscription_id }) => {
                let record =
                    SubscriptionRecord { max_qos: max_qos as u8, no_local, keeps_retain_flag, subscription_id };
                local.journal.put(&key, &record);
            }
        }
    }

    pub fn save_flight(&self, packet_id: u16, awaiting: Awaiting, id: DeliveryId, local: &mut Local) {
        local.journal.put(&self.key(Part::Flight { packet_id }), &(awaiting, id));
    }

    pub fn forget_flight(&self, packet_id: u16, local: &mut Local) {
        if self.is_kept {
            local.journal.delete(&self.key(Part::Flight { packet_id }));
        }
    }

    /// The packet id under which an earlier connection was sent this message, if it was.
    #[cold]
    pub fn take_up(&mut self, id: DeliveryId, local: &mut Local) -> Option<u16> {
        while let Some(packet_id) = self.flights.pop_overtaken(id) {
            self.forget_flight(packet_id, local);
        }
        self.flights.resend(id)
    }
}

impl Mqtt {
    /// Records the packet ids of QoS 1 deliveries, before the router stops. After a crash they get new ones, which
    /// "at least once" allows, so a running router spends nothing on them.
    pub fn come_to_rest(&mut self, local: &mut Local) {
        for (_, session) in self.sessions.all.iter().filter(|(_, session)| session.is_kept) {
            for flight in session.flights.iter().filter(|flight| flight.awaiting == Awaiting::Ack) {
                session.save_flight(flight.packet_id, flight.awaiting, flight.id, local);
            }
        }
    }

    /// Brings back a session, as absent. Returns its index and its queue.
    pub fn restore_session(&mut self, store_id: u64, value: &[u8], cx: &mut Cx<'_>) -> Option<(u32, QueueId)> {
        let record: SessionRecord<'_> = keys::decode(value)?;
        let vhost = cx.topology.find_vhost(record.vhost.as_bytes())?;
        let identity = Identity { vhost, client_id: record.client_id.into(), owner: record.owner.into() };
        let index = self.begin_session(identity, store_id, 1, cx);
        let session = &mut self.sessions.all[index as usize];
        session.expiry_s = allowed_expiry_s(record.expiry_s, cx);
        session.will = record.will.and_then(|WillRecord { message, delay_s, expiry_s }| {
            Some(Box::new(Will { message: Stored::new(&Message::decode(message)?), delay_s, expiry_s }))
        });
        match record.away_since {
            Some(since) => session.presence = Presence::Away { since },
            None => session.save(cx),
        }
        Some((index, session.queue))
    }

    /// `None` if the value cannot be read.
    pub fn restore_part(&mut self, index: u32, part: &Part<'_>, value: &[u8], cx: &mut Cx<'_>) -> Option<()> {
        let session = &mut self.sessions.all[index as usize];
        match *part {
            Part::Session | Part::Delivered => {}
            Part::Subscription { filter } => {
                let SubscriptionRecord { max_qos, no_local, keeps_retain_flag, subscription_id } = keys::decode(value)?;
                let terms =
                    Terms { max_qos: QoS::try_from(max_qos).ok()?, no_local, keeps_retain_flag, subscription_id };
                self.subscribe(index, &filter.into(), terms, cx);
            }
            Part::Replay { filter } => cx.hub.restore_replay(session.queue, filter, value)?,
            Part::Flight { packet_id } => {
                let (awaiting, id) = keys::decode(value)?;
                session.flights.restore(packet_id, awaiting, (awaiting != Awaiting::Comp).then_some(session.queue), id);
                if awaiting == Awaiting::Ack {
                    session.forget_flight(packet_id, &mut cx.hub.local);
                }
            }
            Part::Landed { packet_id, .. } => {
                let received = session.rare.received.entry(packet_id).or_insert(Received::Interrupted(Vec::new()));
                if let Received::Interrupted(landed) = received {
                    landed.extend(keys::decode::<Vec<u64>>(value)?);
                }
            }
        }
        Some(())
    }

    /// Starts the clocks of the restored sessions, once every route is back: a will may be due at once.
    pub fn finish_restoring(&mut self, cx: &mut Cx<'_>) {
        self.review_rights(cx);
        let indexes: Vec<u32> = self.sessions.all.iter().map(|(index, _)| index as u32).collect();
        indexes.into_iter().for_each(|index| self.handle_session_timer(index, cx));
    }
}
