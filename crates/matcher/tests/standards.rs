//! The examples of the MQTT standard, and RabbitMQ's behaviour where AMQP leaves room.

use corelane_matcher::{Amqp, Filter, FilterError, MAX_FILTER_BYTES, Mqtt, Syntax, TopicMap, Trie};

/// Whether `name` matches, after checking that a trie and a lone filter agree.
fn matches<S: Syntax>(filter: &str, name: &str) -> bool {
    let mut trie = Trie::<S, ()>::new();
    trie.insert(filter.as_bytes(), ()).unwrap();
    let mut count = 0;
    trie.for_each_match(name.as_bytes(), |()| count += 1);
    assert_eq!(count, usize::from(Filter::<S>::parse(filter.as_bytes()).unwrap().matches(name.as_bytes())));
    count == 1
}

fn matches_bridged<S: Syntax>(filter: &str, name: &str) -> bool {
    Filter::<S>::parse(filter.as_bytes()).unwrap().matches_bridged(name.as_bytes())
}

#[test]
fn mqtt_4_7_1_a_hash_includes_its_parent_and_a_plus_takes_an_empty_level() {
    assert!(matches::<Mqtt>("sport/#", "sport"));
    assert!(matches::<Mqtt>("sport/+", "sport/"));
    assert!(!matches::<Mqtt>("sport/+", "sport"));
    assert!(matches::<Mqtt>("+/+", "/finance"));
    assert!(!matches::<Mqtt>("+", "/finance"));
}

#[test]
fn mqtt_4_7_2_a_leading_wildcard_does_not_match_a_dollar_topic() {
    assert!(!matches::<Mqtt>("#", "$SYS/uptime"));
    assert!(!matches::<Mqtt>("+/uptime", "$SYS/uptime"));
    assert!(matches::<Mqtt>("$SYS/#", "$SYS/uptime"));
    assert!(matches::<Mqtt>("a/+", "a/$b"));
    assert!(!matches_bridged::<Mqtt>("#", "$SYS.uptime"));
    assert!(matches_bridged::<Amqp>("#", "$SYS/uptime"));
}

#[test]
fn an_illegal_filter_is_refused_with_its_cause_and_leaves_nothing_behind() {
    let too_long = vec![b'a'; MAX_FILTER_BYTES + 1];
    let mut trie = Trie::<Mqtt, ()>::new();
    for (filter, cause) in [
        (&b""[..], FilterError::Empty),
        (b"sport+", FilterError::WildcardInsideLevel),
        (b"sport/tennis#", FilterError::WildcardInsideLevel),
        (b"a/+b", FilterError::WildcardInsideLevel),
        (b"sport/#/ranking", FilterError::MultiWildcardNotLast),
        (b"#/", FilterError::MultiWildcardNotLast),
        (b"a/\0", FilterError::ContainsNul),
        (b"a/\xff", FilterError::NotUtf8),
        (&too_long, FilterError::TooLong),
    ] {
        assert_eq!(trie.insert(filter, ()), Err(cause));
        assert_eq!(trie.remove(filter, &()), None);
    }
    assert_eq!(trie.node_count(), 0);
}

#[test]
fn only_a_whole_level_of_the_right_syntax_is_a_wildcard() {
    assert!(Filter::<Mqtt>::parse(b"a/+").unwrap().has_wildcards());
    assert!(!Filter::<Mqtt>::parse(b"a/*").unwrap().has_wildcards());
    assert!(Filter::<Amqp>::parse(b"#.a").unwrap().has_wildcards());
    assert!(!Filter::<Amqp>::parse(b"a*.+.#b").unwrap().has_wildcards());
}

#[test]
fn dots_are_plain_text_between_mqtt_clients_and_separators_across_the_bridge() {
    assert!(matches::<Mqtt>("a/+/t", "a/10.0.0.1/t"));
    assert!(!matches::<Mqtt>("a/10/#", "a/10.0.0.1/t"));
    assert!(matches_bridged::<Amqp>("a.10.#", "a/10.0.0.1/t"));
    assert!(!matches_bridged::<Amqp>("a.*.t", "a/10.0.0.1/t"));
    assert!(matches_bridged::<Mqtt>("a/+/t", "a.b/t"));
}

#[test]
fn binding_keys_match_as_in_rabbitmq() {
    let keys = ["", "a", "a.z", "a.b.z", "a.b.c.z", "a..z", "a.z.", ".z", "a.b", "a*.z"];
    for (binding, expected) in [
        ("#", &keys[..]),
        ("", &[""]),
        ("*", &["a"]),
        ("a.#", &["a", "a.z", "a.b.z", "a.b.c.z", "a..z", "a.z.", "a.b"]),
        ("a.#.z", &["a.z", "a.b.z", "a.b.c.z", "a..z"]),
        ("a.*.z", &["a.b.z", "a..z"]),
        ("a..z", &["a..z"]),
        ("*.z", &["a.z", ".z", "a*.z"]),
        ("#.b.#", &["a.b.z", "a.b.c.z", "a.b"]),
        ("#.#.*.z", &["a.z", "a.b.z", "a.b.c.z", "a..z", ".z", "a*.z"]),
        ("a*.z", &["a*.z"]),
    ] {
        let found: Vec<_> = keys.into_iter().filter(|key| matches::<Amqp>(binding, key)).collect();
        assert_eq!(found, expected, "{binding}");
    }
}

#[test]
fn the_collections_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Trie<Mqtt, u32>, Trie<Amqp, String>, TopicMap<u32>, Filter<Mqtt>)>();
}
