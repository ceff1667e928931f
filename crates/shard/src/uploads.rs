//! Very large packets take turns to arrive, so that a fleet which uploads all at once cannot exhaust the memory.

use corelane_core::{CloseReason, Farewell, Millis, Timer, Token, Topology};
use indexmap::IndexMap;

use crate::world::World;

/// A smaller packet never waits.
pub(crate) const UPLOAD_BYTES: usize = 1 << 20;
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
    /// Its whole packet. Once it has kept others waiting, only what had come by the last review.
    charged_bytes: usize,
    is_slow: bool,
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
                self.uploads.running_bytes -= upload.map_or(0, |upload| upload.charged_bytes);
            }
        }
        self.admit_uploads();
    }

    fn admit_uploads(&mut self) {
        let (uploads, local) = (&mut self.uploads, &mut self.hub.local);
        while let Some((&token, &packet_bytes)) = uploads.waiting.first() {
            let spare_bytes = local.node.settings.upload_budget_bytes().saturating_sub(uploads.running_bytes);
            // One may always try, however large, unless the slow ones have really filled the budget.
            let may_try = || spare_bytes > 0 && uploads.running.values().all(|upload| upload.is_slow);
            if packet_bytes > spare_bytes && !may_try() {
                return local.timers.wake_by(Timer::Uploads, local.now + REVIEW_MS);
            }
            uploads.waiting.shift_remove_index(0);
            uploads.running.insert(token, Upload { charged_bytes: packet_bytes, is_slow: false });
            uploads.running_bytes += packet_bytes;
            self.connections[token as usize].upload = UploadStage::Running;
            local.ports.wake_reader(token);
        }
    }

    /// If some still wait, makes room: slow uploads give up what they have not used, and stalled ones are ended.
    pub fn review_uploads(&mut self, topology: &Topology) {
        if self.uploads.waiting.is_empty() {
            return;
        }
        let mut stalled = Vec::new();
        for (&token, upload) in &mut self.uploads.running {
            let connection = &self.connections[token as usize];
            let arrived_bytes = connection.input.stashed_bytes();
            if upload.is_slow && arrived_bytes < upload.charged_bytes + LEAST_PROGRESS_BYTES && !connection.is_paused {
                stalled.push(token);
            }
            *upload = Upload { charged_bytes: arrived_bytes, is_slow: true };
        }
        self.uploads.running_bytes = self.uploads.running.values().map(|upload| upload.charged_bytes).sum();
        for token in stalled {
            self.note_closing(token, CloseReason::KeepAlive, &"It stalled in a large packet while others waited");
            self.bid_farewell(token, Farewell::Silence, topology);
            self.read_on(token, topology);
        }
        self.admit_uploads();
    }
}
