//! `corelane backup` while messages flow, and a router started on the copy.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use mqttbytes::QoS;

use crate::rig::amqp::{Amqp, table};
use crate::rig::mqtt::{Mqtt, message, retained};
use crate::rig::numbered::{body, number};
use crate::rig::router::{Launch, Router};
use crate::rig::{KIB, eventually, heavy_turn};

const BODY_BYTES: usize = 2 * KIB;
const BURST: usize = 50;

/// Ends the traffic also when an assertion fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Returns how many messages had been acknowledged before each backup began.
fn back_up_under_traffic<const N: usize>(router: &Router, targets: [&Path; N]) -> [usize; N] {
    let (acknowledged, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (mut device, mut worker) = (Mqtt::clean(router, "device"), Amqp::connect(router));
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        scope.spawn(|| {
            for first in (0..).step_by(BURST).take_while(|_| !is_over.load(SeqCst)) {
                device.publish_all((first..first + BURST).map(|index| message("site/count", body(index, BODY_BYTES))));
                acknowledged.store(first + BURST, SeqCst);
            }
        });
        // Files come and go while they are being sent.
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                worker.declare("churn", table([]));
                worker.publish_all("", "churn", (0..BURST).map(|index| body(index, 32 * KIB)));
                worker.delete("churn");
            }
        });
        targets.map(|target| {
            let wanted = acknowledged.load(SeqCst) + 2000;
            eventually("more traffic", || acknowledged.load(SeqCst) >= wanted);
            let before = acknowledged.load(SeqCst);
            router.command("backup").arg(target).succeeds();
            before
        })
    })
}

#[test]
fn a_backup_under_traffic_has_everything_that_was_acknowledged_before_it() {
    let _turn = heavy_turn();
    let router = Launch::new().flag("memory-limit", "32MiB").start();
    router.command("user add ann secret --tags monitoring").succeeds();
    Amqp::connect(&router).tap("history", "site.#");
    Mqtt::leave_session(&router, "panel", "site/#");
    Mqtt::clean(&router, "").publish_all([retained("state", "on")]);

    let copies = [Launch::new(), Launch::new().flag("shards", "1")];
    let archive = copies[1].data_dir().with_file_name("copy.tar");
    let counts = back_up_under_traffic(&router, [&copies[0].data_dir(), &archive]);
    for private in [&copies[0].data_dir(), &archive] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    tar::Archive::new(fs::File::open(archive).unwrap()).unpack(copies[1].data_dir()).unwrap();

    for (copy, count) in copies.iter().zip(counts) {
        let restored = copy.start();
        let bodies = Amqp::connect(&restored).drain("history");
        assert!(bodies.len() >= count, "only {} of {count}", bodies.len());
        assert!(bodies.iter().map(|body| number(body, BODY_BYTES)).eq(0..bodies.len()));
        let mut panel = Mqtt::kept(&restored, "panel");
        (0..count).for_each(|index| assert_eq!(number(&panel.receive().payload, BODY_BYTES), index));
        assert_eq!(Mqtt::clean(&restored, "").subscribed("state", QoS::AtMostOnce).receive_text(), "on");
        restored.command("status -u ann --password secret").succeeds();
        assert!(!restored.log().contains("ERROR"), "{}", restored.log());
    }
}

#[test]
fn a_backup_needs_an_administrator_and_replaces_nothing() {
    let launch = Launch::new();
    let router = launch.start();
    router.command("user add ann secret --tags monitoring,policymaker").succeeds();
    let target = launch.data_dir().with_file_name("copy");
    router.command("backup -u ann --password secret").arg(&target).fails_with(4);
    assert!(!target.exists());
    assert!(router.command("backup").arg(launch.data_dir()).fails_with(1).contains("already exists"));
}
