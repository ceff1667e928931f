//! The connections that have ended lately, and why.

use std::cmp::Reverse;

use axum::Json;
use corelane_core::report::Closing;
use serde_json::{Value, json};

use super::connections::protocol_name;
use super::scope::Scope;
use crate::caller::Tag;
use crate::error::ApiResult;
use crate::fields::text;
use crate::listing::Listing;

/// Anybody can claim a user's name, so a connection is that user's only once it has logged in.
fn is_visible(closing: &Closing, scope: &Scope) -> bool {
    scope.caller.has(Tag::Monitoring)
        || (closing.vhost.is_some_and(|vhost| scope.covers(vhost)) && closing.user == scope.caller.name().as_bytes())
}

fn render(closing: &Closing, scope: &Scope) -> Value {
    let known = |name: &[u8]| (!name.is_empty()).then(|| text(name).into_owned());
    json!({
        "protocol": protocol_name(closing.protocol),
        "peer": closing.peer,
        "vhost": closing.vhost.filter(|&vhost| scope.covers(vhost)).map(|vhost| scope.vhost_name(vhost)),
        "user": known(&closing.user),
        "client_id": known(&closing.client_id),
        "opened_at": closing.opened_at,
        "closed_at": closing.closed_at,
        "duration_ms": closing.closed_at.saturating_sub(closing.opened_at),
        "reason": closing.reason,
        "text": closing.text,
    })
}

pub async fn list(scope: Scope, listing: Listing) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let mut closings = scope.gather(|shard, scope| {
                shard
                    .hub()
                    .local
                    .closings()
                    .iter()
                    .rev()
                    .filter(|closing| is_visible(closing, scope))
                    .cloned()
                    .collect()
            });
            closings.sort_by_key(|closing| Reverse(closing.closed_at));
            let names = |c: &Closing| [&c.client_id, &c.user, c.peer.to_string().as_bytes()].join(&b'\n');
            let named = closings.into_iter().map(|closing| (names(&closing), closing)).collect();
            listing.respond(named, |(names, _)| names, |(_, closing)| render(closing, scope))
        })
        .await
}
