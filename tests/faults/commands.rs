//! The commands that use the HTTP API.

use std::io::{BufRead, BufReader};

use amq_protocol::types::AMQPValue;
use mqttbytes::QoS;
use serde_json::{Value, json};

use crate::rig::amqp::{Amqp, method, table};
use crate::rig::authority::Authority;
use crate::rig::command::corelane;
use crate::rig::mqtt::{Mqtt, hello};
use crate::rig::router::Router;

fn log_in(router: &Router, client_id: &str, user: &str, password: &str) -> Mqtt {
    let mut connect = hello(client_id);
    connect.clean_session = false;
    connect.set_login(user, password);
    Mqtt::connect(router, &connect)
}

fn column(list: Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn an_operators_first_day() {
    let router = Router::start();
    router.command("vhost add plant").succeeds();
    router.command("user add gateway").input("two words\n").succeeds();
    for user in ["gateway", "guest"] {
        router.command(&format!("permission set {user} -p plant --configure .* --write .* --read .*")).succeeds();
    }
    router.command("queue declare test --vhost plant --argument x-max-length=5").succeeds();
    router.command("queue bind test site.# --vhost plant").succeeds();
    let mut gateway =
        log_in(&router, "gateway-1", "plant:gateway", "two words").subscribed("orders/#", QoS::AtLeastOnce);
    gateway.publish("site/temp", "21.5");

    let queues = router.command("queue list -p plant").succeeds();
    assert!(queues.contains("test") && queues.contains("mqtt-subscription-gateway-1qos1"), "{queues}");
    assert!(router.command("explain site/temp -p plant --user gateway").succeeds().contains("delivered to: test\n"));
    assert!(router.command("queue get test -p plant").succeeds().contains("21.5"));
    assert_eq!(column(router.command("queue get test -p plant --remove").json(), "payload"), json!(["21.5"]));
    assert_eq!(router.command("queue get test -p plant").json(), json!([]));
    router.command("queue publish orders.stop --exchange amq.topic -p plant").input([0, 255]).succeeds();
    assert_eq!(gateway.receive().payload[..], [0, 255]);
    assert!(router.command("status").succeeds().contains("1 mqtt"));

    router.command("permission set-topic gateway -p plant --write ^own --read .*").succeeds();
    assert_eq!(column(router.command("permission list-topic gateway").json(), "write"), json!(["^own"]));
    assert_eq!(router.command("explain site/temp -p plant --user gateway").json()["stopped_by"], json!(["permission"]));
    router.command("permission clear-topic gateway -p plant").succeeds();
    router.command("permission clear guest -p plant").succeeds();
    assert_eq!(column(router.command("permission list -p plant").json(), "user"), json!(["gateway"]));

    router.command("user delete gateway").succeeds();
    gateway.expect_closed();
    router.command("vhost delete plant").succeeds();
    assert_eq!(column(router.command("vhost list").json(), "name"), json!(["/"]));
}

#[test]
fn a_queue_is_filled_purged_and_deleted_under_any_name() {
    let router = Router::start();
    let name = "a/b%2F?é#";
    router.command("queue declare").arg(name).succeeds();
    router.command("queue publish --header try=2 --property message_id=7").arg(name).arg("-1").succeeds();
    let message = &router.command("queue get").arg(name).json()[0];
    assert_eq!((&message["payload"], &message["properties"]["message_id"]), (&json!("-1"), &json!("7")));
    assert_eq!(message["properties"]["headers"]["try"], 2);
    router.command("queue delete --if-empty").arg(name).fails_with(1);
    router.command("queue purge").arg(name).succeeds();
    router.command("queue delete --if-empty").arg(name).succeeds();
}

#[test]
fn ctl_takes_the_arguments_of_rabbitmqctl() {
    let router = Router::start();
    for line in [
        "ctl add_user ann secret",
        "ctl set_user_tags ann monitoring policymaker",
        "ctl add_vhost plant --description Hall --default-queue-type quorum",
        "ctl add_vhost plant",
        "ctl set_permissions --vhost plant ann ^a ^b ^c",
        "ctl -q -p / set_permissions ann ^d ^e ^f",
    ] {
        router.command(line).succeeds();
    }
    router.command("ctl add_user ann other").fails_with(1);
    router.command("status -u ann --password secret").succeeds();
    assert_eq!(column(router.command("permission list ann -p plant").json(), "write"), json!(["^b"]));
    assert_eq!(column(router.command("permission list ann -p /").json(), "read"), json!(["^f"]));
    let vhosts = router.command("vhost list").succeeds();
    assert!(vhosts.contains("quorum") && vhosts.contains("Hall"), "{vhosts}");
}

#[test]
fn a_login_comes_from_the_url_the_environment_or_standard_input() {
    let router = Router::start();
    router.command("user add ann p@ss:/ --tags administrator").succeeds();
    router.command("user delete guest").succeeds();
    let url = |password| format!("http://ann:{password}@{}", router.address("HTTP"));
    corelane("status --url").arg(url("p%40ss%3A%2F")).succeeds();
    assert!(!corelane("status --url").arg(url("hunter2")).fails_with(4).contains("hunter2"));
    router.command("status").env("CORELANE_USERNAME", "ann").env("CORELANE_PASSWORD", "p@ss:/").succeeds();
    router.command("user set-password ann -u ann").input("p@ss:/\r\nnext\n").succeeds();
    router.command("status -u ann").input("next").succeeds();
    assert!(router.command("status -u ann").fails_with(1).contains("standard input"));
}

#[test]
fn the_exit_code_tells_what_went_wrong() {
    let router = Router::start();
    assert!(router.command("queue publish nowhere text").fails_with(1).contains("corelane explain"));
    router.command("queue declare").fails_with(2);
    router.command("status --password wrong").fails_with(4);
    assert!(router.command("user delete nobody").fails_with(5).contains("nobody"));
    // This listener is the router's own, and speaks no HTTP.
    assert!(corelane("status --url").arg(router.address("AMQP").to_string()).fails_with(3).contains("--url"));
}

#[test]
fn https_is_verified_against_the_given_authority() {
    let authority = Authority::new();
    authority.issue();
    let router = authority.launch().start();
    let status = || corelane("status --url").arg(format!("https://localhost:{}", router.address("HTTPS").port()));
    assert!(status().fails_with(3).contains("--ca-cert"));
    status().arg("--ca-cert").arg(authority.path("cert.pem")).succeeds();
}

#[test]
fn a_strangers_text_cannot_drive_the_terminal() {
    let router = Router::start();
    Amqp::connect(&router).tap("red\u{1b}[31m", "#");
    let mut tap = router.command("tap site/# --count 1").spawn();
    let mut announcement = String::new();
    BufReader::new(tap.stderr.as_mut().unwrap()).read_line(&mut announcement).unwrap();
    assert!(announcement.starts_with("tapping"), "{announcement}");
    let mut device = Mqtt::clean(&router, "device");
    device.publish("office/door", "open");
    device.publish("site/temp", "\u{1b}[2J\n");

    let tapped = tap.wait_with_output().unwrap();
    assert_eq!((tapped.status.code(), &tapped.stdout[..]), (Some(0), &b"site/temp \\u{1b}[2J\\n\n"[..]));
    for line in ["queue list", "explain site/temp", "queue get red\u{1b}[31m -n 2"] {
        let text = router.command(line).succeeds();
        assert!(text.contains("\\u{1b}") && !text.contains('\u{1b}'), "{text}");
    }
}

#[test]
fn an_administrator_frees_a_client_id() {
    let router = Router::start();
    Mqtt::leave_session(&router, "line/7", "site/#");
    router.command("user add ann secret --tags monitoring").succeeds();
    router.command("ctl set_permissions ann .* .* .*").succeeds();
    assert_eq!(column(router.command("session list -p /").json(), "client_id"), json!(["line/7"]));
    assert!(router.command("session list").succeeds().contains("offline"));
    router.command("session delete line/7 -u ann --password secret").fails_with(4);
    router.command("session delete line/7 --vhost /").succeeds();
    router.command("session delete line/7").fails_with(5);
    assert!(!log_in(&router, "line/7", "ann", "secret").session_present);
}

#[test]
fn definitions_move_from_one_router_to_another() {
    let (old, new) = (Router::start(), Router::start());
    old.command("user add ann secret --tags monitoring").succeeds();
    old.command("queue declare jobs").succeeds();
    let (export, note) = old.command("definitions export").exits_with(0);
    assert!(note.contains("new password") && note.contains("ann"), "{note}");

    new.command("definitions import -").input(&export[..export.len() / 2]).fails_with(1);
    new.command("definitions import -").input(export).succeeds();
    new.command("status -u ann --password secret").succeeds();
    assert_eq!(column(new.command("queue list").json(), "name"), json!(["jobs"]));
}

#[test]
fn an_import_into_one_virtual_host_names_what_differs() {
    let router = Router::start();
    let file = json!({ "queues": [{ "name": "jobs", "durable": true, "arguments": { "x-queue-type": "quorum" } }] });
    let (_, note) = router.command("definitions import - -p /").input(file.to_string()).exits_with(0);
    assert!(note.starts_with("differs: queues[0] \"jobs\""), "{note}");
}

#[test]
fn the_exchanges_that_rabbitmqctl_exports_of_its_own_do_not_stop_an_import() {
    let router = Router::start();
    let from = |source| json!({ "source": source, "destination": "audit", "destination_type": "queue" });
    let file = json!({
        "exchanges": [{ "name": "amq.rabbitmq.log", "type": "topic", "durable": true }],
        "queues": [{ "name": "audit", "durable": true }],
        "bindings": [from("amq.rabbitmq.log"), from("amq.rabbitmq.event"), from("amq.fanout")],
    });
    let (_, notes) = router.command("definitions import - -p /").input(file.to_string()).exits_with(0);
    assert_eq!(notes.matches("left out").count(), 3, "{notes}");
    assert_eq!(column(router.command("definitions export").json()["bindings"].take(), "source"), json!(["amq.fanout"]));
}

#[test]
fn a_key_that_the_json_library_reserves_is_listed_exported_and_imported() {
    let (old, new) = (Router::start(), Router::start());
    let reserved = || table([("$serde_json::private::RawValue", AMQPValue::LongLongInt(1))]);
    let (queue, exchange) = ("jobs".into(), "amq.headers".into());
    let mut backend = Amqp::connect(&old);
    backend.declare("jobs", reserved());
    backend.call(method!(Queue, queue::Bind { queue, exchange, arguments: reserved(), ..Default::default() }));
    assert_eq!(column(old.command("queue list").json(), "name"), json!(["jobs"]));

    let export = old.command("definitions export").succeeds();
    new.command("definitions import -").input(&export).succeeds();
    assert_eq!(new.command("definitions export").succeeds(), export);
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(corelane("completions").arg(shell).succeeds().contains("set_permissions"));
    }
}
