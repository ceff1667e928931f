//! Starts, changes and stops the routes and the links. Every call blocks.

use std::io;

use corelane_core::{Message, Stored, VhostId};
use corelane_io::Operator;
use corelane_rules::{Plan, Rule, Side};

use crate::Status;

#[derive(Clone)]
pub struct Switchboard {}

/// What a watcher is told, on a shard's thread or on that of the links. It must not block.
pub enum News<'a> {
    Message {
        message: &'a Message<'a>,
        is_from_administrator: bool,
    },
    /// The link that is watched has connected.
    Connected,
}

/// Ends the watching when it is dropped.
pub struct Watch {}

impl Switchboard {
    /// With an empty plan there is no thread.
    pub fn new(_operator: Operator) -> io::Result<Self> {
        unimplemented!()
    }

    /// Puts all of the plan in force, or none of it. What has not changed keeps running.
    pub fn apply(&self, _plan: &Plan) -> Result<(), String> {
        unimplemented!()
    }

    pub fn status(&self) -> Status {
        unimplemented!()
    }

    /// The running routes that would take this message from a client, by name.
    pub fn routes_for(&self, _vhost: VhostId, _message: &Message<'_>) -> Vec<(String, std::sync::Arc<Rule>)> {
        unimplemented!()
    }

    /// Hears the messages that match MQTT filters, here or on an MQTT or AMQP link. It outlasts changes of the plan.
    pub fn watch(
        &self,
        _side: &Side,
        _name: &str,
        _filters: Vec<String>,
        _tell: impl Fn(News<'_>) + Send + Sync + 'static,
    ) -> Watch {
        unimplemented!()
    }

    /// Publishes an MQTT message of the router's own, in order, without waiting. A link that is down keeps only a few.
    pub fn send(&self, _side: &Side, _message: Stored) {
        unimplemented!()
    }

    /// Call it before the router stops.
    pub fn stop(&self) {
        unimplemented!()
    }
}
