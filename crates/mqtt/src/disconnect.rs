//! How a connection ends, by the client's wish or the router's, and what becomes of its session.

use std::fmt::Display;
use std::mem::take;

use bstr::ByteSlice;
use corelane_core::{CloseReason, Cx, Local, Token};
use corelane_wire::mqtt::{self, Disconnect, ReasonCode, Version};

use crate::fault::Fault;
use crate::session::{Presence, Session, allowed_expiry_s};
use crate::{Client, Mqtt};

impl Mqtt {
    pub(crate) fn handle_disconnect(
        &mut self,
        token: Token,
        disconnect: &Disconnect<'_>,
        cx: &mut Cx<'_>,
    ) -> Result<(), Fault> {
        let Some(index) = self.client(token).map(|client| client.session) else { return Ok(()) };
        let session = &mut self.sessions.all[index as usize];
        match disconnect.session_expiry {
            Some(1..) if session.expiry_s == 0 => return Err(ReasonCode::ProtocolError.into()),
            Some(expiry_s) => session.expiry_s = allowed_expiry_s(expiry_s, cx),
            None => {}
        }
        let why: &dyn Display = if disconnect.reason == ReasonCode::Success {
            session.will = None;
            &"The client sent DISCONNECT"
        } else {
            &format!("The client sent DISCONNECT, with the reason: {}", disconnect.reason)
        };
        cx.hub.local.note_closing(token, session.party(), CloseReason::Client, why);
        self.depart(token, cx);
        cx.hub.local.ports.close(token);
        Ok(())
    }

    /// Ends a connection from the router's side, and tells an MQTT 5 client why.
    pub(crate) fn expel(&mut self, token: Token, fault: Fault, cx: &mut Cx<'_>) {
        if let Some(&mut Client { version, session, is_peer, .. }) = self.client(token) {
            if fault.reason != ReasonCode::ServerShuttingDown {
                let session = &self.sessions.all[session as usize];
                let cause = fault.cause.map_or_else(|| fault.reason.to_string(), |cause| cause.to_string());
                tracing::info!("closing MQTT client {:?}: {cause}", session.client_id.as_bstr());
                session.note_expulsion(token, fault.reason, &cause, &mut cx.hub.local);
            }
            // The DISCONNECT is optional (section 4.13.1). Mosquitto leaves it out here, and its packet tests insist.
            if (version == Version::V5 || is_peer) && fault.cause != Some(mqtt::Error::PingResponseWithBody) {
                cx.hub.local.ports.write(token, |out| mqtt::write_disconnect(out.tail(), fault.reason, None));
            }
        }
        self.depart(token, cx);
        cx.hub.local.ports.close(token);
    }

    /// Parts a connection from its session, if it still has one.
    pub(crate) fn depart(&mut self, token: Token, cx: &mut Cx<'_>) {
        let Some(mut client) = self.clients[token as usize].take() else { return };
        let index = client.session;
        cx.hub.local.stats.mqtt_connected.subtract(1);
        self.sessions.stop_delivering(index, cx.hub);
        let session = &mut self.sessions.all[index as usize];
        session.presence = Presence::Away { since: cx.hub.local.now };
        if let Some(request) = client.request.take().filter(|request| !request.replays.is_empty()) {
            session.rare.owed_replays = request.replays;
        }
        let mut receipts =
            client.publisher.if_used().map(|publisher| take(&mut publisher.receipts)).unwrap_or_default();
        // A refusal is known only in the turn when its ticket is done.
        session.note_refusals(&mut receipts, &mut cx.hub.local);
        if session.is_kept && !receipts.is_empty() {
            self.orphans.push((index, session.store_id, receipts));
        }
        self.review_absence(index, cx);
        if let Some(session) = self.sessions.all.get(index as usize) {
            session.save(cx);
        }
    }
}

impl Session {
    /// Records why the router ends its connection.
    fn note_expulsion(&self, token: Token, code: ReasonCode, cause: &str, local: &mut Local) {
        let (reason, why): (_, &dyn Display) = match code {
            ReasonCode::KeepAliveTimeout => {
                (CloseReason::KeepAlive, &"It was silent for longer than its keep-alive allows")
            }
            ReasonCode::SessionTakenOver => {
                (CloseReason::TakenOver, &"Another connection came with the same client id")
            }
            ReasonCode::AdministrativeAction => (CloseReason::Operator, &"An operator ended its session"),
            ReasonCode::NotAuthorized => {
                (CloseReason::NotPermitted, &"Its user is not, or is no longer, allowed what it did")
            }
            _ => (CloseReason::ProtocolError, &format!("It broke a rule or a limit of MQTT: {cause}")),
        };
        local.note_closing(token, self.party(), reason, why);
    }
}
