//! Whole runs against a one-subscriber MQTT broker that misbehaves on cue.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::BytesMut;
use mqttbytes::v4::{self, Packet};

use crate::error::{Error, Fault};
use crate::interrupt::Interrupt;
use crate::report::{Checks, Report, TrafficReport};

/// The message, counted from one, at which the broker misbehaves.
const CUE: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Vice {
    None,
    Drops,
    Repeats,
    Swaps,
    Stalls,
    HangsUp,
    NeverAnswers,
}

#[derive(Default)]
struct Relay {
    subscriber: Option<TcpStream>,
    seen: u64,
    held_back: Vec<u8>,
    /// Each login's client id, and whether it asked for a clean session.
    logins: Vec<(String, bool)>,
}

impl Relay {
    fn forward(&mut self, packet: &[u8], vice: Vice) -> std::io::Result<()> {
        self.seen += 1;
        let subscriber = self.subscriber.as_mut().unwrap();
        match (vice, self.seen) {
            (Vice::Drops, CUE) | (Vice::Stalls, CUE..) => Ok(()),
            (Vice::Repeats, CUE) => subscriber.write_all(&packet.repeat(2)),
            (Vice::HangsUp, CUE) => subscriber.shutdown(Shutdown::Both),
            (Vice::Swaps, CUE) => self.held_back.write_all(packet),
            _ => subscriber.write_all(&[packet, &std::mem::take(&mut self.held_back)].concat()),
        }
    }
}

fn serve(mut socket: TcpStream, relay: &Mutex<Relay>, vice: Vice) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut input, mut chunk) = (BytesMut::new(), vec![0; 1 << 16]);
    loop {
        let Ok(packet) = v4::read(&mut input, usize::MAX) else {
            match socket.read(&mut chunk)? {
                0 => return Ok(()),
                count => input.extend_from_slice(&chunk[..count]),
            }
            continue;
        };
        let mut answer = BytesMut::new();
        match packet {
            _ if vice == Vice::NeverAnswers => continue,
            Packet::Connect(connect) => {
                relay.lock().unwrap().logins.push((connect.client_id, connect.clean_session));
                v4::ConnAck::new(v4::ConnectReturnCode::Success, false).write(&mut answer)
            }
            Packet::Subscribe(subscribe) => {
                relay.lock().unwrap().subscriber = Some(socket.try_clone()?);
                let granted = v4::SubscribeReasonCode::Success(subscribe.filters[0].qos);
                v4::SubAck::new(subscribe.pkid, vec![granted]).write(&mut answer)
            }
            Packet::Publish(publish) => {
                let mut copy = BytesMut::new();
                publish.write(&mut copy).unwrap();
                relay.lock().unwrap().forward(&copy, vice)?;
                match publish.qos {
                    mqttbytes::QoS::AtMostOnce => continue,
                    mqttbytes::QoS::AtLeastOnce => v4::PubAck::new(publish.pkid).write(&mut answer),
                    mqttbytes::QoS::ExactlyOnce => v4::PubRec::new(publish.pkid).write(&mut answer),
                }
            }
            Packet::PubRel(release) => v4::PubComp::new(release.pkid).write(&mut answer),
            Packet::Disconnect => return Ok(()),
            _ => continue,
        }
        .unwrap();
        socket.write_all(&answer)?;
    }
}

fn start(vice: Vice) -> (SocketAddr, Arc<Mutex<Relay>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let relay = Arc::<Mutex<Relay>>::default();
    let shared = Arc::clone(&relay);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let relay = Arc::clone(&shared);
            thread::spawn(move || serve(socket, &relay, vice));
        }
    });
    (address, relay)
}

fn run(vice: Vice, flags: &str) -> (Result<TrafficReport, Error>, Arc<Mutex<Relay>>) {
    let (address, relay) = start(vice);
    let line = format!("--mqtt {address} --warmup 0 --timeout 2s --window 10 {flags}");
    let args = crate::args::tests::parse(&line);
    let report =
        crate::measure(&args.workloads().unwrap()[0], &args.contenders().unwrap()[0], &args, &Interrupt::default());
    let traffic = |report| if let Report::Traffic(traffic) = report { traffic } else { unreachable!() };
    (report.map(traffic), relay)
}

fn checks(vice: Vice) -> Checks {
    run(vice, "--duration 300ms").0.unwrap().checks
}

#[test]
fn an_honest_broker_passes_at_every_qos_and_size() {
    for flags in ["--qos 0 --size 16", "--qos 1 --size 1MiB", "--qos 2 --publishers 3 --threads 2"] {
        let report = run(Vice::None, &format!("--duration 300ms {flags}")).0.unwrap();
        assert_eq!(report.checks, Checks::default(), "{flags}");
        assert!(report.published > 0 && report.delivered == report.published, "{flags}");
    }
}

