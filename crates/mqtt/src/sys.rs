//! The `$SYS/broker/…` topics, under Mosquitto's names. They are refreshed only while someone subscribes to them.

use corelane_core::{Count, Cx, DropReason, Message, Millis, Node, Protocol, Publish, Stats, Timer, split_shared};

use crate::Mqtt;

/// A new subscriber gets values that are at most this old.
const FRESH_MS: Millis = 1000;

fn values(node: &Node, now: Millis) -> Vec<(String, String)> {
    let total = |counter: fn(&Stats) -> &Count| node.total(counter);
    let (connected, sessions) = (total(|stats| &stats.mqtt_connected), total(|stats| &stats.mqtt_sessions));
    let (received, sent) = (total(|stats| &stats.published), total(|stats| &stats.delivered));
    let drops = DropReason::ALL.map(|(reason, name)| (reason, name, node.total(|stats| stats.drops(reason))));
    let dropped = drops.iter().filter(|(reason, ..)| *reason != DropReason::Unrouted).map(|(.., count)| count).sum();
    let counts = [
        ("clients/connected", connected),
        ("clients/disconnected", sessions.saturating_sub(connected)),
        ("clients/total", sessions),
        ("subscriptions/count", total(|stats| &stats.mqtt_subscriptions)),
        ("retained messages/count", node.retained_count() as u64),
        ("messages/received", received),
        ("messages/sent", sent),
        ("publish/messages/received", received),
        ("publish/messages/sent", sent),
        ("publish/messages/dropped", dropped),
        ("bytes/received", total(|stats| &stats.bytes_received)),
        ("bytes/sent", total(|stats| &stats.bytes_sent)),
    ];
    let texts = [
        ("version", concat!("corelane version ", env!("CARGO_PKG_VERSION")).to_owned()),
        ("uptime", format!("{} seconds", (now - node.started_at) / 1000)),
    ];
    let totals = texts.into_iter().chain(counts.map(|(name, count)| (name, count.to_string())));
    let by_reason = drops.map(|(_, name, count)| (format!("publish/messages/dropped/{name}"), count.to_string()));
    totals.map(|(name, value)| (name.into(), value)).chain(by_reason).collect()
}

impl Mqtt {
    pub(crate) fn count_subscription(&mut self, filter: &[u8], is_added: bool, cx: &mut Cx<'_>) {
        let matched = split_shared(filter).map_or(filter, |(_, matched)| matched);
        let (count, is_sys) = (&cx.hub.local.stats.mqtt_subscriptions, matched.starts_with(b"$SYS/"));
        if is_added {
            count.add(1);
            self.sys_subscriptions += usize::from(is_sys);
            if is_sys {
                self.refresh_sys(FRESH_MS, cx);
            }
        } else {
            count.subtract(1);
            self.sys_subscriptions -= usize::from(is_sys);
        }
    }

    pub fn handle_sys_timer(&mut self, cx: &mut Cx<'_>) {
        if self.sys_subscriptions > 0 {
            self.refresh_sys(cx.hub.local.node.settings.sys_interval_ms, cx);
        }
    }

    fn refresh_sys(&mut self, fresh_ms: Millis, cx: &mut Cx<'_>) {
        let (node, now) = (cx.hub.local.node.clone(), cx.hub.local.now);
        cx.hub.local.timers.wake_by(Timer::Sys, now + node.settings.sys_interval_ms);
        let Some(vhost) = cx.topology.find_vhost(node.settings.mqtt_vhost.as_bytes()) else { return };
        if !node.claim_sys_refresh(now, fresh_ms) {
            return;
        }
        for (name, value) in values(&node, now) {
            let topic = format!("$SYS/broker/{name}");
            let message = Message::new(Protocol::Mqtt, topic.as_bytes(), value.as_bytes());
            cx.hub.announce(&Publish::new(vhost, message), cx.topology, &mut self.sessions.outlets(cx.other));
        }
    }
}
