//! One level of the topic tree. Asking for it is what keeps the shards gathering.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use corelane_core::topics::{Branch, Census, CensusRoom, Reading, SHORT_PAYLOAD_BYTES, TopicTree};
use corelane_core::translate::binding_key_of;
use corelane_core::{Millis, VhostId};
use corelane_io::Operator;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::scope::entered_vhost;
use super::tap::reader_grant;
use super::vitals;
use crate::api::Api;
use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::fields::{excerpt_as_text, text};
use crate::listing::{Listing, search_for};
use crate::request::Query;

/// How long a census outlives its last request.
const MEMORY: Duration = Duration::from_secs(300);
const OWN_PAYLOAD_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Parameters {
    vhost: Option<String>,
    under: Option<String>,
    #[serde(default)]
    search: String,
}

#[derive(Clone)]
struct Watch {
    census: Arc<Census>,
    since: Millis,
    forgotten_at: Instant,
}

#[derive(Default)]
pub struct Watches {
    by_vhost: Mutex<HashMap<VhostId, Watch>>,
    room: OnceLock<Arc<CensusRoom>>,
}

impl Watches {
    fn lock(&self) -> MutexGuard<'_, HashMap<VhostId, Watch>> {
        self.by_vhost.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When it returns, every shard is gathering.
    fn renew(self: &Arc<Self>, vhost: VhostId, operator: &Operator) -> Watch {
        let (node, forgotten_at) = (operator.node(), Instant::now() + MEMORY);
        let begin = || {
            tokio::spawn(self.clone().forget_when_idle(vhost));
            let room = self.room.get_or_init(|| Arc::new(CensusRoom::new(&node.settings)));
            Watch { census: Arc::new(Census::new(vhost, room.clone())), since: vitals::now(node), forgotten_at }
        };
        let watch = self
            .lock()
            .entry(vhost)
            .and_modify(|watch| watch.forgotten_at = forgotten_at)
            .or_insert_with(begin)
            .clone();
        let census = watch.census.clone();
        operator.on_shards(move |shard| shard.watch_topics(&census));
        watch
    }

    async fn forget_when_idle(self: Arc<Self>, vhost: VhostId) {
        let next_check = || {
            let mut watches = self.lock();
            watches.retain(|&other, watch| other != vhost || watch.forgotten_at > Instant::now());
            watches.get(&vhost).map(|watch| watch.forgotten_at)
        };
        while let Some(at) = next_check() {
            tokio::time::sleep_until(at).await;
        }
    }
}

fn render_reading(reading: Reading, most_bytes: usize) -> Value {
    let Reading { payload, payload_bytes, qos, at } = reading;
    let (payload, encoding) = excerpt_as_text(&payload[..payload.len().min(most_bytes)], payload_bytes);
    json!({ "payload": payload, "payload_encoding": encoding, "bytes": payload_bytes, "qos": qos as u8, "at": at })
}

fn render(Branch { topic, tally, has_children }: &Branch, most_bytes: usize, tree: &TopicTree<'_>) -> Value {
    json!({
        "name": text(topic.rsplit(|&byte| byte == b'/').next().unwrap_or_default()),
        "topic": text(topic),
        "has_children": has_children,
        "topics": tally.topics,
        "messages": tally.messages,
        "retained_topics": tally.retained_topics,
        "last": tree.last(topic).map(|reading| render_reading(reading, most_bytes)),
        "retained": tree.retained(topic, most_bytes).map(|reading| render_reading(reading, most_bytes)),
    })
}

pub async fn list(
    caller: Caller,
    State(api): State<Api>,
    Extension(watches): Extension<Arc<Watches>>,
    Query(given): Query<Parameters>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    api.blocking(move |operator| {
        let (node, vhost) = (operator.node(), entered_vhost(given.vhost.as_deref(), &caller, operator)?);
        let grant = reader_grant(caller.name(), vhost, operator);
        let grant = grant.ok_or_else(|| ApiError::not_authorised("User not authorised to read these topics"))?;
        let search = search_for(&given.search)?;
        let is_shown = |topic: &[u8]| {
            search.as_ref().is_none_or(|search| search.is_match(&text(topic)))
                && grant.may_read_topic(node.settings.mqtt_exchange.as_bytes(), &binding_key_of(topic))
        };
        let Watch { census, since, .. } = watches.renew(vhost, operator);
        let tree = TopicTree { node, census: &census, now: vitals::now(node), is_shown: &is_shown };
        let under = given.under.as_deref().map(str::as_bytes);
        let level = if search.is_some() { tree.leaves(under) } else { tree.level(under) };
        let (tally, has_children) = (level.tally, !level.branches.is_empty());
        let own = under.filter(|_| level.has_own).map(|topic| Branch { topic: topic.into(), tally, has_children });

        let show = |branch: &Branch| render(branch, SHORT_PAYLOAD_BYTES, &tree);
        let Json(mut answer) = listing.paged().respond(level.branches, |branch| &branch.topic, show)?;
        let fields = [
            ("vhost", json!(given.vhost.as_ref().unwrap_or(&node.settings.mqtt_vhost))),
            ("under", json!(given.under)),
            ("topics", json!(tally.topics)),
            ("messages", json!(tally.messages)),
            ("retained_topics", json!(tally.retained_topics)),
            ("own", json!(own.map(|own| render(&own, OWN_PAYLOAD_BYTES, &tree)))),
            ("watching_since", json!(since)),
            ("sampled", json!(census.state().is_sampled)),
            ("full", json!(census.state().is_full)),
        ];
        fields.into_iter().for_each(|(name, value)| answer[name] = value);
        Ok(Json(answer))
    })
    .await
}
