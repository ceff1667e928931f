//! Builds the shards from what the store has. Nothing there depends on the number of shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelane_core::access::{Denial, GUEST, Password, Permission};
use corelane_core::keys::{self, Key, Part};
use corelane_core::{
    Edit, Message, Millis, Node, QueueId, QueueKind, QueueSpec, RestoredLevel, Revision, Settings, ShardId, Ticket,
    Topology,
};
use corelane_mqtt::home_of_stored_session;
use corelane_store::{Batch, Damage, Disk, Error, LogState, Recovered, Store};

use crate::amend::{Amendment, Draft};
use crate::control::is_durable;
use crate::world::World;
use crate::{Control, Mail, Mailbag, Shard};

/// Each shares 64 bits with a priority, and a seq needs room to grow. A higher one is damage.
const STORE_ID_LIMIT: u64 = 1 << 56;
const SEQ_LIMIT: u64 = 1 << 55;

/// A queue or a session that is back.
struct Owner {
    queue: QueueId,
    /// Its index, if it is a session.
    session: Option<u32>,
    levels: Vec<RestoredLevel>,
}

struct Restoration {
    topology: Topology,
    worlds: Vec<World>,
    /// By store id.
    owners: BTreeMap<u64, Owner>,
    groups: Vec<QueueId>,
    /// Removes what belongs to nothing: a crash or damage can leave that behind.
    sweep: Batch,
}

/// Returns what the shards share, the control state, and the shards with every subscription in place. Each is dormant
/// until [`Shard::resume`].
pub fn restore<D: Disk>(
    settings: Settings,
    now: Millis,
    store: &mut Store<D>,
    recovered: Recovered,
) -> Result<(Arc<Node>, Control, Vec<Shard>), Error> {
    let Recovered { entries, logs } = recovered;
    let damage = store.take_damage();
    damage.iter().for_each(|damage| tracing::error!("{damage}"));
    let (is_new, are_keys_damaged) = (entries.is_empty(), damage.iter().any(Damage::may_affect_keys));
    let node = Arc::new(Node::new(settings, now, highest_store_id(&entries, &logs)));
    let shards = node.settings.shards;
    let mut restoration = Restoration {
        topology: Topology::new(&node.settings),
        worlds: (0..shards).map(|shard| World::new(ShardId(shard), node.clone())).collect(),
        owners: BTreeMap::new(),
        groups: Vec::new(),
        sweep: Batch::default(),
    };
    let mut logs_by_owner = BTreeMap::<u64, Vec<LogState>>::new();
    logs.into_iter().for_each(|state| logs_by_owner.entry(keys::log_owner(state.log).0).or_default().push(state));
    // Whatever lies in a virtual host is worth more than the entry that names it, which damage may have taken.
    for key in entries.keys().filter(|_| are_keys_damaged) {
        restoration.topology.add_vhost(match Key::decode(key) {
            Some(Key::Queue { vhost, .. } | Key::Exchange { vhost, .. } | Key::Retained { vhost, .. }) => vhost,
            _ => &node.settings.mqtt_vhost,
        });
    }
    for (key, value) in entries {
        if Key::decode(&key).and_then(|key| restoration.restore_entry(key, &value, &node)).is_none() {
            restoration.sweep.delete(&key);
        }
    }
    restoration.restore_backlogs(logs_by_owner);

    let Restoration { topology, worlds, groups, sweep, .. } = restoration;
    let mut draft = Draft::new(topology);
    if is_new || are_keys_damaged {
        found(&mut draft, &node.settings, are_keys_damaged);
    }
    store.commit(&mut [sweep].into_iter().chain(draft.journal.submit(Ticket::default())).collect::<Vec<_>>())?;
    let topology = draft.topology;
    let (mut control, tables) = Control::new(topology, shards);
    let mut shards: Vec<_> = worlds.into_iter().map(|world| Shard { tables: tables.clone(), world }).collect();
    shards.iter_mut().for_each(|shard| shard.world.hub.is_dormant = true);
    exchange_mail(&mut shards, &mut control, store)?;
    // Every member has joined by now, so a group that has none ends.
    groups.into_iter().for_each(|group| shards[group.shard.index()].world.hub.leave_group(group, false));
    shards.iter_mut().for_each(|shard| shard.world.hub.handle_space(store.space()));
    exchange_mail(&mut shards, &mut control, store)?;
    Ok((node, control, shards))
}

