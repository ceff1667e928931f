//! What all the channels of an open connection have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corelane_core::access::Grant;
use corelane_core::{Local, Name, QueueId, Settings, Token, VhostId};
pub(crate) use corelane_wire::amqp::method;
use corelane_wire::amqp::{self, AMQPClass};

use crate::fault::{Outcome, fault};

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
}

impl Client {
    pub fn new(token: Token, vhost: VhostId, grant: Grant, profile: Profile, settings: &Settings) -> Self {
        let limit_bytes = (settings.memory_limit_bytes / 8).max(2 * settings.max_message_bytes + (1 << 20));
        let allowance = Allowance { used_bytes: 0, fetched_bytes: Arc::default(), limit_bytes };
        Self { token, vhost, grant, profile, exclusive_queues: Vec::new(), owing_channels: Vec::new(), allowance }
    }
}

/// Bounds the memory in one client's half-sent messages and uncommitted transactions, which cannot go to disk.
pub struct Allowance {
    used_bytes: usize,
    /// In unacknowledged gets, which have a limit of the same size. Its channels' windows keep the count.
    pub fetched_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl Allowance {
    pub fn check_gets(&self) -> Outcome {
        if self.fetched_bytes.load(Ordering::Relaxed) > self.limit_bytes {
            return Err(fault!(ResourceError, "unacknowledged gets hold more than {} bytes", self.limit_bytes));
        }
        Ok(())
    }

    /// The bytes are counted even if they are too many.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Outcome {
        self.used_bytes += bytes;
        if self.used_bytes > self.limit_bytes {
            let limit = self.limit_bytes;
            return Err(fault!(ResourceError, "unfinished messages and transactions hold more than {limit} bytes"));
        }
        Ok(())
    }

    #[inline]
    pub fn give_back(&mut self, bytes: usize) {
        self.used_bytes -= bytes;
    }
}

pub fn send(local: &mut Local, token: Token, channel: u16, method: &AMQPClass) {
    local.ports.write(token, |out| amqp::write_method(out.tail(), channel, method));
}
