//! A whole publish: checking its properties, handing it to the core, and returning it if it has nowhere to go.

use std::num::IntErrorKind;

use bstr::ByteSlice;
use corelane_core::translate::is_publishable_key;
use corelane_core::{Barred, Message, Meta, Millis, NEVER, Outlets, Protocol, Publish, Verdict, trail};
use corelane_wire::amqp::{Properties, ReplyCode, Return, Table, Value, flag, write_field};
use corelane_wire::mqtt::QoS;
use smallvec::SmallVec;

use super::content::Content;
use super::{Call, Mode};
use crate::fault::{Fault, Outcome, fault};
use crate::names::{REPLY_TO, Resource};
use crate::{arguments, fields};

/// The properties that the router acts on, apart from those that the content header gives at once.
const INSPECTED: u16 = flag::HEADERS | flag::REPLY_TO | flag::EXPIRATION | flag::USER_ID;

/// What the headers of a publish ask of the router.
#[derive(Default)]
struct Wishes<'a> {
    more_keys: SmallVec<[&'a [u8]; 4]>,
    has_blind_copies: bool,
    retains: bool,
}

impl Call<'_, '_> {
    #[inline]
    pub(super) fn publish(&mut self, content: &Content<'_>) -> Outcome {
        let Content { method, header, body, shared } = *content;
        if method.immediate {
            return Err(fault!(NotImplemented, "immediate=true"));
        }
        self.cx.hub.local.ports.count_received(self.client.token);
        let qos = if header.delivery_mode == Some(2) { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        let priority = header.priority.unwrap_or(0);
        let message = Message {
            meta: Meta { origin: Protocol::Amqp, qos, retain: false, priority, expires_at: NEVER },
            exchange: method.exchange,
            name: method.routing_key,
            properties: header.properties,
            subscription_ids: &[],
            trail: &[],
            body,
            shared,
        };
        if header.flags & INSPECTED == 0 {
            return self.submit(message, &[], method.mandatory);
        }
        let mut buffer = std::mem::take(&mut self.shared.properties);
        let outcome = self.inspect_and_submit(message, method.mandatory, &mut buffer);
        self.shared.properties = buffer;
        // RabbitMQ blames a bad exchange before bad properties.
        outcome.or_else(|fault| self.check_exchange(method.exchange).and(Err(fault)))
    }

    fn inspect_and_submit<'m>(
        &mut self,
        mut message: Message<'m>,
        mandatory: bool,
        buffer: &'m mut Vec<u8>,
    ) -> Outcome {
        let properties = Properties::parse(message.properties)?;
        if self.client.profile.peer_vhost.is_some()
            && let Some(text) = properties.headers.and_then(|headers| headers.get(trail::HEADER))
        {
            let mut marks = Vec::new();
            let trail = trail::from_text(text.as_bytes().unwrap_or_default(), &mut marks);
            let properties = trail::in_amqp_properties(properties, &[], buffer);
            return self.inspect_and_submit(Message { trail, properties, ..message }, mandatory, &mut Vec::new());
        }
        let (local, user) = (&self.cx.hub.local, &self.client.grant.user);
        if let Some(claimed) = properties.user_id.filter(|&claimed| claimed != user.name.as_bytes())
            && !user.tags.iter().any(|tag| tag == "impersonator")
        {
            let (claimed, user) = (claimed.as_bstr(), &user.name);
            return Err(fault!(
                PreconditionFailed,
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            ));
        }
        if let Some(expiration) = properties.expiration {
            message.meta.expires_at = local.now + read_expiration(expiration)?;
        }
        let headers = properties.headers.unwrap_or_default();
        let wishes = read_wishes(headers)?;
        message.meta.retain = wishes.retains
            && message.exchange == local.node.settings.mqtt_exchange.as_bytes()
            && is_publishable_key(message.name);

        let wants_direct_reply = properties.reply_to == Some(REPLY_TO);
        if wants_direct_reply || wishes.has_blind_copies {
            let mut visible = Vec::new();
            let mut altered = properties;
            if wishes.has_blind_copies {
                let fields = headers.iter().filter(|&(name, _)| name != b"BCC");
                fields.for_each(|(name, value)| write_field(&mut visible, name, value));
                altered.headers = Some(Table::from_validated(&visible));
            }
            if wants_direct_reply {
                let queue = self.channel.reply_queue.as_ref();
                let queue = queue.ok_or_else(|| fault!(PreconditionFailed, "fast reply consumer does not exist"))?;
                altered.reply_to = Some(&queue.name);
            }
            buffer.clear();
            altered.write(buffer);
            message.properties = buffer;
        }
        self.submit(message, &wishes.more_keys, mandatory)
    }

