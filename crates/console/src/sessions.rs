//! Who has logged in, by the token in their cookie. It is kept in memory, so a restart logs everyone out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use corelane_admin::Login;

use crate::view::Tone;

const IDLE_LIMIT: Duration = Duration::from_secs(8 * 3600);
const MAX_SESSIONS: usize = 4096;
/// So that one user's logins cannot push out everyone else's.
const MAX_SESSIONS_OF_USER: usize = 64;
const MAX_FLASH_CHARS: usize = 1000;

struct Session {
    login: Login,
    used_at: Instant,
    /// What the next page says about the last change.
    flash: Option<(Tone, String)>,
}

#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<HashMap<String, Session>>>);

impl Sessions {
    /// Returns the new session's token. At a limit, the session that was used longest ago ends.
    pub fn begin(&self, login: Login, now: Instant) -> Result<String, getrandom::Error> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut sessions = self.lock();
        make_room(&mut sessions, MAX_SESSIONS_OF_USER, |session| session.login.name() == login.name());
        make_room(&mut sessions, MAX_SESSIONS, |_| true);
        sessions.insert(token.clone(), Session { login, used_at: now, flash: None });
        Ok(token)
    }

    pub fn resume(&self, token: &str, now: Instant) -> Option<Login> {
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

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn make_room(sessions: &mut HashMap<String, Session>, limit: usize, counts: impl Fn(&Session) -> bool) {
    let counted = || sessions.iter().filter(|(_, session)| counts(session));
    if counted().count() >= limit
        && let Some(oldest) = counted().min_by_key(|(_, session)| session.used_at).map(|(token, _)| token.clone())
    {
        sessions.remove(&oldest);
    }
}
