//! Heap, stack and time. The inputs are so large that a worse order of growth would overflow or take hours.

use allocation_counter::measure;
use corelane_matcher::{Amqp, Filter, Mqtt, Syntax, TopicMap, Trie};

fn trie_of<S: Syntax>(filters: impl IntoIterator<Item = impl AsRef<str>>) -> Trie<S, usize> {
    let mut trie = Trie::new();
    for (n, filter) in filters.into_iter().enumerate() {
        trie.insert(filter.as_ref().as_bytes(), n).unwrap();
    }
    trie
}

fn count<S: Syntax>(trie: &Trie<S, usize>, name: &str) -> usize {
    let mut count = 0;
    trie.for_each_match(name.as_bytes(), |_| count += 1);
    count
}

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(64 * 1024).spawn(test).unwrap().join().unwrap();
}

#[test]
fn matching_and_capturing_do_not_allocate() {
    let mqtt = trie_of::<Mqtt>(["a/+/c", "a/#", "a/b/c", "a/b/c", "+/a-level-too-long-to-be-inline/c"]);
    let amqp = trie_of::<Amqp>(["a.*.c", "#.b.#", "#.#.c", "a.#.b.#.c"]);
    let allocations = measure(|| {
        assert_eq!(count(&mqtt, "a/b/c"), 4);
        assert_eq!(count(&mqtt, "a/a-level-too-long-to-be-inline/c"), 3);
        assert_eq!(count(&amqp, "a.b.b.c"), 3);
        amqp.for_each_bridged_match(b"a/b/c", |_| {});
        mqtt.for_each_bridged_match(b"a.b.c", |_| {});
        assert_eq!(Filter::<Amqp>::parse(b"#.b.*").unwrap().captures(b"a.b.c").unwrap().count(), 2);
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_filter_for_each_device_costs_under_200_bytes() {
    let mut trie = Trie::new();
    let allocations = measure(|| trie = trie_of::<Mqtt>((0..10_000).map(|n| format!("x/devices/d{n}/commands/#"))));
    assert!(allocations.bytes_current < 10_000 * 200, "{} bytes", allocations.bytes_current);
}

#[test]
fn filters_that_come_and_go_leave_no_memory_behind() {
    let mut trie = Trie::<Mqtt, usize>::new();
    let churn = |trie: &mut Trie<Mqtt, usize>, round: usize| {
        let filters: Vec<_> = (0..1_000).map(|n| format!("{}/{round:020}/{}/+/#", n % 7, n % 40)).collect();
        filters.iter().enumerate().for_each(|(n, filter)| trie.insert(filter.as_bytes(), n).unwrap());
        filters.iter().enumerate().for_each(|(n, filter)| assert_eq!(trie.remove(filter.as_bytes(), &n), Some(n)));
    };
    assert_eq!(measure(|| churn(&mut trie, 0)).bytes_current, 0);

    trie.insert(b"stays", 0).unwrap();
    churn(&mut trie, 0);
    assert_eq!(measure(|| (1..20).for_each(|round| churn(&mut trie, round))).bytes_current, 0);
}

#[test]
fn one_filter_takes_a_million_values() {
    let mut trie = trie_of::<Mqtt>(std::iter::repeat_n("a/#", 1_000_000));
    assert_eq!(count(&trie, "a/b"), 1_000_000);
    assert!((0..1_000_000).all(|n| trie.remove(b"a/#", &n) == Some(n)));
}

#[test]
fn forty_hashes_take_time_in_proportion_to_the_key() {
    let key = "a.".repeat(32_767) + "a";
    for prefix in ["#.", "#.a.", "#.*.a."].map(|words| words.repeat(40)) {
        for (last, expected) in [("a", true), ("z", false)] {
            let binding = prefix.clone() + last;
            assert_eq!(count(&trie_of::<Amqp>([&binding]), &key), usize::from(expected));
            assert_eq!(Filter::<Amqp>::parse(binding.as_bytes()).unwrap().matches(key.as_bytes()), expected);
        }
    }
}

#[test]
fn the_deepest_filters_fit_a_small_stack() {
    on_a_small_stack(|| {
        let empty_levels = "/".repeat(65_535);
        let mqtt = trie_of::<Mqtt>([&empty_levels, &("+/".repeat(32_767) + "#")]);
        assert_eq!(count(&mqtt.clone(), &empty_levels), 2);
        assert_eq!(mqtt.iter().count(), 2);

        let amqp = trie_of::<Amqp>(["#.".repeat(32_767) + "a"]);
        assert_eq!(count(&amqp, "b.a"), 1);
    });
}

#[test]
fn a_fork_at_every_level_fits_a_small_stack() {
    const LEVELS: usize = 1_500;
    on_a_small_stack(|| {
        for (trunk, twig) in [("a/", "+/#"), ("+/", "a/#")] {
            let trie = trie_of::<Mqtt>((0..LEVELS).map(|n| trunk.repeat(n) + twig));
            assert_eq!(count(&trie, &"a/".repeat(LEVELS)), LEVELS);
        }
        for (trunk, twig) in [("#.", "a.#"), ("a.", "#.*"), ("#.a.", "#.*.#")] {
            let trie = trie_of::<Amqp>((0..LEVELS).map(|n| trunk.repeat(n) + twig));
            assert_eq!(count(&trie, &"a.".repeat(LEVELS)), LEVELS);
        }
    });
}

#[test]
fn a_topic_map_skips_what_cannot_match() {
    let mut map = TopicMap::new();
    for n in 0..200_000 {
        map.insert(format!("plant/{}/{n}/state", n % 4).as_bytes(), n);
    }
    for n in 0..100_000 {
        let filter = format!("plant/+/{n}/#");
        let found: Vec<_> = map.matching(&Filter::parse(filter.as_bytes()).unwrap(), None).map(|(_, &n)| n).collect();
        assert_eq!(found, [n]);
    }
}
