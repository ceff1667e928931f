//! The half of AMQP that writes deliveries: the consumers on this shard, and a window for each channel.

mod paused;
mod peer;
mod unacked;
mod window;

use corelane_core::report::ConsumerReport;
use corelane_core::translate::Translator;
use corelane_core::{
    ConsumerKey, ConsumerTerms, Delivery, Fetched, Hub, Local, Message, Offer, Outlet, OutletId, OutletKind, QueueId,
    Settings, Token,
};
use corelane_wire::amqp::{Deliver, GetOk, Properties, Table, Value, write_field};
use corelane_wire::mqtt::QoS;
use slab::Slab;

use crate::client::Client;

use paused::Paused;
pub use peer::PlaceMarker;
pub use unacked::Pending;
pub use window::{Address, Manner, Window};

#[derive(Clone, Copy)]
pub struct WindowId(usize);

/// What a client asks for with `basic.consume`.
pub struct Subscription {
    pub tag: Box<[u8]>,
    pub window: WindowId,
    pub manner: Manner,
    pub terms: ConsumerTerms,
}

struct Consumer {
    key: ConsumerKey,
    subscription: Subscription,
    /// The client has its consume-ok.
    is_started: bool,
}

pub struct Deliveries {
    consumers: Slab<Consumer>,
    windows: Slab<Window>,
    /// By token, the consumers that have refused an offer because their connection's output was full.
    awaiting_room: Vec<Paused>,
    presenter: Presenter,
}

impl Outlet for Deliveries {
    #[inline]
    fn offer(&mut self, index: u32, delivery: &Delivery<'_>, local: &mut Local) -> Offer {
        let Some(&Consumer { key, ref subscription, is_started: true }) = self.consumers.get(index as usize) else {
            return Offer::Full;
        };
        let (window, manner) = (&mut self.windows[subscription.window.0], subscription.manner);
        if !manner.no_ack && !window.has_credit() {
            window.awaiting_credit.push(key);
            return Offer::Full;
        }
        if !local.ports.has_room(window.address.token) {
            self.awaiting_room[window.address.token as usize].push(key);
            return Offer::Full;
        }
        let delivery_tag = window.enter(delivery, manner, true, local);
        let message = self.presenter.present(delivery, manner, window.peer_vhost.as_deref());
        let deliver = Deliver {
            consumer_tag: &subscription.tag,
            delivery_tag,
            redelivered: delivery.earlier_deliveries > 0,
            exchange: message.exchange,
            routing_key: message.name,
        };
        local.ports.count_sent(window.address.token);
        window.address.write(&message, local, |out, channel| deliver.write(out, channel));
        // A crash before it has landed on the disk makes its publisher send it again, as a new message.
        if delivery.message.meta.qos == QoS::ExactlyOnce {
            local.gate(window.address.token);
        }
        if manner.no_ack { Offer::Settled } else { Offer::Unacked }
    }
}

impl Deliveries {
    pub fn new(settings: &Settings) -> Self {
        let presenter = Presenter { mqtt_exchange: settings.mqtt_exchange.clone(), ..Presenter::default() };
        Self { consumers: Slab::new(), windows: Slab::new(), awaiting_room: Vec::new(), presenter }
    }

    pub fn set_place_marker(&mut self, marker: PlaceMarker) {
        self.presenter.trails.marker = Some(marker);
    }

    pub fn open_window(&mut self, address: Address, client: &Client) -> WindowId {
        let tokens = self.awaiting_room.len().max(address.token as usize + 1);
        self.awaiting_room.resize_with(tokens, Paused::default);
        WindowId(self.windows.insert(Window::new(address, client)))
    }

    #[inline]
    pub fn window(&mut self, id: WindowId) -> &mut Window {
        &mut self.windows[id.0]
    }

    /// Its consumers have been cancelled.
    pub fn close_window(&mut self, id: WindowId, hub: &mut Hub) {
        self.windows.remove(id.0).requeue_all(hub);
    }

    /// Adds a consumer, which takes nothing until it is started. Returns its index.
    pub fn consume(&mut self, waiter: Option<Token>, queue: QueueId, subscription: Subscription, hub: &mut Hub) -> u32 {
        let outlet = OutletId { kind: OutletKind::Amqp, index: self.consumers.vacant_key() as u32 };
        let prefetch = self.windows[subscription.window.0].prefetch_for(&subscription);
        let key = hub.consume(waiter, queue, outlet, ConsumerTerms { prefetch, ..subscription.terms });
        self.consumers.insert(Consumer { key, subscription, is_started: false }) as u32
    }

