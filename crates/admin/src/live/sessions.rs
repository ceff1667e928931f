//! MQTT sessions, online and offline, and ending them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use corelane_core::report::{Attendance, SessionReport};
use corelane_core::{Millis, session_queue_name};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connections::connection_name;
use super::scope::{Entered, Scope};
use super::subscriptions::{LISTED, Subscriptions};
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields::text;
use crate::listing::Listing;
use crate::request::{Path, Query};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Presence {
    Offline,
    Online,
}

#[derive(Deserialize)]
pub struct Selection {
    state: Option<Presence>,
}

fn offline_since(session: &SessionReport) -> Option<Millis> {
    if let Attendance::Offline { since } = session.presence { Some(since) } else { None }
}

fn state(session: &SessionReport) -> Presence {
    if offline_since(session).is_some() { Presence::Offline } else { Presence::Online }
}

fn expires_at(session: &SessionReport) -> Option<Millis> {
    Some(offline_since(session)? + Millis::from(session.expiry_s?) * 1000)
}

fn gather(scope: &Scope, is_wanted: impl Fn(&SessionReport) -> bool + Send + Sync + 'static) -> Vec<SessionReport> {
    scope.gather(move |shard, scope| {
        let visible = |session: &SessionReport| scope.covers(session.vhost) && scope.watches(&session.user);
        shard.sessions().filter(|session| is_wanted(session) && visible(session)).collect()
    })
}

fn render(session: &SessionReport, subscriptions: &Subscriptions, scope: &Scope) -> Value {
    let queues = (0..).zip(session.has_queue).filter(|&(_, exists)| exists);
    let queues = queues.map(|(qos, _)| text(&session_queue_name(&session.client_id, qos)).into_owned());
    json!({
        "client_id": text(&session.client_id),
        "vhost": scope.vhost_name(session.vhost),
        "user": *session.user,
        "state": state(session),
        "offline_since": offline_since(session),
        "expiry_s": session.expiry_s,
        "expires_at": expires_at(session),
        "connection": if let Attendance::Online(peer) = &session.presence { Some(connection_name(peer, scope)) } else { None },
        "queues": queues.collect::<Value>(),
        "subscription_count": session.subscriptions,
        "subscriptions": subscriptions.render(Some(session.queue)),
        "backlog": session.load.ready,
        "backlog_bytes": session.load.ready_bytes,
        "in_flight": session.in_flight,
    })
}

pub async fn list(
    Entered(scope): Entered,
    Query(selection): Query<Selection>,
    mut listing: Listing,
) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let mut sessions =
                gather(scope, move |session| selection.state.is_none_or(|wanted| wanted == state(session)));
            sessions.sort_unstable_by(|a, b| a.client_id.cmp(&b.client_id).then(a.vhost.cmp(&b.vhost)));
            listing.presort(&mut sessions, "client_id", |_| ());
            listing.presort(&mut sessions, "vhost", |session| scope.vhost_name(session.vhost));
            listing.presort(&mut sessions, "user", |session| session.user.clone());
            listing.presort(&mut sessions, "state", state);
            listing.presort(&mut sessions, "offline_since", offline_since);
            listing.presort(&mut sessions, "expiry_s", |session| session.expiry_s);
            listing.presort(&mut sessions, "expires_at", expires_at);
            listing.presort(&mut sessions, "subscription_count", |session| session.subscriptions);
            listing.presort(&mut sessions, "backlog", |session| session.load.ready);
            listing.presort(&mut sessions, "backlog_bytes", |session| session.load.ready_bytes);
            listing.presort(&mut sessions, "in_flight", |session| session.in_flight);
            listing.respond_with_details(
                sessions,
                |session| &session.client_id,
                |shown| Subscriptions::of(shown.iter().map(|session| session.queue).collect(), LISTED, scope),
                |session, subscriptions| render(session, subscriptions, scope),
            )
        })
        .await
}

pub async fn show(
    Entered(scope): Entered,
    Path((_, client_id)): Path<(String, String)>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let found = gather(scope, move |session| *session.client_id == *client_id.as_bytes());
            let session = found.first().ok_or_else(ApiError::not_found)?;
            let subscriptions = Subscriptions::of(vec![session.queue], usize::MAX, scope);
            Ok(Json(listing.select(render(session, &subscriptions, scope))))
        })
        .await
}

/// Frees the client id for another user.
pub async fn end(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, client_id)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    caller.require(Tag::Administrator)?;
    api.blocking(move |operator| {
        if !operator.end_session(&vhost, &client_id) {
            return Err(ApiError::not_found());
        }
        tracing::info!(user = ?caller.name(), ?vhost, ?client_id, "an administrator ended an MQTT session");
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
