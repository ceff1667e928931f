//! The matcher alone, from topic bytes to matches: `cargo bench -p corelane-matcher`.

mod plant;

use std::hint::black_box;
use std::time::Duration;

use corelane_matcher::{Amqp, Filter, Mqtt, Syntax, TopicMap, Trie};
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use plant::{filters, topics};

fn in_amqp_syntax(text: String) -> String {
    text.replace('/', ".").replace('+', "*")
}

fn trie_of<S: Syntax>(filters: impl Iterator<Item = String>) -> Trie<S, usize> {
    let mut trie = Trie::new();
    filters.enumerate().for_each(|(n, filter)| trie.insert(filter.as_bytes(), n).unwrap());
    trie
}

fn keep(value: &usize) {
    black_box(value);
}

/// Times `search` on each of `names` in turn, so that neither caches nor branch predictors learn a single one.
fn time_names(criterion: &mut Criterion, label: &str, names: &[String], search: impl Fn(&[u8])) {
    let mut names = names.iter().cycle();
    criterion.bench_function(label, |bencher| bencher.iter(|| search(names.next().unwrap().as_bytes())));
}

fn match_mqtt(criterion: &mut Criterion) {
    let topics = topics();
    for count in [16, 1_000, 100_000, 1_000_000] {
        let trie = trie_of::<Mqtt>(filters(count));
        time_names(criterion, &format!("mqtt/{count}"), &topics, |topic| trie.for_each_match(topic, keep));
    }

    let device = |n: u128| format!("devices/{:032x}/commands", n.wrapping_mul(u128::MAX / 1_000_003));
    let trie = trie_of::<Mqtt>((0..10_000).map(|n| device(n) + "/#"));
    let topics: Vec<_> = (0..10_000).map(|n| device(n * 7_919 % 10_000) + "/reboot").collect();
    time_names(criterion, "mqtt/long-device-ids", &topics, |topic| trie.for_each_match(topic, keep));
}

fn match_amqp(criterion: &mut Criterion) {
    let keys: Vec<_> = topics().into_iter().map(in_amqp_syntax).collect();
    let trie = trie_of::<Amqp>(filters(16).map(in_amqp_syntax));
    time_names(criterion, "amqp/16", &keys, |key| trie.for_each_match(key, keep));
    time_names(criterion, "amqp/16-bridged", &topics(), |topic| trie.for_each_bridged_match(topic, keep));

    let trie = trie_of::<Amqp>((0..1_000).map(|n| format!("#.cell-{n}.#")));
    time_names(criterion, "amqp/1000-inner-hashes", &keys, |key| trie.for_each_match(key, keep));

    let trie = trie_of::<Amqp>(["#.a.".repeat(40) + "z"].into_iter());
    time_names(criterion, "amqp/forty-hashes", &["a.".repeat(127) + "b"], |key| trie.for_each_match(key, keep));
}

fn subscribe_and_unsubscribe(criterion: &mut Criterion) {
    let mut trie = trie_of::<Mqtt>(filters(100_000));
    criterion.bench_function("insert-and-remove/100000", |bencher| {
        bencher.iter(|| {
            let filter = black_box(b"acme/site3/assembly/visitor/+/telemetry");
            trie.insert(filter, 0).unwrap();
            trie.remove(filter, &0)
        })
    });
}

fn search_retained(criterion: &mut Criterion) {
    let mut retained = TopicMap::new();
    for topic in topics() {
        retained.insert(topic.as_bytes(), ());
    }
    let mut group = criterion.benchmark_group("retained");
    for (label, filter) in [("all", "#"), ("one-site", "acme/site3/#"), ("one-cell", "acme/+/+/+/cell-7/telemetry")] {
        let filter = Filter::parse(filter.as_bytes()).unwrap();
        let id = BenchmarkId::from_parameter(label);
        group.bench_function(id, |bencher| bencher.iter(|| retained.matching(&filter, None).count()));
    }
    group.finish();
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = match_mqtt, match_amqp, subscribe_and_unsubscribe, search_retained
}
criterion_main!(benches);
