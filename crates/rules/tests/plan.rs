//! From a document to a plan, and what a patch from afar may do to it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use corelane_rules::{
    Blueprint, Document, LinkKind, LinkSpec, Machine, Mistake, Secret, Side, Sightings, SignalSpec, SourceKind,
    Surroundings, TlsSpec, Twin,
};
use serde_json::{Value, json};

const SECRET: &str = "hunter2";

struct Gateway;

impl Machine for Gateway {
    fn directory(&self) -> &Path {
        "/etc".as_ref()
    }

    fn variable(&self, name: &str) -> Option<String> {
        (name == "PASSWORD").then(|| SECRET.into())
    }

    fn read(&self, path: &Path) -> io::Result<String> {
        (path == "/etc/password").then(|| format!("\u{FEFF} {SECRET}\r\n")).ok_or(io::ErrorKind::NotFound.into())
    }

    fn check_tls(&self, _: &TlsSpec) -> Result<(), String> {
        Ok(())
    }
}

fn document(value: Value) -> Document {
    value.as_object().unwrap().clone()
}

fn told(mistakes: Vec<Mistake>) -> String {
    mistakes.iter().map(Mistake::to_string).collect()
}

fn read(file: Value) -> Result<Blueprint, String> {
    let surroundings = Surroundings { mqtt_vhost: "plant".into(), has_kafka: true };
    Blueprint::read(document(file), surroundings, &Gateway).map_err(told)
}

fn link(link: Value) -> Result<LinkSpec, String> {
    read(json!({ "link": { "a": link } })).map(|blueprint| blueprint.plan().links["a"].clone())
}

fn route(route: Value) -> Result<corelane_rules::RouteSpec, String> {
    let links = json!({ "m": { "url": "mqtt://h" }, "q": { "url": "amqp://h/v" }, "k": { "url": "kafka://h" } });
    read(json!({ "link": links, "route": { "a": route } })).map(|blueprint| blueprint.plan().routes["a"].clone())
}

#[test]
fn a_url_gives_servers_and_default_ports() {
    for (url, servers, is_tls) in [
        ("mqtt://Host", "host 1883", false),
        (" MQTTS://host/ ", "host 8883", true),
        ("ws://[::1]", "::1 80", false),
        ("wss://[::1]:9/x", "::1 9", true),
        ("amqp://10.0.0.1", "10.0.0.1 5672", false),
        ("amqps://my_host", "my_host 5671", true),
        ("kafka://a:1, b", "a 1,b 9092", false),
    ] {
        let link = link(json!({ "url": url })).unwrap();
        let found: Vec<_> = link.servers.iter().map(|server| format!("{} {}", server.host, server.port)).collect();
        assert_eq!((&*found.join(","), link.tls.is_some()), (servers, is_tls), "{url}");
    }
}

#[test]
fn a_url_gives_the_login_and_the_virtual_host() {
    let spec = link(json!({ "url": "amqp://v%3Au:p%2F:@x@host/a%2Fb" })).unwrap();
    assert_eq!((spec.username.as_deref(), spec.password), (Some("v:u"), Some(Secret("p/:@x".into()))));
    assert_eq!((&*spec.url, spec.kind), ("amqp://host/a%2Fb", LinkKind::Amqp { vhost: "a/b".into() }));
    for url in ["amqp://h", "amqp://h/", "amqp://h//", "amqp://h/%2f"] {
        assert_eq!(link(json!({ "url": url })).unwrap().kind, LinkKind::Amqp { vhost: "/".into() });
    }
}

#[test]
fn every_way_to_write_a_value_means_the_same() {
    let with = |key: &str, value| link(json!({ "url": "mqtts://h", "username": "u", key: value })).unwrap();
    for time in [json!(90), json!("90"), json!("90s"), json!("1 min 30 s"), json!("1.5M")] {
        assert_eq!(with("keepalive", time).keepalive, Duration::from_secs(90));
    }
    assert_eq!(with("MQTT-Version", json!(5)), with("mqtt_version", json!("5.0")));
    assert_eq!(with("mqtt_version", json!(3.1)), with("mqtt_version", json!("3.1")));
    assert_eq!(with("tls", json!(true)), with("tls", json!({})));
    assert_eq!(with("tls", json!({ "CA": "ca.pem" })), with("tls", json!({ "ca": "/etc/ca.pem" })));
    assert_eq!(with("password", json!({ "env": "PASSWORD" })), with("password", json!(SECRET)));
    assert_eq!(with("password", json!({ "file": "password" })), with("password", json!(format!(" {SECRET}"))));
}

