//! What is known about a link's connection. It outlasts changes of the link.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use corelane_core::{Millis, RouteId};
use corelane_io::now;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::backoff::Backoff;
use crate::switchboard::{News, Tell};
use crate::{LastError, LinkState};

/// A connection that has lasted this long was a success, even if it carried nothing.
const STEADY_MS: Millis = 10_000;

/// Each change is logged once.
#[derive(Clone)]
pub(crate) struct Health(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    is_up: watch::Sender<bool>,
    /// The sources that have been neither set up nor refused on this connection, of those that someone waits for.
    awaited_sources: watch::Sender<BTreeSet<RouteId>>,
    record: Mutex<Record>,
}

pub(crate) struct Record {
    pub state: LinkState,
    pub since: Millis,
    pub connects: u64,
    pub sent: u64,
    pub refused: u64,
    pub received: u64,
    pub last_error: Option<LastError>,
    pub source_troubles: BTreeMap<RouteId, String>,
    /// Those who hear of each connection.
    pub watchers: Vec<Arc<Tell>>,
    backoff: Backoff,
    /// The messages that had been dealt with at the last failure.
    carried_before: u64,
}

impl Health {
    pub fn new(name: Arc<str>) -> Self {
        let record = Record {
            state: LinkState::Connecting,
            since: now(),
            connects: 0,
            sent: 0,
            refused: 0,
            received: 0,
            last_error: None,
            source_troubles: BTreeMap::new(),
            watchers: Vec::new(),
            backoff: Backoff::slow(),
            carried_before: 0,
        };
        Self(Arc::new(Shared {
            name,
            is_up: watch::Sender::new(false),
            awaited_sources: <_>::default(),
            record: Mutex::new(record),
        }))
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.record.lock()
    }

    pub async fn until_up_is(&self, wanted: bool) {
        _ = self.0.is_up.subscribe().wait_for(|&is_up| is_up == wanted).await;
    }

    /// Ends when each of them has been reported on, from this call on.
    pub fn until_sources_tried(&self, routes: BTreeSet<RouteId>) -> impl Future<Output = ()> + use<> {
        self.0.awaited_sources.send_replace(routes);
        let mut awaited = self.0.awaited_sources.subscribe();
        async move { _ = awaited.wait_for(BTreeSet::is_empty).await }
    }

    /// For a client that is new, or for none.
    pub fn restart(&self, state: LinkState) {
        let mut record = self.record();
        record.backoff.reset();
        record.source_troubles.clear();
        self.enter(&mut record, state);
    }

    /// The remote has accepted the login.
    pub fn report_up(&self) {
        let mut record = self.record();
        if self.enter(&mut record, LinkState::Up) {
            tracing::info!("link {:?} is up", self.0.name);
            record.connects += 1;
            record.watchers.iter().for_each(|tell| tell(News::Connected));
        }
    }

    /// Returns how long to wait before the next attempt.
    pub fn report_down(&self, cause: &dyn Display) -> Duration {
        let (mut record, text) = (self.record(), cause.to_string());
        let carried = record.sent + record.refused + record.received;
        let was_steady = record.state == LinkState::Up && record.since + STEADY_MS <= now();
        if std::mem::replace(&mut record.carried_before, carried) < carried || was_steady {
            record.backoff.reset();
        }
        let is_new = record.last_error.as_ref().is_none_or(|last| last.text != text);
        if self.enter(&mut record, LinkState::Down) || is_new {
            tracing::warn!("link {:?} is down: {}", self.0.name, text.escape_debug());
        }
        record.last_error = Some(LastError { at: now(), text });
        record.backoff.next_pause()
    }

    /// Why a route's source gives nothing although the link is up, or `None` once it works.
    pub fn report_source(&self, route: RouteId, trouble: Option<&dyn Display>) {
        self.0.awaited_sources.send_if_modified(|awaited| awaited.remove(&route));
        let troubles = &mut self.record().source_troubles;
        let Some(text) = trouble.map(ToString::to_string) else { return drop(troubles.remove(&route)) };
        if troubles.get(&route) != Some(&text) {
            tracing::warn!("link {:?}: {}", self.0.name, text.escape_debug());
            troubles.insert(route, text);
        }
    }

    /// False if it was in that state already.
    fn enter(&self, record: &mut Record, state: LinkState) -> bool {
        let is_change = std::mem::replace(&mut record.state, state) != state;
        if is_change {
            record.since = now();
            self.0.is_up.send_replace(state == LinkState::Up);
        }
        is_change
    }
}
