//! WebSocket requests and frames, written by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use corelane_io::Transport;

use super::ANY_DRIVER;
use crate::echo::{Habits, Report};
use crate::server::{Server, expect_bytes};

const REQUEST: &str = "GET /ws HTTP/1.1\r\nHost: router.example:15675\r\nConnection: keep-alive, Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Protocol: mqtt\r\n\r\n";

fn serve() -> Server {
    ANY_DRIVER.serve(Transport { tls: None, websocket: true }, 1, Habits::default())
}

fn with_header(header: &str) -> String {
    REQUEST.replace("\r\n\r\n", &format!("\r\n{header}\r\n\r\n"))
}

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [0x11, 0x22, 0x44, 0x88];
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte, 0x80 | payload.len() as u8].into_iter().chain(mask).chain(masked).collect()
}

/// Sends both in one write, and returns the head of the response.
fn ask(server: &Server, request: &str, frames: &[u8]) -> (TcpStream, String) {
    let mut client = server.connect();
    client.write_all(&[request.as_bytes(), frames].concat()).unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        client.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    (client, head)
}

#[test]
fn a_request_gets_the_response_that_fits_it() {
    let server = serve();
    for (request, expected) in [
        (REQUEST.into(), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="),
        (REQUEST.replace("/ws", "/mqtt?token=1"), "101 Switching"),
        (REQUEST.replace(": mqtt", ": stomp, mqttv3.1, mqtt"), "protocol: mqttv3.1\r\n"),
        (REQUEST.replace(": mqtt", ": stomp"), "400 Bad"),
        (REQUEST.replace("dGhl", ""), "400 Bad"),
        ("\x10\x0c\x00\x04MQTT".into(), "400 Bad"),
        (REQUEST.replace("/ws", "/"), "404 Not"),
        (REQUEST.replace("GET", "POST"), "405 Method"),
        (REQUEST.replace("Version: 13", "Version: 8"), "426 Upgrade"),
        ("GET /ws HTTP/1.1\r\n\r\n".into(), "426 Upgrade"),
        (with_header(&format!("Cookie: {}", "a".repeat(20_000))), "431 Request"),
    ] {
        let (mut client, head) = ask(&server, &request, b"");
        assert!(head.contains(expected), "{head}");
        if !head.contains("101 Switching") {
            assert!(client.read_to_end(&mut Vec::new()).unwrap() > 0);
        }
    }
    server.finish();
}

#[test]
fn a_page_that_loopback_did_not_serve_is_foreign() {
    let server = serve();
    for (header, is_foreign) in [
        ("User-Agent: none", false),
        ("Origin: http://localhost", false),
        ("Origin: https://127.8.0.1:15675", false),
        ("Origin: http://[::1]", false),
        ("Origin: http://[::1]:3000", false),
        ("Origin: https://::1:15675", false),
        ("Origin: null", true),
        ("Origin: http://router.example:15675", true),
        ("Origin: http://localhost.example", true),
        ("Origin: http://127.0.0.1.example:80", true),
        ("Origin: http://localhost\r\nOrigin: http://page.example", true),
        ("Forwarded: for=192.0.2.1", true),
        ("X-Forwarded-For: 192.0.2.1", true),
    ] {
        let (client, _) = ask(&server, &with_header(header), &frame(0x82, b"hi"));
        expect_bytes(&client, b"\x82\x02hi");
        drop(client);
        assert!(matches!(server.next_report(), Report::Opened { .. }));
        if is_foreign {
            assert_eq!(server.next_report(), Report::ForeignPage { input_bytes: 0 }, "{header}");
        }
        assert_eq!(server.next_report(), Report::Closed { input_bytes: 2 }, "{header}");
    }
    server.finish();
}

#[test]
fn pings_may_come_between_fragments_and_the_latest_is_answered() {
    let server = serve();
    let frames = [frame(0x02, b"a"), frame(0x89, b"1"), frame(0x8A, b""), frame(0x89, b"2"), frame(0x80, b"b")];
    expect_bytes(&ask(&server, REQUEST, &frames.concat()).0, b"\x8A\x012\x82\x02ab");
    server.finish();
}

#[test]
fn a_payload_is_passed_on_before_its_frame_has_ended() {
    let server = serve();
    let start = [&[0x82, 0xFF][..], &(1u64 << 60).to_be_bytes(), &[0; 4], b"hi"].concat();
    expect_bytes(&ask(&server, REQUEST, &start).0, b"\x82\x02hi");
    server.finish();
}

#[test]
fn a_bad_frame_gets_a_close_with_its_code() {
    let server = serve();
    for (frames, code) in [
        (frame(0x81, b"text"), 1003u16),
        (b"\x82\x01x".into(), 1002),
        (frame(0xC2, b"compressed"), 1002),
        (frame(0x83, b"unknown"), 1002),
        (frame(0x80, b"continues nothing"), 1002),
        ([frame(0x02, b""), frame(0x82, b"interrupts")].concat(), 1002),
        (frame(0x09, b"half a ping"), 1002),
        (b"\x89\xFE\x00\x7E\0\0\0\0".into(), 1002),
        (frame(0x88, b"\x03"), 1002),
        (frame(0x88, &1005u16.to_be_bytes()), 1002),
        (frame(0x88, b"\x03\xE8\xFF"), 1002),
    ] {
        let mut rest = Vec::new();
        ask(&server, REQUEST, &frames).0.read_to_end(&mut rest).unwrap();
        assert_eq!(rest, [[0x88, 2], code.to_be_bytes()].concat(), "{frames:?}");
    }
    server.finish();
}
