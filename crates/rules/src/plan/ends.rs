//! A route's `from`, `to` and `otherwise`, and what each kind of link allows there.

use corelane_core::is_route_queue;
use corelane_wire::mqtt::QoS;

use super::entry::{Entry, Table, suggest};
use super::{Scope, route, signals};
use crate::{LinkKind, Mistake, Place, Side, Source, SourceKind, Target};

const SOURCES: [&str; 5] = ["topic", "exchange", "queue", "pattern", "signals"];
const SOURCE_OPTIONS: [&str; 6] = ["link", "vhost", "qos", "binding_key", "every", "topics"];
const PLACES: [&str; 3] = ["topic", "exchange", "queue"];
const PLACE_OPTIONS: [&str; 7] = ["link", "vhost", "qos", "routing_key", "key", "retain", "priority"];

const ONLY_MQTT_TOPICS: &str = "an MQTT link has only topics (use `topic`, or an amqp:// link)";
const ONLY_KAFKA_TOPICS: &str = "a Kafka link has only topics (use `topic`)";

pub(super) fn source(entry: &Entry<'_>, scope: &Scope<'_>) -> Result<Source, Mistake> {
    let hints = [("routing_key", "did you mean `binding_key`?"), ("where", "it belongs beside `from`, not inside")];
    let table = entry.table_with_hints(&[&SOURCES[..], &SOURCE_OPTIONS].concat(), &hints)?;
    let Some(chosen) = table.one_of(&SOURCES)? else {
        return Err(entry.mistake("it names no source (add `topic`, `exchange`, `queue`, `pattern` or `signals`)"));
    };
    let (side, link) = side(&table, scope)?;
    let is_kafka = matches!(link, Some(LinkKind::Kafka(_)));
    match link {
        Some(LinkKind::Mqtt { .. }) => table.forbid(&["exchange", "queue"], ONLY_MQTT_TOPICS)?,
        Some(LinkKind::Kafka(_)) => table.forbid(&["exchange", "queue", "signals"], ONLY_KAFKA_TOPICS)?,
        _ => {}
    }
    if chosen.key() != "exchange" {
        table.forbid(&["binding_key"], "it goes with `exchange` (remove it)")?;
    }
    if chosen.key() != "signals" {
        table.forbid(&["every", "topics"], "it goes with `signals` (remove it)")?;
    }
    let kind = match chosen.key() {
        "topic" if is_kafka => SourceKind::KafkaTopic(kafka_topic(&chosen)?),
        "topic" => SourceKind::Topic(chosen.filled_text()?),
        "pattern" if is_kafka => SourceKind::KafkaPattern(chosen.filled_text()?),
        "pattern" => return Err(chosen.mistake("only a Kafka link has patterns (use `topic`, with + and #)")),
        "queue" => SourceKind::Queue(chosen.name()?),
        "exchange" => SourceKind::Exchange {
            name: chosen.name()?,
            binding_key: table.read("binding_key", Entry::short_text)?.unwrap_or_else(|| "#".into()),
        },
        _ => SourceKind::Signals {
            signals: signals::read(&chosen, table.get("topics"))?,
            every: table.read("every", route::period)?,
        },
    };
    Ok(Source { side, qos: qos(&table)?, kind })
}