    #[inline]
    fn submit(&mut self, message: Message<'_>, more_keys: &[&[u8]], mandatory: bool) -> Outcome {
        self.require_for_publish(&message, more_keys)?;
        if self.channel.is_transactional() {
            self.check_exchange(message.exchange)?;
            return self.hold_for_commit(&message, more_keys, mandatory);
        }
        let verdict = self.route(message, more_keys, mandatory).map_err(|why| self.barred(why, message.exchange))?;
        if let Mode::Confirming(confirms) = &mut self.channel.mode {
            if !confirms.is_owing() {
                self.client.owing_channels.push(self.channel.number);
            }
            confirms.add(verdict);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn route(
        &mut self,
        message: Message<'_>,
        more_keys: &[&[u8]],
        mandatory: bool,
    ) -> Result<Verdict, Barred> {
        let publisher = Some(self.cx.hub.local.ports.id(self.client.token));
        let user = Some(&*self.client.grant.user);
        let publish = Publish { more_keys, publisher, mandatory, user, ..Publish::new(self.client.vhost, message) };
        let mut outlets = Outlets { mqtt: &mut *self.cx.other, amqp: &mut self.shared.outlet };
        let verdict = self.cx.hub.publish(&publish, self.cx.topology, &mut outlets)?;
        if mandatory && !verdict.routed {
            self.send_back(&message);
        }
        Ok(verdict)
    }

    fn send_back(&mut self, message: &Message<'_>) {
        let notice = Return { reply_code: ReplyCode::NoRoute, exchange: message.exchange, routing_key: message.name };
        self.window().address.write(message, &mut self.cx.hub.local, |out, channel| notice.write(out, channel));
    }

    fn check_exchange(&self, name: &[u8]) -> Outcome {
        match self.vhost().exchange(name) {
            None if !name.is_empty() => Err(self.barred(Barred::NoExchange, name)),
            Some(exchange) if exchange.spec.internal => Err(self.barred(Barred::Internal, name)),
            _ => Ok(()),
        }
    }

    #[cold]
    fn barred(&self, why: Barred, exchange: &[u8]) -> Fault {
        let exchange = Resource::exchange(exchange, self.vhost());
        match why {
            Barred::NoExchange => exchange.not_found(),
            Barred::Internal => fault!(AccessRefused, "cannot publish to internal {exchange}"),
        }
    }
}

fn read_expiration(text: &[u8]) -> Outcome<Millis> {
    let ttl_ms = match text.to_str().unwrap_or_default().parse::<i64>() {
        Ok(number) => arguments::ttl_ms(number),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err("value_too_large".into()),
        Err(_) => Err("no_integer".into()),
    };
    ttl_ms.map_err(|reason| fault!(PreconditionFailed, "invalid expiration '{}': {reason}", text.as_bstr()))
}

fn read_wishes(headers: Table<'_>) -> Outcome<Wishes<'_>> {
    let mut wishes = Wishes::default();
    for (name, value) in headers {
        match (name, value) {
            (b"CC" | b"BCC", Value::Array(keys)) => {
                wishes.has_blind_copies |= name == b"BCC";
                wishes.more_keys.extend(keys.iter().filter_map(|key| match key {
                    Value::String(key) => Some(key),
                    _ => None,
                }));
            }
            (b"CC" | b"BCC", _) => {
                let (name, kind) = (name.as_bstr(), fields::type_name(value));
                return Err(fault!(
                    PreconditionFailed,
                    "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}"
                ));
            }
            (b"x-mqtt-retain", _) => wishes.retains = value.as_bool() == Some(true),
            _ => {}
        }
    }
    Ok(wishes)
}
