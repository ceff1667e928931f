//! Every story runs on every driver, over loopback.

mod echo;
#[cfg(target_os = "linux")]
mod restrictions;
mod server;
mod stories;
mod transports;

use corelane_io::{Driver, DriverUnavailable, Shards};

use crate::echo::Habits;
use crate::server::Server;

/// The kernel interrupts the thread that made an io_uring when it frees the ring, so that is never a test's own.
fn prepare<Parcel: Send + 'static>(count: usize, driver: Option<Driver>) -> Result<Shards<Parcel>, DriverUnavailable> {
    std::thread::spawn(move || Shards::new(count, driver)).join().unwrap()
}

#[derive(Clone, Copy)]
struct Setup {
    driver: Driver,
    place: bool,
}

impl Setup {
    /// `None` on a kernel that does not allow the driver, unless `CORELANE_TEST_ALL_DRIVERS` says that it should.
    fn if_allowed(driver: Driver, place: bool) -> Option<Self> {
        match prepare::<()>(1, Some(driver)) {
            Ok(_) => Some(Self { driver, place }),
            Err(error) if driver != Driver::Epoll && std::env::var_os("CORELANE_TEST_ALL_DRIVERS").is_none() => {
                eprintln!("skipped: {error}");
                None
            }
            Err(error) => panic!("{error}"),
        }
    }

    fn start(self) -> Server {
        self.start_with(1, Habits::default())
    }

    fn start_with(self, shard_count: usize, habits: Habits) -> Server {
        Server::start(prepare(shard_count, Some(self.driver)).unwrap(), Habits { place: self.place, ..habits })
    }
}

macro_rules! on_every_driver {
    ($($story:ident),* $(,)?) => {
        on_every_driver!(@ epoll, Epoll, true: $($story)*);
        #[cfg(target_os = "linux")]
        on_every_driver!(@ uring, Uring, true: $($story)*);
        #[cfg(target_os = "linux")]
        on_every_driver!(@ uring_unplaced, Uring, false: $($story)*);
        #[cfg(all(target_os = "linux", feature = "glommio"))]
        on_every_driver!(@ glommio, Glommio, true: $($story)*);
    };
    (@ $module:ident, $driver:ident, $place:literal: $($story:ident)*) => {
        mod $module {
            $(#[test]
            fn $story() {
                if let Some(setup) = crate::Setup::if_allowed(corelane_io::Driver::$driver, $place) {
                    super::stories::$story(setup);
                }
            })*
        }
    };
}

use on_every_driver;

on_every_driver![
    input_of_any_size_is_echoed,
    a_slow_reader_gets_everything_and_holds_nobody_up,
    bulk_senders_keep_their_own_bytes,
    a_fleet_that_speaks_at_once_is_answered,
    a_paused_connection_is_read_only_once_resumed,
    pausing_in_mid_stream_loses_nothing,
    a_paused_connection_that_is_reset_is_reported_closed,
    a_half_close_while_paused_keeps_the_input_and_gets_an_answer,
    a_peer_that_sends_and_leaves_is_read_to_the_end,
    input_that_comes_with_a_reset_is_followed_by_the_close,
    a_connection_moves_with_bytes_in_flight,
    last_words_reach_a_peer_that_is_still_sending,
    closing_gives_up_a_blocked_send,
    no_ring_of_the_doorbell_is_lost,
    a_deadline_brings_a_turn,
    reused_tokens_never_mix_connections_up,
    connections_are_dealt_in_turn_until_accepting_stops,
];

#[test]
fn drivers_are_known_by_name() {
    for driver in Driver::ALL {
        assert_eq!(driver.to_string().parse::<Driver>().unwrap(), driver);
    }
    assert!("kqueue".parse::<Driver>().is_err());
}

#[test]
#[cfg(all(target_os = "linux", not(feature = "glommio")))]
fn a_build_without_glommio_says_how_to_get_it() {
    let error = Shards::<()>::new(1, Some(Driver::Glommio)).err().unwrap();
    assert!(error.to_string().contains("--features glommio"));
}

#[test]
#[cfg(target_os = "linux")]
fn an_accepted_socket_inherits_no_delay_and_a_keepalive_within_five_minutes() {
    let listener = corelane_io::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let socket = socket2::Socket::from(listener.accept().unwrap().0);

    assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
    let probing = socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
    assert!((socket.tcp_keepalive_time().unwrap() + probing).as_secs() < 300);
}
