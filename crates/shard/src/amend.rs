//! An operator's changes: users, virtual hosts, permissions, policies, and imported definitions.
//!
//! They are tried on a copy of the definitions, so a list of them takes effect whole or not at all.

use std::sync::Arc;

use corelane_core::access::{Password, Permission, TopicPermission, User};
use corelane_core::keys::Key;
use corelane_core::{
    Binding, Edit, ExchangeSpec, Journal, Name, Policy, QueueId, QueueSpec, Revision, Topology, VhostId, VhostSpec,
};

use crate::control::{is_durable, record};

/// What exists already under the name of an exchange or a queue stays as it is, as in RabbitMQ's import.
#[derive(Clone, Debug)]
pub enum Amendment {
    PutVhost {
        name: String,
        spec: VhostSpec,
    },
    /// Takes its queues, sessions, retained messages and permissions with it.
    DeleteVhost(String),
    /// With no password, a user that exists keeps the old one, and a new one has none.
    PutUser {
        name: String,
        password: Option<Password>,
        tags: Vec<String>,
    },
    DeleteUser(String),
    /// With no permission, removes it.
    SetPermission {
        vhost: String,
        user: String,
        permission: Option<Permission>,
    },
    SetTopicPermission {
        vhost: String,
        user: String,
        exchange: String,
        permission: Option<TopicPermission>,
    },
    SetPolicy {
        vhost: String,
        name: String,
        policy: Option<Policy>,
    },
    AddExchange {
        vhost: String,
        name: Name,
        spec: ExchangeSpec,
    },
    AddQueue {
        vhost: String,
        name: Name,
        spec: QueueSpec,
    },
    AddBinding {
        vhost: String,
        binding: Binding,
    },
    /// With no value, removes it.
    PutMemo {
        name: String,
        value: Option<Vec<u8>>,
    },
    /// Changes a route's subscriptions or bindings.
    Rewire(VhostId, Edit),
}

/// Makes a queue on some shard, and returns its id and its store id. `None` if the router is stopping.
pub trait MakeQueue: FnMut(VhostId, Name, Arc<QueueSpec>) -> Option<(QueueId, u64)> {}

impl<F: FnMut(VhostId, Name, Arc<QueueSpec>) -> Option<(QueueId, u64)>> MakeQueue for F {}

/// Gives the amendments that must take effect in the same step as those which have led to this topology.
pub type Sequel = Box<dyn FnMut(&Topology) -> Vec<Amendment> + Send>;

/// The amendments so far, and their effect.
pub(crate) struct Draft {
    pub topology: Topology,
    pub revisions: Vec<Revision>,
    pub journal: Journal,
    pub new_queues: Vec<QueueId>,
    pub deleted_vhosts: Vec<VhostId>,
    /// A policy or a virtual host has changed, or a queue has been made.
    pub reshapes_queues: bool,
}

impl Draft {
    pub fn new(topology: Topology) -> Self {
        let (revisions, journal, new_queues, deleted_vhosts) = Default::default();
        Self { topology, revisions, journal, new_queues, deleted_vhosts, reshapes_queues: false }
    }

