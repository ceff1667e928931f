//! Publishing a message, and looking at those in a queue.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use corelane_wire::amqp::{NO_PROPERTIES, Properties, Table};
use serde_json::{Value, json};

use super::with_client;
use crate::amqp_client::{AmqpClient, Content, method, short, unexpected};
use crate::api::Api;
use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::fields::{self, Object, exchange_named};
use crate::form::Form;
use crate::request::{Body, Path};

/// Room for a message of 16 MiB in base64.
const MAX_PUBLISH_BYTES: usize = 24 << 20;
/// A get stops early once its messages add up to this.
const MAX_GET_BYTES: usize = 32 << 20;
const MAX_GET_COUNT: usize = 10_000;

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/exchanges/{vhost}/{name}/publish", post(publish).layer(DefaultBodyLimit::max(MAX_PUBLISH_BYTES)))
        .route("/api/queues/{vhost}/{name}/get", post(get))
}

async fn publish(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    Body(mut form): Body<Form>,
) -> ApiResult<Json<Value>> {
    with_client(&api, caller, vhost, move |client| {
        let (exchange, routing_key) = (short(exchange_named(&name))?, short(&form.required("routing_key")?)?);
        let content = Content { properties: read_properties(form.object("properties")?)?, body: form.payload()? };
        client.call(&method!(Confirm, confirm::Select { nowait: false }))?;
        client.send(&method!(Basic, basic::Publish { exchange, routing_key, mandatory: true, immediate: false }))?;
        client.send_content(&content)?;
        match client.receive()? {
            method!(Basic, basic::Ack { .. }) => Ok(Json(json!({ "routed": true }))),
            method!(Basic, basic::Return { .. }) => {
                client.receive_content()?;
                Ok(Json(json!({ "routed": false })))
            }
            method!(Basic, basic::Nack { .. }) => Err(ApiError::new(
                StatusCode::BAD_REQUEST,
                "rejected",
                "Unable to publish message. Check queue limits.",
            )),
            _ => Err(unexpected()),
        }
    })
    .await
}

/// The properties that are short strings, each with its name in JSON.
fn texts<'p, 'a>(properties: &'p mut Properties<'a>) -> [(&'static str, &'p mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut properties.content_type),
        ("content_encoding", &mut properties.content_encoding),
        ("correlation_id", &mut properties.correlation_id),
        ("reply_to", &mut properties.reply_to),
        ("expiration", &mut properties.expiration),
        ("message_id", &mut properties.message_id),
        ("type", &mut properties.kind),
        ("user_id", &mut properties.user_id),
        ("app_id", &mut properties.app_id),
        ("cluster_id", &mut properties.cluster_id),
    ]
}

fn read_properties(given: Object) -> Result<Vec<u8>, String> {
    let mut form = Form(given);
    let headers = form.has("headers").then(|| form.table("headers")).transpose()?;
    let mut properties = Properties {
        headers: headers.as_deref().map(Table::from_validated),
        delivery_mode: form.integer("delivery_mode")?,
        priority: form.integer("priority")?,
        timestamp: form.integer("timestamp")?,
        ..Properties::default()
    };
    for (name, property) in texts(&mut properties) {
        if let Some(value) = form.0.get(name).filter(|value| !value.is_null()) {
            let text = value.as_str().ok_or_else(|| format!("'{name}' must be a string"))?;
            fields::check_short(name, text)?;
            *property = Some(text.as_bytes());
        }
    }
    let mut raw = Vec::new();
    properties.write(&mut raw);
    Ok(raw)
}

fn show_properties(raw: &[u8]) -> Value {
    // As in RabbitMQ, whose clients have learned to expect it.
    if raw == NO_PROPERTIES {
        return json!([]);
    }
    let mut properties = Properties::parse(raw).unwrap_or_default();
    let others = [
        ("headers", properties.headers.map(|headers| fields::table_to_json(headers.raw()))),
        ("delivery_mode", properties.delivery_mode.map(Value::from)),
        ("priority", properties.priority.map(Value::from)),
        ("timestamp", properties.timestamp.map(Value::from)),
    ];
    let texts = texts(&mut properties).map(|(name, text)| (name, text.map(|text| fields::text(text).into())));
    texts.into_iter().chain(others).filter_map(|(name, value)| Some((name, value?))).collect()
}

/// What becomes of the messages that were shown.
#[derive(Clone, Copy)]
enum Fate {
    Ack,
    Requeue,
    Reject,
}

struct Get {
    count: usize,
    fate: Fate,
    is_always_base64: bool,
    truncate_bytes: usize,
}

async fn get(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    Body(form): Body<Form>,
) -> ApiResult<Json<Vec<Value>>> {
    with_client(&api, caller, vhost, move |client| Get::read(form)?.fetch(client, &name).map(Json)).await
}

impl Get {
    fn read(mut form: Form) -> Result<Self, String> {
        Ok(Self {
            count: form.integer::<usize>("count")?.ok_or("'count' is missing")?.min(MAX_GET_COUNT),
            fate: match form.required("ackmode")?.as_str() {
                "ack_requeue_false" => Fate::Ack,
                "ack_requeue_true" | "reject_requeue_true" => Fate::Requeue,
                "reject_requeue_false" => Fate::Reject,
                _ => return Err("'ackmode' must be ack_requeue_ or reject_requeue_, then true or false".into()),
            },
            is_always_base64: match form.required("encoding")?.as_str() {
                "auto" => false,
                "base64" => true,
                _ => return Err("'encoding' must be auto or base64".into()),
            },
            truncate_bytes: form.integer("truncate")?.unwrap_or(usize::MAX),
        })
    }

    /// Settles them all at the end: a message that went back at once would be the next one fetched.
    fn fetch(&self, client: &mut AmqpClient, queue: &str) -> ApiResult<Vec<Value>> {
        let get = method!(Basic, basic::Get { queue: short(queue)?, no_ack: false });
        let (mut messages, mut fetched_bytes, mut last_tag) = (Vec::new(), 0, None);
        while messages.len() < self.count && fetched_bytes < MAX_GET_BYTES {
            let method!(Basic, basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count }) =
                client.call(&get)?
            else {
                break;
            };
            let Content { properties, body } = client.receive_content()?;
            let (payload, payload_encoding) = self.show_payload(&body);
            fetched_bytes += properties.len() + body.len();
            last_tag = Some(delivery_tag);
            messages.push(json!({
                "exchange": exchange.as_str(),
                "routing_key": routing_key.as_str(),
                "redelivered": redelivered,
                "message_count": message_count,
                "properties": show_properties(&properties),
                "payload_bytes": body.len(),
                "payload": payload,
                "payload_encoding": payload_encoding,
            }));
        }
        if let Some(delivery_tag) = last_tag {
            let nack = |requeue| method!(Basic, basic::Nack { delivery_tag, multiple: true, requeue });
            client.send(&match self.fate {
                Fate::Ack => method!(Basic, basic::Ack { delivery_tag, multiple: true }),
                Fate::Requeue => nack(true),
                Fate::Reject => nack(false),
            })?;
        }
        Ok(messages)
    }

    fn show_payload(&self, body: &[u8]) -> (String, &'static str) {
        let shown = body.get(..self.truncate_bytes).unwrap_or(body);
        if self.is_always_base64 { (BASE64_STANDARD.encode(shown), "base64") } else { fields::payload_as_text(shown) }
    }
}
