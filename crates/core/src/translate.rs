//! How a message of one protocol looks to the other.
//!
//! What the other protocol cannot legally carry is left out. A content header cannot be split, so MQTT properties
//! of more than about 4,000 bytes make a frame that is too large for a client that asked for the smallest frames.

use std::io::Write;
use std::ops::Range;

use corelane_wire::amqp::{self, MAX_SHORT_STRING_BYTES, Table, Value, flag, write_field};
use corelane_wire::mqtt::{self, Property, QoS, is_text, is_topic_name};

use crate::ids::Protocol;
use crate::message::{Message, Meta};

/// The Response Topic, as a routing key.
const REPLY_TO_TOPIC: &[u8] = b"x-reply-to-topic";
/// Correlation Data that is not a short string.
const CORRELATION_ID: &[u8] = b"x-correlation-id";
/// A topic that is too long for a routing key.
const WHOLE_TOPIC: &[u8] = b"x-mqtt-topic";

/// AMQP's grammar allows no more, although the encoding would.
const MAX_HEADER_NAME_BYTES: usize = 128;
/// A content header must fit one frame of 128 KiB, with the other properties and a dead letter's history.
const MAX_HEADERS_BYTES: usize = 120 << 10;
const MAX_CORRELATION_DATA_BYTES: usize = u16::MAX as usize;

const ONLY_TRANSIENT: &[u8] = &only_delivery_mode(1);
const ONLY_PERSISTENT: &[u8] = &only_delivery_mode(2);

/// Buffers for translated names and properties, which the next message uses again.
#[derive(Default)]
pub struct Translator {
    name: Vec<u8>,
    properties: Vec<u8>,
    headers: Headers,
    /// One value on its way into a property.
    text: Vec<u8>,
}

impl Translator {
    /// Leaves out no header for its size. That is for a caller that can refuse a message which is too large.
    pub fn keeping_all_headers() -> Self {
        Self { headers: Headers { keeps_all: true, ..Headers::default() }, ..Self::default() }
    }

    /// The MQTT topic of any message. The router has kept those that would be illegal from MQTT subscribers.
    #[inline]
    pub fn topic<'a>(&'a mut self, message: &Message<'a>) -> &'a [u8] {
        match message.meta.origin {
            Protocol::Mqtt => message.name,
            Protocol::Amqp => as_topic(message.name, &mut self.name),
        }
    }

