//! Bindings: those that were declared, each queue's own on the default exchange, and MQTT subscriptions.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderName, StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use corelane_amqp::session_of;
use corelane_core::{Binding, Destination, Name, Vhost};
use corelane_io::Operator;
use corelane_wire::amqp::AMQPClass;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Value, json};

use super::with_client;
use crate::amqp_client::{method, short, table};
use crate::api::Api;
use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::fields::{exchange_named, table_to_json, text};
use crate::form::Form;
use crate::listing::Listing;
use crate::live::session_queues;
use crate::request::{Body, InVhost, Path};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/bindings", get(all))
        .route("/api/bindings/{vhost}", get(all))
        .route("/api/exchanges/{vhost}/{name}/bindings/source", get(from_exchange))
        .route("/api/exchanges/{vhost}/{name}/bindings/destination", get(to_exchange))
        .route("/api/queues/{vhost}/{name}/bindings", get(to_queue))
        .route("/api/bindings/{vhost}/e/{source}/{kind}/{destination}", get(between).post(bind))
        .route("/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", get(one).delete(unbind))
}

fn target(destination: &Destination) -> (&'static str, &[u8]) {
    match destination {
        Destination::Queue(name) => ("queue", name),
        Destination::Exchange(name) => ("exchange", name),
    }
}

pub fn order(binding: &Binding) -> impl Ord {
    (&binding.source, target(&binding.destination), &binding.key, &binding.arguments)
}

pub fn show(vhost: &str, binding: &Binding) -> Value {
    let (kind, destination) = target(&binding.destination);
    json!({
        "vhost": vhost,
        "source": text(&binding.source),
        "destination": text(destination),
        "destination_type": kind,
        "routing_key": text(&binding.key),
        "arguments": table_to_json(&binding.arguments),
    })
}

fn describe(vhost: &str, binding: &Binding) -> Value {
    let mut shown = show(vhost, binding);
    shown["properties_key"] = properties_key(binding).into();
    shown
}

/// What tells apart the bindings between two ends: the escaped key, then `~` and a digest of any arguments.
fn properties_key(binding: &Binding) -> String {
    match (percent_encode(&binding.key, ESCAPED).to_string().replace("%20", "+"), digest(binding)) {
        (key, digest) if digest.is_empty() && !key.is_empty() => key,
        (key, digest) => format!("{key}~{digest}"),
    }
}

