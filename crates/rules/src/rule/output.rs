//! Makes the message that goes to one target: its name, and its properties in the target's protocol.

use corelane_core::translate::{SYS_PREFIX, Translator};
use corelane_core::{Message, Meta, Protocol};
use corelane_wire::amqp::{self, MAX_SHORT_STRING_BYTES, Table, write_field};
use corelane_wire::mqtt::{self, Property, QoS};

use super::field::{Scope, Vocabulary};
use super::naming::{self, Grammar, Naming};
use super::template::Template;
use super::{Fault, at};
use crate::{Mistake, Place, Side, Target, kafka};

const JSON: &[u8] = b"application/json";
const PERSISTENT: u8 = 2;
const BAD_PRIORITY: Fault<'_> = Fault { subject: "the priority", predicate: "must be a whole number from 0 to 255" };

pub struct Output {
    address: Address,
    /// With none, the source's name is kept.
    naming: Option<Naming>,
    grammar: &'static Grammar,
    priority: Option<Template>,
    qos: QoS,
    retain: Option<bool>,
}

enum Address {
    Topic { is_local: bool },
    Exchange(String),
    Queue(String),
    Kafka { key: Option<Template> },
}

/// A payload on its way out.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Untouched,
    Json(&'a [u8]),
}

#[derive(Default)]
pub struct OutputBuffers {
    translator: Translator,
    name: Vec<u8>,
    /// The priority, and then the Kafka key.
    text: Vec<u8>,
    headers: Vec<u8>,
    properties: Vec<u8>,
}

impl Output {
    /// `default_topic` stands in for the source's name, if the target has none.
    pub fn compile(
        target: &Target,
        default_topic: Option<&str>,
        vocabulary: &mut Vocabulary<'_>,
    ) -> Result<Self, Mistake> {
        let mut template = |written: &Option<String>, key| {
            written.as_ref().map(|written| Template::compile(written, vocabulary)).transpose().map_err(at(&[key]))
        };
        let priority = template(&target.priority, "priority")?;
        if priority.as_ref().is_some_and(|priority| parse_priority(priority.example("0").as_bytes()).is_none()) {
            return Err(at(&["priority"])(BAD_PRIORITY.to_string()));
        }
        let (address, grammar, written, key) = match &target.place {
            Place::Topic(topic) => {
                let grammar = if target.is_amqp_link { &naming::TOPIC_OVER_AMQP } else { &naming::TOPIC };
                let is_local = matches!(target.side, Side::Local { .. });
                (Address::Topic { is_local }, grammar, topic.as_deref().or(default_topic), "topic")
            }
            Place::Exchange { name, routing_key } => {
                let grammar = if name == "amq.topic" { &naming::BRIDGED_KEY } else { &naming::ROUTING_KEY };
                let written = routing_key.as_deref().or(default_topic.map(as_one_word));
                (Address::Exchange(short_name(name, "exchange")?), grammar, written, "routing_key")
            }
            Place::Queue(name) => (Address::Queue(short_name(name, "queue")?), &naming::ROUTING_KEY, None, "queue"),
            Place::Kafka { topic, key } => {
                let written = topic.as_deref().or(default_topic.map(as_one_word));
                (Address::Kafka { key: template(key, "key")? }, &naming::KAFKA_TOPIC, written, "topic")
            }
        };
        let naming = written.map(|text| Naming::compile(text, grammar, vocabulary)).transpose().map_err(at(&[key]))?;
        Ok(Self { address, naming, grammar, priority, qos: target.qos, retain: target.retain })
    }

    pub fn local_topic(&self) -> Option<&Template> {
        let naming = self.naming.as_ref().filter(|_| matches!(self.address, Address::Topic { is_local: true }));
        naming.map(|naming| &naming.template)
    }

    #[inline]
    pub fn send<'a>(
        &'a self,
        scope: &Scope<'a>,
        body: Body<'_>,
        buffers: &mut OutputBuffers,
        emit: impl FnOnce(&Message<'_>),
    ) -> Result<(), Fault<'a>> {
        let source = scope.message;
        let priority = self.priority(scope, &mut buffers.text)?;
        let meta = Meta {
            qos: self.qos,
            retain: self.retain.unwrap_or(source.meta.retain),
            priority: priority.unwrap_or(source.meta.priority),
            ..source.meta
        };
        let mut message = Message { meta, exchange: &[], subscription_ids: &[], ..*source };
        if let Body::Json(json) = body {
            (message.body, message.shared) = (json, None);
        }
        let is_reshaped = matches!(body, Body::Json(_));
        let OutputBuffers { translator, name, text, headers, properties } = buffers;
        let name = match &self.naming {
            Some(naming) => naming.render(scope, name).map(|()| Some(&name[..]))?,
            None => None,
        };

