//! Topics, filters and client names. All start with a tag of the run, so that runs never meet.

use std::hash::{BuildHasher, RandomState};

use crate::workload::Workload;

const USUAL_LEVELS: u8 = 6;

pub struct Names {
    run: String,
    groups: u32,
    publishers: u32,
    topics_per_publisher: u32,
    levels: u8,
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
            levels: workload.features.levels.unwrap_or(USUAL_LEVELS),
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
                format!(
                    "{prefix}{}",
                    self.path(group, ["assembly", &format!("line-{publisher}"), &format!("cell-{turn}")])
                )
            }
        })
    }

    pub fn group_filter(&self, group: u32) -> String {
        let filter = self.path(group, ["+"; 3]);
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

    /// Never the same twice, so that the broker has to add it and take it away.
    pub fn passing_filter(&self, client: u32, turn: u64) -> String {
        format!("{}/devices/d{client}/+/job{turn}/#", self.run)
    }

    /// A group's topic or filter. Shallow ones run the varying parts together, and deep ones add fixed levels.
    fn path(&self, group: u32, varying: [&str; 3]) -> String {
        let (run, [area, line, cell]) = (&self.run, varying);
        let source = || if line == "+" { line.into() } else { format!("{line}-{cell}") };
        match self.levels {
            ..=2 => format!("{run}-site{group}/{}", source()),
            3 => format!("{run}/site{group}/{}", source()),
            4 => format!("{run}/site{group}/{line}/{cell}"),
            5 => format!("{run}/site{group}/{line}/{cell}/telemetry"),
            levels => {
                let deeper: String = (USUAL_LEVELS..levels).map(|level| format!("/l{level}")).collect();
                format!("{run}/site{group}/{area}/{line}/{cell}{deeper}/telemetry")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn names(flags: &str) -> Names {
        Names::new(&crate::args::tests::parse(flags).workloads().unwrap()[0], Some("0123456789"))
    }

    #[test]
    fn the_usual_topic_has_six_levels() {
        assert_eq!(
            names("--qos 0").topics(0).next().unwrap(),
            "bench0123456789/site0/assembly/line-0/cell-0/telemetry"
        );
    }

    #[test]
    fn at_every_depth_topics_differ_and_match_only_their_own_group() {
        for levels in 2..=32 {
            let names = names(&format!("--levels {levels} --publishers 4 --subscribers 2"));
            let topics: BTreeSet<_> = [1, 3].into_iter().flat_map(|publisher| names.topics(publisher)).collect();
            assert_eq!(topics.len(), 32);
            for topic in topics {
                assert_eq!(topic.split('/').count(), levels);
                assert!(topic.len() <= 255, "too long for a routing key: {topic}");
                assert_eq!([0, 1].map(|group| mqttbytes::matches(&topic, &names.group_filter(group))), [false, true]);
                assert!((0..8).all(|index| !mqttbytes::matches(&topic, &names.unmatched_filter(index))));
            }
        }
    }
}
