//! One shard's AMQP connections, as the shard drives them.

use corelane_core::{Cx, Event, Farewell, Flow, Frontend, Node, Outlet, Skim, Token};

use crate::channel::Shared;
use crate::connection::Connection;
use crate::outlet::PlaceMarker;

pub struct Amqp {
    /// By token.
    pub(crate) connections: Vec<Option<Box<Connection>>>,
    pub(crate) shared: Shared,
}

impl Amqp {
    pub fn new(node: &Node) -> Self {
        Self { connections: Vec::new(), shared: Shared::new(&node.settings) }
    }

    pub fn set_place_marker(&mut self, marker: PlaceMarker) {
        self.shared.outlet.set_place_marker(marker);
    }

    /// Closes a connection with an operator's own words.
    pub fn evict(&mut self, token: Token, reason: &str, cx: &mut Cx<'_>) {
        self.with(token, |connection, shared| connection.evict(reason, shared, cx));
    }

    #[inline]
    fn with<T>(&mut self, token: Token, act: impl FnOnce(&mut Connection, &mut Shared) -> T) -> Option<T> {
        let connection = self.connections.get_mut(token as usize)?.as_mut()?;
        Some(act(connection, &mut self.shared))
    }
}

impl Frontend for Amqp {
    fn outlet(&mut self) -> &mut dyn Outlet {
        &mut self.shared.outlet
    }

    fn handle_open(&mut self, token: Token, _: &mut Cx<'_>) {
        let index = token as usize;
        if self.connections.len() <= index {
            self.connections.resize_with(index + 1, || None);
        }
        self.connections[index] = Some(Box::new(Connection::new(token)));
    }

    fn handle_input(&mut self, token: Token, input: &mut &[u8], cx: &mut Cx<'_>) -> Flow {
        self.with(token, |connection, shared| connection.handle_input(input, shared, cx)).unwrap_or(Flow::Stopped)
    }

    fn skim(&mut self, token: Token, input: &[u8], cx: &mut Cx<'_>) -> Skim {
        self.with(token, |connection, shared| connection.skim(input, shared, cx)).unwrap_or(Skim::Stop)
    }

    fn handle_event(&mut self, event: Event, cx: &mut Cx<'_>) {
        match event {
            Event::Answer(token, answer) => {
                self.with(token, |connection, shared| connection.handle_answer(answer, shared, cx));
            }
            Event::Cancelled(outlet, key) => {
                if let Some(address) = self.shared.outlet.address_of(outlet.index, key) {
                    self.with(address.token, |connection, shared| {
                        connection.handle_cancelled(address.channel, outlet.index, shared, cx);
                    });
                }
            }
            Event::Blocked(token, is_blocked) => {
                self.with(token, |connection, _| connection.handle_blocked(is_blocked, cx));
            }
            Event::RightsChanged(_) => {
                self.connections
                    .iter_mut()
                    .flatten()
                    .for_each(|connection| connection.review_rights(&mut self.shared, cx));
            }
            _ => {}
        }
    }

    fn handle_receipts(&mut self, token: Token, cx: &mut Cx<'_>) -> bool {
        self.with(token, |connection, shared| connection.send_receipts(shared, cx)).unwrap_or(false)
    }

    fn handle_room(&mut self, token: Token, cx: &mut Cx<'_>) {
        self.shared.outlet.handle_room(token, cx.hub);
    }

    fn handle_timer(&mut self, token: Token, cx: &mut Cx<'_>) {
        self.with(token, |connection, shared| connection.handle_timer(shared, cx));
    }

    fn handle_farewell(&mut self, token: Token, why: Farewell, cx: &mut Cx<'_>) {
        self.with(token, |connection, shared| connection.handle_farewell(why, shared, cx));
    }

    fn handle_closed(&mut self, token: Token, cx: &mut Cx<'_>) {
        if let Some(mut connection) = self.connections.get_mut(token as usize).and_then(Option::take) {
            connection.release(None, &mut self.shared, cx);
            self.shared.outlet.forget_connection(token);
        }
    }
}
