//! The `[remote_control]` table.

use corelane_matcher::{Filter, Mqtt};

use super::entry::Entry;
use super::{Scope, ends};
use crate::{LinkKind, Mistake, RemoteControlSpec};

const REQUESTS: &str = "task_request_topic";
const RESPONSES: &str = "task_response_topic";

pub(super) fn read(entry: &Entry<'_>, scope: &Scope<'_>) -> Result<RemoteControlSpec, Mistake> {
    let table = entry.table(&["twin_topic", "user", "link", "vhost", "allow_links", REQUESTS, RESPONSES])?;
    let (side, link) = ends::side(&table, scope)?;
    if let Some(LinkKind::Kafka(_)) = link {
        table.forbid(&["link"], "remote control does not work over Kafka (name an MQTT or AMQP link)")?;
    }
    let twin_topic = topic(&table.require("twin_topic", "\"edge/NAME/twin\"")?)?;
    let task_topics = if table.get(REQUESTS).or(table.get(RESPONSES)).is_some() {
        let entry = table.require(REQUESTS, "\"edge/NAME/rpc/request\"")?;
        let (requests, responses) = (topic(&entry)?, topic(&table.require(RESPONSES, "\"edge/NAME/rpc/response\"")?)?);
        if requests == responses || requests == twin_topic {
            return Err(entry.mistake("the router would hear itself (give the requests a topic of their own)"));
        }
        Some((requests, responses))
    } else {
        None
    };
    Ok(RemoteControlSpec {
        side,
        user: table.require("user", "\"NAME\", whose permissions the routes made from afar have")?.filled_text()?,
        allow_links: table.read("allow_links", Entry::flag)?.unwrap_or(false),
        twin_topic,
        task_topics,
    })
}

fn topic(entry: &Entry<'_>) -> Result<String, Mistake> {
    let topic = entry.filled_text()?;
    if Filter::<Mqtt>::parse(topic.as_bytes()).is_ok_and(|filter| !filter.has_wildcards()) {
        Ok(topic)
    } else {
        Err(entry.mistake("this is not a topic (write one without + and #)"))
    }
}
