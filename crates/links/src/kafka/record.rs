//! Turns records into messages and back, as [`corelane_rules::kafka`] lays down.

use std::borrow::Cow;

use corelane_core::translate::Translator;
use corelane_core::{Message, Protocol, Stored, trail};
use corelane_rules::kafka::{KEY, TOMBSTONE};
use corelane_wire::amqp::{Properties, Table, Value, write_field};
use corelane_wire::mqtt::QoS;
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use serde_json::json;

use super::headers;

/// Put before the name of a record's header that would pass for one of ours.
const ESCAPE: &[u8] = b"x-kafka-header-";
const PERSISTENT: u8 = 2;

/// Buffers that the next record uses again.
#[derive(Default)]
pub(super) struct Reader {
    fields: Vec<u8>,
    properties: Vec<u8>,
    trail: Vec<u8>,
}

impl Reader {
    pub fn read(&mut self, record: &BorrowedMessage<'_>) -> Stored {
        let fields = &mut self.fields;
        fields.clear();
        let mut trail_text = None;
        for (name, value) in headers::of(record) {
            let field = value.map_or(Value::Void, Value::String);
            match name {
                trail::HEADER => trail_text = value,
                _ if name == KEY || name == TOMBSTONE || name.starts_with(ESCAPE) => {
                    write_field(fields, [ESCAPE, name].concat(), field);
                }
                // AMQP clients decode a name as text, and some close their connection if they cannot.
                _ => write_field(fields, as_short_text(&String::from_utf8_lossy(name)), field),
            }
        }
        if let Some(key) = record.key() {
            write_field(fields, KEY, Value::String(key));
        }
        if record.payload().is_none() {
            write_field(fields, TOMBSTONE, Value::Bool(1));
        }
        let headers = (!fields.is_empty()).then(|| Table::from_validated(fields));
        self.properties.clear();
        Properties { headers, delivery_mode: Some(PERSISTENT), ..Properties::default() }.write(&mut self.properties);

        let mut message = Message::new(Protocol::Amqp, record.topic().as_bytes(), record.payload().unwrap_or_default());
        message.meta.qos = QoS::AtLeastOnce;
        message.properties = &self.properties;
        message.trail = trail::from_text(trail_text.unwrap_or_default(), &mut self.trail);
        Stored::new(&message)
    }
}

fn as_short_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(corelane_wire::amqp::MAX_SHORT_STRING_BYTES)]
}

/// A record that is about to be produced.
pub(super) struct Draft<'a> {
    pub topic: Cow<'a, str>,
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<&'a [u8]>,
    pub headers: OwnedHeaders,
}

impl<'a> Draft<'a> {
    pub fn new(message: &Message<'a>, with_trail: bool, translator: &'a mut Translator) -> Self {
        let message = translator.for_amqp(message, &[]);
        let fields = Properties::parse(message.properties).ok().and_then(|properties| properties.headers);
        let mut draft = Self {
            topic: String::from_utf8_lossy(message.name),
            key: None,
            value: Some(message.body),
            headers: OwnedHeaders::new(),
        };
        for (name, value) in fields.unwrap_or_default() {
            match name {
                KEY => draft.key = as_bytes(value),
                // A route may have given it a payload since.
                TOMBSTONE => draft.value = draft.value.filter(|body| !body.is_empty()),
                trail::HEADER => {}
                _ => draft = draft.with_header(name.strip_prefix(ESCAPE).unwrap_or(name), as_bytes(value).as_deref()),
            }
        }
        if with_trail && !message.trail.is_empty() {
            let mut text = Vec::new();
            trail::write_text(message.trail, &mut text);
            draft = draft.with_header(trail::HEADER, Some(&text));
        }
        draft
    }

    fn with_header(self, name: &[u8], value: Option<&[u8]>) -> Self {
        Self { headers: self.headers.insert(Header { key: &String::from_utf8_lossy(name), value }), ..self }
    }
}

/// Kafka's headers have no types, so all but bytes become text.
fn as_bytes(value: Value<'_>) -> Option<Cow<'_, [u8]>> {
    match value {
        Value::Void => None,
        Value::String(bytes) | Value::Bytes(bytes) => Some(bytes.into()),
        Value::F32(number) => Some(number.to_string().into_bytes().into()),
        Value::F64(number) => Some(number.to_string().into_bytes().into()),
        _ => Some(as_json(value).to_string().into_bytes().into()),
    }
}

fn as_json(value: Value<'_>) -> serde_json::Value {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
        Value::Bool(octet) => json!(octet != 0),
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Decimal { scale, value } => json!(f64::from(value) / 10f64.powi(scale.into())),
        Value::Timestamp(seconds) => json!(seconds),
        Value::Array(items) => items.iter().map(as_json).collect(),
        Value::Table(fields) => {
            fields.iter().map(|(name, value)| (String::from_utf8_lossy(name), as_json(value))).collect()
        }
        _ => json!(value.as_i64()),
    }
}
