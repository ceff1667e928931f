//! Whether a route can work now, and why not.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Gate {
    /// Whether to take from a source that can be left waiting.
    is_open: watch::Sender<bool>,
    /// Why `to` and `otherwise` have put off their last message.
    stalls: Mutex<[Option<Arc<str>>; 2]>,
}

impl Gate {
    /// A stall is forgotten if no message is there to try again within this time.
    pub const STALE_AFTER: Duration = Duration::from_secs(1);

    pub fn set_open(&self, is_open: bool) {
        self.is_open.send_if_modified(|was_open| std::mem::replace(was_open, is_open) != is_open);
    }

    pub fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    pub async fn until_open_is(&self, wanted: bool) {
        _ = self.is_open.subscribe().wait_for(|&is_open| is_open == wanted).await;
    }

    pub fn set_stall(&self, is_otherwise: bool, cause: Option<Arc<str>>) {
        self.stalls.lock()[usize::from(is_otherwise)] = cause;
    }

    pub fn is_stalled(&self, is_otherwise: bool) -> bool {
        self.stalls.lock()[usize::from(is_otherwise)].is_some()
    }

    pub fn stall(&self) -> Option<Arc<str>> {
        self.stalls.lock().iter().flatten().next().cloned()
    }
}
