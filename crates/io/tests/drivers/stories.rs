//! What every driver must do.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use corelane_io::{Action, Token};
use socket2::SockRef;

use crate::Setup;
use crate::echo::{Habits, Order, Report};
use crate::server::{Server, expect_bytes, expect_echo, in_parallel, pattern};

const MIB: usize = 1024 * 1024;

fn reset(client: TcpStream) {
    SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
}

fn connect_paused(server: &Server) -> (TcpStream, Token) {
    let (client, token) = server.connect_with_token();
    expect_echo(&client, b"hello");
    server.order(Order::Act(Action::Pause(token)));
    // A second turn, by which the driver has told the kernel.
    server.order(Order::Act(Action::Pause(token)));
    (client, token)
}

pub fn input_of_any_size_is_echoed(setup: Setup) {
    for splice in [false, true] {
        let server = setup.start_with(1, Habits { splice, ..Habits::default() });
        let client = server.connect();
        for length in [1, 180, 65_536, 131_072, 262_144, 262_145, 3 * MIB] {
            expect_echo(&client, &pattern(length, length));
        }
        server.finish();
    }
}

pub fn a_slow_reader_gets_everything_and_holds_nobody_up(setup: Setup) {
    for splice in [false, true] {
        let server = setup.start_with(1, Habits { splice, ..Habits::default() });
        let mut slow = server.connect();
        let bytes = pattern(0, 24 * MIB);
        slow.write_all(&bytes).unwrap();

        expect_echo(&server.connect(), b"not held up");
        bytes.chunks(10_000).for_each(|chunk| expect_bytes(&slow, chunk));
        server.finish();
    }
}

pub fn bulk_senders_keep_their_own_bytes(setup: Setup) {
    let server = setup.start();
    in_parallel(32, |seed| {
        let client = server.connect();
        pattern(seed, 2 * MIB).chunks(100_000).for_each(|chunk| expect_echo(&client, chunk));
    });
    server.finish();
}

/// More sockets than fit any of a driver's queues.
pub fn a_fleet_that_speaks_at_once_is_answered(setup: Setup) {
    let clients = (corelane_io::raise_descriptor_limit().unwrap() as usize / 12).min(1500);
    let server = setup.start();
    let fleet: Vec<_> = (0..clients).map(|_| server.connect_with_token().0).collect();
    for length in [180, 1, 180, 4000, 180] {
        server.stall_during(|| {
            fleet.iter().enumerate().for_each(|(seed, mut client)| client.write_all(&pattern(seed, length)).unwrap());
        });
        fleet.iter().enumerate().for_each(|(seed, client)| expect_bytes(client, &pattern(seed, length)));
    }
    server.finish();
}

pub fn a_paused_connection_is_read_only_once_resumed(setup: Setup) {
    let server = setup.start();
    let (mut client, token) = connect_paused(&server);
    client.write_all(b"held").unwrap();
    expect_echo(&server.connect_with_token().0, b"others go on");
    assert_eq!(server.next_report(), Report::Closed { input_bytes: 12 });

    client.set_nonblocking(true).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    client.set_nonblocking(false).unwrap();

    server.order(Order::Act(Action::Resume(token)));
    expect_bytes(&client, b"held");
    expect_echo(&client, b"and more");
    server.finish();
}

pub fn pausing_in_mid_stream_loses_nothing(setup: Setup) {
    let server = setup.start();
    let (client, token) = server.connect_with_token();
    thread::scope(|scope| {
        let talker = scope.spawn(|| pattern(0, 4 * MIB).chunks(9000).for_each(|chunk| expect_echo(&client, chunk)));
        while !talker.is_finished() {
            server.order(Order::Act(Action::Pause(token)));
            server.order(Order::Act(Action::Resume(token)));
        }
    });
    server.finish();
}

pub fn a_paused_connection_that_is_reset_is_reported_closed(setup: Setup) {
    let server = setup.start();
    let (mut client, _) = connect_paused(&server);
    client.write_all(b"unread").unwrap();
    reset(client);

    assert_eq!(server.next_report(), Report::Closed { input_bytes: 11 });
    server.finish();
}

pub fn a_half_close_while_paused_keeps_the_input_and_gets_an_answer(setup: Setup) {
    let server = setup.start();
    let (mut client, token) = connect_paused(&server);
    client.write_all(b"goodbye").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    server.order(Order::Act(Action::Pause(token)));

    server.order(Order::Act(Action::Resume(token)));
    expect_bytes(&client, b"goodbye");
    assert_eq!(server.next_report(), Report::Closed { input_bytes: 12 });
    server.finish();
}

