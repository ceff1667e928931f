//! Faults that other brokers have shipped, tried on the real binary over loopback. README.md lists the cases.
#![cfg(target_os = "linux")]

mod backup;
mod bad_input;
mod bridge;
mod commands;
mod configuration;
mod disk;
mod drivers;
mod format_1;
mod nonsense;
mod overload;
mod process;
mod queues;
mod retained;
mod rig;
mod sessions;
mod soak;
mod transports;

/// Runs a story at a small size in `cargo test`, and at its full size with `--ignored`. One runs at a time.
macro_rules! at_two_sizes {
    ($story:ident, $small:expr, $full:expr) => {
        mod $story {
            #[test]
            fn small() {
                let _turn = crate::rig::heavy_turn();
                super::$story($small);
            }

            #[test]
            #[ignore = "takes long"]
            fn full() {
                let _turn = crate::rig::heavy_turn();
                super::$story($full);
            }
        }
    };
}

use at_two_sizes;
