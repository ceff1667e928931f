//! What every client can reach: the router, the dice and the ledger.

use std::sync::Arc;

use corelane_core::{DropReason, Millis, Node};
use corelane_wire::mqtt::Version;
use fastrand::Rng;

use super::ledger::Ledger;
use crate::net::Net;
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, connect};

pub trait Actor {
    fn act(&mut self, scene: &mut Scene);

    /// Reads what a router that has gone had sent, so that it is not taken for later than what the next one sends.
    fn catch_up(&mut self, _: &mut Scene) {}

    /// Its name, if the router owes it an answer.
    fn waiting(&self) -> Option<&str>;
}

pub struct Scene {
    pub net: Net,
    pub rng: Rng,
    pub ledger: Ledger,
    /// The run is ending: clients publish nothing new, break nothing, and finish what they have begun.
    pub is_calm: bool,
    pub packets_heard: usize,
    /// MQTT connections that were left open, for the next of their client id to take over.
    pub abandoned: Vec<MqttClient>,
    /// Each run of the router, for its counters.
    pub runs: Vec<Arc<Node>>,
    /// One action in this many ends a client's connection.
    cut_odds: u32,
    /// One action in this many takes away a route, a queue or a session.
    removal_odds: u32,
}

impl Scene {
    pub fn new(net: Net, mut rng: Rng) -> Self {
        let (cut_odds, removal_odds) = ([10, 40, 200][rng.usize(..3)], [10, 60, u32::MAX][rng.usize(..3)]);
        let (ledger, runs) = (Ledger::new(), vec![net.with_router(|router| router.node.clone())]);
        Self { net, rng, ledger, is_calm: false, packets_heard: 0, abandoned: Vec::new(), runs, cut_odds, removal_odds }
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    /// True once in `odds` times, and never in the calm.
    pub fn dares(&mut self, odds: u32) -> bool {
        !self.is_calm && self.rng.u32(..odds) == 0
    }

    /// True except once in `odds` times, and always in the calm.
    pub fn bothers(&mut self, odds: u32) -> bool {
        !self.dares(odds)
    }

    /// True once in `odds` times, and always in the calm.
    pub fn gets_round_to(&mut self, odds: u32) -> bool {
        self.is_calm || self.dares(odds)
    }

    pub fn cuts(&mut self) -> bool {
        let is_cut = self.dares(self.cut_odds);
        self.ledger.tally.note_if(is_cut, "cut connection");
        is_cut
    }

    pub fn removes(&mut self) -> bool {
        self.dares(self.removal_odds)
    }

    pub fn lost_bytes(&mut self) -> usize {
        let some = self.rng.usize(..200);
        self.pick([0, some, usize::MAX])
    }

    pub fn pick_connect(&mut self, client_id: &str, is_kept: bool) -> Connect {
        let connect = connect(client_id).version(self.pick([Version::V31, Version::V311, Version::V5, Version::V5]));
        if is_kept { connect.kept() } else { connect }
    }

    /// Gives an MQTT connection back, unless it is over.
    pub fn keep_or_end(&mut self, client: MqttClient) -> Option<MqttClient> {
        if client.plug.has_ended() {
            return None;
        } else if !self.cuts() {
            return Some(client);
        }
        if self.rng.bool() {
            client.plug.cut(self.lost_bytes());
        } else {
            self.abandoned.push(client);
        }
        None
    }

    /// Lets the router finish all that it can, while the clients do nothing.
    pub fn lull(&mut self, ms: Millis) {
        self.net.advance(ms);
        self.ledger.note_rest();
    }

    /// Over all runs of the router.
    pub fn drops(&self, reason: DropReason) -> u64 {
        self.runs.iter().map(|node| node.total(|stats| stats.drops(reason))).sum()
    }
}
