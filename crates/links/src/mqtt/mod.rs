//! The client of an MQTT link: versions 3.1, 3.1.1 and 5, over TCP, TLS or WebSocket.
//!
//! `login` opens a `socket`, and `connection` serves it until it ends. `inbound` takes what the `subscriptions` bring,
//! and `outbound` sends shipments at the pace that `suspicion` allows.

mod connection;
mod cover;
mod echoes;
mod ending;
mod flights;
mod inbound;
mod keepalive;
mod login;
mod outbound;
mod publisher;
mod socket;
mod subscriptions;
mod suspicion;
mod websocket;

use corelane_rules::LinkKind;
use tokio::time::sleep;

use self::connection::Connection;
use self::echoes::Echoes;
use self::inbound::Inbound;
use self::subscriptions::Subscriptions;
use self::suspicion::Suspicion;
use crate::link::Link;

/// What outlasts a connection.
struct Session {
    inbound: Inbound,
    subscriptions: Subscriptions,
    echoes: Echoes,
    suspicion: Suspicion,
    /// The connections in a row that the remote has closed instead of answering the greeting.
    spurned_greetings: u32,
}

pub(crate) async fn run(mut link: Link) {
    let LinkKind::Mqtt { version, websocket_path } = link.spec.kind.clone() else { return };
    let mut session = Session {
        inbound: Inbound::new(link.name.clone(), link.inlet.clone(), version),
        subscriptions: Subscriptions::new(link.health.clone(), version),
        echoes: Echoes::new(),
        suspicion: Suspicion::default(),
        spurned_greetings: 0,
    };
    loop {
        // One connection goes without the greeting. The next may be to a corelane again.
        let greets = session.spurned_greetings < ending::CLOSES_THAT_MEAN_NO;
        let login = login::log_in(&link, version, websocket_path.as_deref(), greets);
        let ending = match session.inbound.submit_during(login).await {
            Ok((socket, terms)) => Connection::new(&mut link, &mut session, socket, terms).serve().await,
            Err(ending) => ending,
        };
        session.inbound.submit_during(sleep(link.health.report_down(&ending))).await;
    }
}
