//! The one writer of the routing tables.
//!
//! It works in steps. A step's definitions are on the disk before any shard sees them, and its askers are answered
//! once every shard does.

use std::collections::VecDeque;

use corelane_core::keys::Key;
use corelane_core::{
    Answer, Binding, Change, Destination, Edit, Journal, Name, Note, Request, Revision, ShardId, Ticket, Topology,
    Vhost,
};
use corelane_store::Batch;
use foldhash::{HashMap, HashSet};
use left_right::{Absorb, ReadHandle, ReadHandleFactory, WriteHandle};

use crate::amend::{Amendment, Draft, MakeQueue, Sequel};

/// The most requests in one step, so that the first of a flood is answered soon.
const STEP_REQUESTS: usize = 4096;

#[derive(Clone)]
pub(crate) struct Tables(pub Topology);

impl Absorb<Revision> for Tables {
    fn absorb_first(&mut self, revision: &mut Revision, _: &Self) {
        self.0.revise(revision);
    }

    fn sync_with(&mut self, first: &Self) {
        self.clone_from(first);
    }
}

/// Reads the topology from any thread.
#[derive(Clone)]
pub struct TopologyReader(ReadHandleFactory<Tables>);

impl TopologyReader {
    pub fn read<T>(&self, read: impl FnOnce(&Topology) -> T) -> T {
        read(&crate::enter(&self.0.handle()).0)
    }
}

pub struct Control {
    tables: WriteHandle<Tables, Revision>,
    requests: VecDeque<Request>,
    journal: Journal,
    /// For each shard.
    notes: Vec<Vec<Note>>,
    sequel: Sequel,
}

impl Control {
    pub(crate) fn new(topology: Topology, shards: u16) -> (Self, ReadHandle<Tables>) {
        let (mut tables, reader) = left_right::new_from_empty(Tables(topology));
        tables.publish();
        let notes = (0..shards).map(|_| Vec::new()).collect();
        let sequel: Sequel = Box::new(|_| Vec::new());
        (Self { tables, requests: VecDeque::new(), journal: Journal::default(), notes, sequel }, reader)
    }

    /// It has the last word on every later list of amendments.
    pub fn set_sequel(&mut self, sequel: Sequel) {
        self.sequel = sequel;
    }

    pub fn topology_version(&self) -> u64 {
        crate::enter(&self.tables).0.version()
    }

    pub fn handle_requests(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.requests.extend(requests);
    }

    pub fn has_work(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Plans a step. If it returns a batch, the store must have written that before `finish_step`.
    pub fn begin_step(&mut self) -> Option<Batch> {
        let mut edits = Vec::new();
        let published = self.tables.enter()?;
        let mut has_changed_names = false;
        for _ in 0..STEP_REQUESTS {
            // A change is checked against the published tables, so it must not follow an unpublished one.
            let Some(request) = self.requests.pop_front_if(|request| !(has_changed_names && depends_on_names(request)))
            else {
                break;
            };
            has_changed_names |= depends_on_names(&request);
            let (asker, answer) = match request {
                Request::Answer(asker, answer) => (Some(asker), answer),
                Request::Change { vhost: id, change, asker } => {
                    // A failed import may have made a queue in a virtual host that never came to be.
                    let vhost = published.0.live_vhost(id);
                    let new_queue = if let Change::DeclareQueue { id, .. } = change { Some(id) } else { None };
                    let planned = vhost.and_then(|vhost| Some((vhost, plan(vhost, change)?)));
                    if let (None, Some(queue)) = (&planned, new_queue) {
                        self.notes[queue.shard.index()].push(Note::discard(queue));
                    }
                    let answer = if planned.is_some() { Answer::Done } else { Answer::Stale };
                    if let Some((vhost, planned)) = planned {
                        planned.iter().for_each(|edit| record(vhost, edit, &mut self.journal));
                        edits.extend(planned.into_iter().map(|edit| Revision::Edit(id, edit)));
                    }
                    (asker, answer)
                }
            };
            if let Some(asker) = asker {
                self.notes[asker.shard.index()].push(Note::Answer(asker, answer));
            }
        }
        drop(published);
        self.tables.extend(edits);
        self.journal.submit(Ticket::default())
    }

    pub fn reader(&self) -> TopologyReader {
        TopologyReader(self.tables.factory())
    }

    /// Plans an operator's amendments as a step of their own. `finish_step` follows, whatever the outcome.
    pub fn begin_amendments(
        &mut self,
        amendments: Vec<Amendment>,
        mut make_queue: impl MakeQueue,
    ) -> Result<Option<Batch>, String> {
        let mut draft = Draft::new(crate::enter(&self.tables).0.definitions());
        let mut add_all = |amendments: Vec<Amendment>, draft: &mut Draft| {
            amendments.into_iter().try_for_each(|amendment| draft.add(amendment, &mut make_queue))
        };
        let outcome = add_all(amendments, &mut draft);
        if let Err(error) = outcome.and_then(|()| add_all((self.sequel)(&draft.topology), &mut draft)) {
            draft.new_queues.into_iter().for_each(|queue| self.notes[queue.shard.index()].push(Note::discard(queue)));
            return Err(error);
        }
        self.tables.extend(draft.revisions);
        self.notes[0].extend(draft.deleted_vhosts.into_iter().map(Note::ForgetRetained));
        self.notes.iter_mut().for_each(|notes| notes.push(Note::Amended(draft.reshapes_queues)));
        self.journal = draft.journal;
        Ok(self.journal.submit(Ticket::default()))
    }

    /// Shows the step to the shards, and hands out what they must be told.
    pub fn finish_step(&mut self, committed: Option<Batch>, mut send: impl FnMut(ShardId, Vec<Note>)) {
        committed.into_iter().for_each(|batch| self.journal.handle_committed(batch));
        self.tables.flush();
        for (index, notes) in self.notes.iter_mut().enumerate().filter(|(_, notes)| !notes.is_empty()) {
            send(ShardId(index as u16), std::mem::take(notes));
        }
    }
}

fn depends_on_names(request: &Request) -> bool {
    use Change::{Subscribe, Unsubscribe};
    !matches!(request, Request::Answer(..) | Request::Change { change: Subscribe { .. } | Unsubscribe { .. }, .. })
}

/// The edits that make a change, or `None` if what the asker saw is no longer so.
fn plan(vhost: &Vhost, change: Change) -> Option<Vec<Edit>> {
    let mut removal = Removal { vhost, edits: Vec::new(), bindings: HashSet::default(), lost: HashMap::default() };
    match change {
        Change::DeclareExchange { name, spec } => {
            return vhost.exchange(&name).is_none().then(|| vec![Edit::AddExchange(name, spec)]);
        }
        Change::DeclareQueue { name, id, store_id, spec } => {
            return vhost.queue(&name).is_none().then(|| vec![Edit::AddQueue { name, id, store_id, spec }]);
        }
        Change::Bind(binding) => return is_durable(vhost, &binding).map(|_| vec![Edit::AddBinding(binding)]),
        Change::Subscribe { filter, target, replaces } => {
            let old = replaces.map(|old| Edit::Unsubscribe(filter.clone(), old));
            return Some(old.into_iter().chain([Edit::Subscribe(filter, target)]).collect());
        }
        Change::Unsubscribe { filter, target } => return Some(vec![Edit::Unsubscribe(filter, target)]),
        Change::DeleteExchange { name, if_unused } => {
            if if_unused && vhost.exchange(&name)?.outbound().len() > 0 {
                return None;
            }
            removal.remove_exchanges(vec![name]);
        }
        Change::ForgetQueue { name, id } => {
            if let Some(queue) = vhost.queue(&name).filter(|queue| queue.id == id) {
                let unused = queue.inbound().filter_map(|binding| removal.remove_binding(binding)).collect();
                removal.edits.push(Edit::RemoveQueue(name));
                removal.remove_exchanges(unused);
            }
        }
        Change::Unbind(binding) => {
            if vhost.exchange(&binding.source).is_some_and(|source| source.has_binding(&binding)) {
                let unused = removal.remove_binding(&binding);
                removal.remove_exchanges(unused.into_iter().collect());
            }
        }
    }
    Some(removal.edits)
}

/// Removes things together with their bindings, and the auto-delete exchanges that this leaves without any.
struct Removal<'a> {
    vhost: &'a Vhost,
    edits: Vec<Edit>,
    bindings: HashSet<Binding>,
    /// How many of its own bindings each exchange has lost.
    lost: HashMap<Name, usize>,
}

