//! The MQTT codec against the standard, against another codec, and against bad bytes.

mod clauses;
mod cross_check;
mod mutation;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1883), failure_persistence: None, ..Config::default() }
}

/// The first byte and the body of the one packet that `bytes` must be.
fn split(bytes: &[u8]) -> (u8, &[u8]) {
    let frame = corelane_wire::mqtt::frame(bytes).unwrap().unwrap();
    assert_eq!(frame.total_len, bytes.len());
    (frame.first_byte, frame.body(bytes).unwrap())
}
