//! Drops by reason, with the latest examples.

use std::cmp::Reverse;

use axum::Json;
use corelane_core::DropReason;
use corelane_core::access::{Grant, Right};
use corelane_core::report::DropExample;
use corelane_core::translate::binding_key_of;
use serde_json::{Value, json};

use super::scope::{Entered, Scope};
use crate::caller::Tag;
use crate::error::ApiResult;
use crate::fields::text;

const EXAMPLES: usize = 5;

/// Ends a sentence that has come as far as "because".
pub fn cause(reason: DropReason) -> &'static str {
    match reason {
        DropReason::Unrouted => "no binding or subscription matches",
        DropReason::QueueGone => "its queue or session ended",
        DropReason::Offline => "QoS 0 is not kept for an absent client",
        DropReason::SlowSubscriber => "the client's QoS 0 backlog is too large, or has stopped moving",
        DropReason::TooLargeForSubscriber => "it exceeds the client's Maximum Packet Size",
        DropReason::IllegalTopic => "the routing key is not a legal MQTT topic",
        DropReason::Expired => "its time to live ran out",
        DropReason::QueueFull => "the queue is at its limit",
        DropReason::Rejected => "a consumer rejected it, and the queue has no dead-letter exchange",
        DropReason::DeliveryLimit => "it was returned to its queue too often",
        DropReason::DeadLetterCycle => "it came back to a queue that it had died in",
        DropReason::Purged => "its queue was purged",
        DropReason::NoRoom => "the disk, or the room for retained messages, is full",
        DropReason::Damaged => "its file was damaged",
        DropReason::NotPermitted => "its user may not publish it",
        DropReason::CannotReshape => "a route could not make its output",
        DropReason::RouteLoop => "routes had taken it there before",
    }
}

/// An example names a topic, which permissions may hide.
fn may_read(scope: &Scope, example: &DropExample) -> bool {
    let (caller, operator) = (&scope.caller, &scope.api.operator);
    let exchanges = [operator.node().settings.mqtt_exchange.as_bytes(), &example.destination[..]];
    let grant = || operator.topology(|topology| Grant::new(caller.user.clone(), example.vhost, None, topology));
    let key = binding_key_of(&example.topic);
    let allows = |grant: Grant| {
        exchanges.iter().any(|name| grant.allows(Right::Read, name))
            && exchanges.iter().all(|exchange| grant.may_read_topic(exchange, &key))
    };
    caller.has(Tag::Administrator) || grant().is_some_and(allows)
}

fn render(scope: &Scope) -> Value {
    let mut examples = scope.gather(|shard, scope| {
        let of =
            |(reason, _)| shard.hub().drop_examples(reason).iter().rev().map(move |example| (reason, example.clone()));
        DropReason::ALL.into_iter().flat_map(of).filter(|(_, example)| scope.covers(example.vhost)).collect()
    });
    examples.retain(|(_, example)| may_read(scope, example));
    examples.sort_by_key(|(_, example)| Reverse(example.at));
    let show = |DropExample { at, vhost, topic, destination }: &DropExample| json!({ "at": at, "vhost": scope.vhost_name(*vhost), "topic": text(topic), "destination": text(destination) });
    let reasons = DropReason::ALL.into_iter().filter_map(|(reason, name)| {
        let count = scope.api.operator.node().total(|stats| stats.drops(reason));
        let own = examples.iter().filter(|(of, _)| *of == reason).take(EXAMPLES).map(|(_, example)| show(example));
        (count > 0).then(|| json!({ "reason": name, "count": count, "examples": own.collect::<Value>() }))
    });
    reasons.collect()
}

pub async fn list(Entered(scope): Entered) -> ApiResult<Json<Value>> {
    scope.run(|scope| Ok(Json(render(scope)))).await
}
