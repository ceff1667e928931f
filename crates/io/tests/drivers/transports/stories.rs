//! What TLS and WebSocket must do on every driver.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use corelane_io::{Action, Driver};

use super::ANY_DRIVER;
use super::client::{Client, Stack, Stream, secure};
use crate::Setup;
use crate::echo::{Habits, Order, Report};
use crate::server::{Server, expect_echo, in_parallel, pattern};

const MIB: usize = 1024 * 1024;

fn on_every_stack(setup: Setup, shard_count: usize, habits: Habits, story: impl Fn(&Stack, &Server)) {
    for stack in Stack::all() {
        let server = setup.serve(stack.transport.clone(), shard_count, habits);
        story(&stack, &server);
        server.finish();
    }
}

pub fn input_of_any_size_is_echoed(setup: Setup) {
    for splice in [false, true] {
        on_every_stack(setup, 1, Habits { splice, ..Habits::default() }, |stack, server| {
            let mut client = stack.connect(server);
            for length in [1, 125, 126, 16_384, 16_385, 65_535, 65_536, 131_072, 131_073, 3 * MIB] {
                client.expect_echo(&pattern(length, length));
            }
        });
    }
}

pub fn a_slow_reader_gets_a_large_send_and_holds_nobody_up(setup: Setup) {
    let bytes = pattern(0, 16 * MIB);
    on_every_stack(setup, 1, Habits::default(), |stack, server| {
        let mut slow = stack.connect(server);
        slow.send(&bytes);
        stack.connect(server).expect_echo(b"not held up");
        slow.expect(&bytes);
    });
}

pub fn a_connection_moves_with_bytes_in_flight(setup: Setup) {
    on_every_stack(setup, 2, Habits { moves: 5, ..Habits::default() }, |stack, server| {
        in_parallel(8, |seed| {
            let (mut client, bytes) = (stack.connect(server), pattern(seed, MIB / 2));
            bytes.chunks(1000 + seed * 9000).for_each(|chunk| client.send(chunk));
            client.expect(&bytes);
        });
    });
}

pub fn last_words_are_followed_by_a_proper_goodbye(setup: Setup) {
    for moves in [0, 1] {
        on_every_stack(setup, 2, Habits { refusal: Some(b"no"), moves, ..Habits::default() }, |stack, server| {
            let mut client = stack.connect(server);
            client.send(b"may I?");
            client.expect(b"no");
            client.expect_goodbye();
        });
    }
}

pub fn a_goodbye_from_the_peer_comes_after_its_input(setup: Setup) {
    on_every_stack(setup, 1, Habits::default(), |stack, server| {
        let mut client = stack.over(server.connect_with_token().0);
        client.expect_echo(b"hello");
        server.stall_during(|| {
            client.send(b"last");
            client.say_goodbye();
        });
        client.expect(b"last");
        client.expect_goodbye();
        assert_eq!(server.next_report(), Report::Closed { input_bytes: 9 });
    });
}

pub fn closing_gives_up_a_blocked_send(setup: Setup) {
    on_every_stack(setup, 1, Habits::default(), |stack, server| {
        let (socket, token) = server.connect_with_token();
        let mut client = stack.over(socket);
        client.send(&vec![0; 24 * MIB]);
        server.post(Order::Act(Action::Close(token)));
        let reports = [server.next_report(), server.next_report()];
        assert!(reports.iter().any(|report| matches!(report, Report::Closed { .. })), "{reports:?}");
    });
}

pub fn a_crowd_that_shakes_hands_at_once_gets_in(setup: Setup) {
    let [stack, ..] = Stack::all();
    let server = setup.serve(stack.transport.clone(), 1, Habits::default());
    let mut established = stack.over(server.connect_with_token().0);
    established.expect_echo(b"before");
    let config = stack.config.as_ref().unwrap();
    let mut crowd: Vec<_> = (0..200).map(|_| secure(config, server.connect_with_token().0)).collect();

    server.stall_during(|| crowd.iter_mut().for_each(|tls| assert!(tls.conn.write_tls(&mut tls.sock).unwrap() > 0)));
    established.expect_echo(b"during");
    let mut crowd: Vec<_> = crowd.into_iter().map(|tls| Client::Bytes(Stream::Tls(tls.into()))).collect();
    crowd.iter_mut().enumerate().for_each(|(seed, client)| client.send(&pattern(seed, 100)));
    crowd.iter_mut().enumerate().for_each(|(seed, client)| client.expect(&pattern(seed, 100)));
    server.finish();
}

/// A socket whose writes are cut short, each of which the shard reads before the next.
struct Splitter<'a> {
    socket: TcpStream,
    server: &'a Server,
    max_bytes: usize,
    writes: usize,
}

impl Write for Splitter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writes += 1;
        let limit = 1 + usize::from(pattern(self.writes, 1)[0]) % self.max_bytes;
        let written = self.socket.write(&bytes[..bytes.len().min(limit)])?;
        self.server.order(Order::Act(Action::Resume(0)));
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Splitter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }
}

#[test]
fn how_the_input_is_split_makes_no_difference() {
    for max_bytes in [1, 7, 200] {
        on_every_stack(ANY_DRIVER, 1, Habits::default(), |stack, server| {
            let mut stack = stack.clone();
            // Handshake messages in many records, too.
            stack.config.iter_mut().for_each(|config| Arc::make_mut(config).max_fragment_size = Some(40));
            let socket = server.connect_with_token().0;
            socket.set_nodelay(true).unwrap();
            let mut client = stack.over(Splitter { socket, server, max_bytes, writes: 0 });
            let bytes = pattern(max_bytes, 700);
            [&bytes[..1], &[], &bytes[1..4], &bytes[4..100], &bytes[100..]].iter().for_each(|part| client.send(part));
            client.expect(&bytes);
        });
    }
}

/// On io_uring, input still arrives after a pause.
#[test]
fn a_goodbye_waits_while_the_connection_is_paused() {
    let [_, stack, _] = Stack::all();
    let server = Setup::if_allowed(Driver::Uring, true).unwrap_or(ANY_DRIVER).serve(
        stack.transport.clone(),
        1,
        Habits::default(),
    );
    let (socket, token) = server.connect_with_token();
    let mut client = stack.over(socket);
    client.expect_echo(b"hello");
    server.stall_during(|| {
        server.post(Order::Act(Action::Pause(token)));
        client.say_goodbye();
    });
    assert_eq!(server.next_report(), Report::Obeyed);
    (0..4).for_each(|_| server.order(Order::Act(Action::Pause(token))));

    server.post(Order::Act(Action::Resume(token)));
    client.expect_goodbye();
    server.finish();
}

#[test]
fn a_plain_listener_is_passed_through() {
    let server = ANY_DRIVER.serve(Default::default(), 2, Habits { moves: 1, ..Habits::default() });
    expect_echo(&server.connect(), b"plain");
    server.finish();
}
