//! Puts one route in force, as the thread of the links would.

use std::sync::Arc;

use corelane_core::{Edit, RouteId};
use corelane_rules::{Intake, Place, RouteSpec, Side, Source, SourceKind, Target};
use corelane_shard::routes::{Marker, Route, Taker, Takers, Tally};
use corelane_shard::{Amendment, Mail};
use corelane_wire::mqtt::QoS;

use super::{Feature, Path};
use crate::net::Router;

pub fn install(router: &mut Router, path: Path) {
    let (id, marker, settings) = (RouteId(1), Marker::new(1), &router.node.settings);
    let route = Route::new("route", &spec(path), Arc::new(Tally::new(settings)), &marker, settings).unwrap();
    let Intake::Filters(filters) = route.rule.intake() else { panic!("a route from a topic has filters") };
    let vhost = router.control.reader().read(|topology| topology.find_vhost(b"/")).unwrap();
    let subscribe = Edit::Subscribe(filters[0].as_bytes().into(), corelane_core::Target::of_route(id));

    let takers = Arc::new(Takers::from_iter([(id, Taker::Route(Arc::new(route)))]));
    router.shards.iter_mut().for_each(|shard| shard.set_takers(takers.clone(), marker.clone()));
    let batch = router.control.begin_amendments(vec![Amendment::Rewire(vhost, subscribe)], |_, _, _| None).unwrap();
    router.control.finish_step(batch, |to, notes| router.shards[to.index()].handle_mail(Mail::Control(notes)));
}

fn spec(path: Path) -> RouteSpec {
    let (side, qos) = (Side::Local { vhost: "/".into() }, QoS::AtLeastOnce);
    let place = Place::Topic(Some("routed/${site}/${rest}".into()));
    RouteSpec {
        enabled: true,
        from: Source { side: side.clone(), qos, kind: SourceKind::Topic("company-00/+site/#rest".into()) },
        condition: (path.feature == Some(Feature::WhereRoute)).then(|| "payload.motor.temperature > 80".into()),
        split: false,
        flatten: false,
        set: Vec::new(),
        batch: None,
        to: Target { side, is_amqp_link: false, qos, retain: None, priority: None, place },
        otherwise: None,
        user: None,
    }
}
