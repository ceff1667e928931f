//! Finds a session by its client id. The table holds only indexes, since the sessions have the names.

use std::hash::BuildHasher;

use corelane_core::VhostId;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::session::Session;

#[derive(Default)]
pub(crate) struct Directory {
    indexes: HashTable<u32>,
    hasher: RandomState,
}

fn key(sessions: &Slab<Session>, index: u32) -> (VhostId, &[u8]) {
    let session = &sessions[index as usize];
    (session.vhost, &session.client_id)
}

impl Directory {
    pub fn find(&self, vhost: VhostId, client_id: &[u8], sessions: &Slab<Session>) -> Option<u32> {
        let wanted = (vhost, client_id);
        self.indexes.find(self.hasher.hash_one(wanted), |&index| key(sessions, index) == wanted).copied()
    }

    pub fn add(&mut self, index: u32, sessions: &Slab<Session>) {
        let hash = |&index: &u32| self.hasher.hash_one(key(sessions, index));
        self.indexes.insert_unique(hash(&index), index, hash);
    }

    /// Call it before the session leaves `sessions`.
    pub fn remove(&mut self, index: u32, sessions: &Slab<Session>) {
        let hash = self.hasher.hash_one(key(sessions, index));
        if let Ok(entry) = self.indexes.find_entry(hash, |&other| other == index) {
            entry.remove();
        }
    }
}