#[test]
fn a_mistake_in_a_link_has_its_cure() {
    for (spec, cure) in [
        (json!({}), "`url` is missing"),
        (json!({ "url": "tcp://h" }), "start the URL with mqtt://"),
        (json!({ "url": "mqtt://::1" }), "[::1]:port"),
        (json!({ "url": "mqtt://h:70000" }), "1 to 65535"),
        (json!({ "url": "mqtt://a,b" }), "only a Kafka link"),
        (json!({ "url": "mqtt://h", "tls": {} }), "mqtts://"),
        (json!({ "url": "mqtts://h", "tls": false }), "means TLS"),
        (json!({ "url": "mqtts://h", "tls": { "cert": "a" } }), "go together"),
        (json!({ "url": "mqtt://h", "group": "g" }), "only a Kafka link"),
        (json!({ "url": "mqtt://h", "URL": "mqtt://i" }), "twice"),
        (json!({ "url": "amqp://h", "vhost": "v" }), "amqp://host/vhost"),
        (json!({ "url": "kafka://u:p@h" }), "add sasl"),
        (json!({ "url": "kafka://h", "tls": { "server_name": "n" } }), "the name that it advertises"),
        (json!({ "url": "kafka://u@h", "sasl": "PLAIN" }), "add `password`"),
        (json!({ "url": "kafka://h", "compression": "zip" }), "choose from none, gzip"),
    ] {
        let complaint = link(spec).unwrap_err();
        assert!(complaint.contains(cure), "{complaint}");
    }
}

#[test]
fn a_kafka_link_may_get_its_login_later() {
    assert!(link(json!({ "url": "kafka://h", "sasl": "scram-sha-512" })).is_ok());
}

#[test]
fn a_build_without_kafka_says_so() {
    let file = document(json!({ "link": { "a": { "url": "kafka://h" } } }));
    let outcome = Blueprint::read(file, Surroundings { mqtt_vhost: "/".into(), has_kafka: false }, &Gateway);
    assert!(told(outcome.err().unwrap()).contains("no Kafka support"));
}

#[test]
fn a_mistake_in_a_route_has_its_cure() {
    let topic = || json!({ "topic": "a" });
    for (from, to, cure) in [
        (json!({}), topic(), "names no source"),
        (json!({ "topic": "a", "queue": "b" }), topic(), "exclude each other"),
        (json!({ "pattern": "a" }), topic(), "only a Kafka link"),
        (json!({ "link": "k", "pattern": "(" }), topic(), "route.a.from.pattern"),
        (json!({ "link": "k", "topic": "a/#" }), topic(), "use `pattern`"),
        (json!({ "link": "m", "queue": "a" }), topic(), "only topics"),
        (json!({ "link": "q", "queue": "a", "vhost": "w" }), topic(), "link's URL"),
        (json!({ "signals": ["a"] }), topic(), "topic.object.field"),
        (json!({ "signals": [{ "regex": "a" }] }), topic(), "needs `topics`"),
        (topic(), json!({ "topic": "b", "key": "c" }), "only a Kafka record"),
        (topic(), json!({ "routing_key": "c" }), "goes with `exchange`"),
        (topic(), json!({ "qos": 3 }), "choose from 0, 1, 2"),
        (topic(), json!({ "queue": "amq.route.b.outbox" }), "belongs to a route"),
    ] {
        let complaint = route(json!({ "from": from, "to": to })).unwrap_err();
        assert!(complaint.contains(cure), "{complaint}");
    }
    for name in ["", "a/b", "a\n", &"x".repeat(201)] {
        let file = json!({ "route": { name: { "from": topic(), "to": {} } } });
        assert!(read(file).err().unwrap().contains("queue's name"));
    }
}

