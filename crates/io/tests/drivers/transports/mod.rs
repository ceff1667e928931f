//! TLS and WebSocket around the echo engine, against clients of rustls and tungstenite.

mod authority;
mod certificates;
mod client;
mod log;
mod stories;
mod websocket;

use std::sync::Arc;

use corelane_io::{Driver, Transport, Transports};

use crate::echo::Habits;
use crate::server::Server;
use crate::{Setup, on_every_driver};

/// For what does not depend on the driver.
const ANY_DRIVER: Setup = Setup { driver: Driver::Epoll, place: true };

impl Setup {
    fn serve(self, transport: Transport, shard_count: usize, habits: Habits) -> Server {
        log::capture();
        let shards = crate::prepare(shard_count, Some(self.driver)).unwrap();
        let listeners: Arc<[_]> = [transport].into();
        let habits = Habits { place: self.place, ..habits };
        Server::start_wrapped(shards, habits, move |echo| Transports::new(echo, listeners.clone()))
    }
}

on_every_driver![
    input_of_any_size_is_echoed,
    a_slow_reader_gets_a_large_send_and_holds_nobody_up,
    a_connection_moves_with_bytes_in_flight,
    last_words_are_followed_by_a_proper_goodbye,
    a_goodbye_from_the_peer_comes_after_its_input,
    closing_gives_up_a_blocked_send,
    a_crowd_that_shakes_hands_at_once_gets_in,
];