    /// Sets the limit that a channel's consumers, which have these indexes, share.
    pub fn set_prefetch(&mut self, id: WindowId, prefetch: u16, consumers: impl Iterator<Item = u32>, hub: &mut Hub) {
        let window = &mut self.windows[id.0];
        window.set_prefetch(prefetch, hub);
        for index in consumers {
            let Consumer { key, subscription, .. } = &self.consumers[index as usize];
            hub.set_prefetch(*key, window.prefetch_for(subscription));
        }
    }

    pub fn start(&mut self, index: u32, hub: &mut Hub) {
        let consumer = &mut self.consumers[index as usize];
        consumer.is_started = true;
        hub.resume(consumer.key);
    }

    pub fn tag(&self, index: u32) -> &[u8] {
        &self.consumers[index as usize].subscription.tag
    }

    pub fn cancel(&mut self, index: u32, hub: &mut Hub) {
        let Consumer { key, subscription, .. } = self.consumers.remove(index as usize);
        hub.cancel(key);
        let window = &mut self.windows[subscription.window.0];
        window.awaiting_credit.note_cancel(hub);
        self.awaiting_room[window.address.token as usize].note_cancel(hub);
    }

    /// `None` if the index belongs to another consumer by now, or to none.
    pub fn address_of(&self, index: u32, key: ConsumerKey) -> Option<Address> {
        let consumer = self.consumers.get(index as usize).filter(|consumer| consumer.key == key)?;
        Some(self.windows[consumer.subscription.window.0].address)
    }

    pub fn unacked_count(&self, window: WindowId) -> usize {
        self.windows[window.0].unacked.count()
    }

    pub fn report_consumer(&self, index: u32, hub: &Hub) -> Option<ConsumerReport> {
        let Consumer { key, subscription, .. } = self.consumers.get(index as usize)?;
        let ((queue, id), Manner { no_ack, timeout_ms, .. }) = (hub.attachment(*key)?, subscription.manner);
        let (channel, tag) = (self.windows[subscription.window.0].address.channel, subscription.tag.clone());
        Some(ConsumerReport { id, channel, tag, queue, terms: subscription.terms, acknowledges: !no_ack, timeout_ms })
    }

    /// Answers a `basic.get`.
    pub fn hand_over(&mut self, window: WindowId, fetched: &Fetched, manner: Manner, local: &mut Local) {
        let (window, &Fetched { queue, id, earlier_deliveries, .. }) = (&mut self.windows[window.0], fetched);
        let delivery = Delivery { message: &fetched.stored.message(), queue, id, earlier_deliveries };
        let message = self.presenter.present(&delivery, manner, window.peer_vhost.as_deref());
        let get_ok = GetOk {
            delivery_tag: window.enter(&delivery, manner, false, local),
            redelivered: earlier_deliveries > 0,
            exchange: message.exchange,
            routing_key: message.name,
            message_count: fetched.remaining.try_into().unwrap_or(u32::MAX),
        };
        local.ports.count_sent(window.address.token);
        window.address.write(&message, local, |out, channel| get_ok.write(out, channel));
    }

    pub fn handle_room(&mut self, token: Token, hub: &mut Hub) {
        if let Some(paused) = self.awaiting_room.get_mut(token as usize) {
            paused.resume(hub);
        }
    }

    pub fn forget_connection(&mut self, token: Token) {
        if let Some(paused) = self.awaiting_room.get_mut(token as usize) {
            *paused = Paused::default();
        }
    }
}

/// Puts a message into the form in which an AMQP client gets it, in buffers that the next one uses again.
#[derive(Default)]
struct Presenter {
    mqtt_exchange: String,
    translator: Translator,
    headers: Vec<u8>,
    properties: Vec<u8>,
    trails: peer::Trails,
}

impl Presenter {
    #[inline]
    fn present<'a>(&'a mut self, delivery: &Delivery<'a>, manner: Manner, peer_vhost: Option<&str>) -> Message<'a> {
        const COUNT: &[u8] = b"x-delivery-count";
        let mut message = self.translator.for_amqp(delivery.message, self.mqtt_exchange.as_bytes());
        if manner.counts_deliveries
            && delivery.earlier_deliveries > 0
            && let Ok(properties) = Properties::parse(message.properties)
        {
            self.headers.clear();
            let others = properties.headers.unwrap_or_default().iter().filter(|&(name, _)| name != COUNT);
            others.for_each(|(name, value)| write_field(&mut self.headers, name, value));
            write_field(&mut self.headers, COUNT, Value::I64(delivery.earlier_deliveries.into()));
            self.properties.clear();
            Properties { headers: Some(Table::from_validated(&self.headers)), ..properties }
                .write(&mut self.properties);
            message.properties = &self.properties;
        }
        if let Some(vhost) = peer_vhost {
            message.properties = self.trails.add(message.properties, delivery.message, vhost);
        }
        message
    }
}
