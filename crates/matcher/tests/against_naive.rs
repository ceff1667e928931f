//! Seeded random filters and names, checked against a matcher that is too simple to be wrong.

use std::collections::{BTreeMap, BTreeSet};

use corelane_matcher::{Amqp, Filter, Mqtt, Syntax, TopicMap, Trie};
use fastrand::Rng;

const SEEDS: u64 = 300;

/// Lengths on both sides of each word boundary, and characters that sort on both sides of the separators.
const WORDS: [&str; 20] = [
    "a",
    "b",
    "",
    "$s",
    "a-",
    "a0",
    "a.b",
    "a/b",
    "%",
    "\u{1}",
    "é",
    "1234567",
    "12345678",
    "123456789",
    "123456789012345",
    "1234567890123456",
    "12345678901234567",
    "123456789012345678901234",
    "123456789012345678901235",
    "1234567890123456.7890/1234",
];

/// Draws from a few words for each seed, or else hardly anything would match.
struct Generator {
    rng: Rng,
    words: Vec<&'static str>,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let words = (0..rng.usize(1..7)).map(|_| WORDS[rng.usize(..WORDS.len())]).collect();
        Self { rng, words }
    }

    fn join(&mut self, max_levels: usize, wildcards: &[&str], separators: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        for _ in 0..self.rng.usize(..=max_levels) {
            let choices = if !wildcards.is_empty() && self.rng.bool() { wildcards } else { &self.words };
            text.extend(choices[self.rng.usize(..choices.len())].bytes());
            text.push(separators[self.rng.usize(..separators.len())]);
        }
        text.pop();
        text
    }

    fn filter<S: Syntax>(&mut self) -> Vec<u8> {
        let single = char::from(S::SINGLE_WILDCARD).to_string();
        loop {
            let filter = self.join(7, &[&single, "#"], &[S::SEPARATOR]);
            if Filter::<S>::parse(&filter).is_ok() {
                return filter;
            }
        }
    }

    fn name(&mut self, separators: &[u8]) -> Vec<u8> {
        let wildcards: &[&str] = if self.rng.u8(..10) == 0 { &["+", "*", "#", "\0"] } else { &[] };
        self.join(8, wildcards, separators)
    }
}

fn split<'a>(text: &'a [u8], separators: &[u8]) -> Vec<&'a [u8]> {
    if text.is_empty() { Vec::new() } else { text.split(|byte| separators.contains(byte)).collect() }
}

/// The levels that each wildcard takes, if the name matches.
fn naive<'a, S: Syntax>(filter: &[u8], name: &'a [u8], separators: &[u8]) -> Option<Vec<Vec<&'a [u8]>>> {
    fn backtrack<'a>(filter: &[&[u8]], name: &[&'a [u8]], single: u8) -> Option<Vec<Vec<&'a [u8]>>> {
        let Some((&first, rest)) = filter.split_first() else { return name.is_empty().then(Vec::new) };
        let take = |count: usize| {
            let mut captures = backtrack(rest, name.get(count..)?, single)?;
            captures.insert(0, name[..count].to_vec());
            Some(captures)
        };
        match first {
            b"#" => (0..=name.len()).find_map(take),
            _ if first == [single] => take(1),
            _ if name.first() == Some(&first) => backtrack(rest, &name[1..], single),
            _ => None,
        }
    }
    if S::SEPARATOR == b'/' && name.starts_with(b"$") && matches!(filter[0], b'+' | b'#') {
        return None;
    }
    backtrack(&split(filter, &[S::SEPARATOR]), &split(name, separators), S::SINGLE_WILDCARD)
}

fn check_filters<S: Syntax>() {
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        for _ in 0..200 {
            let text = generator.filter::<S>();
            let filter = Filter::<S>::parse(&text).unwrap();
            let joined = |captures: Vec<Vec<&[u8]>>| captures.iter().map(|c| c.join(&S::SEPARATOR)).collect::<Vec<_>>();

            let name = generator.name(&[S::SEPARATOR]);
            let expected = naive::<S>(&text, &name, &[S::SEPARATOR]).map(joined);
            assert_eq!(filter.matches(&name), expected.is_some(), "seed {seed}");
            assert_eq!(filter.captures(&name).map(|c| c.map(<[u8]>::to_vec).collect()), expected, "seed {seed}");

            let name = generator.name(b"/.");
            let expected = naive::<S>(&text, &name, b"/.").map(joined);
            let normalised = |capture| split(capture, b"/.").join(&S::SEPARATOR);
            assert_eq!(filter.matches_bridged(&name), expected.is_some(), "seed {seed}");
            assert_eq!(filter.captures_bridged(&name).map(|c| c.map(normalised).collect()), expected, "seed {seed}");
        }
    }
}

type Entry = (Vec<u8>, u8);

