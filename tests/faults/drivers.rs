//! The router where the kernel withholds something, and on each driver by name.

use mqttbytes::QoS::AtLeastOnce;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::rig::amqp::Amqp;
use crate::rig::mqtt::Mqtt;
use crate::rig::router::{Launch, Router};
use crate::rig::{MIB, numbered};

fn expect_routing_both_ways(router: Router) {
    let mut backend = Amqp::connect(&router);
    backend.tap("telemetry", "up");
    backend.consume("telemetry", 10);
    for (n, bytes) in [8, 8, 8, 8, 1000, 100_000, 4 * MIB].into_iter().enumerate() {
        let mut device = Mqtt::clean(&router, &format!("device-{n}")).subscribed("down", AtLeastOnce);
        device.publish("up", numbered::body(n, bytes));
        let body = backend.receive().body;
        backend.publish("amq.topic", "down", body);
        assert_eq!(numbered::number(&device.receive().payload, bytes), n);
        device.disconnect();
    }
    router.stop();
}

/// A restriction that a thread takes on passes to the processes that it starts, and not to other tests.
fn on_own_thread(story: impl FnOnce() + Send + 'static) {
    std::thread::spawn(story).join().unwrap();
}

// P3
#[test]
fn with_io_uring_denied_the_router_says_so_and_routes_on_epoll() {
    on_own_thread(|| {
        let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
        let (rules, denial) = (calls.map(|call| (call, Vec::new())).into(), SeccompAction::Errno(libc::EPERM as u32));
        let machine = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, denial, machine).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();

        assert!(Launch::new().flag("io", "uring").complaint().contains("cannot use the uring driver"));
        let router = Launch::new().flag("io", "auto").start();
        assert!(router.banner.contains("on the epoll driver"));
        router.expect_log("using the epoll driver");
        expect_routing_both_ways(router);
    });
}

// P3
#[test]
fn with_64_kib_of_locked_memory_the_router_names_its_driver_and_routes() {
    on_own_thread(|| {
        // This capability lifts the limit. Only root has it, and only root may give it up.
        _ = remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK);
        let router = Launch::new().flag("io", "auto").after_shell_command("ulimit -l 64").start();
        let capabilities = u64::from_str_radix(&router.status("CapEff"), 16).unwrap();
        assert_eq!(capabilities & CapabilitySet::IPC_LOCK.bits(), 0);

        assert!(["uring", "epoll"].iter().any(|name| router.banner.contains(&format!("on the {name} driver"))));
        expect_routing_both_ways(router);
    });
}

#[test]
#[cfg(feature = "glommio")]
fn the_router_routes_and_stops_cleanly_on_glommio() {
    expect_routing_both_ways(Launch::new().flag("io", "glommio").start());
}
