//! Users, and what each may do. These types are part of the data format.

mod grant;
mod login;
mod password;
mod pattern;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use grant::{Grant, Right, Trespass};
pub(crate) use login::Logins;
pub use login::{Denial, Login, PasswordCheck, PasswordChecks, candidate, is_login_slow, log_in_now};
pub use password::{Password, RabbitHash};
pub use pattern::{Pattern, TopicPattern};

/// The user of a new data directory, which anonymous logins act as. It works only from the router's own machine.
pub const GUEST: &str = "guest";

/// One entry of the store holds all of a user, so that damage cannot keep a right and lose its restriction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    pub password: Password,
    pub tags: Vec<String>,
    /// By virtual host. With none there, the user cannot connect to it.
    pub permissions: BTreeMap<String, Arc<Permission>>,
    /// By virtual host and exchange. With none for an exchange, every routing key is allowed.
    pub topic_permissions: BTreeMap<(String, String), TopicPermission>,
}

/// Patterns for the names of queues and exchanges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Permission {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn everything() -> Self {
        Self { configure: Pattern::anything(), write: Pattern::anything(), read: Pattern::anything() }
    }
}

/// Patterns for routing keys that are published, and for keys that are bound or subscribed to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicPermission {
    pub write: TopicPattern,
    pub read: TopicPattern,
}
