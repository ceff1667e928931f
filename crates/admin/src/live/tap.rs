//! Live traffic, as a stream of one JSON object a line.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use corelane_core::VhostId;
use corelane_core::access::{Grant, Right};
use corelane_core::report::{Tap, Tapped};
use corelane_core::translate::binding_key_of;
use corelane_io::Operator;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::scope::entered_vhost;
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields::{excerpt_as_text, text};
use crate::request::Query;

const MOST_TAPS: usize = 16;
/// The reader polls, so that a shard never has to wake it.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub struct Places(Arc<Semaphore>);

impl Default for Places {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_TAPS)))
    }
}

#[derive(Deserialize)]
pub struct Parameters {
    filter: String,
    vhost: Option<String>,
}

struct Reader {
    tap: Arc<Tap>,
    vhost: VhostId,
    binding_key: Vec<u8>,
    grant: Grant,
    _place: OwnedSemaphorePermit,
}

/// The user's rights as they are now, if those allow reading the MQTT exchange.
pub fn reader_grant(user: &str, vhost: VhostId, operator: &Operator) -> Option<Grant> {
    let exchange = operator.node().settings.mqtt_exchange.as_bytes();
    let grant = operator.topology(|topology| Grant::new(topology.user(user)?.clone(), vhost, None, topology))?;
    (Caller { user: grant.user.clone() }.has(Tag::Management) && grant.allows(Right::Read, exchange)).then_some(grant)
}

/// The same, if they also allow the tap's filter.
fn authorise(user: &str, vhost: VhostId, binding_key: &[u8], operator: &Operator) -> Option<Grant> {
    let exchange = operator.node().settings.mqtt_exchange.as_bytes();
    reader_grant(user, vhost, operator).filter(|grant| grant.may_read_topic(exchange, binding_key))
}

pub async fn open(
    caller: Caller,
    State(api): State<Api>,
    Extension(places): Extension<Places>,
    Query(given): Query<Parameters>,
) -> ApiResult<impl IntoResponse> {
    let reader = api.blocking(move |operator| {
        let vhost = entered_vhost(given.vhost.as_deref(), &caller, operator)?;
        let tap = Tap::new(vhost, given.filter.as_bytes());
        let tap = Arc::new(tap.map_err(|error| ApiError::bad_request(format!("Not an MQTT filter: {error}")))?);
        let binding_key = binding_key_of(given.filter.as_bytes());
        let grant = authorise(caller.name(), vhost, &binding_key, operator);
        let grant = grant.ok_or_else(|| ApiError::not_authorised("User not authorised to read these topics"))?;
        let place = places.0.try_acquire_owned().map_err(|_| {
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_taps", format!("{MOST_TAPS} taps are open already"))
        })?;
        let shared = tap.clone();
        operator.on_shards(move |shard| shard.add_tap(&shared));
        Ok(Reader { tap, vhost, binding_key, grant, _place: place })
    });
    let lines = futures_util::stream::unfold((reader.await?, api), async |(mut reader, api)| {
        loop {
            let lines;
            (lines, reader) = api.blocking(move |operator| Ok((reader.read(operator), reader))).await.ok()?;
            match lines? {
                lines if lines.is_empty() => tokio::time::sleep(POLL_INTERVAL).await,
                lines => return Some((Ok::<_, Infallible>(lines), (reader, api))),
            }
        }
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

impl Reader {
    /// `None` once the user has lost the right to it.
    fn read(&mut self, operator: &Operator) -> Option<String> {
        // Taken first, so that nothing published after a right was revoked is judged by that right.
        let (messages, skipped) = self.tap.take();
        if !operator.topology(|topology| self.grant.is_current(self.vhost, topology)) {
            self.grant = authorise(&self.grant.user.name, self.vhost, &self.binding_key, operator)?;
        }
        let exchange = operator.node().settings.mqtt_exchange.as_bytes();
        let readable =
            messages.iter().filter(|tapped| self.grant.may_read_topic(exchange, &binding_key_of(&tapped.topic)));
        let mut lines = String::new();
        for line in readable.map(render).chain((skipped > 0).then(|| json!({ "skipped": skipped }))) {
            _ = writeln!(lines, "{line}");
        }
        Some(lines)
    }
}

fn render(Tapped { topic, payload, payload_bytes, qos }: &Tapped) -> Value {
    let (payload, encoding) = excerpt_as_text(payload, *payload_bytes);
    json!({
        "topic": text(topic),
        "payload": payload,
        "payload_encoding": encoding,
        "qos": *qos as u8,
        "bytes": payload_bytes,
    })
}
