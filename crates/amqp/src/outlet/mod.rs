//! The half of AMQP that writes deliveries: the consumers on this shard, and a window for each channel.

mod paused;
mod peer;
mod presenter;
mod unacked;
mod window;

use corelane_core::report::ConsumerReport;
use corelane_core::{
    ConsumerKey, ConsumerTerms, Delivery, Fetched, Hub, Local, Offer, Outlet, OutletId, OutletKind, QueueId, Settings,
    Token,
};
use corelane_wire::amqp::{Deliver, GetOk};
use corelane_wire::mqtt::QoS;
use slab::Slab;

use crate::client::Client;

use paused::Paused;
pub use peer::PlaceMarker;
use presenter::Presenter;
pub use unacked::Pending;
pub use window::{Address, Manner, Window};

#[derive(Clone, Copy)]
pub struct WindowId(usize);

/// What a client asks for with `basic.consume`.
pub struct ConsumerSpec {
    pub tag: Box<[u8]>,
    pub window: WindowId,
    pub manner: Manner,
    pub terms: ConsumerTerms,
}

struct Consumer {
    key: ConsumerKey,
    spec: ConsumerSpec,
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
        let Some(&Consumer { key, ref spec, is_started: true }) = self.consumers.get(index as usize) else {
            return Offer::Full;
        };
        let (window, manner) = (&mut self.windows[spec.window.0], spec.manner);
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
            consumer_tag: &spec.tag,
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
        let presenter = Presenter::new(&settings.mqtt_exchange);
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
    pub fn consume(&mut self, waiter: Option<Token>, queue: QueueId, spec: ConsumerSpec, hub: &mut Hub) -> u32 {
        let outlet = OutletId { kind: OutletKind::Amqp, index: self.consumers.vacant_key() as u32 };
        let prefetch = self.windows[spec.window.0].prefetch_for(&spec);
        let key = hub.consume(waiter, queue, outlet, ConsumerTerms { prefetch, ..spec.terms });
        self.consumers.insert(Consumer { key, spec, is_started: false }) as u32
    }

    /// Sets the limit that a channel's consumers, which have these indexes, share.
    pub fn set_prefetch(&mut self, id: WindowId, prefetch: u16, consumers: impl Iterator<Item = u32>, hub: &mut Hub) {
        let window = &mut self.windows[id.0];
        window.set_prefetch(prefetch, hub);
        for index in consumers {
            let Consumer { key, spec, .. } = &self.consumers[index as usize];
            hub.set_prefetch(*key, window.prefetch_for(spec));
        }
    }

    pub fn start(&mut self, index: u32, hub: &mut Hub) {
        let consumer = &mut self.consumers[index as usize];
        consumer.is_started = true;
        hub.resume(consumer.key);
    }

    pub fn tag(&self, index: u32) -> &[u8] {
        &self.consumers[index as usize].spec.tag
    }

    pub fn cancel(&mut self, index: u32, hub: &mut Hub) {
        let Consumer { key, spec, .. } = self.consumers.remove(index as usize);
        hub.cancel(key);
        let window = &mut self.windows[spec.window.0];
        window.awaiting_credit.note_cancel(hub);
        self.awaiting_room[window.address.token as usize].note_cancel(hub);
    }

    /// `None` if the index belongs to another consumer by now, or to none.
    pub fn address_of(&self, index: u32, key: ConsumerKey) -> Option<Address> {
        let consumer = self.consumers.get(index as usize).filter(|consumer| consumer.key == key)?;
        Some(self.windows[consumer.spec.window.0].address)
    }

    pub fn unacked_count(&self, window: WindowId) -> usize {
        self.windows[window.0].unacked.count()
    }

    pub fn report_consumer(&self, index: u32, hub: &Hub) -> Option<ConsumerReport> {
        let Consumer { key, spec, .. } = self.consumers.get(index as usize)?;
        let ((queue, id), Manner { no_ack, timeout_ms, .. }) = (hub.attachment(*key)?, spec.manner);
        let (channel, tag) = (self.windows[spec.window.0].address.channel, spec.tag.clone());
        Some(ConsumerReport { id, channel, tag, queue, terms: spec.terms, acknowledges: !no_ack, timeout_ms })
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
