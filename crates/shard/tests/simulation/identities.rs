//! What follows from a client's id.

use corelane_wire::mqtt::Property::AssignedClientIdentifier;

use crate::net::Net;
use crate::net::packet::{connect, publish, unblock};

#[test]
fn mqtt_3_2_2_16_an_assigned_client_id_is_no_other_sessions() {
    let net = Net::with_shards(1);
    let first = net.mqtt("");
    let assigned = |property| if let AssignedClientIdentifier(id) = property { str::from_utf8(id).ok() } else { None };
    let (prefix, serial) = unblock(&first.granted).into_iter().find_map(assigned).unwrap().split_once('-').unwrap();
    let serial = u64::from_str_radix(serial, 16).unwrap();

    // These sessions use up the serial numbers before the ids that they take.
    let guessers: Vec<_> = (10..20).map(|ahead| net.mqtt(&format!("{prefix}-{:x}", serial + ahead))).collect();
    net.mqtt("");
    assert!(guessers.iter().all(|guesser| guesser.plug.is_open()));
}

#[test]
fn mqtt_3_8_3_3_no_local_skips_the_clients_own_will() {
    let net = Net::with_shards(2);
    let (login, watcher) = (connect("device").kept(), net.mqtt("watcher").subscribed("state", 1 | 4));
    net.connect(login.clone().will(publish("state", "gone").qos1(1))).subscribed("state", 1 | 4).plug.close();
    assert_eq!(watcher.bodies(), ["gone"]);
    assert!(net.connect(login).bodies().is_empty());
}
