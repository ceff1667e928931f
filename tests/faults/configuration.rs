//! Settings from a file, the environment and flags; reloading them; and the log.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::PATIENCE;
use crate::rig::amqp::Amqp;
use crate::rig::command::corelane;
use crate::rig::router::Launch;

fn write(launch: &Launch, name: &str, text: impl ToString) -> PathBuf {
    let path = launch.data_dir().with_file_name(name);
    fs::write(&path, text.to_string()).unwrap();
    path
}

fn queues(names: &[&str]) -> Value {
    let queue = |name| json!({ "name": name, "vhost": "/", "durable": true, "auto_delete": false, "arguments": {} });
    json!({ "queues": Vec::from_iter(names.iter().map(queue)) })
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let launch = Launch::new();
    let file = write(&launch, "a.toml", "shards = 1\nmemory_limit = '64 MiB'\n[mqtt]\nvhost = 'file'");
    let report = corelane("check --shards 3")
        .env("CORELANE_CONFIG", &file)
        .env("CORELANE_SHARDS", "2")
        .env("CORELANE_MQTT_VHOST", "environment")
        .json();
    let expected = json!({
        "shards": { "value": "3", "from": "flag" },
        "mqtt_vhost": { "value": "environment", "from": "environment" },
        "memory_limit": { "value": "64 MiB", "from": "file" },
    });
    assert_eq!(report["settings"], expected);

    let router = launch.flag("config", file).start();
    assert!(router.banner.contains("shards 4") && router.banner.contains("64.0 MiB"), "{}", router.banner);
}

#[test]
fn an_unknown_key_stops_the_start() {
    let launch = Launch::new();
    let complaint = launch.clone().flag("config", write(&launch, "a.toml", "\nshrads = 2")).complaint();
    assert!(complaint.contains("a.toml, line 2") && complaint.contains("`shards`"), "{complaint}");
    assert!(!launch.data_dir().exists());
}

#[test]
fn no_password_is_shown_by_help_or_by_check() {
    for line in ["serve --help", "status --help", "check --default-user ann", "check --default-user ann --json"] {
        let run = corelane(line).env("CORELANE_DEFAULT_PASS", "hunter2").env("CORELANE_PASSWORD", "hunter2");
        assert!(!run.env("CORELANE_URL", "http://ann:hunter2@127.0.0.1:0").succeeds().contains("hunter2"));
    }
}

#[test]
fn the_first_administrator_takes_the_place_of_guest_in_an_empty_directory_only() {
    let launch = Launch::new().flag("default-user", "ann");
    assert!(launch.complaint().contains("CORELANE_DEFAULT_PASS"));
    let password = write(&launch, "password", "first secret\r\n");
    let launch = launch.flag("default-pass-file", &password);
    launch.start().stop();
    write(&launch, "password", "second secret");

    let router = launch.start();
    router.command("status").fails_with(4);
    let inside = router.command("user list").env("CORELANE_DEFAULT_USER", "ann");
    let users = inside.env("CORELANE_DEFAULT_PASS", "first secret").json();
    assert_eq!((users.as_array().unwrap().len(), &users[0]["tags"]), (1, &json!(["administrator"])));
    assert!(!router.log().contains("secret"));
}

#[test]
fn definitions_are_there_at_the_start_and_never_revert_a_password() {
    let launch = Launch::new();
    let mut definitions = queues(&["jobs"]);
    definitions["users"] = json!([{ "name": "ann", "password": "old", "tags": ["administrator"] }]);
    let launch = launch.clone().flag("definitions", write(&launch, "d.json", definitions));
    let router = launch.start();
    assert_eq!(Amqp::connect(&router).ready_count("jobs"), 0);
    router.command("user set-password ann new -u ann --password old").succeeds();
    router.stop();

    let router = launch.start();
    router.command("status -u ann --password new").succeeds();
    router.command("status -u ann --password old").fails_with(4);
}

#[test]
fn definitions_that_are_refused_stop_the_start_and_fail_the_check() {
    let launch = Launch::new();
    let mut definitions = queues(&["jobs", "astray"]);
    definitions["queues"][1]["vhost"] = "nowhere".into();
    let file = write(&launch, "d.json", definitions);
    assert!(corelane("check --definitions").arg(&file).exits_with(1).0.contains("astray"));
    assert!(launch.clone().flag("definitions", file).complaint().contains("astray"));
    assert_eq!(launch.start().command("queue list").json(), json!([]));
}

#[test]
fn a_check_knows_what_the_settings_would_create() {
    let launch = Launch::new();
    let permission = json!({ "user": "ann", "vhost": "plant", "configure": "", "write": "", "read": ".*" });
    let file = write(&launch, "d.json", json!({ "permissions": [permission] }));
    corelane("check --definitions").arg(&file).fails_with(1);
    corelane("check --default-user ann --default-pass secret --mqtt-vhost plant --definitions").arg(file).succeeds();
}

#[test]
fn sighup_applies_what_it_can_and_names_the_rest() {
    let launch = Launch::new();
    let settings = "definitions = 'd.json'\n";
    write(&launch, "d.json", queues(&[]));
    let file = write(&launch, "a.toml", format!("{settings}log_level = 'error'"));
    let router = launch.clone().flag("config", file).start();
    let mut client = Amqp::connect(&router);

    write(&launch, "a.toml", "shrads = 2");
    router.signal(Signal::HUP);
    router.expect_log("keeping the old settings");

    write(&launch, "d.json", queues(&["jobs"]));
    write(&launch, "a.toml", format!("{settings}log_level = 'info'\nlogin_timeout = '1m'\nshards = 1"));
    router.signal(Signal::HUP);
    router.expect_log("reloaded");
    // The flag for the shards still beats the file.
    assert!(router.log().contains("need a restart: login_timeout\n"), "{}", router.log());
    assert_eq!(client.ready_count("jobs"), 0);

    write(&launch, "d.json", "{");
    router.signal(Signal::HUP);
    router.expect_log("keeping the old definitions");
    assert_eq!(client.ready_count("jobs"), 0);
}

#[test]
fn systemd_hears_when_the_router_is_ready() {
    // A socket's path must be short.
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut router = corelane("serve --shards 1 --mqtt 0 --amqp 0 --ws off --http off --data-dir")
        .arg(directory.path().join("data"))
        .env("NOTIFY_SOCKET", path)
        .spawn();
    let mut message = [0; 64];
    let heard = systemd.recv(&mut message);
    router.kill().and_then(|()| router.wait()).unwrap();
    assert_eq!(&message[..heard.unwrap()], b"READY=1\n");
}

#[test]
fn a_json_log_has_one_object_a_line_whatever_a_client_sends() {
    let router = Launch::new().flag("log-format", "json").start();
    router.command("status --password wrong -u").arg("a\nb\u{1b}[2J").fails_with(4);
    router.expect_log("WARN");
    for line in router.log().split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let event: Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|field| event[field].is_string()), "{line}");
    }
}