impl Removal<'_> {
    /// Returns the binding's source if that must go too.
    fn remove_binding(&mut self, binding: &Binding) -> Option<Name> {
        self.bindings.insert(binding.clone()).then(|| self.edits.push(Edit::RemoveBinding(binding.clone())))?;
        let source = self.vhost.exchange(&binding.source)?;
        let lost = self.lost.entry(binding.source.clone()).or_default();
        *lost += 1;
        (source.spec.auto_delete && *lost == source.outbound().len()).then(|| binding.source.clone())
    }

    fn remove_exchanges(&mut self, mut names: Vec<Name>) {
        while let Some(name) = names.pop() {
            let Some(exchange) = self.vhost.exchange(&name) else { continue };
            let unused =
                exchange.outbound().chain(exchange.inbound()).filter_map(|binding| self.remove_binding(binding));
            names.extend(unused.filter(|unused| *unused != name));
            self.edits.push(Edit::RemoveExchange(name));
        }
    }
}

/// Whether both ends of a binding survive a restart. `None` if one of them does not exist.
pub(crate) fn is_durable(vhost: &Vhost, binding: &Binding) -> Option<bool> {
    let is_destination_durable = match &binding.destination {
        Destination::Queue(name) => vhost.queue(name)?.spec.survives_restart(),
        Destination::Exchange(name) => vhost.exchange(name)?.spec.durable,
    };
    Some(vhost.exchange(&binding.source)?.spec.durable && is_destination_durable)
}

/// Writes an edit to the journal, if it is about something durable.
pub(crate) fn record(tables: &Vhost, edit: &Edit, journal: &mut Journal) {
    let vhost = &*tables.name;
    match edit {
        Edit::AddExchange(name, spec) if spec.durable => journal.put(&Key::Exchange { vhost, name }, spec),
        Edit::RemoveExchange(name) if tables.exchange(name).is_some_and(|exchange| exchange.spec.durable) => {
            journal.delete(&Key::Exchange { vhost, name });
        }
        Edit::AddQueue { name, store_id, spec, .. } if spec.survives_restart() => {
            journal.put(&Key::Queue { vhost, name }, &(store_id, spec));
        }
        Edit::RemoveQueue(name) if tables.queue(name).is_some_and(|queue| queue.spec.survives_restart()) => {
            journal.delete(&Key::Queue { vhost, name });
        }
        Edit::AddBinding(binding) if is_durable(tables, binding) == Some(true) => {
            journal.put(&Key::Binding { vhost, binding: binding.clone() }, &());
        }
        Edit::RemoveBinding(binding) if is_durable(tables, binding) == Some(true) => {
            journal.delete(&Key::Binding { vhost, binding: binding.clone() });
        }
        Edit::SetPolicy(name, Some(policy)) => journal.put(&Key::Policy { vhost, name }, policy),
        Edit::SetPolicy(name, None) => journal.delete(&Key::Policy { vhost, name }),
        _ => {}
    }
}
