//! All the virtual hosts, and the users.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Edit, Vhost};
use crate::access::User;
use crate::definition::VhostSpec;
use crate::ids::VhostId;
use crate::settings::Settings;

/// One step of a change to the topology.
#[derive(Debug)]
pub enum Revision {
    Edit(VhostId, Edit),
    PutVhost(String, VhostSpec),
    RemoveVhost(VhostId),
    PutUser(Arc<User>),
    RemoveUser(String),
    Doubt(bool),
    Memo(String, Option<Vec<u8>>),
}

#[derive(Clone)]
pub struct Topology {
    /// A deleted one leaves a gap, so that its id is never used again.
    vhosts: Vec<Option<Box<Vhost>>>,
    /// Stands for any that has been deleted.
    blank: Arc<Vhost>,
    vhosts_by_name: BTreeMap<Arc<str>, VhostId>,
    users: BTreeMap<Arc<str>, Arc<User>>,
    memos: BTreeMap<String, Vec<u8>>,
    is_in_doubt: bool,
    version: u64,
    mqtt_exchange: String,
}

impl Topology {
    pub fn new(settings: &Settings) -> Self {
        let (vhosts, vhosts_by_name, users, memos) = Default::default();
        Self {
            vhosts,
            blank: Arc::new(Vhost::blank("", &settings.mqtt_exchange)),
            vhosts_by_name,
            users,
            memos,
            is_in_doubt: false,
            version: 0,
            mqtt_exchange: settings.mqtt_exchange.clone(),
        }
    }

    /// A copy without the MQTT subscriptions, to try changes on.
    pub fn definitions(&self) -> Self {
        let copy = |vhost: &Vhost| Vhost {
            name: vhost.name.clone(),
            spec: vhost.spec.clone(),
            policies: vhost.policies.clone(),
            exchanges: vhost.exchanges.clone(),
            queues: vhost.queues.clone(),
            mqtt_exchange: vhost.mqtt_exchange.clone(),
            subscriptions: Default::default(),
            standing: vhost.standing.clone(),
            ..*vhost
        };
        Self {
            vhosts: self.vhosts.iter().map(|vhost| vhost.as_deref().map(copy).map(Box::new)).collect(),
            blank: self.blank.clone(),
            vhosts_by_name: self.vhosts_by_name.clone(),
            users: self.users.clone(),
            memos: self.memos.clone(),
            version: self.version,
            is_in_doubt: self.is_in_doubt,
            mqtt_exchange: self.mqtt_exchange.clone(),
        }
    }

    /// Finds a virtual host, or makes it.
    pub fn add_vhost(&mut self, name: &str) -> VhostId {
        *self.vhosts_by_name.entry(name.into()).or_insert_with(|| {
            self.vhosts.push(Some(Box::new(Vhost::new(name, &self.mqtt_exchange))));
            VhostId(self.vhosts.len() as u32 - 1)
        })
    }

    pub fn find_vhost(&self, name: &[u8]) -> Option<VhostId> {
        self.vhosts_by_name.get(str::from_utf8(name).ok()?).copied()
    }

    /// It may have been deleted since the id was found, and is then empty and has no name.
    #[inline]
    pub fn vhost(&self, id: VhostId) -> &Vhost {
        self.vhosts[id.0 as usize].as_deref().unwrap_or(&self.blank)
    }

    pub fn live_vhost(&self, id: VhostId) -> Option<&Vhost> {
        self.vhosts.get(id.0 as usize)?.as_deref()
    }

    pub fn is_deleted(&self, id: VhostId) -> bool {
        self.vhosts.get(id.0 as usize).is_some_and(Option::is_none)
    }

    /// In the order of their names.
    pub fn vhosts(&self) -> impl Iterator<Item = (VhostId, &Vhost)> {
        self.vhosts_by_name.values().map(|&id| (id, self.vhost(id)))
    }

    /// The exchange that MQTT publishes to and subscribes on.
    #[inline]
    pub fn mqtt_exchange(&self) -> &str {
        &self.mqtt_exchange
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    /// In the order of their names.
    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    /// Rises with every change but that of a subscription.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Something that the links keep in the data directory.
    pub fn memo(&self, name: &str) -> Option<&[u8]> {
        self.memos.get(name).map(Vec::as_slice)
    }

    /// Damage to the store may have brought back a password or a right that was revoked.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    pub fn apply(&mut self, vhost: VhostId, edit: &Edit) {
        if let Some(vhost) = &mut self.vhosts[vhost.0 as usize] {
            vhost.apply(edit);
        }
    }

    pub fn revise(&mut self, revision: &Revision) {
        self.version += u64::from(!matches!(revision, Revision::Edit(_, Edit::Subscribe(..) | Edit::Unsubscribe(..))));
        match revision {
            Revision::Edit(vhost, edit) => self.apply(*vhost, edit),
            Revision::PutVhost(name, spec) => {
                let id = self.add_vhost(name);
                if let Some(vhost) = &mut self.vhosts[id.0 as usize] {
                    vhost.spec = spec.clone();
                }
            }
            Revision::RemoveVhost(id) => {
                if let Some(vhost) = self.vhosts[id.0 as usize].take() {
                    self.vhosts_by_name.remove(&vhost.name);
                }
            }
            Revision::PutUser(user) => _ = self.users.insert(user.name.clone(), user.clone()),
            Revision::RemoveUser(name) => _ = self.users.remove(name.as_str()),
            Revision::Memo(name, Some(value)) => _ = self.memos.insert(name.clone(), value.clone()),
            Revision::Memo(name, None) => _ = self.memos.remove(name),
            Revision::Doubt(is_in_doubt) => self.is_in_doubt = *is_in_doubt,
        }
    }
}
