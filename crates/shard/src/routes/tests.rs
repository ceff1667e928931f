//! The short way for a route that only renames must give what the general way gives.

use std::sync::Arc;

use corelane_core::{Edit, Message, Meta, NEVER, Protocol, Publish, RouteId, Settings, Stored};
use corelane_rules::{Place, RouteSpec, Side, Source, SourceKind, Target};
use corelane_store::{FakeDisk, Options, Store};
use corelane_wire::mqtt::{Property, QoS};
use fastrand::Rng;
use parking_lot::Mutex;

use super::{Aim, Errand, Marker, Route, Taker, Takers, Tally};
use crate::{Amendment, enter, restore};

const ROUTE: RouteId = RouteId(1);
const WATCHER: RouteId = RouteId(2);
const EVERY_QOS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

#[test]
fn the_short_way_gives_the_same_message_as_the_general_way() {
    let (mut store, recovered) = Store::open(FakeDisk::new(1), Options::default()).unwrap();
    let (node, mut control, mut shards) = restore(Settings::default(), 0, &mut store, recovered).unwrap();
    let vhost = control.reader().read(|topology| topology.find_vhost(b"/")).unwrap();
    let subscriptions = [("in/#", ROUTE), ("out/#", WATCHER)].map(|(filter, id)| {
        Amendment::Rewire(vhost, Edit::Subscribe(filter.as_bytes().into(), corelane_core::Target::of_route(id)))
    });
    let batch = control.begin_amendments(subscriptions.into(), |_, _, _| None).unwrap();
    control.finish_step(batch, |_, _| ());

    let (shard, marker, outputs) = (&mut shards[0], Marker::new(1), Arc::new(Mutex::new(Vec::new())));
    let (mut rng, mut properties, mut renamed) = (Rng::with_seed(7), Vec::new(), 0);
    Property::User(b"unit", b"bar").write(&mut properties);
    for _ in 0..2000 {
        let tally = Arc::new(Tally::new(&node.settings));
        let route = Arc::new(Route::new("r", &renaming(&mut rng), tally, &marker, &node.settings).unwrap());
        let heard = outputs.clone();
        let watcher = Arc::new(move |output: &Message<'_>, _: bool| heard.lock().push(format!("{output:?}")));
        let takers = Takers::from_iter([(ROUTE, Taker::Route(route.clone())), (WATCHER, Taker::Watcher(watcher))]);
        shard.set_takers(Arc::new(takers), marker.clone());

        let topic = format!("in/{}", pick(&mut rng, &["", "p", "$q", "long.level-name"], 2..6).join("/"));
        let plain = Message::new(Protocol::Mqtt, topic.as_bytes(), b"1");
        let (qos, expires_at) = (rng.choice(EVERY_QOS).unwrap(), rng.choice([5000, NEVER]).unwrap());
        let meta = Meta { qos, retain: rng.bool(), expires_at, ..plain.meta };
        let message = Message { meta, properties: if rng.bool() { &properties[..] } else { &[] }, ..plain };
        renamed += u32::from(route.rule.renaming().unwrap().rename(message.name, &mut Vec::new()));

        let publish = Publish::new(vhost, message);
        shard.world.with_outlets(|hub, outlets| hub.publish(&publish, &enter(&shard.tables).0, outlets)).unwrap();
        let of_a_client = std::mem::take(&mut *outputs.lock());
        // An errand always takes the general way.
        let messages = [Stored::new(&message)].into();
        shard.run_errand(Errand::Publish { vhost: "/".into(), messages, aim: Aim::Exchange }, |_| ());
        assert_eq!(of_a_client.len(), 1, "{topic} to {:?}", route.spec.to);
        assert_eq!(of_a_client, std::mem::take(&mut *outputs.lock()), "{topic} to {:?}", route.spec.to);
    }
    assert!(renamed > 1000, "{renamed}");
}

fn pick(rng: &mut Rng, choices: &[&'static str], count: std::ops::Range<usize>) -> Vec<&'static str> {
    (0..rng.usize(count)).map(|_| choices[rng.usize(..choices.len())]).collect()
}

fn renaming(rng: &mut Rng) -> RouteSpec {
    let side = Side::Local { vhost: "/".into() };
    let template = format!("out/{}", pick(rng, &["${a}", "${b}", "${rest}", "/", "/", "x"], 1..6).concat());
    let (qos, retain) = (rng.choice(EVERY_QOS).unwrap(), rng.choice([None, Some(false), Some(true)]).unwrap());
    let kind = SourceKind::Topic("in/+a/+b/#rest".into());
    RouteSpec {
        enabled: true,
        from: Source { side: side.clone(), qos: rng.choice(EVERY_QOS).unwrap(), kind },
        condition: None,
        split: false,
        flatten: false,
        set: Vec::new(),
        batch: None,
        to: Target { side, is_amqp_link: false, qos, retain, priority: None, place: Place::Topic(Some(template)) },
        otherwise: None,
        user: None,
    }
}
