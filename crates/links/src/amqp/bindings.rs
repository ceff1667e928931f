//! The queue on the remote through which a route takes copies from an exchange.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelane_core::translate::binding_key_of;
use corelane_rules::Intake;
use corelane_wire::amqp::types::ShortString;
use corelane_wire::amqp::{MAX_SHORT_STRING_BYTES, method, short_string};
use serde::{Deserialize, Serialize};

use super::TOPIC_EXCHANGE;
use super::channel::{Channel, Closed};
use super::connection::Connection;
use super::ledger::{Ledger, is_temporary};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Binding {
    exchange: String,
    key: String,
}

impl Binding {
    pub fn all_of(intake: &Intake) -> BTreeSet<Self> {
        let of_filter = |filter: &String| {
            let key = String::from_utf8_lossy(&binding_key_of(filter.as_bytes())).into();
            Self { exchange: TOPIC_EXCHANGE.into(), key }
        };
        match intake {
            Intake::Filters(filters) => filters.iter().map(of_filter).collect(),
            Intake::Exchange { name, binding_key } => {
                [Self { exchange: name.clone(), key: binding_key.clone() }].into()
            }
            _ => BTreeSet::new(),
        }
    }
}

pub(super) struct OwnQueue {
    name: String,
    route_name: Arc<str>,
    ledger: Ledger,
}

impl OwnQueue {
    pub fn new(client_id: &str, route_name: Arc<str>, ledger: Ledger) -> Self {
        Self { name: format!("corelane.{client_id}.{route_name}"), route_name, ledger }
    }

    pub fn name(&self) -> Result<&str, String> {
        if self.name.len() > MAX_SHORT_STRING_BYTES {
            return Err(format!("the name of its queue {:?} is too long (shorten the link's `client_id`)", self.name));
        }
        Ok(&self.name)
    }

    /// Gives the queue these bindings and no others. With none, the queue is deleted if it is empty.
    ///
    /// An error closes a channel, so this does not use the consumer's.
    pub async fn arrange(&self, wanted: &BTreeSet<Binding>, connection: &Arc<Connection>) -> Result<(), Closed> {
        let known = self.ledger.of(&self.route_name);
        if known.is_empty() && wanted.is_empty() {
            return Ok(());
        }
        self.ledger.note(&self.route_name, known.union(wanted).cloned().collect()).await;
        let bound = self.bind(wanted, connection).await;
        for stale in known.difference(wanted) {
            let (queue, exchange, routing_key) = self.names_in(stale);
            let unbind = method!(Queue, queue::Unbind { queue, exchange, routing_key, ..Default::default() });
            match Channel::open(connection).await?.call(&unbind).await {
                Err(Closed::Channel(_, text)) => {
                    tracing::warn!("cannot unbind the remote's queue {:?}: {text}", self.name)
                }
                other => other?,
            }
        }
        if wanted.is_empty() {
            let delete = method!(
                Queue,
                queue::Delete {
                    queue: short_string(&self.name),
                    if_empty: !is_temporary(&self.route_name),
                    ..Default::default()
                }
            );
            if let Err(why) = Channel::open(connection).await?.call(&delete).await {
                tracing::info!("the queue {:?} stays on the remote: {why}", self.name);
            }
        }
        self.ledger.note(&self.route_name, wanted.clone()).await;
        bound
    }

    async fn bind(&self, wanted: &BTreeSet<Binding>, connection: &Arc<Connection>) -> Result<(), Closed> {
        if wanted.is_empty() {
            return Ok(());
        }
        let (mut channel, queue) = (Channel::open(connection).await?, short_string(&self.name));
        let exclusive = is_temporary(&self.route_name);
        channel
            .call(&method!(Queue, queue::Declare { queue, durable: !exclusive, exclusive, ..Default::default() }))
            .await?;
        for binding in wanted {
            let (queue, exchange, routing_key) = self.names_in(binding);
            channel.call(&method!(Queue, queue::Bind { queue, exchange, routing_key, ..Default::default() })).await?;
        }
        Ok(())
    }

    fn names_in(&self, binding: &Binding) -> (ShortString, ShortString, ShortString) {
        (short_string(&self.name), short_string(&binding.exchange), short_string(&binding.key))
    }
}
