//! TCP, TLS and WebSocket.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mqttbytes::QoS::{AtLeastOnce, AtMostOnce};
use mqttbytes::v4::{ConnAck, Connect, ConnectReturnCode, Login, Packet, PubAck, Publish};

use crate::at_two_sizes;
use crate::rig::amqp::{Amqp, Tuning};
use crate::rig::authority::Authority;
use crate::rig::link::{Link, Pace, allowed_crowd};
use crate::rig::mqtt::{DISCONNECT, Mqtt, PINGREQ, encode, hello, message, subscription};
use crate::rig::router::Router;
use crate::rig::{PATIENCE, eventually, numbered};

fn as_guest(client_id: &str) -> Connect {
    Connect { login: Some(Login::new("guest", "guest")), ..hello(client_id) }
}

// M12
#[test]
fn a_session_has_the_same_results_however_its_bytes_are_cut() {
    let authority = Authority::new();
    let trust = authority.issue();
    // A byte at a time through three layers is slow on a busy machine.
    let router = authority.launch().flag("login-timeout", "5m").start();
    // The last has a length of two bytes.
    let payloads = [Vec::new(), b"17".to_vec(), numbered::body(3, 130)];
    let paces = [Pace::Whole, Pace::ByteAtATime].into_iter().chain((0..4).map(|seed| Pace::Random { seed }));

    for (run, pace) in paces.enumerate() {
        for listener in ["MQTT", "MQTTS", "WS", "WSS"] {
            let mut script = encode(|out| as_guest(&format!("{listener}-{run}")).write(out));
            script.extend(subscription("echo/+", AtMostOnce));
            for (payload, pkid) in payloads.iter().zip(1..) {
                script.extend(encode(|out| Publish { pkid, ..message("echo/é", &payload[..]) }.write(out)));
            }
            script.extend(PINGREQ);

            let link = Link::paced(router.address(listener), pace);
            let link = if matches!(listener, "MQTTS" | "WSS") { link.tls(&trust) } else { link };
            let mut link = if matches!(listener, "WS" | "WSS") { link.websocket(None) } else { link };
            link.send(&script);

            let mut client = Mqtt::over(link).accepted();
            client.expect_suback(AtMostOnce);
            let mut replies: Vec<_> = (0..4).map(|_| client.reply().unwrap()).collect();
            // A PINGRESP may overtake acknowledgements.
            replies.retain(|reply| *reply != Packet::PingResp);
            assert_eq!(replies, [1, 2, 3].map(|id| Packet::PubAck(PubAck::new(id))), "{listener}, {pace:?}");
            for payload in &payloads {
                assert_eq!(client.receive(), Publish::new("echo/é", AtMostOnce, &payload[..]), "{listener}, {pace:?}");
            }
            client.link.send(&DISCONNECT);
            client.expect_closed();
        }
    }
}

// O4
at_two_sizes!(a_crowd_that_connects_with_tls_at_once_all_gets_in, 400, 10_000);
fn a_crowd_that_connects_with_tls_at_once_all_gets_in(crowd: usize) {
    let authority = Authority::new();
    let trust = authority.issue();
    // One thread does all the clients' cryptography, and how long that takes is not the router's doing.
    let launch = authority.launch().flag("login-timeout", "5m");
    // Unlike guest's, this password has a slow hash.
    let router = launch.flag("default-user", "fleet").flag("default-pass", "test-only-password").start();
    let as_fleet = |id: &str| Connect { login: Some(Login::new("fleet", "test-only-password")), ..hello(id) };
    let secure = || Link::tcp(router.address("MQTTS")).tls(&trust);
    let mut established = Mqtt::greet(secure(), &Connect { keep_alive: 10, ..as_fleet("established") }).accepted();
    let (is_over, began) = (AtomicBool::new(false), Instant::now());

    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) && began.elapsed() < 3 * PATIENCE {
                let asked = Instant::now();
                established.ping();
                assert!(asked.elapsed() < Duration::from_secs(10), "a keep-alive was missed");
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let links: Vec<_> = (0..allowed_crowd(crowd)).map(|_| secure()).collect();
        let greet = |(n, link)| Mqtt::greet(link, &as_fleet(&format!("device-{n}")));
        let greeted: Vec<_> = links.into_iter().enumerate().map(greet).collect();
        let mut clients: Vec<_> = greeted.into_iter().map(Mqtt::accepted).collect();
        clients.iter_mut().for_each(Mqtt::ping);
        is_over.store(true, Relaxed);
    });
}

// P2
#[test]
fn a_renewed_certificate_is_taken_up_and_a_broken_pair_is_not() {
    let authority = Authority::new();
    let first = authority.issue();
    let router = authority.launch().start();
    let secure = |listener, trust| Link::tcp(router.address(listener)).tls(trust);
    let mut old = Mqtt::greet(secure("MQTTS", &first), &hello("old")).accepted().subscribed("news", AtLeastOnce);

    let second = authority.issue();
    eventually("the new certificate", || secure("MQTTS", &second).try_send(&PINGREQ).is_ok());
    Amqp::over(secure("AMQPS", &second), Tuning::default()).publish("amq.topic", "news", "renewed");
    assert_eq!(old.receive_text(), "renewed");

    let complaints = || router.log().matches("does not match the certificate").count();
    let earlier = complaints();
    authority.mismatch_key();
    eventually("a report of the broken pair", || complaints() > earlier);
    Mqtt::greet(secure("MQTTS", &second), &hello("new")).accepted().publish("news", "kept");
    assert_eq!(old.receive_text(), "kept");
}

#[test]
fn a_page_from_another_origin_cannot_log_in_as_guest_or_anonymously() {
    let router = Router::start();
    let from = |origin| Link::tcp(router.address("WS")).websocket(origin);
    let refusal = Packet::ConnAck(ConnAck::new(ConnectReturnCode::NotAuthorized, false));
    for connect in [hello("page"), as_guest("page")] {
        for origin in ["https://plant.example", "http://localhost.example", "null"] {
            let mut page = Mqtt::greet(from(Some(origin)), &connect);
            assert_eq!(page.reply().as_ref(), Some(&refusal), "{origin}");
            page.expect_closed();
        }
        for origin in [None, Some("http://localhost:3000"), Some("http://127.0.0.1")] {
            Mqtt::greet(from(origin), &connect).accepted().disconnect();
        }
    }
}
