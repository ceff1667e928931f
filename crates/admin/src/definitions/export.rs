//! Writes definitions as RabbitMQ does, so that either broker can import them.

use corelane_amqp::declared::{RESERVED_PREFIX, queue_kind_name};
use corelane_core::{Destination, QueueKind, QueueSpec, Topology, Vhost};
use serde_json::{Value, json};

use crate::fields::{table_to_json, text};
use crate::resources::permissions::Selection;
use crate::resources::{bindings, exchanges, policies, users, vhosts};

/// The release whose format this is. RabbitMQ reads it to learn how passwords are hashed.
const FORMAT_VERSION: &str = "4.2.5";

pub fn export(topology: &Topology) -> Value {
    let all: Vec<_> = topology.vhosts().map(|(_, vhost)| vhost).collect();
    let mut document = contents_of(&all, "cluster");
    document["vhosts"] = all.into_iter().map(vhosts::show).collect();
    document["users"] = topology.users().map(|user| users::show(user)).collect();
    document["permissions"] = Selection::default().show(topology).into();
    document["topic_permissions"] = Selection::default().show_topics(topology).into();
    document["global_parameters"] = json!([]);
    document
}

/// Its entries name no virtual host, so that they can be imported into another.
pub(crate) fn export_vhost(vhost: &Vhost) -> Value {
    let mut document = contents_of(&[vhost], "single_virtual_host");
    for section in ["policies", "exchanges", "queues", "bindings"] {
        let entries = document[section].as_array_mut().into_iter().flatten();
        entries.filter_map(Value::as_object_mut).for_each(|entry| _ = entry.remove("vhost"));
    }
    document["original_vhost_name"] = (*vhost.name).into();
    document["metadata"] = vhosts::show(vhost)["metadata"].take();
    document
}

/// The users of an export whose hashes RabbitMQ cannot check.
pub fn users_needing_new_password(export: &Value) -> Vec<String> {
    let all = export["users"].as_array().into_iter().flatten();
    let locked_out = all.filter(|user| user["password_hash"].as_str().is_some_and(users::is_argon2));
    locked_out.filter_map(|user| user["name"].as_str()).map(Into::into).collect()
}

fn contents_of(vhosts: &[&Vhost], format: &str) -> Value {
    let mut document = json!({
        "rabbit_version": FORMAT_VERSION,
        "rabbitmq_version": FORMAT_VERSION,
        "product_name": "corelane",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_definition_format": format,
        "parameters": [],
    });
    document["policies"] = vhosts.iter().flat_map(|vhost| policies::show_all(vhost)).collect();
    document["exchanges"] = vhosts.iter().flat_map(|vhost| exchanges_of(vhost)).collect();
    document["queues"] = vhosts.iter().flat_map(|vhost| queues_of(vhost)).collect();
    document["bindings"] = vhosts.iter().flat_map(|vhost| bindings_of(vhost)).collect();
    document
}

fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(RESERVED_PREFIX.as_bytes())
}

/// Not a queue that belongs to a connection, to MQTT subscribers or, as its reserved name shows, to a route.
fn is_exported(name: &[u8], spec: &QueueSpec) -> bool {
    matches!(spec.kind, QueueKind::Classic | QueueKind::Quorum) && spec.owner.is_none() && !is_reserved(name)
}

// Each list is sorted, so that two exports of the same definitions are the same file.

fn exchanges_of(vhost: &Vhost) -> impl Iterator<Item = Value> {
    let mut declared: Vec<_> = vhost.exchanges().filter(|(name, _)| !is_reserved(name)).collect();
    declared.sort_unstable_by_key(|&(name, _)| name);
    declared.into_iter().map(|(name, exchange)| exchanges::show(vhost, name, &exchange.spec))
}

fn queues_of(vhost: &Vhost) -> impl Iterator<Item = Value> {
    let mut declared: Vec<_> = vhost.queues().filter(|(name, queue)| is_exported(name, &queue.spec)).collect();
    declared.sort_unstable_by_key(|&(name, _)| name);
    declared.into_iter().map(|(name, queue)| {
        let mut arguments = table_to_json(&queue.spec.arguments);
        arguments["x-queue-type"] = queue_kind_name(queue.spec.kind).into();
        json!({
            "name": text(name),
            "vhost": *vhost.name,
            "durable": queue.spec.durable,
            "auto_delete": queue.spec.auto_delete,
            "arguments": arguments,
        })
    })
}

fn bindings_of(vhost: &Vhost) -> impl Iterator<Item = Value> {
    let mut declared: Vec<_> = vhost.exchanges().flat_map(|(_, exchange)| exchange.outbound()).collect();
    declared.retain(|binding| match &binding.destination {
        Destination::Queue(name) => vhost.queue(name).is_some_and(|queue| is_exported(name, &queue.spec)),
        Destination::Exchange(_) => true,
    });
    declared.sort_unstable_by_key(|binding| bindings::order(binding));
    declared.into_iter().map(|binding| bindings::show(&vhost.name, binding))
}
