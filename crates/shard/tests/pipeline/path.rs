//! The ways that a message can take.

use std::fmt;

use corelane_core::Protocol::{self, Amqp, Mqtt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Stays,
    /// The session, or the queue and its consumer, are on the next shard.
    Crosses,
    /// The queue is with the publisher, and its consumer on the next shard.
    RemoteConsumer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// The session is kept, or the queue is durable.
    Durable,
    FanOut,
    RenamingRoute,
    WhereRoute,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub from: Protocol,
    pub to: Protocol,
    /// QoS 1, confirms and acknowledgements.
    pub is_acknowledged: bool,
    pub layout: Layout,
    pub feature: Option<Feature>,
    /// The messages that the publisher sends in one write.
    pub chunk: usize,
}

impl Path {
    pub const PLAIN: Self =
        Self { from: Mqtt, to: Mqtt, is_acknowledged: false, layout: Layout::Stays, feature: None, chunk: 256 };
    pub const ACKED: Self = Self { is_acknowledged: true, ..Self::PLAIN };

    pub fn all() -> Vec<Self> {
        let mut paths = Vec::new();
        for (from, to) in [(Mqtt, Mqtt), (Amqp, Amqp), (Mqtt, Amqp), (Amqp, Mqtt)] {
            for manner in [Self::PLAIN, Self::ACKED] {
                let layouts = [Layout::Stays, Layout::Crosses, Layout::RemoteConsumer].into_iter();
                let layouts = layouts.filter(|&layout| to == Amqp || layout != Layout::RemoteConsumer);
                paths.extend(layouts.map(|layout| Self { from, to, layout, ..manner }));
            }
        }
        let features = [Feature::FanOut, Feature::RenamingRoute, Feature::WhereRoute];
        paths.extend(features.map(|feature| Self { feature: Some(feature), ..Self::PLAIN }));
        paths.extend([Mqtt, Amqp].map(|to| Self { from: to, to, feature: Some(Feature::Durable), ..Self::ACKED }));
        paths
    }

    pub fn is_durable(self) -> bool {
        self.feature == Some(Feature::Durable)
    }

    pub fn has_route(self) -> bool {
        matches!(self.feature, Some(Feature::RenamingRoute | Feature::WhereRoute))
    }

    pub fn consumers(self) -> usize {
        if self.feature == Some(Feature::FanOut) { 16 } else { 1 }
    }

    /// How many shards further on than the publisher the consumers are.
    pub fn distance(self) -> usize {
        usize::from(self.layout != Layout::Stays)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manner = if self.is_acknowledged { "acked" } else { "unacked" };
        let layout = match self.layout {
            Layout::Stays => "stays",
            Layout::Crosses => "crosses",
            Layout::RemoteConsumer => "remote-consumer",
        };
        let feature = self.feature.map_or("", |feature| match feature {
            Feature::Durable => "/durable",
            Feature::FanOut => "/fan-out",
            Feature::RenamingRoute => "/renaming-route",
            Feature::WhereRoute => "/where-route",
        });
        let pace = if self.chunk == 1 { "/singly" } else { "" };
        f.pad(&format!("{:?}-to-{:?}/{manner}/{layout}{feature}{pace}", self.from, self.to).to_lowercase())
    }
}
