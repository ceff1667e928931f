//! Who may log in.

use crate::ports::Peer;

/// The one account, which works only from the router's own machine.
pub const GUEST: &str = "guest";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    BadCredentials,
    /// `guest` and anonymous logins work only from loopback.
    NotLocal,
}

/// Checks a user name and a password, or an anonymous login. Returns the name of the user.
pub fn log_in(peer: &Peer, credentials: Option<(&[u8], &[u8])>) -> Result<&'static str, Denial> {
    if credentials.is_some_and(|given| given != (GUEST.as_bytes(), GUEST.as_bytes())) {
        return Err(Denial::BadCredentials);
    }
    if peer.is_foreign_page || !peer.address.ip().to_canonical().is_loopback() {
        return Err(Denial::NotLocal);
    }
    Ok(GUEST)
}
