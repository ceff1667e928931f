//! Logging in. A slow hash is checked off the shards, and a success is remembered under a keyed digest.

use std::collections::VecDeque;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::task::Poll;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::password::random;
use super::{GUEST, Password, User};
use crate::ids::{ConnectionId, ShardId, Token};
use crate::local::Local;
use crate::node::Node;
use crate::note::Note;
use crate::topology::Topology;

#[derive(Clone, Copy)]
pub enum Login<'a> {
    Password {
        user: &'a [u8],
        password: &'a [u8],
    },
    /// Acts as `guest` with the password `guest`, as in RabbitMQ.
    Anonymous,
    /// As the common name of the client's certificate.
    Certificate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    BadCredentials,
    NoAnonymous,
    NoCertificate,
    /// `guest` and anonymous logins work only from loopback.
    NotLocal,
    /// Damage to the store may have brought back a password or a right that was revoked.
    InDoubt,
}

impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "to let it in, give it a user: `corelane ctl add_user NAME` and `corelane ctl \
                              set_permissions NAME '.*' '.*' '.*'`";
        match self {
            Self::BadCredentials => write!(formatter, "wrong user name or password"),
            Self::NoAnonymous => write!(formatter, "it gave no user name, and anonymous login is off ({REMEDY})"),
            Self::NoCertificate => write!(formatter, "it has no certificate whose common name is a user"),
            Self::NotLocal => write!(formatter, "guest and anonymous logins work only from this machine ({REMEDY})"),
            Self::InDoubt => write!(
                formatter,
                "the stored users were damaged, so only this machine may log in (check them, then import the \
                 definitions or change any user)"
            ),
        }
    }
}

/// For each user, a digest of the hash and the password that last matched.
pub(crate) struct Logins {
    key: [u8; 32],
    /// One slow hash runs at a time, so that a flood of wrong passwords takes one core and one hash's memory.
    hashing: Mutex<()>,
    proven: RwLock<HashMap<Arc<str>, [u8; 32]>>,
}

impl Default for Logins {
    fn default() -> Self {
        Self { key: random(), hashing: Mutex::default(), proven: RwLock::default() }
    }
}

impl Logins {
    fn digest(&self, user: &User, password: &[u8]) -> [u8; 32] {
        let hash = if let Password::Argon2(hash) = &user.password { hash.as_str() } else { "" };
        Sha256::new()
            .chain_update(self.key)
            .chain_update(hash)
            .chain_update([0])
            .chain_update(password)
            .finalize()
            .into()
    }

    /// `None` if only the slow hash can tell.
    fn verify_quickly(&self, user: &User, password: &[u8]) -> Option<bool> {
        if !user.password.is_slow() {
            return Some(user.password.verify(password));
        }
        let digest = self.digest(user, password);
        self.proven.read().get(&user.name).is_some_and(|proven| proven.ct_eq(&digest).into()).then_some(true)
    }

    fn verify(&self, user: &User, password: &[u8]) -> bool {
        self.verify_quickly(user, password).unwrap_or_else(|| {
            let _turn = self.hashing.lock();
            let is_right = self.verify_quickly(user, password).unwrap_or_else(|| user.password.verify(password));
            if is_right {
                self.proven.write().insert(user.name.clone(), self.digest(user, password));
            }
            is_right
        })
    }
}

/// A slow hash to check, on a thread that may take its time.
pub struct PasswordCheck {
    asker: ConnectionId,
    /// Dead once the connection has gone.
    interest: Weak<()>,
    address: IpAddr,
    user: Arc<User>,
    password: Vec<u8>,
}

/// Each user at each address has a line, and the lines take turns, so a flood of wrong passwords delays only its own.
#[derive(Default)]
pub struct PasswordChecks {
    lines: HashMap<(Arc<str>, IpAddr), VecDeque<PasswordCheck>>,
    turns: VecDeque<(Arc<str>, IpAddr)>,
}

impl PasswordChecks {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn add(&mut self, check: PasswordCheck) {
        let line = self.lines.entry((check.user.name.clone(), check.address)).or_insert_with_key(|source| {
            self.turns.push_back(source.clone());
            VecDeque::new()
        });
        line.push_back(check);
    }

