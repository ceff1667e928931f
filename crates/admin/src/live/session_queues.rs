//! MQTT sessions as the queues and bindings that RabbitMQ would have for them.

use corelane_core::translate::binding_key_of;
use corelane_core::{VhostId, session_queue_name};
use corelane_io::Operator;

pub struct SessionQueue {
    pub vhost: VhostId,
    /// `mqtt-subscription-<client id>qos<0|1>`.
    pub name: Vec<u8>,
    /// Its filters, as keys of bindings from the MQTT exchange.
    pub binding_keys: Vec<Vec<u8>>,
}

/// In the order of their names. It waits for the shards.
pub fn session_queues(operator: &Operator) -> Vec<SessionQueue> {
    let found = operator.on_shards(|shard| {
        let faces = shard.queues().filter_map(|queue| Some((queue.session?.qos, shard.subscriptions(queue.id), queue)));
        faces.collect::<Vec<_>>()
    });
    let queues = found.into_iter().flatten().map(|(qos, subscriptions, queue)| {
        let own = subscriptions.iter().filter(|subscription| (subscription.qos as u8).min(1) == qos);
        let mut binding_keys: Vec<_> = own.map(|subscription| binding_key_of(&subscription.filter)).collect();
        binding_keys.sort_unstable();
        SessionQueue { vhost: queue.vhost, name: session_queue_name(&queue.name, qos), binding_keys }
    });
    let mut queues: Vec<_> = queues.collect();
    queues.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    queues
}
