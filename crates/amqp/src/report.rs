//! What connections, channels and consumers tell an operator.

use corelane_core::report::{ChannelReport, ClientReport, ConsumerReport, Dialect};
use corelane_core::{Hub, Token};

use crate::channel::Channel;
use crate::client::Profile;
use crate::connection::Channels;
use crate::frontend::Amqp;

impl Amqp {
    fn open(&self, token: Token) -> Option<&Channels> {
        self.connections.get(token as usize)?.as_ref()?.channels()
    }

    fn channels(&self, token: Token) -> impl Iterator<Item = &Channel> {
        self.open(token).into_iter().flat_map(Channels::iter)
    }

    pub fn report_client(&self, token: Token) -> Option<ClientReport> {
        let client = &self.open(token)?.client;
        let Profile { ref properties, channel_max, frame_max, heartbeat_s, .. } = client.profile;
        let (properties, mut channels, mut subscriptions, mut in_flight) = (properties.clone(), 0, 0, 0);
        for channel in self.channels(token).map(|channel| channel.report(&self.shared.outlet)) {
            channels += 1;
            subscriptions += channel.consumers;
            in_flight += channel.unacknowledged;
        }
        let dialect = Dialect::Amqp { properties, channels, channel_max, frame_max, heartbeat_s };
        Some(ClientReport {
            user: client.grant.user.name.clone(),
            vhost: client.vhost,
            subscriptions,
            in_flight,
            dialect,
        })
    }

    pub fn report_channels(&self, token: Token) -> Vec<ChannelReport> {
        self.channels(token).map(|channel| channel.report(&self.shared.outlet)).collect()
    }

    pub fn report_consumers(&self, token: Token, hub: &Hub) -> Vec<ConsumerReport> {
        let indexes = self.channels(token).flat_map(Channel::consumer_indexes);
        indexes.filter_map(|index| self.shared.outlet.report_consumer(index, hub)).collect()
    }
}
