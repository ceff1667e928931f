//! Topics, filters and client names. All start with a tag of the run, so that runs never meet.

use std::hash::{BuildHasher, RandomState};

use crate::workload::Workload;

pub struct Names {
    run: String,
    groups: u32,
    publishers: u32,
    topics_per_publisher: u32,
    is_backlog: bool,
    is_shared: bool,
    /// What publishers put before a topic.
    prefix: &'static str,
}

impl Names {
    pub fn new(workload: &Workload, tag: Option<&str>) -> Self {
        let random = RandomState::new().hash_one(std::process::id());
        Self {
            run: tag.map_or_else(|| format!("bench{:05x}", random & 0xf_ffff), |tag| format!("bench{tag}")),
            is_backlog: workload.backlog.is_some(),
            is_shared: workload.features.shared,
            prefix: if workload.features.routed { "in/" } else { "" },
            groups: workload.groups(),
            publishers: workload.publishers,
            topics_per_publisher: workload.topics_per_publisher,
        }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    /// Ids are short and alphanumeric, the only kind that every MQTT broker must accept [MQTT-3.1.3-5].
    pub fn publisher(&self, index: u32) -> String {
        format!("{}p{index}", self.run)
    }

    /// Also the name of its AMQP queue.
    pub fn subscriber(&self, index: u32) -> String {
        format!("{}s{index}", self.run)
    }

    pub fn request_queue(&self, group: u32) -> String {
        format!("{}r{group}", self.run)
    }

    /// Where a subscriber's messages wait to expire.
    pub fn expiry_queue(&self, subscriber: u32) -> String {
        format!("{}x{subscriber}", self.run)
    }

    pub fn churned_queue(&self, index: u32) -> String {
        format!("{}c{index}", self.run)
    }

    /// A backlog has one topic for each subscriber, which only its `idle_filter` matches.
    pub fn topics(&self, publisher: u32) -> impl Iterator<Item = String> {
        let (prefix, run, group) = (self.prefix, &self.run, publisher % self.groups);
        (0..if self.is_backlog { self.groups } else { self.topics_per_publisher }).map(move |turn| {
            if self.is_backlog {
                format!("{run}/devices/d{turn}/commands/set")
            } else {
                format!("{prefix}{run}/site{group}/assembly/line-{publisher}/cell-{turn}/telemetry")
            }
        })
    }

    pub fn group_filter(&self, group: u32) -> String {
        let filter = format!("{}/site{group}/+/+/+/telemetry", self.run);
        if self.is_shared { format!("$share/{}g{group}/{filter}", self.run) } else { filter }
    }

    pub fn idle_filter(&self, device: u32) -> String {
        format!("{}/devices/d{device}/commands/#", self.run)
    }

    /// A filter that shares levels with real topics before it fails, so a matcher cannot reject it at the root.
    pub fn unmatched_filter(&self, index: u32) -> String {
        let (run, turn) = (&self.run, index / 4);
        let (site, line, cell) = (turn % self.groups, turn % self.publishers, turn % self.topics_per_publisher);
        match index % 4 {
            0 => format!("{run}/site{site}/+/line-{line}/+/alarm{index}"),
            1 => format!("{run}/+/assembly/line-{line}/cell-{cell}/state{index}"),
            2 => format!("{run}/site{site}/assembly/spare-{index}/#"),
            _ => format!("{run}/+/+/+/cell-{cell}/event{index}"),
        }
    }
}
