//! The errors that end a connection.

use corelane_wire::mqtt::{self, ReasonCode};

pub(crate) struct Fault {
    pub reason: ReasonCode,
    pub cause: Option<mqtt::Error>,
}

impl From<ReasonCode> for Fault {
    fn from(reason: ReasonCode) -> Self {
        Self { reason, cause: None }
    }
}

impl From<mqtt::Error> for Fault {
    fn from(error: mqtt::Error) -> Self {
        Self { reason: error.reason_code(), cause: Some(error) }
    }
}
