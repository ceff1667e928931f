//! The latest connections that a shard has closed, and why. A new one reuses the buffers of the oldest.

use std::collections::VecDeque;
use std::fmt::{Display, Write};
use std::net::SocketAddr;

use crate::ids::{Millis, Protocol, Token, VhostId};
use crate::local::Local;

const MOST_CLOSINGS: usize = 128;
const MOST_NAME_BYTES: usize = 256;
const MOST_TEXT_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CloseReason {
    /// It said that it was leaving.
    Client,
    SocketLost,
    KeepAlive,
    TakenOver,
    LoginRefused,
    NotPermitted,
    ProtocolError,
    Operator,
}

/// Whose connection it is. A name is empty if it is not known.
#[derive(Clone, Copy, Default)]
pub struct Party<'a> {
    /// Set once it has logged in. Until then the names are only its claims.
    pub vhost: Option<VhostId>,
    pub user: &'a [u8],
    pub client_id: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Closing {
    pub protocol: Protocol,
    pub peer: SocketAddr,
    pub vhost: Option<VhostId>,
    pub user: Vec<u8>,
    pub client_id: Vec<u8>,
    pub opened_at: Millis,
    pub closed_at: Millis,
    pub reason: CloseReason,
    pub text: String,
}

impl Local {
    /// Records why a connection ends. Only its first reason counts.
    #[cold]
    pub fn note_closing(&mut self, token: Token, party: Party<'_>, reason: CloseReason, why: &dyn Display) {
        if !self.ports.claim_closing(token) {
            return;
        }
        let oldest = if self.closings.len() == MOST_CLOSINGS { self.closings.pop_front() } else { None };
        let (mut user, mut client_id, mut text) =
            oldest.map(|old| (old.user, old.client_id, old.text)).unwrap_or_default();
        for (name, kept) in [(party.user, &mut user), (party.client_id, &mut client_id)] {
            name[..name.len().min(MOST_NAME_BYTES)].clone_into(kept);
        }
        text.clear();
        _ = write!(text, "{why}");
        if text.len() > MOST_TEXT_BYTES {
            text = text.char_indices().take_while(|&(at, _)| at < MOST_TEXT_BYTES).map(|(_, char)| char).collect();
        }
        let peer = self.ports.peer(token);
        self.closings.push_back(Closing {
            protocol: peer.protocol,
            peer: peer.address,
            vhost: party.vhost,
            user,
            client_id,
            opened_at: self.ports.history(token).opened_at,
            closed_at: self.now,
            reason,
            text,
        });
    }

    /// The oldest first.
    pub fn closings(&self) -> &VecDeque<Closing> {
        &self.closings
    }
}