fn assert_same<S: Syntax>(trie: &Trie<S, Entry>, model: &BTreeSet<Entry>, generator: &mut Generator, seed: u64) {
    let mut listed: Vec<_> = trie.iter().map(|(filter, entry)| (filter, entry.1)).collect();
    listed.sort();
    assert!(listed.iter().eq(model), "seed {seed}");
    assert_eq!((trie.len(), trie.values().count()), (model.len(), model.len()), "seed {seed}");

    let mut prefixes = BTreeSet::new();
    for (filter, _) in model {
        let levels = split(filter, &[S::SEPARATOR]);
        prefixes.extend((1..=levels.len()).map(|count| levels[..count].to_vec()));
    }
    assert_eq!(trie.node_count(), prefixes.len(), "seed {seed}: unused nodes remain");

    for separators in [&[S::SEPARATOR][..], b"/."].repeat(6) {
        let name = generator.name(separators);
        let mut found = Vec::new();
        match separators {
            [_] => trie.for_each_match(&name, |entry| found.push(entry)),
            _ => trie.for_each_bridged_match(&name, |entry| found.push(entry)),
        }
        found.sort();
        let expected: Vec<_> = model.iter().filter(|entry| naive::<S>(&entry.0, &name, separators).is_some()).collect();
        assert_eq!(found, expected, "seed {seed}, name {}", name.escape_ascii());
    }
}

fn check_trie<S: Syntax>() {
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        let (mut trie, mut model) = (Trie::<S, Entry>::new(), BTreeSet::new());
        for percent_removed in [30, 90, 50, 100] {
            for _ in 0..generator.rng.usize(1..100) {
                let entry = (generator.filter::<S>(), generator.rng.u8(..3));
                if generator.rng.u8(..5) == 0 {
                    assert_eq!(trie.remove(&entry.0, &entry), model.take(&entry), "seed {seed}");
                } else {
                    assert_eq!(trie.replace(&entry.0, entry.clone()), Ok(model.replace(entry)), "seed {seed}");
                }
            }
            assert_same(&trie, &model, &mut generator, seed);
            for entry in model.extract_if(.., |_| generator.rng.u8(..100) < percent_removed) {
                assert_eq!(trie.remove(&entry.0, &entry), Some(entry), "seed {seed}");
            }
            assert_same(&trie.clone(), &model, &mut generator, seed);
        }
    }
}

#[test]
fn an_mqtt_filter_matches_and_captures_as_the_naive_matcher_does() {
    check_filters::<Mqtt>();
}

#[test]
fn an_amqp_binding_key_matches_and_captures_as_the_naive_matcher_does() {
    check_filters::<Amqp>();
}

#[test]
fn an_mqtt_trie_yields_each_matching_entry_once_and_keeps_no_unused_node() {
    check_trie::<Mqtt>();
}

#[test]
fn an_amqp_trie_yields_each_matching_entry_once_and_keeps_no_unused_node() {
    check_trie::<Amqp>();
}

#[test]
fn the_values_of_one_filter_are_a_set_as_it_grows_and_shrinks() {
    let mut rng = Rng::with_seed(1);
    let (mut trie, mut model) = (Trie::<Mqtt, u8>::new(), BTreeSet::new());
    for percent_inserts in [90, 2, 50, 0, 10] {
        for _ in 0..2_000 {
            let value = rng.u8(..);
            assert_eq!(trie.contains(b"a", &value), model.contains(&value));
            if rng.u8(..100) < percent_inserts {
                assert_eq!(trie.replace(b"a", value), Ok(model.replace(value)));
            } else {
                assert_eq!(trie.remove(b"a", &value), model.take(&value));
            }
            let mut values = trie.values_of(b"a").to_vec();
            values.sort();
            assert!(values.iter().eq(&model));
        }
    }
}

#[test]
fn a_topic_map_yields_the_matching_topics_in_order_from_any_point() {
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        let (mut map, mut model) = (TopicMap::new(), BTreeMap::new());
        for value in 0..300 {
            let topic = generator.name(b"/");
            match value % 5 {
                0 => assert_eq!(map.remove(&topic), model.remove(&topic)),
                _ => assert_eq!(map.insert(&topic, value), model.insert(topic, value)),
            }
        }
        for _ in 0..20 {
            let filter = generator.filter::<Mqtt>();
            let after = generator.rng.bool().then(|| generator.name(b"/"));
            let expected: Vec<_> = model
                .iter()
                .filter(|(topic, _)| Some(*topic) > after.as_ref() && naive::<Mqtt>(&filter, topic, b"/").is_some())
                .map(|(topic, value)| (&topic[..], value))
                .collect();
            let found: Vec<_> = map.matching(&Filter::parse(&filter).unwrap(), after.as_deref()).collect();
            assert_eq!(found, expected, "seed {seed}, filter {}", filter.escape_ascii());
        }
    }
}
