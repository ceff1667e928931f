//! Who has logged in, by the token in their cookie. It is kept in memory, so a restart logs everyone out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::view::Tone;

const IDLE_LIMIT: Duration = Duration::from_secs(8 * 3600);
const MAX_SESSIONS: usize = 4096;
/// So that one user's logins cannot push out everyone else's.
const MAX_SESSIONS_OF_USER: usize = 64;
const MAX_FLASH_CHARS: usize = 1000;

struct Session<L> {
    user: String,
    login: L,
    used_at: Instant,
    /// What the next page says about the last change.
    flash: Option<(Tone, String)>,
}

/// `L` is the proof of a login.
#[derive(Clone)]
pub struct Sessions<L>(Arc<Mutex<HashMap<String, Session<L>>>>);

impl<L: Clone> Sessions<L> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Returns the new session's token. At a limit, the session that was used longest ago ends.
    pub fn begin(&self, user: &str, login: L, now: Instant) -> Result<String, getrandom::Error> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut sessions = self.lock();
        make_room(&mut sessions, MAX_SESSIONS_OF_USER, |session| session.user == user);
        make_room(&mut sessions, MAX_SESSIONS, |_| true);
        sessions.insert(token.clone(), Session { user: user.into(), login, used_at: now, flash: None });
        Ok(token)
    }

    pub fn resume(&self, token: &str, now: Instant) -> Option<L> {
        let mut sessions = self.lock();
        let session = sessions.get_mut(token).filter(|session| now - session.used_at < IDLE_LIMIT)?;
        session.used_at = now;
        Some(session.login.clone())
    }

    pub fn end(&self, token: &str) {
        self.lock().remove(token);
    }

    pub fn set_flash(&self, token: &str, tone: Tone, text: &str) {
        if let Some(session) = self.lock().get_mut(token) {
            session.flash = Some((tone, text.chars().take(MAX_FLASH_CHARS).collect()));
        }
    }

    pub fn take_flash(&self, token: &str) -> Option<(Tone, String)> {
        self.lock().get_mut(token)?.flash.take()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Session<L>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn make_room<L>(sessions: &mut HashMap<String, Session<L>>, limit: usize, counts: impl Fn(&Session<L>) -> bool) {
    let counted = || sessions.iter().filter(|(_, session)| counts(session));
    if counted().count() >= limit
        && let Some(oldest) = counted().min_by_key(|(_, session)| session.used_at).map(|(token, _)| token.clone())
    {
        sessions.remove(&oldest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_lasts_while_it_is_used() {
        let (sessions, start, almost) = (Sessions::new(), Instant::now(), IDLE_LIMIT - Duration::from_secs(1));
        let token = sessions.begin("anna", (), start).unwrap();
        assert!(sessions.resume(&token, start + almost).is_some());
        assert!(sessions.resume(&token, start + 2 * almost).is_some());
        assert!(sessions.resume(&token, start + 2 * almost + IDLE_LIMIT).is_none());
    }

    #[test]
    fn many_logins_of_one_user_push_out_only_that_users_own() {
        let (sessions, start) = (Sessions::new(), Instant::now());
        let later = start + Duration::from_secs(1);
        let (other, first) = (sessions.begin("ben", (), start).unwrap(), sessions.begin("anna", (), start).unwrap());
        for _ in 0..2 * MAX_SESSIONS_OF_USER {
            sessions.begin("anna", (), later).unwrap();
        }
        assert_eq!(sessions.lock().len(), MAX_SESSIONS_OF_USER + 1);
        assert!(sessions.resume(&other, later).is_some() && sessions.resume(&first, later).is_none());
    }
}
