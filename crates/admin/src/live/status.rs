//! The whole router in one object.

use axum::Json;
use axum::extract::State;
use corelane_core::DropReason;
use serde_json::{Value, json};

use super::vitals::{self, VERSION, Vitals};
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::ApiResult;
use crate::fields::Object;

pub async fn show(caller: Caller, State(api): State<Api>) -> ApiResult<Json<Value>> {
    caller.require(Tag::Monitoring)?;
    api.run(|api| {
        let (operator, routing) = (&api.operator, api.options.director.status());
        let (node, vitals) = (operator.node(), Vitals::of_all(operator));
        let drops = DropReason::ALL.map(|(reason, name)| (name, node.total(|stats| stats.drops(reason))));
        let drops = drops.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| (name.into(), count.into()));
        Ok(Json(json!({
            "version": VERSION,
            "uptime_s": vitals::uptime(node).as_secs(),
            "driver": operator.driver().to_string(),
            "shards": node.settings.shards,
            "connections": { "mqtt": vitals.mqtt_connections, "amqp": vitals.amqp_connections },
            "sessions": node.total(|stats| &stats.mqtt_sessions),
            "subscriptions": node.total(|stats| &stats.mqtt_subscriptions),
            "retained": node.retained_count(),
            "queues": vitals.queues,
            "published": node.total(|stats| &stats.published),
            "delivered": node.total(|stats| &stats.delivered),
            "backlog": vitals::render_backlog(vitals.load),
            "memory": vitals::render_memory(node),
            "disk": vitals::render_disk(node),
            "held_publishers": vitals.held_publishers,
            "drops": drops.collect::<Object>(),
            "links": routing.links,
            "routes": routing.routes,
            "overlay": routing.overlay,
            "overlay_misfits": routing.overlay_misfits,
        })))
    })
    .await
}