pub(super) fn target(entry: &Entry<'_>, scope: &Scope<'_>) -> Result<Target, Mistake> {
    if entry.value.is_array() {
        return Err(entry.mistake("a route has one destination (write a route for each)"));
    }
    let hints = [("binding_key", "did you mean `routing_key`?")];
    let table = entry.table_with_hints(&[&PLACES[..], &PLACE_OPTIONS].concat(), &hints)?;
    let chosen = table.one_of(&PLACES)?;
    let (side, link) = side(&table, scope)?;
    let is_kafka = matches!(link, Some(LinkKind::Kafka(_)));
    match link {
        Some(LinkKind::Mqtt { .. }) => table.forbid(&["exchange", "queue", "routing_key"], ONLY_MQTT_TOPICS)?,
        Some(LinkKind::Kafka(_)) => table.forbid(&["exchange", "queue", "routing_key"], ONLY_KAFKA_TOPICS)?,
        _ => {}
    }
    if !is_kafka {
        table.forbid(&["key"], "only a Kafka record has a key (for an exchange, use `routing_key`)")?;
    }
    if table.get("exchange").is_none() {
        table.forbid(&["routing_key"], "it goes with `exchange` (add one, or remove this key)")?;
    }
    let topic = table.read("topic", Entry::filled_text)?;
    let place = match chosen {
        _ if is_kafka => Place::Kafka { topic, key: table.read("key", Entry::text)? },
        Some(queue) if queue.key() == "queue" => Place::Queue(application_queue(&queue)?),
        Some(exchange) if exchange.key() == "exchange" => {
            Place::Exchange { name: exchange.short_text()?, routing_key: table.read("routing_key", Entry::text)? }
        }
        _ => Place::Topic(topic),
    };
    Ok(Target {
        side,
        is_amqp_link: matches!(link, Some(LinkKind::Amqp { .. })),
        qos: qos(&table)?,
        retain: table.read("retain", Entry::flag)?,
        priority: table.read("priority", priority)?,
        place,
    })
}

/// Reads `link` and `vhost`.
pub(super) fn side<'a>(table: &Table<'_>, scope: &Scope<'a>) -> Result<(Side, Option<&'a LinkKind>), Mistake> {
    let vhost = table.read("vhost", Entry::name)?;
    let Some(entry) = table.get("link") else {
        let is_amqp = table.get("exchange").or(table.get("queue")).is_some();
        let vhost = vhost.unwrap_or_else(|| if is_amqp { "/" } else { scope.mqtt_vhost }.into());
        return Ok((Side::Local { vhost }, None));
    };
    let name = entry.filled_text()?;
    let Some(link) = scope.links.get(&name) else {
        if name.contains("://") {
            return Err(entry.mistake("give a link's name (the URL belongs in a [link.NAME] table)"));
        }
        let names: Vec<_> = scope.links.keys().map(String::as_str).collect();
        let advice = if names.is_empty() { format!("add a [link.{name}] table") } else { suggest(&name, &names) };
        return Err(entry.mistake(format!("there is no link `{name}` ({advice})")));
    };
    let misplaced = match &link.kind {
        LinkKind::Amqp { vhost: own } if vhost.as_ref() == Some(own) => {
            return Ok((Side::Link(name), Some(&link.kind)));
        }
        LinkKind::Amqp { .. } => {
            "the link is to another virtual host (it belongs in the link's URL: amqp://host/vhost)"
        }
        LinkKind::Mqtt { .. } => "on an MQTT link the login chooses the virtual host (write username = \"vhost:user\")",
        LinkKind::Kafka(_) => "Kafka has no virtual hosts (remove it)",
    };
    table.forbid(&["vhost"], misplaced)?;
    Ok((Side::Link(name), Some(&link.kind)))
}

fn qos(table: &Table<'_>) -> Result<QoS, Mistake> {
    let levels = [("0", QoS::AtMostOnce), ("1", QoS::AtLeastOnce), ("2", QoS::ExactlyOnce)];
    Ok(table.read("qos", |entry| entry.choice(&levels))?.unwrap_or(QoS::AtLeastOnce))
}

fn priority(entry: &Entry<'_>) -> Result<String, Mistake> {
    if entry.value.is_number() { entry.count(0..=255).map(|number| number.to_string()) } else { entry.filled_text() }
}

fn kafka_topic(entry: &Entry<'_>) -> Result<String, Mistake> {
    let name = entry.filled_text()?;
    if crate::kafka::is_topic_name(name.as_bytes()) {
        return Ok(name);
    }
    Err(entry.mistake("a Kafka topic has up to 249 letters, digits, `.`, `_` and `-` (for several, use `pattern`)"))
}

fn application_queue(entry: &Entry<'_>) -> Result<String, Mistake> {
    let name = entry.name()?;
    if is_route_queue(name.as_bytes()) {
        return Err(entry.mistake("that queue belongs to a route (name a queue of your own)"));
    }
    Ok(name)
}