    pub fn add(&mut self, amendment: Amendment, make_queue: &mut impl MakeQueue) -> Result<(), String> {
        match amendment {
            Amendment::PutVhost { name, spec } => {
                check_name("virtual host", &name)?;
                self.journal.put(&Key::Vhost { name: &name }, &spec);
                self.revise(Revision::PutVhost(name, spec));
            }
            Amendment::DeleteVhost(name) => self.delete_vhost(&name)?,
            Amendment::PutUser { name, password, tags } => {
                check_name("user", &name)?;
                let (permissions, topic_permissions) = Default::default();
                let new = User {
                    name: name.as_str().into(),
                    password: Password::None,
                    tags: Vec::new(),
                    permissions,
                    topic_permissions,
                };
                let old = self.user(&name).unwrap_or(new);
                self.put_user(User { password: password.unwrap_or(old.password), tags, ..old });
            }
            Amendment::DeleteUser(name) => {
                self.journal.delete(&Key::User { name: &name });
                self.revise(Revision::RemoveUser(name));
                self.end_doubt();
            }
            Amendment::SetPermission { vhost, user, permission } => {
                let (_, mut user) = (self.vhost(&vhost)?, self.user(&user)?);
                match permission {
                    Some(permission) => user.permissions.insert(vhost, Arc::new(permission)),
                    None => user.permissions.remove(&vhost),
                };
                self.put_user(user);
            }
            Amendment::SetTopicPermission { vhost, user, exchange, permission } => {
                let (_, mut user) = (self.vhost(&vhost)?, self.user(&user)?);
                match permission {
                    Some(permission) => user.topic_permissions.insert((vhost, exchange), permission),
                    None => user.topic_permissions.remove(&(vhost, exchange)),
                };
                self.put_user(user);
            }
            Amendment::SetPolicy { vhost, name, policy } => {
                check_name("policy", &name)?;
                self.edit(self.vhost(&vhost)?, Edit::SetPolicy(name, policy));
                self.reshapes_queues = true;
            }
            Amendment::AddExchange { vhost, name, spec } => {
                let vhost = self.vhost(&vhost)?;
                if self.topology.vhost(vhost).exchange(&name).is_none() {
                    self.edit(vhost, Edit::AddExchange(name, spec));
                }
            }
            Amendment::AddQueue { vhost, name, spec } => {
                let (vhost, spec) = (self.vhost(&vhost)?, Arc::new(spec));
                if self.topology.vhost(vhost).queue(&name).is_none() {
                    let (id, store_id) =
                        make_queue(vhost, name.clone(), spec.clone()).ok_or("the router is stopping")?;
                    self.new_queues.push(id);
                    self.reshapes_queues = true;
                    self.edit(vhost, Edit::AddQueue { name, id, store_id, spec });
                }
            }
            Amendment::AddBinding { vhost: name, binding } => {
                let vhost = self.vhost(&name)?;
                if is_durable(self.topology.vhost(vhost), &binding).is_none() {
                    let source = String::from_utf8_lossy(&binding.source);
                    return Err(format!(
                        "a binding from {source:?} in vhost {name:?} joins something that does not exist"
                    ));
                }
                self.edit(vhost, Edit::AddBinding(binding));
            }
            Amendment::PutMemo { name, value } => {
                match &value {
                    Some(value) => self.journal.put(&Key::Memo { name: &name }, value),
                    None => self.journal.delete(&Key::Memo { name: &name }),
                }
                self.revise(Revision::Memo(name, value));
            }
            Amendment::Rewire(vhost, edit) => self.edit(vhost, edit),
        }
        Ok(())
    }

    fn vhost(&self, name: &str) -> Result<VhostId, String> {
        self.topology.find_vhost(name.as_bytes()).ok_or_else(|| format!("no virtual host {name:?}"))
    }

    fn user(&self, name: &str) -> Result<User, String> {
        self.topology.user(name).map(|user| User::clone(user)).ok_or_else(|| format!("no user {name:?}"))
    }

    fn revise(&mut self, revision: Revision) {
        self.topology.revise(&revision);
        self.revisions.push(revision);
    }

    fn edit(&mut self, vhost: VhostId, edit: Edit) {
        record(self.topology.vhost(vhost), &edit, &mut self.journal);
        self.revise(Revision::Edit(vhost, edit));
    }

    fn put_user(&mut self, user: User) {
        self.journal.put(&Key::User { name: &user.name }, &user);
        self.revise(Revision::PutUser(Arc::new(user)));
        self.end_doubt();
    }

    /// An operator who changes a user has looked at them.
    fn end_doubt(&mut self) {
        if self.topology.is_in_doubt() {
            self.set_doubt(false);
        }
    }

    pub fn set_doubt(&mut self, is_in_doubt: bool) {
        self.journal.put(&Key::Founded, &is_in_doubt);
        self.revise(Revision::Doubt(is_in_doubt));
    }

    fn delete_vhost(&mut self, name: &str) -> Result<(), String> {
        let id = self.vhost(name)?;
        let is_concerned = |user: &&Arc<User>| {
            user.permissions.contains_key(name) || user.topic_permissions.keys().any(|(of, _)| of == name)
        };
        for mut user in self.topology.users().filter(is_concerned).map(|user| User::clone(user)).collect::<Vec<_>>() {
            user.permissions.remove(name);
            user.topic_permissions.retain(|(of, _), _| of != name);
            self.put_user(user);
        }
        Key::prefixes_of_vhost(name).iter().for_each(|prefix| self.journal.delete_prefix(prefix));
        self.revise(Revision::RemoveVhost(id));
        self.deleted_vhosts.push(id);
        self.reshapes_queues = true;
        Ok(())
    }
}

fn check_name(kind: &str, name: &str) -> Result<(), String> {
    (1..=255).contains(&name.len()).then_some(()).ok_or_else(|| format!("the name of a {kind} has 1 to 255 bytes"))
}