#[test]
fn a_fixed_rate_is_never_exceeded() {
    let report = run(Vice::None, "--duration 500ms --rate 100 --publishers 2 --threads 2").0.unwrap();
    assert!((1..=51).contains(&report.published), "{report:?}");
}

#[test]
fn one_dropped_message_is_found() {
    assert_eq!(checks(Vice::Drops), Checks { lost: 1, ..Checks::default() });
}

#[test]
fn one_repeated_message_is_found() {
    assert_eq!(checks(Vice::Repeats), Checks { duplicated: 1, ..Checks::default() });
}

#[test]
fn one_swap_is_found_and_not_called_a_loss() {
    assert_eq!(checks(Vice::Swaps), Checks { out_of_order: 1, ..Checks::default() });
}

#[test]
fn a_stall_ends_the_run_with_one_window_lost() {
    let report = run(Vice::Stalls, "--duration 1h").0.unwrap();
    assert_eq!(report.checks, Checks { lost: 10, stalled: true, ..Checks::default() });
}

#[test]
fn a_silent_login_times_out() {
    assert!(matches!(run(Vice::NeverAnswers, "").0, Err(Error::Client { fault: Fault::Silent(_), .. })));
}

#[test]
fn a_hang_up_ends_the_run_and_the_kept_session_is_still_removed() {
    let (report, relay) = run(Vice::HangsUp, "--duration 1h --durable");
    assert!(matches!(report, Err(Error::Client { fault: Fault::Closed, .. })));
    let [(subscriber, false), _publisher, (removed, true)] = &relay.lock().unwrap().logins[..] else { panic!() };
    assert_eq!(subscriber, removed);
}

#[test]
fn a_comparison_outlives_one_brokers_error_and_skips_what_another_cannot_speak() {
    let [(good, _), (rude, rude_relay)] = [Vice::None, Vice::HangsUp].map(start);
    let brokers = format!("--broker good=mqtt://{good} --broker rude=mqtt://{rude} --broker other=amqp://{good}");
    let args = crate::args::tests::parse(&format!("{brokers} --runs 3 --qos 1 --warmup 0 --duration 200ms"));
    let (contenders, workloads) = (args.contenders().unwrap(), args.workloads().unwrap());
    let mut entries = crate::entries_for(&workloads[0], &contenders);
    crate::take_turns(&mut entries, &contenders, &args, &Interrupt::default()).unwrap();
    assert_eq!(rude_relay.lock().unwrap().logins.len(), 2, "one run, with two clients");

    let json: serde_json::Value = serde_json::from_str(&crate::entry::json(&entries)).unwrap();
    let mut rates =
        Vec::from_iter(json[0]["runs"].as_array().unwrap().iter().map(|run| run["deliveries_per_s"].as_u64()));
    rates.sort();
    assert_eq!((rates.len(), json[0]["deliveries_per_s"].as_u64()), (3, rates[1]));
    assert_eq!([0, 1, 2].map(|place| &json[place]["broker"]), ["good", "rude", "other"]);
    assert!(json[1]["error"].as_str().unwrap().contains("closed") && json[2]["skipped"].is_string(), "{json}");

    let table = crate::table::results(&entries);
    let verdicts = Vec::from_iter(table.lines().skip(1).take(3).filter_map(|line| line.split_whitespace().last()));
    assert_eq!(verdicts, ["ok", "ERROR", "skipped"], "{table}");
    assert!(table.contains("1.00×") && table.contains("custom on rude: "), "{table}");
}

#[test]
fn a_report_escapes_names_and_holds_no_password_and_the_exit_status_tells_of_an_error() {
    let [(good, _), (rude, _)] = [Vice::None, Vice::HangsUp].map(start);
    let file = tempfile::NamedTempFile::new().unwrap();
    let brokers = format!("--broker <script>=mqtt://{rude} --broker good=mqtt://{good}?token=hunter2");
    let flags = format!("--password hunter2 --qos 1 --warmup 0 --duration 200ms --html {}", file.path().display());
    assert_eq!(crate::run(crate::args::tests::parse(&format!("{brokers} {flags}"))).unwrap(), ExitCode::FAILURE);

    let page = std::fs::read_to_string(file.path()).unwrap();
    for wanted in ["&lt;script&gt;", "<rect", "<polyline", "1 of 2 measurements failed", "closed the connection"] {
        assert!(page.contains(wanted), "{wanted}");
    }
    for unwanted in ["<script", "hunter2", "src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}