#[test]
fn a_route_gets_its_defaults_and_keeps_the_case_of_its_fields() {
    let spec =
        route(json!({ "From": { "signals": "t.a.b" }, "to": { "queue": "q" }, "SET": { "My-Key": 1 } })).unwrap();
    let signals = vec![SignalSpec::Named { topic: "t".into(), field: "a.b".into() }];
    assert_eq!(spec.from.kind, SourceKind::Signals { signals, every: None });
    assert_eq!([spec.from.side, spec.to.side], ["plant", "/"].map(|vhost| Side::Local { vhost: vhost.into() }));
    assert_eq!(spec.set, [("My-Key".into(), json!(1))]);
    assert!(route(json!({ "from": { "link": "q", "queue": "a", "vhost": "v" }, "to": {} })).is_ok());
}

fn file() -> Value {
    json!({
        "link": {
            "pw": { "url": "mqtts://home", "username": "u", "password": { "env": "PASSWORD" }, "tls": { "ca": "ca" } },
            "cert": { "url": "amqps://home", "tls": { "cert": "c", "key": "k" } },
            "token": { "url": format!("wss://home/mqtt?token={SECRET}") },
            "kafka": { "url": format!("kafka://u:{SECRET}@home"), "sasl": "scram-sha-512", "tls": true },
            "open": { "url": "mqtt://home" },
        },
        "route": { "up": { "from": { "topic": "a" }, "to": { "link": "open" }, "set": { "gain": 1.0 } } },
        "remote_control": { "user": "remote", "twin_topic": "twin", "allow_links": true },
    })
}

fn twin_of(file: Value) -> Twin {
    Twin::without_overlay(Arc::new(read(file).unwrap()))
}

fn patched(twin: &Twin, patch: Value) -> Result<Twin, String> {
    twin.patched(document(patch)).map_err(told)
}

fn restored(file: Value, twin: &Twin) -> (Twin, String) {
    let (twin, misfits) = Twin::restore(Arc::new(read(file).unwrap()), twin.overlay().clone());
    (twin, told(misfits))
}

#[test]
fn a_report_has_no_secret_and_can_be_sent_back() {
    let twin = twin_of(file());
    let text = Value::from(twin.reported()).to_string();
    assert!(![SECRET, "PASSWORD", "/etc"].iter().any(|secret| text.contains(secret)), "{text}");
    let echoed = patched(&twin, serde_json::from_str(&text.replace("1.0", "1")).unwrap()).unwrap();
    assert!(echoed.overlay().is_empty() && echoed.plan() == twin.plan());
}

#[test]
fn a_patch_reaches_no_secret() {
    for (name, change, cause) in [
        ("pw", json!({ "url": "mqtts://evil" }), "new address"),
        ("pw", json!({ "URL": "mqtts://home:1" }), "new address"),
        ("pw", json!({ "url": "mqtt://home:8883", "tls": null }), "without TLS"),
        ("pw", json!({ "tls": { "Verify": "false" } }), "not verified"),
        ("pw", json!({ "tls": { "server_name": "evil" } }), "another certificate"),
        ("pw", json!({ "tls": { "ca": null } }), "another certificate"),
        ("cert", json!({ "url": "amqps://u:mine@evil" }), "client certificate"),
        ("token", json!({ "tls": { "verify": false } }), "query"),
        ("kafka", json!({ "url": "kafka://home,evil" }), "new address"),
        ("kafka", json!({ "sasl": "plain" }), "another mechanism"),
        ("new", json!({ "url": { "file": "password" } }), "local files"),
        ("new", json!({ "url": "mqtt://u@evil", "Password": { "ENV": "PASSWORD" } }), "local files"),
        ("new", json!({ "url": "mqtts://evil", "TLS": { "Cert": "/etc/c", "key": "/etc/k" } }), "local files"),
    ] {
        let complaint = patched(&twin_of(file()), json!({ "link": { name: change } })).err().unwrap();
        assert!(complaint.contains(cause) && !complaint.contains(SECRET), "{complaint}");
    }
}

