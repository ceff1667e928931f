//! What operators see of links and routes. It holds no secret.

use corelane_core::Millis;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub links: Vec<LinkStatus>,
    pub routes: Vec<RouteStatus>,
    /// The merge patch that remote control has laid over the file, without secrets.
    pub overlay: Option<serde_json::Value>,
    /// Why parts of the stored overlay are not in force.
    pub overlay_misfits: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LinkStatus {
    pub name: String,
    /// `mqtt`, `amqp` or `kafka`.
    pub kind: &'static str,
    pub url: String,
    pub state: LinkState,
    /// When it entered that state.
    pub since: Millis,
    pub connects: u64,
    pub sent: u64,
    pub received: u64,
    /// The messages that wait for it.
    pub backlog: u64,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Connecting,
    Up,
    Down,
    Paused,
}

#[derive(Clone, Debug, Serialize)]
pub struct RouteStatus {
    pub name: String,
    /// The virtual host of its queues.
    pub vhost: String,
    /// Its ends, in words.
    pub from: String,
    pub to: String,
    pub state: RouteState,
    /// Why it is waiting.
    pub waiting_for: Option<String>,
    /// Its own queues that exist.
    pub queues: Vec<RouteQueue>,
    #[serde(skip)]
    pub(crate) parking: String,
    #[serde(flatten)]
    pub counts: RouteCounts,
    pub last_error: Option<LastError>,
}

impl RouteStatus {
    pub fn parking_queue(&self) -> Option<&RouteQueue> {
        self.queues.iter().find(|queue| queue.name == self.parking)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RouteState {
    Running,
    Waiting,
    Paused,
}

#[derive(Clone, Debug, Serialize)]
pub struct RouteQueue {
    pub name: String,
    pub messages: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RouteCounts {
    /// Taken from the source.
    pub received: u64,
    /// Accepted by `to`.
    pub delivered: u64,
    /// The condition was not true.
    pub filtered: u64,
    /// Could not be reshaped, or was not permitted.
    pub failed: u64,
    /// Of the filtered, failed and refused, those sent to `otherwise`.
    pub diverted: u64,
    /// Refused by the destination, and put into the parking queue.
    pub parked: u64,
    /// Had been through the route, or at its destination, before.
    pub looped: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct LastError {
    pub at: Millis,
    pub text: String,
}
