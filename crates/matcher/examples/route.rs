//! Routes topics to MQTT subscriptions and AMQP bindings, and shows what each wildcard captured.
//!
//! `cargo run -p corelane-matcher --example route -- plant/oven/alarm '$SYS/uptime'`

use corelane_matcher::{Amqp, Filter, FilterError, Mqtt, Trie};

const SUBSCRIPTIONS: [&str; 4] = ["plant/+/temperature", "plant/#", "+/+/alarm", "$SYS/#"];
const BINDINGS: [&str; 2] = ["#.alarm", "plant.*.temperature"];

fn main() -> Result<(), FilterError> {
    let mut subscriptions = Trie::<Mqtt, Filter<Mqtt>>::new();
    for filter in SUBSCRIPTIONS.map(str::as_bytes) {
        subscriptions.insert(filter, Filter::parse(filter)?)?;
    }
    let mut bindings = Trie::<Amqp, Filter<Amqp>>::new();
    for key in BINDINGS.map(str::as_bytes) {
        bindings.insert(key, Filter::parse(key)?)?;
    }

    let mut topics: Vec<String> = std::env::args().skip(1).collect();
    if topics.is_empty() {
        topics = ["plant/oven/temperature", "yard/gate/alarm", "$SYS/disk/alarm"].map(String::from).into();
    }
    for topic in &topics {
        println!("{topic}");
        let topic = topic.as_bytes();
        subscriptions.for_each_match(topic, |filter| println!("  mqtt  {filter:22}{}", list(filter.captures(topic))));
        bindings.for_each_bridged_match(topic, |key| println!("  amqp  {key:22}{}", list(key.captures_bridged(topic))));
    }
    Ok(())
}

fn list<'a>(captures: Option<impl Iterator<Item = &'a [u8]>>) -> String {
    format!("{:?}", captures.into_iter().flatten().map(String::from_utf8_lossy).collect::<Vec<_>>())
}
