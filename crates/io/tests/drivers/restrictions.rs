//! Starting and running where the kernel withholds something.

use std::fs::File;
use std::io::Read;
use std::process::Command;
use std::{env, iter, thread};

use corelane_io::{Driver, Shards};
use rlimit::Resource;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::echo::Habits;
use crate::server::{Server, expect_echo};

/// Runs the calling test again in a process of its own, since what it restricts would reach the other tests.
fn in_own_process(test: impl FnOnce()) {
    const MARK: &str = "CORELANE_TEST_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let name = thread::current().name().unwrap().to_owned();
    let output = Command::new(env::current_exe().unwrap()).args(["--exact", &name]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

/// Affects only this thread, and those that it starts.
fn deny(system_call: i64) {
    let (rules, denial) = ([(system_call, Vec::new())].into(), SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denial, env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn expect_service(shards: Shards<crate::echo::Connection>) {
    let server = Server::start(shards, Habits { place: true, ..Habits::default() });
    (0..4).for_each(|_| expect_echo(&server.connect(), b"hello"));
    server.finish();
}

#[test]
fn denied_io_uring_is_a_fallback_when_automatic_and_an_error_when_named() {
    for system_call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register] {
        let restricted = thread::spawn(move || {
            deny(system_call);
            let error = Shards::<()>::new(2, Some(Driver::Uring)).err().unwrap();
            assert!(error.to_string().starts_with("cannot use the uring driver: "), "{error}");

            let shards = crate::prepare(2, None).unwrap();
            assert_eq!(shards.driver(), Driver::Epoll);
            assert!(shards.fallback_reason().is_some());
            expect_service(shards);
        });
        restricted.join().unwrap();
    }
}

#[test]
fn denied_io_uring_is_an_error_for_glommio() {
    in_own_process(|| {
        deny(libc::SYS_io_uring_setup);
        assert!(Shards::<()>::new(1, Some(Driver::Glommio)).is_err());
    });
}

#[test]
fn the_automatic_choice_works_with_64_kib_of_locked_memory() {
    in_own_process(|| {
        Resource::MEMLOCK.set(64 * 1024, 64 * 1024).unwrap();
        // Root is exempt from the limit while it has its capabilities.
        let none = rustix::thread::CapabilitySet::empty();
        let sets = rustix::thread::CapabilitySets { effective: none, permitted: none, inheritable: none };
        rustix::thread::set_capabilities(None, sets).unwrap();

        [1, 4, 1].into_iter().for_each(|count| expect_service(crate::prepare(count, None).unwrap()));
    });
}

#[test]
fn without_descriptors_newcomers_are_refused_and_the_rest_are_served() {
    in_own_process(|| {
        let server = Server::start(crate::prepare(1, None).unwrap(), Habits::default());
        let established = server.connect();
        expect_echo(&established, b"hello");
        let newcomers: Vec<_> = (0..3).map(|_| server.unconnected_client()).collect();

        Resource::NOFILE.set(64, 64).unwrap();
        let hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        for mut newcomer in &newcomers {
            newcomer.connect(&server.address.into()).unwrap();
            assert_eq!(newcomer.read(&mut [0]).unwrap(), 0);
        }
        expect_echo(&established, b"still here");

        drop(hoard);
        expect_echo(&server.connect(), b"welcome again");
        server.finish();
    });
}
