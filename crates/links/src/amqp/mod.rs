//! The client for an AMQP 0-9-1 link.
//!
//! It publishes on one connection and consumes on another. A broker that is short of room stops reading a publisher's
//! connection, and must still hear the acknowledgements that make room. Each route has a task and a channel of its own.

mod bindings;
mod channel;
mod connection;
mod content;
mod destination;
mod ledger;
mod login;
mod publisher;
mod source;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use self::bindings::OwnQueue;
use self::destination::{Destination, Suspects};
use self::ledger::Ledger;
use self::login::Login;
use self::source::Source;
use crate::health::Health;
use crate::link::{Inlet, Link, Shipment, Wishes};

/// The exchange that topics stand for.
const TOPIC_EXCHANGE: &str = "amq.topic";

pub(crate) async fn run(link: Link) {
    let Link { name, spec, client_id, wishes, inlet, mut shipments, health } = link;
    let login = Login { link_name: &name, spec: &spec, client_id: &client_id };
    let ledger = Ledger::load(&name, inlet.local.operator.clone());
    let client = Client { login, wishes, inlet, health, ledger, suspects: Arc::default() };
    loop {
        let cause = client.stay_connected(&mut shipments).await;
        sleep(client.health.report_down(&cause)).await;
    }
}

/// What outlasts a connection.
struct Client<'a> {
    login: Login<'a>,
    wishes: watch::Receiver<Wishes>,
    inlet: Inlet,
    health: Health,
    ledger: Ledger,
    suspects: Arc<Suspects>,
}

impl Client<'_> {
    async fn stay_connected(&self, shipments: &mut mpsc::Receiver<Shipment>) -> io::Error {
        let (connection, socket) = match self.login.connect("out").await {
            Ok(opened) => opened,
            Err(cause) => return cause,
        };
        self.health.report_up();
        let (mut tasks, mut routes) = (JoinSet::new(), HashMap::<Arc<str>, mpsc::UnboundedSender<Shipment>>::new());
        let sources = self.wishes.borrow().subscriptions.iter().map(|subscription| subscription.route).collect();
        let sources_tried = self.health.until_sources_tried(sources);
        let dispatch = async {
            // The answer to a first message would be lost if it came before its binding.
            _ = tokio::time::timeout(crate::dial::TIMEOUT / 2, sources_tried).await;
            while let Some(shipment) = shipments.recv().await {
                if routes.get(&shipment.route_name).is_none_or(|route| route.is_closed()) {
                    while tasks.try_join_next().is_some() {}
                    routes.retain(|_, route| !route.is_closed());
                    // A route has one shipment under way, which is the bound.
                    let (sender, receiver) = mpsc::unbounded_channel();
                    let destination = Destination::new(connection.clone(), self.wishes.clone(), self.suspects.clone());
                    tasks.spawn(destination.serve(receiver));
                    routes.insert(shipment.route_name.clone(), sender);
                }
                _ = routes[&shipment.route_name].send(shipment);
            }
            std::future::pending().await
        };
        let cause = tokio::select! {
            cause = socket.run() => cause,
            cause = self.consume() => cause,
            cause = dispatch => cause,
        };
        // Each destination reports what was confirmed, so that only the rest is sent again.
        drop(routes);
        tasks.join_all().await;
        cause
    }

    /// Connects once there is a source, and gives each one a task.
    async fn consume(&self) -> io::Error {
        let mut wishes = self.wishes.clone();
        while self.source_names(&mut wishes).is_empty() {
            changed(&mut wishes).await;
        }
        let (connection, socket) = match self.login.connect("in").await {
            Ok(opened) => opened,
            Err(cause) => return cause,
        };
        let supervise = async {
            let (mut tasks, mut running) = (JoinSet::new(), HashMap::<Arc<str>, AbortHandle>::new());
            loop {
                running.retain(|_, task| !task.is_finished());
                for name in self.source_names(&mut wishes) {
                    running.entry(name).or_insert_with_key(|name| {
                        let source = Source {
                            route_name: name.clone(),
                            own_queue: OwnQueue::new(self.login.client_id, name.clone(), self.ledger.clone()),
                            connection: connection.clone(),
                            wishes: self.wishes.clone(),
                            inlet: self.inlet.clone(),
                            health: self.health.clone(),
                        };
                        tasks.spawn(source.serve())
                    });
                }
                tokio::select! {
                    () = changed(&mut wishes) => {}
                    Some(_) = tasks.join_next() => {}
                }
            }
        };
        tokio::select! {
            biased;
            cause = socket.run() => cause,
            cause = supervise => cause,
        }
    }

    /// The routes that have a source here, or have left bindings behind.
    fn source_names(&self, wishes: &mut watch::Receiver<Wishes>) -> Vec<Arc<str>> {
        let wishes = wishes.borrow_and_update();
        let wanted = wishes.subscriptions.iter().map(|subscription| subscription.route_name.clone());
        wanted.chain(self.ledger.route_names()).collect()
    }
}

/// Wishes that nobody can change any more never do.
async fn changed(wishes: &mut watch::Receiver<Wishes>) {
    if wishes.changed().await.is_err() {
        std::future::pending().await
    }
}
