//! What the API's pulse says.

use serde::Deserialize;

use crate::address::Address;
use crate::pages::routing::{Link, Route};

#[derive(Deserialize)]
pub struct Pulse {
    pub version: String,
    pub uptime_s: u64,
    pub troubles: Vec<Trouble>,
    pub history: Vec<Sample>,
    pub connections: Connections,
    pub sessions: u64,
    pub queues: u64,
    pub backlog: Backlog,
    pub largest_backlogs: Vec<Largest>,
    pub memory: Option<Memory>,
    pub disk: Option<Disk>,
    pub shards: Vec<Shard>,
    pub links: Vec<Link>,
    pub routes: Vec<Route>,
}

#[derive(Deserialize)]
pub struct Trouble {
    pub severity: String,
    pub kind: String,
    pub text: String,
    pub subjects: Vec<Subject>,
}

#[derive(Deserialize)]
pub struct Subject {
    pub kind: String,
    pub vhost: Option<String>,
    pub name: String,
}

impl Subject {
    pub fn address(&self) -> Option<Address> {
        Address::of_subject(&self.kind, self.vhost.as_deref().unwrap_or_default(), &self.name)
    }
}

#[derive(Deserialize)]
pub struct Sample {
    pub at: u64,
    #[serde(rename = "in")]
    pub incoming: f64,
    pub out: f64,
    pub dropped: Option<f64>,
    pub unrouted: Option<f64>,
    pub backlog: f64,
}

#[derive(Deserialize)]
pub struct Connections {
    pub mqtt: u64,
    pub amqp: u64,
}

#[derive(Deserialize)]
pub struct Backlog {
    pub unacknowledged: u64,
    pub bytes: u64,
}

#[derive(Deserialize)]
pub struct Largest {
    #[serde(flatten)]
    pub subject: Subject,
    pub messages: u64,
    pub bytes: u64,
    pub consumers: u64,
}

#[derive(Deserialize)]
pub struct Memory {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

#[derive(Deserialize)]
pub struct Disk {
    pub used_bytes: u64,
    pub free_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub space: String,
}

#[derive(Deserialize)]
pub struct Shard {
    pub load: Option<f64>,
    pub connections: u64,
}