/// Gives a new data directory its virtual hosts and its first user. After damage it makes up for what is missing, and
/// lets only this machine log in.
fn found(draft: &mut Draft, settings: &Settings, is_damaged: bool) {
    let (user, password) =
        settings.first_user.clone().unwrap_or((GUEST.into(), Password::quick_hash(GUEST.as_bytes())));
    let has_users = draft.topology.users().next().is_some();
    let mut vhosts = vec!["/".to_owned(), settings.mqtt_vhost.clone()];
    vhosts.extend(draft.topology.vhosts().map(|(_, vhost)| vhost.name.to_string()));
    let mut amendments = Vec::new();
    if !has_users {
        amendments.push(Amendment::PutUser {
            name: user.clone(),
            password: Some(password),
            tags: vec!["administrator".into()],
        });
    }
    for name in vhosts {
        let known = draft.topology.find_vhost(name.as_bytes()).map(|id| draft.topology.vhost(id).spec.clone());
        amendments.push(Amendment::PutVhost { name: name.clone(), spec: known.unwrap_or_default() });
        if !has_users {
            amendments.push(Amendment::SetPermission {
                vhost: name,
                user: user.clone(),
                permission: Some(Permission::everything()),
            });
        }
    }
    if let Err(error) = amendments.into_iter().try_for_each(|amendment| draft.add(amendment, &mut |_, _, _| None)) {
        tracing::error!("cannot make the first user: {error}");
    }
    // `guest` alone works only from this machine anyway.
    let is_in_doubt = is_damaged && draft.topology.users().any(|user| *user.name != *GUEST);
    draft.set_doubt(is_in_doubt);
    if is_in_doubt {
        tracing::error!("{}", Denial::InDoubt);
    }
}

fn highest_store_id(entries: &BTreeMap<Vec<u8>, Vec<u8>>, logs: &[LogState]) -> u64 {
    let of_entries = entries.iter().filter_map(|(key, value)| match Key::decode(key)? {
        Key::Queue { .. } => keys::decode(value),
        Key::Owned { store_id, .. } => Some(store_id),
        _ => None,
    });
    of_entries
        .filter(|id| *id < STORE_ID_LIMIT)
        .chain(logs.iter().map(|state| keys::log_owner(state.log).0))
        .max()
        .unwrap_or(0)
}

