//! Very large packets take turns to arrive, so that a fleet which uploads all at once cannot exhaust the memory.

use corelane_core::{CloseReason, Farewell, Millis, Timer, Token, Topology};
use indexmap::IndexMap;

use crate::world::World;

/// A smaller packet never waits.
const UPLOAD_BYTES: usize = 1 << 20;
/// A header alone takes no turn.
const EARNEST_BYTES: usize = 64 << 10;
/// While others wait, an upload that gains less than this from one review to the next is ended.
const LEAST_PROGRESS_BYTES: usize = 64 << 10;
const REVIEW_MS: Millis = 30_000;

/// Whether a packet of this size needs a turn, now that so much of it has come.
#[inline]
pub(crate) fn is_upload(packet_bytes: usize, arrived_bytes: usize) -> bool {
    packet_bytes > UPLOAD_BYTES && (EARNEST_BYTES..packet_bytes).contains(&arrived_bytes)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum UploadStage {
    #[default]
    None,
    Waiting,
    Running,
}

struct Upload {
    packet_bytes: usize,
    /// What its connection had received at the last review.
    reviewed_bytes: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Uploads {
    running: IndexMap<Token, Upload>,
    running_bytes: usize,
    /// In order of arrival, with the sizes of their packets.
    waiting: IndexMap<Token, usize>,
}

impl World {
    /// Puts a connection in line for a packet of this size, unless it is already.
    pub fn begin_upload(&mut self, token: Token, packet_bytes: usize) {
        let stage = &mut self.connections[token as usize].upload;
        if *stage == UploadStage::None {
            *stage = UploadStage::Waiting;
            self.uploads.waiting.insert(token, packet_bytes);
            self.admit_uploads();
        }
    }

    #[inline]
    pub fn end_upload(&mut self, token: Token) {
        match std::mem::take(&mut self.connections[token as usize].upload) {
            UploadStage::None => return,
            UploadStage::Waiting => _ = self.uploads.waiting.shift_remove(&token),
            UploadStage::Running => {
                let upload = self.uploads.running.swap_remove(&token);
                self.uploads.running_bytes -= upload.map_or(0, |upload| upload.packet_bytes);
            }
        }
        self.admit_uploads();
    }

    fn admit_uploads(&mut self) {
        let (uploads, local) = (&mut self.uploads, &mut self.hub.local);
        while let Some((&token, &packet_bytes)) = uploads.waiting.first() {
            let fits = uploads.running_bytes + packet_bytes <= local.node.settings.upload_budget_bytes();
            if !fits && !uploads.running.is_empty() {
                return local.timers.wake_by(Timer::Uploads, local.now + REVIEW_MS);
            }
            uploads.waiting.shift_remove_index(0);
            uploads.running.insert(token, Upload { packet_bytes, reviewed_bytes: None });
            uploads.running_bytes += packet_bytes;
            self.connections[token as usize].upload = UploadStage::Running;
            local.ports.wake_reader(token);
        }
    }

    /// Ends the connections that keep others waiting and hardly send.
    pub fn review_uploads(&mut self, topology: &Topology) {
        let mut stalled = Vec::new();
        for (&token, upload) in &mut self.uploads.running {
            let connection = &self.connections[token as usize];
            let is_judged = !self.uploads.waiting.is_empty() && !connection.is_paused;
            let before = std::mem::replace(&mut upload.reviewed_bytes, is_judged.then_some(connection.received_bytes));
            if is_judged && before.is_some_and(|bytes| connection.received_bytes - bytes < LEAST_PROGRESS_BYTES as u64)
            {
                stalled.push(token);
            }
        }
        for token in stalled {
            self.note_closing(token, CloseReason::KeepAlive, &"It stalled in a large packet while others waited");
            self.bid_farewell(token, Farewell::Silence, topology);
            self.read_on(token, topology);
        }
        self.admit_uploads();
    }
}
