//! An input read as what three clients do to a router, while two honest ones look on.
//!
//! The first byte picks the number of shards and how the bytes are cut. Steps follow, each after a [`SEPARATOR`]. A
//! step's first byte is `kind << 2 | client`.

use corelane_core::Protocol;
use corelane_store::FakeDisk;

use crate::router::{Client, Router};
use crate::{amqp, contains, mqtt, pieces};

pub const SEPARATOR: u8 = 0xFE;
pub const HANG_UP: u8 = 1;
/// For as many seconds as the step's next byte says, cubed.
pub const WAIT: u8 = 2;
pub const CUT_POWER: u8 = 3;
/// Enough to make a body shared, and give its packet a buffer of its own.
pub const PADDING: &[u8] = &[b'.'; 33_000];

const MOST_STEPS: usize = 48;
/// An input that names the onlookers may take over a session, or delete a queue.
const ONLOOKER: &[u8] = b"onlooker";

/// Turns a step of any other kind than those above into bytes for the socket.
pub type Encode = fn(kind: u8, bytes: &[u8]) -> Vec<u8>;

pub fn seed(steps: &[(u8, u8, &[u8])]) -> Vec<u8> {
    let steps = steps.iter().flat_map(|(client, kind, bytes)| [&[SEPARATOR, kind << 2 | client], *bytes].concat());
    [1].into_iter().chain(steps).collect()
}

/// Each step's client, kind and bytes.
pub fn steps(input: &[u8]) -> impl Iterator<Item = (usize, u8, &[u8])> {
    let steps = input.split(|byte| *byte == SEPARATOR).skip(1).take(MOST_STEPS).filter_map(<[u8]>::split_first);
    steps.map(|(head, bytes)| (usize::from(head & 3) % 3, head >> 2 & 15, bytes))
}

pub fn check(protocol: Protocol, encode: Encode, input: &[u8]) {
    let Some(&first) = input.first().filter(|_| !contains(input, ONLOOKER)) else { return };
    let hold = |cut| hold(protocol, encode, input, 1 + u16::from(first & 1), cut);
    let whole = hold(0);
    if first >= 0xC0 {
        // Which of two receivers is served first may hang on a hash, so the bytes themselves may differ.
        let outcome = |client: &Client| (client.is_open, client.received.is_empty());
        let cut = hold(first);
        assert!(whole.iter().map(outcome).eq(cut.iter().map(outcome)), "cutting the bytes changed who is connected");
        assert_eq!(sorted_bodies(&whole[0]), sorted_bodies(&cut[0]), "cutting the bytes changed what was routed");
    }
}

fn sorted_bodies(client: &Client) -> Vec<Vec<u8>> {
    let mut bodies = client.bodies();
    bodies.sort();
    bodies
}

/// Returns every client that there has been.
fn hold(protocol: Protocol, encode: Encode, input: &[u8], shards: u16, cut: u8) -> Vec<Client> {
    let disk = FakeDisk::new(1);
    let (mut router, mut speakers, mut past) = (start_with_onlookers(&disk, shards), [None; 3], Vec::new());
    for (speaker, kind, bytes) in steps(input) {
        let client = speakers[speaker].filter(|client: &usize| router.clients[*client].is_open);
        match kind {
            HANG_UP => client.into_iter().for_each(|client| router.hang_up(client)),
            WAIT => router.wait(1000 * u64::from(*bytes.first().unwrap_or(&1)).pow(3)),
            CUT_POWER => {
                past.extend(finish(router));
                disk.cut_power();
                (router, speakers) = (start_with_onlookers(&disk, shards), [None; 3]);
            }
            _ => {
                let client = *speakers[speaker].insert(client.unwrap_or_else(|| router.connect(protocol)));
                router.send_pieces(client, pieces(&encode(kind, bytes), cut));
            }
        }
    }
    past.extend(finish(router));
    past
}

/// Clients 0 and 1 take all that is published to `amq.topic`, one in each protocol.
fn start_with_onlookers(disk: &FakeDisk, shards: u16) -> Router {
    let mut router = Router::start(disk, shards);
    let client = router.connect(Protocol::Mqtt);
    router.send(
        client,
        &[b"\x10\0\x04MQTT\x05\x02\0\0\0\0\x08onlooker", &b"\x82\0\x01\0\0\x01#\0"[..]].map(mqtt::framed).concat(),
    );
    let client = router.connect(Protocol::Amqp);
    let declare = amqp::method(1, b"\0\x32\0\x0a\0\0\x08onlooker\x04\0\0\0\0");
    let bind = amqp::method(1, b"\0\x32\0\x14\0\0\x08onlooker\x09amq.topic\x01#\0\0\0\0\0");
    let consume = amqp::method(1, b"\0\x3c\0\x14\0\0\x08onlooker\x01c\x02\0\0\0\0");
    router.send(client, &[amqp::login(), declare, bind, consume].concat());
    router
}

/// Whatever the others did, the onlookers are still served, and nobody has been sent anything malformed.
fn finish(mut router: Router) -> Vec<Client> {
    router.send(0, &mqtt::framed(b"\x30\0\x08onlooker\0onlooker"));
    for (number, client) in router.clients.iter().enumerate() {
        let bodies = client.bodies();
        assert!(number > 1 || (client.is_open && bodies.iter().any(|body| body == ONLOOKER)), "an onlooker was harmed");
    }
    router.clients
}
