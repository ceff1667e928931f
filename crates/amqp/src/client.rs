//! What all the channels of an open connection have in common.

use std::sync::Arc;

use corelane_core::access::Grant;
use corelane_core::{Local, Name, QueueId, Settings, Token, VhostId};
pub(crate) use corelane_wire::amqp::method;
use corelane_wire::amqp::{self, AMQPClass};

use crate::quota::{Allowance, ConsumerTally};

/// What the client said about itself, and agreed to, in the handshake.
#[derive(Clone, Default)]
pub struct Profile {
    /// Its field table, unless that is too large to keep.
    pub properties: Name,
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat_s: u16,
    pub hears_cancel: bool,
    pub hears_blocked: bool,
    /// The name of its virtual host, if it is another router's link. Trails then come and go as a header.
    pub peer_vhost: Option<Arc<str>>,
}

pub struct Client {
    pub token: Token,
    pub vhost: VhostId,
    pub grant: Grant,
    pub profile: Profile,
    /// Some may have been deleted since.
    pub exclusive_queues: Vec<(Name, QueueId)>,
    /// The channels that owe a confirm or a commit-ok.
    pub owing_channels: Vec<u16>,
    pub allowance: Allowance,
    pub consumers: ConsumerTally,
}

impl Client {
    pub fn new(token: Token, vhost: VhostId, grant: Grant, profile: Profile, settings: &Settings) -> Self {
        let (exclusive_queues, owing_channels, consumers) = Default::default();
        let allowance = Allowance::new(settings);
        Self { token, vhost, grant, profile, exclusive_queues, owing_channels, allowance, consumers }
    }
}

pub fn send(local: &mut Local, token: Token, channel: u16, method: &AMQPClass) {
    local.ports.write(token, |out| amqp::write_method(out.tail(), channel, method));
}
