//! Decides which plan is in force: the file's, with what remote control has laid over it.

mod discovery;
mod mailbox;
mod reserved;
mod session;
mod tasks;
mod twin_topic;

use std::fmt;
use std::sync::Arc;

use corelane_core::{Message, VhostId};
use corelane_io::Operator;
use corelane_rules::{Blueprint, Document, LinkKind, Mistake, Plan, Rights, Side, Twin};
use corelane_shard::Amendment;
use corelane_shard::routes::Route;
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) use self::reserved::ReservedTopics;
use self::session::Session;
use crate::Status;
use crate::switchboard::Switchboard;

/// The overlay's name in the data directory.
const OVERLAY: &str = "overlay";

const MOST_MISTAKES_TOLD: usize = 10;

/// The one handle on links and routes. Every call blocks.
#[derive(Clone)]
pub struct Director(Arc<Shared>);

struct Shared {
    operator: Operator,
    switchboard: Switchboard,
    reload_file: Box<dyn Fn() -> Result<(), String> + Send + Sync>,
    /// Held for the whole of a change, so that the store, the routes and the reports agree on the order.
    state: Mutex<State>,
}

struct State {
    twin: Twin,
    /// Why the twin lacks parts of the stored overlay.
    misfits: Vec<String>,
    session: Option<Session>,
    is_stopped: bool,
}

impl Director {
    /// `reload_file` serves the `Reload` task, by calling [`reload`](Self::reload) or having it called.
    pub fn start(
        operator: Operator,
        blueprint: Blueprint,
        reload_file: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let switchboard = Switchboard::new(operator.clone());
        let file = Arc::new(blueprint);
        let twin = Twin::without_overlay(file.clone());
        let state = Mutex::new(State { twin, misfits: Vec::new(), session: None, is_stopped: false });
        let director = Self(Arc::new(Shared { operator, switchboard, reload_file: Box::new(reload_file), state }));
        director.adopt(file)?;
        Ok(director)
    }

    /// Puts all of a changed file in force, or none of it.
    pub fn reload(&self, blueprint: Blueprint) -> Result<(), String> {
        self.adopt(Arc::new(blueprint))
    }

    /// The running routes that would take this message from a client, by name.
    pub fn routes_for(&self, vhost: VhostId, message: &Message<'_>) -> Vec<Arc<Route>> {
        self.0.switchboard.routes_for(vhost, message)
    }

    pub fn status(&self) -> Status {
        let state = self.0.state.lock();
        let (overlay, overlay_misfits) = (state.twin.shown_overlay().map(Value::Object), state.misfits.clone());
        drop(state);
        Status { overlay, overlay_misfits, ..self.0.switchboard.status() }
    }

    /// Goes back to what the file says. False if there was no overlay.
    pub fn clear_overlay(&self) -> Result<bool, String> {
        let mut state = self.0.state.lock();
        if self.stored_overlay().is_none() {
            return Ok(false);
        }
        let twin = Twin::without_overlay(state.twin.file().clone());
        self.commit(&mut state, twin)?;
        tracing::info!("cleared the overlay of remote control");
        Ok(true)
    }

    /// Call it before the router stops.
    pub fn stop(&self) {
        let mut state = self.0.state.lock();
        (state.is_stopped, state.session) = (true, None);
        self.0.switchboard.stop();
    }

    fn adopt(&self, file: Arc<Blueprint>) -> Result<(), String> {
        let mut state = self.0.state.lock();
        warn_of_missing_logins(file.plan());
        let control = file.plan().remote_control.clone();
        let is_same_session = state.session.as_ref().map(Session::spec) == control.as_ref();
        // It listens before its link connects, because the remote may be holding a patch.
        let opened = control.filter(|_| !is_same_session).map(|spec| Session::open(self, spec)).transpose()?;

        let (mut twin, mut misfits) = self.restore(&file);
        if let Err(cause) = self.0.switchboard.apply(twin.plan()) {
            if twin.overlay().is_empty() {
                return Err(cause);
            }
            twin = Twin::without_overlay(file);
            self.0.switchboard.apply(twin.plan())?;
            misfits.push(cause);
        }
        for cause in &misfits {
            tracing::warn!(cause, "leaving out what does not fit the file from the overlay of remote control");
        }
        (state.twin, state.misfits) = (twin, misfits);
        // A new session on a link reports when it hears that the link is up.
        let reports_by_itself = opened.as_ref().is_some_and(|session| matches!(session.spec().side, Side::Link(_)));
        if !is_same_session {
            state.session = opened;
        }
        if !reports_by_itself {
            state.report();
        }
        Ok(())
    }