fn digest(binding: &Binding) -> String {
    if binding.arguments.is_empty() {
        return String::new();
    }
    format!("{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(&binding.arguments))
}

/// Scripts often put the routing key there as it is, so the two are compared unescaped.
fn has_properties_key(binding: &Binding, given: &str) -> bool {
    let (key, given_digest) = given.split_once('~').unwrap_or((given, ""));
    percent_decode_str(&key.replace('+', " ")).eq(binding.key.iter().copied()) && given_digest == digest(binding)
}

fn plain_binding(source: &[u8], queue: &Name, key: Name) -> Binding {
    Binding { source: source.into(), destination: Destination::Queue(queue.clone()), key, arguments: Name::default() }
}

fn implicit_binding(queue: &Name) -> Binding {
    plain_binding(b"", queue, queue.clone())
}

/// What a path narrows the bindings to.
#[derive(Clone, Default)]
struct Selection {
    vhost: Option<String>,
    source: Option<Name>,
    destination: Option<Destination>,
}

impl Selection {
    fn between((vhost, source, kind, destination): (String, String, String, String)) -> ApiResult<Self> {
        let destination = match kind.as_str() {
            "q" => Destination::Queue(destination.as_bytes().into()),
            "e" => Destination::Exchange(exchange_in(&destination)),
            _ => return Err(ApiError::not_found()),
        };
        Ok(Self { vhost: Some(vhost), source: Some(exchange_in(&source)), destination: Some(destination) })
    }

    fn covers(&self, binding: &Binding) -> bool {
        self.source.as_ref().is_none_or(|source| *source == binding.source)
            && self.destination.as_ref().is_none_or(|destination| *destination == binding.destination)
    }

    fn may_cover_sessions(&self) -> bool {
        self.destination.as_ref().is_none_or(|destination| session_of(target(destination).1).is_some())
    }

    fn declared_in(&self, vhost: &Vhost) -> Vec<Binding> {
        let declared = vhost.exchanges().flat_map(|(_, exchange)| exchange.outbound());
        let implicit = vhost.queues().map(|(name, _)| implicit_binding(name)).filter(|binding| self.covers(binding));
        declared.filter(|binding| self.covers(binding)).cloned().chain(implicit).collect()
    }

    /// Each with the name of its virtual host.
    fn find(&self, operator: &Operator, caller: &Caller) -> ApiResult<Vec<(Arc<str>, Binding)>> {
        let vhosts: Vec<_> = operator.topology(|topology| -> ApiResult<_> {
            let id_of = |vhost: &Vhost| topology.find_vhost(vhost.name.as_bytes());
            let vhosts = caller.scope(topology, self.vhost.as_deref())?.into_iter();
            Ok(vhosts.map(|vhost| (id_of(vhost), vhost.name.clone(), self.declared_in(vhost))).collect())
        })?;
        let sessions = if self.may_cover_sessions() { session_queues(operator) } else { Vec::new() };
        let mqtt_exchange = operator.node().settings.mqtt_exchange.as_bytes();
        let mut found = Vec::new();
        for (id, vhost, mut bindings) in vhosts {
            for session in sessions.iter().filter(|session| Some(session.vhost) == id) {
                let queue = Name::from(&session.name[..]);
                let subscribed =
                    session.binding_keys.iter().map(|key| plain_binding(mqtt_exchange, &queue, key[..].into()));
                bindings.extend(subscribed.chain([implicit_binding(&queue)]).filter(|binding| self.covers(binding)));
            }
            bindings.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
            found.extend(bindings.into_iter().map(|binding| (vhost.clone(), binding)));
        }
        Ok(found)
    }

    async fn list(self, api: &Api, caller: Caller, listing: Listing) -> ApiResult<Json<Value>> {
        api.blocking(move |operator| {
            let found = self.find(operator, &caller)?;
            listing.respond(
                found,
                |(_, binding)| target(&binding.destination).1,
                |(vhost, binding)| describe(vhost, binding),
            )
        })
        .await
    }
}

fn exchange_in(segment: &str) -> Name {
    exchange_named(segment).as_bytes().into()
}

async fn all(
    caller: Caller,
    State(api): State<Api>,
    Path(InVhost { vhost }): Path<InVhost>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    Selection { vhost, ..Selection::default() }.list(&api, caller, listing).await
}

async fn from_exchange(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    let source = Some(exchange_in(&name));
    Selection { vhost: Some(vhost), source, destination: None }.list(&api, caller, listing).await
}

async fn to_exchange(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    let destination = Some(Destination::Exchange(exchange_in(&name)));
    Selection { vhost: Some(vhost), source: None, destination }.list(&api, caller, listing).await
}

async fn to_queue(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    let destination = Some(Destination::Queue(name.as_bytes().into()));
    Selection { vhost: Some(vhost), source: None, destination }.list(&api, caller, listing).await
}

type Ends = Path<(String, String, String, String)>;
type EndsAndKey = Path<(String, String, String, String, String)>;

async fn between(caller: Caller, State(api): State<Api>, Path(ends): Ends, listing: Listing) -> ApiResult<Json<Value>> {
    Selection::between(ends)?.list(&api, caller, listing).await
}

async fn find_one(api: &Api, caller: Caller, path: EndsAndKey) -> ApiResult<(String, Binding)> {
    let Path((vhost, source, kind, destination, key)) = path;
    let selection = Selection::between((vhost.clone(), source, kind, destination))?;
    let found = api.blocking(move |operator| selection.find(operator, &caller)).await?;
    let binding = found.into_iter().map(|(_, binding)| binding).find(|binding| has_properties_key(binding, &key));
    Ok((vhost, binding.ok_or_else(ApiError::not_found)?))
}

async fn one(caller: Caller, State(api): State<Api>, path: EndsAndKey) -> ApiResult<Json<Value>> {
    find_one(&api, caller, path).await.map(|(vhost, binding)| Json(describe(&vhost, &binding)))
}

async fn bind(
    caller: Caller,
    State(api): State<Api>,
    Path(ends): Ends,
    Body(mut form): Body<Form>,
) -> ApiResult<(StatusCode, [(HeaderName, String); 1])> {
    let Selection { vhost: Some(vhost), source: Some(source), destination: Some(destination) } =
        Selection::between(ends)?
    else {
        return Err(ApiError::not_found());
    };
    let key = form.text("routing_key")?.unwrap_or_default().as_bytes().into();
    let binding = Binding { source, destination, key, arguments: form.table("arguments")?.into() };
    let (bind, _) = methods_for(&binding)?;
    with_client(&api, caller, vhost, move |client| client.call(&bind)).await?;
    let (destination, key) = (target(&binding.destination).1, properties_key(&binding));
    let location = format!("{}/{}", percent_encode(destination, ESCAPED), percent_encode(key.as_bytes(), ESCAPED));
    Ok((StatusCode::CREATED, [(header::LOCATION, location.replace("%7E", "~"))]))
}

async fn unbind(caller: Caller, State(api): State<Api>, path: EndsAndKey) -> ApiResult<StatusCode> {
    let (vhost, binding) = find_one(&api, caller.clone(), path).await?;
    let is_declared = api.operator.topology(|topology| -> ApiResult<_> {
        let source = caller.enter(topology, &vhost)?.exchange(&binding.source);
        Ok(source.is_none_or(|source| source.has_binding(&binding)))
    });
    if !is_declared? {
        return Err(ApiError::bad_request("this is an MQTT subscription, which only its client can remove"));
    }
    let (_, unbind) = methods_for(&binding)?;
    with_client(&api, caller, vhost, move |client| client.call(&unbind)).await.map(|_| StatusCode::NO_CONTENT)
}

/// The method that makes the binding, and the one that removes it.
fn methods_for(binding: &Binding) -> ApiResult<(AMQPClass, AMQPClass)> {
    let [source, to, key] =
        [&*binding.source, target(&binding.destination).1, &*binding.key].map(|name| short(&text(name)));
    let fields = (source?, to?, key?, table(&binding.arguments)?);
    let both = |is_bind| match (&binding.destination, is_bind, fields.clone()) {
        (Destination::Queue(_), true, (exchange, queue, routing_key, arguments)) => {
            method!(Queue, queue::Bind { exchange, queue, routing_key, arguments, nowait: false })
        }
        (Destination::Queue(_), false, (exchange, queue, routing_key, arguments)) => {
            method!(Queue, queue::Unbind { exchange, queue, routing_key, arguments })
        }
        (Destination::Exchange(_), true, (source, destination, routing_key, arguments)) => {
            method!(Exchange, exchange::Bind { source, destination, routing_key, arguments, nowait: false })
        }
        (Destination::Exchange(_), false, (source, destination, routing_key, arguments)) => {
            method!(Exchange, exchange::Unbind { source, destination, routing_key, arguments, nowait: false })
        }
    };
    Ok((both(true), both(false)))
}