#[test]
fn no_sequence_of_patches_takes_a_secret_away() {
    let changes = [
        json!(null),
        json!({ "url": "mqtts://evil" }),
        json!({ "url": "mqtts://home" }),
        json!({ "url": "mqtts://u:mine@evil" }),
        json!({ "url": "mqtts://evil", "username": "u" }),
        json!({ "password": null }),
        json!({ "password": "mine" }),
        json!({ "tls": { "verify": false } }),
        json!({ "tls": null }),
    ];
    let mut twins = vec![twin_of(file())];
    for _ in 0..3 {
        let next = |twin| changes.iter().filter_map(move |it| patched(twin, json!({ "link": { "pw": it } })).ok());
        twins = twins.iter().flat_map(next).collect();
        for twin in &twins {
            let (after_restart, misfits) = restored(file(), twin);
            assert_eq!((after_restart.plan(), &*misfits), (twin.plan(), ""));
            if let Some(link) = twin.plan().links.get("pw").filter(|it| it.password == Some(Secret(SECRET.into()))) {
                assert_eq!(link, &twin.file().plan().links["pw"]);
            }
        }
    }
    assert!(twins.len() > 100);
}

#[test]
fn a_link_moves_with_a_password_that_is_given_again() {
    let patch = json!({ "link": { "pw": { "url": "mqtts://new", "password": SECRET } } });
    let moved = patched(&twin_of(file()), patch).unwrap();
    assert_eq!(restored(file(), &moved).0.plan().links["pw"].url, "mqtts://new");
    assert_eq!(moved.shown_overlay(), Some(document(json!({ "link": { "pw": { "url": "mqtts://new" } } }))));
    assert!(patched(&moved, json!({ "link": { "pw": { "url": "mqtts://evil" } } })).is_err());
}

#[test]
fn a_password_that_the_file_gets_later_does_not_follow_a_moved_link() {
    let patch = json!({ "link": { "open": { "url": "mqtt://evil" } }, "route": { "up": { "enabled": false } } });
    let moved = patched(&twin_of(file()), patch).unwrap();
    let mut later = file();
    later["link"]["open"]["url"] = json!("mqtt://u:later@home");
    let (twin, misfits) = restored(later, &moved);
    assert!(misfits.contains("new address"));
    assert_eq!((&*twin.plan().links["open"].url, twin.plan().routes["up"].enabled), ("mqtt://home", false));
}

#[test]
fn without_allow_links_a_link_cannot_even_be_paused() {
    let mut closed = file();
    closed["remote_control"]["allow_links"] = json!(false);
    let twin = twin_of(closed.clone());
    let pause = json!({ "link": { "open": { "enabled": false } } });
    for patch in [pause.clone(), json!({ "link": null }), json!({ "link": { "pw": { "password": SECRET } } })] {
        assert!(patched(&twin, patch).err().unwrap().contains("allow_links"));
    }
    assert!(patched(&twin, twin.reported().into()).is_ok());
    assert!(restored(closed, &patched(&twin_of(file()), pause).unwrap()).0.plan().links["open"].enabled);
}

#[test]
fn only_a_route_that_does_other_work_gets_the_remote_user() {
    let user_after = |change| {
        let twin = patched(&twin_of(file()), json!({ "route": { "up": change } })).unwrap();
        twin.plan().routes["up"].user.clone()
    };
    assert_eq!(user_after(json!({ "enabled": false })), None);
    assert_eq!(user_after(json!({ "to": { "qos": 1 } })), None);
    assert_eq!(user_after(json!({ "from": { "topic": "#" } })), Some("remote".into()));
}

#[test]
fn the_overlay_is_bounded() {
    let route = |text: String| json!({ "from": { "topic": "a" }, "to": {}, "set": { "a": text } });
    let many: Document = (0..1001).map(|number| (number.to_string(), route(String::new()))).collect();
    for routes in [many.into(), json!({ "large": route("x".repeat(1 << 20)) })] {
        assert!(patched(&twin_of(file()), json!({ "route": routes })).err().unwrap().contains("delete some"));
    }
}

#[test]
fn sightings_keep_digits_and_are_bounded() {
    let mut sightings = Sightings::default();
    sightings.note("t", br#"{"a": {"b": 1, "c": [1]}}"#);
    sightings.note("t", br#"{"a": {"b": 1.50}}"#);
    assert_eq!(serde_json::to_string(sightings.signals()).unwrap(), r#"{"t.a.b":1.50,"t.a.c":[1]}"#);
    assert!(!sightings.is_incomplete());

    (0..20_000).for_each(|number| sightings.note(&number.to_string(), br#"{"a": 1}"#));
    sightings.note("t", br#"{"a": {"b": 2}}"#);
    assert!(sightings.is_incomplete());
    assert_eq!((sightings.signals().len(), sightings.signals()["t.a.b"].get()), (10_000, "2"));
}