pub fn a_peer_that_sends_and_leaves_is_read_to_the_end(setup: Setup) {
    let server = setup.start();
    let (mut client, token) = connect_paused(&server);
    client.write_all(&pattern(0, 20_000)).unwrap();
    drop(client);

    // Far more than the socket takes at once, so the send meets the reset that its own start provoked.
    let mut unwanted = corelane_wire::OutBuf::default();
    unwanted.tail().resize(16 * MIB, 0);
    server.order(Order::Act(Action::Send(token, unwanted)));
    assert_eq!(server.next_report(), Report::Closed { input_bytes: 20_005 });
    server.finish();
}

pub fn input_that_comes_with_a_reset_is_followed_by_the_close(setup: Setup) {
    let server = setup.start();
    let (mut client, _) = server.connect_with_token();
    expect_echo(&client, b"hello");
    server.stall_during(|| {
        client.write_all(b"goodbye").unwrap();
        reset(client);
    });

    assert_eq!(server.next_report(), Report::Closed { input_bytes: 12 });
    server.finish();
}

pub fn a_connection_moves_with_bytes_in_flight(setup: Setup) {
    let server = setup.start_with(3, Habits { moves: 5, ..Habits::default() });
    in_parallel(8, |seed| expect_echo(&server.connect(), &pattern(seed, 2 * MIB)));

    let reports = (0..8 * 7).map(|_| server.next_report());
    assert_eq!(reports.filter(|report| matches!(report, Report::Opened { .. })).count(), 8 * 6);
    server.finish();
}

pub fn last_words_reach_a_peer_that_is_still_sending(setup: Setup) {
    let server = setup.start_with(1, Habits { refusal: Some(b"too large"), ..Habits::default() });
    let mut client = server.connect();
    client.write_all(&vec![0; 8 * MIB]).unwrap();

    let mut answer = Vec::new();
    client.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, b"too large");
    server.finish();
}

pub fn closing_gives_up_a_blocked_send(setup: Setup) {
    let server = setup.start();
    let (mut client, token) = server.connect_with_token();
    let bytes = pattern(0, 24 * MIB);
    client.write_all(&bytes).unwrap();
    server.post(Order::Act(Action::Close(token)));
    assert!(matches!(server.next_report(), Report::Closed { .. }));

    let mut received = Vec::new();
    client.read_to_end(&mut received).unwrap();
    assert!(received.len() < bytes.len() && bytes.starts_with(&received));
    server.finish();
}

pub fn no_ring_of_the_doorbell_is_lost(setup: Setup) {
    let server = setup.start();
    // Actions for a connection that does not exist, which the driver must also ignore.
    for _ in 0..2000 {
        server.order(Order::Act(Action::Close(7)));
        server.order(Order::Act(Action::Resume(7)));
    }
    server.finish();
}

pub fn a_deadline_brings_a_turn(setup: Setup) {
    let server = setup.start();
    for delay_us in [0, 50, 20_000] {
        server.order(Order::WakeAt(Instant::now() + Duration::from_micros(delay_us)));
        assert_eq!(server.next_report(), Report::Woke);
    }
    server.finish();
}

pub fn reused_tokens_never_mix_connections_up(setup: Setup) {
    let server = setup.start_with(2, Habits::default());
    in_parallel(8, |talker| {
        for round in 0..100 {
            let mut client = server.connect();
            expect_echo(&client, &pattern(talker * 100 + round, 300));
            if round % 2 == 0 {
                client.write_all(b"never to be read back").unwrap();
            }
            if round % 3 == 0 {
                reset(client);
            }
        }
    });
    let reports = (0..2 * 800).map(|_| server.next_report());
    assert_eq!(reports.filter(|report| matches!(report, Report::Closed { .. })).count(), 800);
    server.finish();
}

pub fn connections_are_dealt_in_turn_until_accepting_stops(setup: Setup) {
    let mut server = setup.start_with(5, Habits::default());
    let mut clients = Vec::new();
    for shard in 0..5 {
        clients.push(server.connect());
        assert_eq!(server.next_report(), Report::Opened { shard, token: 0 });
    }
    server.running.stop_accepting();
    clients.iter().for_each(|client| expect_echo(client, b"still served"));

    server.finish();
    clients.iter().for_each(|mut client| assert_eq!(client.read(&mut [0]).unwrap(), 0));
}