    /// Checks one password, for all in its line who gave it, and hands out what their shards must be told.
    pub fn run_turn(&mut self, node: &Node, mut send: impl FnMut(ShardId, Note)) {
        let Some((source, mut line)) = self.turns.pop_front().and_then(|next| self.lines.remove_entry(&next)) else {
            return;
        };
        line.retain(|check| check.interest.strong_count() > 0);
        let Some((user, password)) = line.front().map(|first| (first.user.clone(), first.password.clone())) else {
            return;
        };
        let is_right = node.logins.verify(&user, &password);
        line.retain(|check| {
            let is_same = Arc::ptr_eq(&check.user, &user) && bool::from(check.password.ct_eq(&password));
            if is_same {
                send(check.asker.shard, Note::PasswordChecked(check.asker, is_right));
            }
            !is_same
        });
        if !line.is_empty() {
            self.turns.push_back(source.clone());
            self.lines.insert(source, line);
        }
    }
}

/// The user of this name, if a login from there may be tried at all.
pub fn candidate(name: &[u8], is_local: bool, topology: &Topology) -> Result<Arc<User>, Denial> {
    match str::from_utf8(name) {
        Ok(GUEST) if !is_local => Err(Denial::NotLocal),
        _ if topology.is_in_doubt() && !is_local => Err(Denial::InDoubt),
        name => name.ok().and_then(|name| topology.user(name)).cloned().ok_or(Denial::BadCredentials),
    }
}

/// Whether only a slow hash can tell if this is the user's password.
pub fn is_login_slow(name: &str, password: &[u8], topology: &Topology, node: &Node) -> bool {
    topology.user(name).is_some_and(|user| node.logins.verify_quickly(user, password).is_none())
}

/// Finds the user in the topology, and returns the rest of the login, which may be slow and does not need that.
pub fn log_in_now(
    name: &str,
    is_local: bool,
    topology: &Topology,
) -> impl FnOnce(&[u8], &Node) -> Result<Arc<User>, Denial> + use<> {
    let user = candidate(name.as_bytes(), is_local, topology);
    move |password, node| {
        user.and_then(|user| node.logins.verify(&user, password).then_some(user).ok_or(Denial::BadCredentials))
    }
}

impl Local {
    /// While it is pending the connection is not read. Leave the packet unread, and ask again when it comes again.
    pub fn log_in(&mut self, token: Token, login: Login<'_>, topology: &Topology) -> Poll<Result<Arc<User>, Denial>> {
        let peer = self.ports.peer(token);
        let address = peer.address.ip().to_canonical();
        let is_local = !peer.is_foreign_page && address.is_loopback();
        let identity = peer.identity.as_ref().map(|name| &name[..]);
        let vouched = identity.filter(|_| peer.is_internal || self.node.settings.certificate_login);
        let (name, password, wrong) = match (login, vouched) {
            (_, Some(name)) if peer.is_internal => return Poll::Ready(candidate(name, true, topology)),
            (Login::Certificate | Login::Anonymous, Some(name)) => {
                return Poll::Ready(candidate(name, is_local, topology));
            }
            (Login::Certificate, None) => return Poll::Ready(Err(Denial::NoCertificate)),
            (Login::Anonymous, None) => (GUEST.as_bytes(), GUEST.as_bytes(), Denial::NoAnonymous),
            (Login::Password { user, password }, _) => (user, password, Denial::BadCredentials),
        };
        let user = match candidate(name, is_local, topology) {
            Ok(user) => user,
            Err(denial) => return Poll::Ready(Err(if denial == Denial::BadCredentials { wrong } else { denial })),
        };
        if wrong == Denial::NoAnonymous {
            self.ports.mark_anonymous(token);
        }
        // A success is in the digests by now, unless the password has changed meanwhile.
        match self.node.logins.verify_quickly(&user, password) {
            Some(true) => Poll::Ready(Ok(user)),
            None if !self.ports.has_wrong_password(token) => {
                let (asker, interest) = self.ports.begin_password_check(token);
                self.password_checks.push(PasswordCheck { asker, interest, address, user, password: password.into() });
                Poll::Pending
            }
            _ => Poll::Ready(Err(wrong)),
        }
    }
}