    /// The topic, and the MQTT 5 properties apart from the expiry and the subscription ids.
    #[inline]
    pub fn for_mqtt_5<'a>(&'a mut self, message: &Message<'a>) -> (&'a [u8], &'a [u8]) {
        if message.meta.origin == Protocol::Mqtt {
            return (message.name, without_expiry(message.properties));
        }
        self.properties.clear();
        if has_mqtt_equivalents(message.properties) {
            self.write_mqtt_properties(message.properties);
        }
        (as_topic(message.name, &mut self.name), &self.properties)
    }

    /// The routing key of any message, even if it is too long to send.
    #[inline]
    pub fn whole_routing_key<'a>(&'a mut self, message: &Message<'a>) -> &'a [u8] {
        match message.meta.origin {
            Protocol::Mqtt => as_routing_key(message.name, &mut self.name),
            Protocol::Amqp => message.name,
        }
    }

    /// Any message with an AMQP exchange, routing key and properties.
    #[inline]
    pub fn for_amqp<'a>(&'a mut self, message: &Message<'a>, mqtt_exchange: &'a [u8]) -> Message<'a> {
        if message.meta.origin == Protocol::Amqp {
            return *message;
        }
        let key = fit_short_string(message.name);
        let is_cut = key.len() < message.name.len();
        let is_persistent = message.meta.qos > QoS::AtMostOnce;
        let properties = if !message.properties.is_empty() || is_cut {
            self.write_amqp_properties(message.properties, is_persistent, is_cut.then_some(message.name));
            &self.properties
        } else if is_persistent {
            ONLY_PERSISTENT
        } else {
            ONLY_TRANSIENT
        };
        Message {
            meta: Meta { origin: Protocol::Amqp, ..message.meta },
            exchange: mqtt_exchange,
            name: as_routing_key(key, &mut self.name),
            properties,
            ..*message
        }
    }

    fn write_mqtt_properties(&mut self, raw: &[u8]) {
        let Ok(properties) = amqp::Properties::parse(raw) else { return };
        let out = &mut self.properties;
        if let Some(content_type) = properties.content_type.filter(|text| is_text(text)) {
            Property::ContentType(content_type).write(out);
        }
        let (mut reply_key, mut correlation) = (None, properties.correlation_id);
        for (name, value) in properties.headers.unwrap_or_default() {
            match name {
                REPLY_TO_TOPIC => reply_key = reply_key.or(value.as_bytes()),
                CORRELATION_ID if properties.correlation_id.is_none() && value.as_bytes().is_some() => {
                    correlation = correlation.or(value.as_bytes());
                }
                _ => {
                    if let Some(text) = as_text(value, &mut self.text).filter(|_| is_text(name)) {
                        Property::User(name, text).write(out);
                    }
                }
            }
        }
        if let Some(key) = reply_key.filter(|key| is_topic_name(key)) {
            Property::ResponseTopic(as_topic(key, &mut self.text)).write(out);
        }
        if let Some(data) = correlation.filter(|data| data.len() <= MAX_CORRELATION_DATA_BYTES) {
            Property::CorrelationData(data).write(out);
        }
    }

    fn write_amqp_properties(&mut self, raw: &[u8], is_persistent: bool, whole_topic: Option<&[u8]>) {
        let block = mqtt::Properties::from_validated(raw);
        let mut properties = amqp::Properties { delivery_mode: Some(1 + u8::from(is_persistent)), ..<_>::default() };
        let mut expiry_s = None;
        self.headers.clear();
        if let Some(topic) = whole_topic {
            self.headers.add(WHOLE_TOPIC, topic);
        }
        for property in block {
            match property {
                Property::MessageExpiryInterval(seconds) => expiry_s = Some(seconds),
                Property::ContentType(text) if is_short_text(text) => properties.content_type = Some(text),
                Property::CorrelationData(data) if is_short_text(data) => properties.correlation_id = Some(data),
                Property::CorrelationData(data) => self.headers.add(CORRELATION_ID, data),
                Property::ResponseTopic(to) => self.headers.add(REPLY_TO_TOPIC, as_routing_key(to, &mut self.text)),
                _ => {}
            }
        }
        // These come last, so that they cannot displace the headers above.
        for property in block {
            if let Property::User(name, value) = property
                && name.len() <= MAX_HEADER_NAME_BYTES
            {
                self.headers.add(name, value);
            }
        }
        properties.headers = self.headers.table();
        properties.expiration = expiry_s.map(|seconds| display(u64::from(seconds) * 1000, &mut self.text));
        self.properties.clear();
        properties.write(&mut self.properties);
    }
}

/// A table of strings in the making. MQTT may repeat a name and AMQP may not, so the first of each is kept.
#[derive(Default)]
struct Headers {
    encoded: Vec<u8>,
    /// Where each field's name, and the whole field, lie in `encoded`.
    fields: Vec<(Range<usize>, Range<usize>)>,
    table: Vec<u8>,
    keeps_all: bool,
}

impl Headers {
    fn clear(&mut self) {
        self.encoded.clear();
        self.fields.clear();
    }

    fn add(&mut self, name: &[u8], value: &[u8]) {
        let start = self.encoded.len();
        write_field(&mut self.encoded, name, Value::String(value));
        if self.encoded.len() > MAX_HEADERS_BYTES && !self.keeps_all {
            return self.encoded.truncate(start);
        }
        self.fields.push((start + 1..start + 1 + name.len(), start..self.encoded.len()));
    }

    /// Sorted by name, as RabbitMQ sends it.
    fn table(&mut self) -> Option<Table<'_>> {
        let encoded = &self.encoded;
        self.fields.sort_unstable_by_key(|(name, _)| (&encoded[name.clone()], name.start));
        self.fields.dedup_by_key(|(name, _)| &encoded[name.clone()]);
        self.table.clear();
        for (_, field) in &self.fields {
            self.table.extend_from_slice(&encoded[field.clone()]);
        }
        (!self.table.is_empty()).then(|| Table::from_validated(&self.table))
    }
}