    /// What does not fit stays in the store, so that undoing a change of the file brings it back.
    fn restore(&self, file: &Arc<Blueprint>) -> (Twin, Vec<String>) {
        let stored = self.stored_overlay().map(|bytes| serde_json::from_slice(&bytes)).transpose();
        let Ok(stored) = stored else { return (Twin::without_overlay(file.clone()), vec!["it cannot be read".into()]) };
        let (twin, misfits) = Twin::restore(file.clone(), stored.unwrap_or_default());
        (twin, misfits.iter().map(Mistake::to_string).collect())
    }

    fn patch(&self, patch: Document) -> Result<(), String> {
        let mut state = self.0.state.lock();
        let twin = state.twin.patched(patch).map_err(|mistakes| tell(&mistakes))?;
        for (name, route) in twin.routes_started_since(&state.twin) {
            let of_file = twin.file().plan().routes.get(name);
            let is_new = of_file.is_none() && !state.twin.plan().routes.contains_key(name);
            let leftovers = if is_new { self.0.switchboard.backlogs_of(name) } else { Vec::new() };
            let verdict = self.0.operator.topology(|topology| {
                Rights::check_route(name, route, topology)?;
                Rights::check_inheritance(name, route, of_file, &leftovers, topology)
            });
            verdict.map_err(|mistake| mistake.to_string())?;
        }
        if twin.overlay() == state.twin.overlay() {
            state.report();
            return Ok(());
        }
        self.commit(&mut state, twin)?;
        tracing::info!("remote control has changed the links and routes");
        Ok(())
    }

    /// The store comes first, because a route that has been removed cannot be brought back with its messages.
    fn commit(&self, state: &mut State, twin: Twin) -> Result<(), String> {
        if state.is_stopped {
            return Err("the router is stopping".into());
        }
        let before = self.stored_overlay();
        let overlay = Some(twin.overlay()).filter(|overlay| !overlay.is_empty());
        self.store_overlay(overlay.map(|overlay| Value::from(overlay.clone()).to_string().into_bytes()))?;
        if let Err(cause) = self.0.switchboard.apply(twin.plan()) {
            return self.store_overlay(before).and(Err(cause));
        }
        (state.twin, state.misfits) = (twin, Vec::new());
        state.report();
        Ok(())
    }

    fn stored_overlay(&self) -> Option<Vec<u8>> {
        self.0.operator.topology(|topology| topology.memo(OVERLAY).map(<[u8]>::to_vec))
    }

    fn store_overlay(&self, value: Option<Vec<u8>>) -> Result<(), String> {
        self.0.operator.amend(vec![Amendment::PutMemo { name: OVERLAY.into(), value }])
    }
}

impl State {
    fn report(&self) {
        if let Some(session) = &self.session {
            twin_topic::report(session.line(), &self.twin);
        }
    }
}

impl fmt::Debug for Director {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Director").finish_non_exhaustive()
    }
}

/// Such a link is valid, because a patch may bring its login.
fn warn_of_missing_logins(plan: &Plan) {
    for (name, link) in &plan.links {
        if matches!(&link.kind, LinkKind::Kafka(kafka) if kafka.sasl.is_some()) && link.username.is_none() {
            tracing::warn!("link {name:?} has `sasl` but no login in the file (add `username` and `password`)");
        }
    }
}

fn tell(mistakes: &[Mistake]) -> String {
    mistakes.iter().take(MOST_MISTAKES_TOLD).map(Mistake::to_string).collect::<Vec<_>>().join("; ")
}