impl Restoration {
    /// `None` if the entry is of no use. Keys sort so that what an entry needs has come before it.
    fn restore_entry(&mut self, key: Key<'_>, value: &[u8], node: &Node) -> Option<()> {
        let topology = &mut self.topology;
        let is_free = |store_id| store_id < STORE_ID_LIMIT && !self.owners.contains_key(&store_id);
        match key {
            Key::Founded => topology.revise(&Revision::Doubt(keys::decode(value)?)),
            Key::Memo { name } => topology.revise(&Revision::Memo(name.into(), Some(keys::decode(value)?))),
            Key::User { .. } => topology.revise(&Revision::PutUser(keys::decode(value)?)),
            Key::Vhost { name } => topology.revise(&Revision::PutVhost(name.into(), keys::decode(value)?)),
            Key::Policy { vhost, name } => {
                let vhost = topology.find_vhost(vhost.as_bytes())?;
                topology.apply(vhost, &Edit::SetPolicy(name.into(), Some(keys::decode(value)?)));
            }
            Key::Exchange { vhost, name } => {
                let vhost = topology.find_vhost(vhost.as_bytes())?;
                topology.apply(vhost, &Edit::AddExchange(name.into(), keys::decode(value)?));
            }
            Key::Queue { vhost, name } => {
                let (vhost, (store_id, spec)) =
                    (topology.find_vhost(vhost.as_bytes())?, keys::decode::<(u64, Arc<QueueSpec>)>(value)?);
                (is_free(store_id) && spec.kind != QueueKind::Session).then_some(())?;
                let hub = &mut self.worlds[self.owners.len() % usize::from(node.settings.shards)].hub;
                let id = hub.restore_queue(vhost, name.into(), spec.clone(), store_id);
                if spec.kind == QueueKind::Group {
                    hub.join_group(id, false);
                    self.groups.push(id);
                }
                let levels = vec![RestoredLevel::default(); usize::from(spec.rules.max_priority) + 1];
                self.owners.insert(store_id, Owner { queue: id, session: None, levels });
                topology.apply(vhost, &Edit::AddQueue { name: name.into(), id, store_id, spec });
            }
            Key::Binding { vhost, binding } => {
                let vhost = topology.find_vhost(vhost.as_bytes())?;
                is_durable(topology.vhost(vhost), &binding)?;
                topology.apply(vhost, &Edit::AddBinding(binding));
            }
            Key::Retained { vhost, topic } => {
                self.worlds[0].hub.restore_retained(
                    topology.find_vhost(vhost.as_bytes())?,
                    topic,
                    &Message::decode(value)?,
                );
            }
            Key::Owned { store_id, part: Part::Session } => {
                is_free(store_id).then_some(())?;
                let world = &mut self.worlds[home_of_stored_session(value, topology, node)?.index()];
                let (index, queue) = world.with_mqtt(topology, |mqtt, cx| mqtt.restore_session(store_id, value, cx))?;
                self.owners
                    .insert(store_id, Owner { queue, session: Some(index), levels: vec![RestoredLevel::default()] });
            }
            Key::Owned { store_id, part: Part::Delivered } => {
                let marks = keys::decode::<Vec<u64>>(value)?.into_iter().chain(std::iter::repeat(u64::MAX));
                let levels = &mut self.owners.get_mut(&store_id)?.levels;
                levels.iter_mut().zip(marks).for_each(|(level, mark)| level.delivered_before = mark);
            }
            Key::Owned { store_id, part } => {
                let owner = self.owners.get(&store_id)?;
                let (world, index) = (&mut self.worlds[owner.queue.shard.index()], owner.session?);
                world.with_mqtt(topology, |mqtt, cx| mqtt.restore_part(index, &part, value, cx))?;
            }
        }
        Some(())
    }

    fn restore_backlogs(&mut self, mut logs_by_owner: BTreeMap<u64, Vec<LogState>>) {
        for (store_id, owner) in &mut self.owners {
            for state in logs_by_owner.remove(store_id).into_iter().flatten() {
                if state.next_seq >= SEQ_LIMIT {
                    tracing::error!("discarding {} stored messages whose numbers are damaged", state.count);
                    self.sweep.drop_log(state.log);
                } else if let Some(level) = owner.levels.get_mut(usize::from(keys::log_owner(state.log).1)) {
                    (level.count, level.body_bytes, level.next_seq) = (state.count, state.weight, state.next_seq);
                }
            }
            // The router stopped in the middle of delivering, so any message may have been delivered.
            for level in owner.levels.iter_mut().filter(|level| level.delivered_before >= SEQ_LIMIT) {
                level.delivered_before = level.next_seq.max(1);
            }
            self.worlds[owner.queue.shard.index()].hub.restore_backlog(owner.queue, &owner.levels);
        }
        for state in logs_by_owner.into_values().flatten() {
            if state.count > 0 {
                tracing::info!("discarding {} stored messages whose queue no longer exists", state.count);
            }
            self.sweep.drop_log(state.log);
        }
    }
}

/// Ends a turn on every shard, and delivers all that they send.
fn exchange_mail<D: Disk>(shards: &mut [Shard], control: &mut Control, store: &mut Store<D>) -> Result<(), Error> {
    let mut bag = Mailbag::default();
    shards.iter_mut().for_each(|shard| shard.end_turn(&mut bag));
    let (senders, mut batches): (Vec<_>, Vec<_>) = bag.for_store.into_iter().unzip();
    store.commit(&mut batches)?;
    senders.into_iter().zip(batches).for_each(|(to, batch)| shards[to.index()].handle_mail(Mail::Committed(batch)));
    control.handle_requests(bag.for_control);
    while control.has_work() {
        let mut batch = control.begin_step();
        store.commit(batch.as_mut_slice())?;
        control.finish_step(batch, |to, notes| shards[to.index()].handle_mail(Mail::Control(notes)));
    }
    bag.for_shards.into_iter().for_each(|(to, batch)| shards[to.index()].handle_mail(Mail::Lane(batch)));
    Ok(())
}