const fn only_delivery_mode(mode: u8) -> [u8; 3] {
    let [high, low] = flag::DELIVERY_MODE.to_be_bytes();
    [high, low, mode]
}

#[inline]
fn has_mqtt_equivalents(amqp_properties: &[u8]) -> bool {
    let flags = amqp_properties.first_chunk().map_or(0, |flags| u16::from_be_bytes(*flags));
    flags & (flag::CONTENT_TYPE | flag::HEADERS | flag::CORRELATION_ID) != 0
}

/// A message's expiry, if it has one, is its first property.
#[inline]
fn without_expiry(block: &[u8]) -> &[u8] {
    match block {
        [id, _, _, _, _, rest @ ..] if *id == Property::MessageExpiryInterval(0).id() => rest,
        _ => block,
    }
}

#[inline]
fn as_topic<'a>(routing_key: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    replace(routing_key, b'.', b'/', out)
}

#[inline]
fn as_routing_key<'a>(topic: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    replace(topic, b'/', b'.', out)
}

#[inline]
fn replace<'a>(name: &[u8], from: u8, to: u8, out: &'a mut Vec<u8>) -> &'a [u8] {
    let swap = |byte| if byte == from { to } else { byte };
    out.clear();
    match name.last_chunk::<16>() {
        // A last block that overlaps the others saves the loop over single bytes.
        Some(last) => {
            name.as_chunks::<16>().0.iter().for_each(|block| out.extend_from_slice(&block.map(swap)));
            out.truncate(name.len() - last.len());
            out.extend_from_slice(&last.map(swap));
        }
        None => out.extend(name.iter().copied().map(swap)),
    }
    out
}

/// Cuts UTF-8 at a character boundary.
#[inline]
fn fit_short_string(text: &[u8]) -> &[u8] {
    if text.len() <= MAX_SHORT_STRING_BYTES {
        return text;
    }
    let starts_character = |byte: &u8| byte & 0xC0 != 0x80;
    &text[..text[..=MAX_SHORT_STRING_BYTES].iter().rposition(starts_character).unwrap_or(0)]
}

fn is_short_text(bytes: &[u8]) -> bool {
    bytes.len() <= MAX_SHORT_STRING_BYTES && !bytes.contains(&0) && str::from_utf8(bytes).is_ok()
}

/// A scalar header as the value of a User Property.
fn as_text<'a>(value: Value<'a>, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    match value {
        Value::String(text) => is_text(text).then_some(text),
        Value::Bool(octet) => Some(display(octet != 0, out)),
        Value::F32(number) => Some(display(number, out)),
        Value::F64(number) => Some(display(number, out)),
        Value::Timestamp(seconds) => Some(display(seconds, out)),
        _ => value.as_i64().map(|number| display(number, out)),
    }
}

fn display(value: impl std::fmt::Display, out: &mut Vec<u8>) -> &[u8] {
    out.clear();
    // Writing to a vector cannot fail.
    let _ = write!(out, "{value}");
    out
}

/// The binding key that RabbitMQ makes of an MQTT filter, which is what topic permissions are written for.
pub fn binding_key_of(filter: &[u8]) -> Vec<u8> {
    let translate = |&byte: &u8| match byte {
        b'/' => b'.',
        b'+' => b'*',
        other => other,
    };
    filter.iter().map(translate).collect()
}

/// The filter that matches the same routing keys as one with a dot in it. `None` if it has no dot.
pub fn without_dots(filter: &[u8]) -> Option<Vec<u8>> {
    filter.contains(&b'.').then(|| as_topic(filter, &mut Vec::new()).to_vec())
}

/// What the topics start with that only the router publishes to.
pub const SYS_PREFIX: &[u8] = b"$SYS/broker/";

/// Whether a routing key stands for a topic that an MQTT client could publish to.
#[inline]
pub fn is_publishable_key(key: &[u8]) -> bool {
    let is_same = |(&wanted, &byte): (&u8, &u8)| wanted == byte || (wanted, byte) == (b'/', b'.');
    is_topic_name(key) && !(key.len() >= SYS_PREFIX.len() && SYS_PREFIX.iter().zip(key).all(is_same))
}
