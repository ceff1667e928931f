//! The AMQP codec against the standard, against another codec, and against bad bytes.

mod clauses;
mod cross_check;
mod mutation;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5672), failure_persistence: None, ..Config::default() }
}

/// The payload of the one frame that `bytes` must be.
fn payload(bytes: &[u8]) -> &[u8] {
    let frame = corelane_wire::amqp::frame(bytes, 0).unwrap().unwrap();
    assert_eq!(frame.total_len, bytes.len());
    frame.payload
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

/// A table with a field of each type, out of order, with a repeated name.
const EVERY_TYPE: &[u8] = b"\x01zt\x02\x01yb\xff\x01xB\xff\x01ws\xff\xfe\x01vU\xff\xfd\x01uu\xff\xff\
    \x01tI\xff\xff\xff\xfc\x01si\xff\xff\xff\xff\x01rl\0\0\0\0\0\0\0\x05\x01qL\0\0\0\0\0\0\0\x06\
    \x01pf\x7f\xc0\0\x01\x01od\x3f\xf0\0\0\0\0\0\0\x01nD\x02\0\0\x01\0\x01mS\0\0\0\x01\xff\x01lx\0\0\0\x01\0\
    \x01kT\0\0\0\0\0\0\0\x07\x01jA\0\0\0\x03Vt\x01\x01iF\0\0\0\x03\x01aV\x01zV";
