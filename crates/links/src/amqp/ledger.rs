//! By route, the bindings that a link may have made on its remote.
//!
//! AMQP has no way to list them. So they are kept in the data directory, for a route that changes while the router is off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corelane_io::Operator;
use corelane_shard::Amendment;
use parking_lot::Mutex;

use super::bindings::Binding;
use crate::link::TEMPORARY_PREFIX;

#[derive(Clone)]
pub(super) struct Ledger(Arc<Shared>);

struct Shared {
    operator: Operator,
    memo_name: String,
    entries: Mutex<Entries>,
    /// Held until a save has ended, so that an older one cannot land last.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Entries {
    by_route: BTreeMap<String, BTreeSet<Binding>>,
    is_saved: bool,
}

impl Ledger {
    pub fn load(link_name: &str, operator: Operator) -> Self {
        let memo_name = format!("bindings of {link_name}");
        let stored = operator.topology(|topology| serde_json::from_slice(topology.memo(&memo_name)?).ok());
        let entries = Mutex::new(Entries { by_route: stored.unwrap_or_default(), is_saved: true });
        Self(Arc::new(Shared { operator, memo_name, entries, turn: Arc::default() }))
    }

    pub fn route_names(&self) -> Vec<Arc<str>> {
        self.0.entries.lock().by_route.keys().map(|name| name.as_str().into()).collect()
    }

    pub fn of(&self, route_name: &str) -> BTreeSet<Binding> {
        self.0.entries.lock().by_route.get(route_name).cloned().unwrap_or_default()
    }

    /// Returns when the note is on the disk.
    pub async fn note(&self, route_name: &str, bindings: BTreeSet<Binding>) {
        if !self.0.entries.lock().set(route_name, bindings) {
            return;
        }
        let (turn, shared) = (self.0.turn.clone().lock_owned().await, self.0.clone());
        let save = move || {
            shared.save();
            drop(turn);
        };
        _ = tokio::task::spawn_blocking(save).await;
    }
}

impl Entries {
    /// True if there is something to save.
    fn set(&mut self, route_name: &str, bindings: BTreeSet<Binding>) -> bool {
        let old = self.by_route.remove(route_name).unwrap_or_default();
        self.is_saved &= old == bindings || is_temporary(route_name);
        if !bindings.is_empty() {
            self.by_route.insert(route_name.into(), bindings);
        }
        !self.is_saved
    }
}

impl Shared {
    fn save(&self) {
        let mut entries = self.entries.lock();
        if std::mem::replace(&mut entries.is_saved, true) {
            return;
        }
        let lasting: BTreeMap<_, _> = entries.by_route.iter().filter(|(name, _)| !is_temporary(name)).collect();
        let value = (!lasting.is_empty()).then(|| serde_json::to_vec(&lasting).expect("every key is a text"));
        drop(entries);
        // It fails only when the router is stopping.
        _ = self.operator.amend(vec![Amendment::PutMemo { name: self.memo_name.clone(), value }]);
    }
}

/// The queue of such a route ends with its connection.
pub(super) fn is_temporary(route_name: &str) -> bool {
    route_name.starts_with(TEMPORARY_PREFIX)
}