        let (exchange, name) = match &self.address {
            Address::Topic { is_local } => {
                if source.meta.origin == Protocol::Amqp {
                    (message.name, message.properties) = translator.for_mqtt_5(source);
                    message.meta.origin = Protocol::Mqtt;
                    // A source of topics may have given it the dots of its filter.
                    if scope.separator == b'/' {
                        message.name = scope.name;
                    }
                }
                message.name = name.map_or_else(|| self.grammar.check(message.name).map(|()| message.name), Ok)?;
                if *is_local && message.name.starts_with(SYS_PREFIX) {
                    return Err(Fault { subject: "the topic", predicate: "is one that only the router publishes to" });
                }
                if is_reshaped {
                    message.properties = with_json_type(message.properties, properties);
                }
                emit(&message);
                return Ok(());
            }
            Address::Exchange(exchange) => (exchange.as_bytes(), name),
            Address::Queue(queue) => (&[][..], Some(queue.as_bytes())),
            Address::Kafka { .. } => (&[][..], name),
        };

        // A name that is replaced is not worth translating, nor keeping in a header if it is long.
        let mut message =
            translator.for_amqp(&Message { name: if name.is_some() { &[] } else { source.name }, ..message }, &[]);
        (message.exchange, message.name) = (exchange, name.unwrap_or(message.name));
        let original = amqp::Properties::parse(message.properties).ok();
        let mut wanted = original.unwrap_or_default();
        if let Address::Kafka { key } = &self.address {
            if name.is_none() {
                // This also refuses a topic that was too long for the translation, which has cut it.
                self.grammar.check(message.name)?;
            }
            wanted.headers = with_kafka_key(wanted.headers, key.as_ref(), scope, text, headers)?;
        }
        wanted.priority = priority.or(wanted.priority);
        wanted.content_type = wanted.content_type.map(|kept| if is_reshaped { JSON } else { kept });
        if self.qos > QoS::AtMostOnce {
            wanted.delivery_mode = Some(PERSISTENT);
        }
        if original != Some(wanted) {
            properties.clear();
            wanted.write(properties);
            message.properties = properties;
        }
        emit(&message);
        Ok(())
    }

    #[inline]
    fn priority<'a>(&'a self, scope: &Scope<'a>, text: &mut Vec<u8>) -> Result<Option<u8>, Fault<'a>> {
        let Some(template) = &self.priority else { return Ok(None) };
        text.clear();
        template.render(scope, text)?;
        parse_priority(text).map(Some).ok_or(BAD_PRIORITY)
    }
}

fn parse_priority(text: &[u8]) -> Option<u8> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

fn as_one_word(topic: &str) -> &str {
    topic.trim_start_matches('/')
}

fn short_name(name: &str, key: &str) -> Result<String, Mistake> {
    if name.len() <= MAX_SHORT_STRING_BYTES {
        Ok(name.into())
    } else {
        Err(at(&[key])("a name has at most 255 bytes".into()))
    }
}

/// MQTT properties whose content type, if they have one, is JSON.
fn with_json_type<'a>(raw: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    for property in mqtt::Properties::from_validated(raw) {
        match property {
            Property::ContentType(_) => Property::ContentType(JSON).write(out),
            other => other.write(out),
        }
    }
    out
}

/// Without a template, a record keeps its key or its lack of one. Any other message is keyed by its name, which keeps
/// each topic's messages in order.
fn with_kafka_key<'h, 'a>(
    headers: Option<Table<'h>>,
    template: Option<&'a Template>,
    scope: &Scope<'a>,
    key: &mut Vec<u8>,
    out: &'h mut Vec<u8>,
) -> Result<Option<Table<'h>>, Fault<'a>> {
    let table = headers.unwrap_or_default();
    key.clear();
    match template {
        Some(template) => template.render(scope, key)?,
        None if scope.is_kafka_record || scope.name.is_empty() || table.get(kafka::KEY).is_some() => {
            return Ok(headers);
        }
        None => key.extend_from_slice(scope.name),
    }
    out.clear();
    table.iter().filter(|(name, _)| *name != kafka::KEY).for_each(|(name, value)| write_field(out, name, value));
    write_field(out, kafka::KEY, amqp::Value::String(key));
    Ok(Some(Table::from_validated(out)))
}
