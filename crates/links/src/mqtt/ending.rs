//! Why a connection has ended, or has not come about.

use std::io;

use corelane_wire::mqtt::{self, ReasonCode};

/// MQTT 3 can refuse only by closing. After this many closes on the same request, it is taken as refused.
pub(super) const CLOSES_THAT_MEAN_NO: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub(super) enum Ending {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the remote closed the connection")]
    Closed,
    #[error("the remote gave no answer to the login: {0} (check the scheme and the port of `url`)")]
    NoLogin(Box<Ending>),
    #[error("the remote refused the login: {}{}", .0, advice_on(*.0))]
    LoginRefused(ReasonCode),
    #[error("the remote closed the connection: {}{}", .0, advice_on(*.0))]
    Disconnected(ReasonCode),
    #[error("the remote broke the protocol: {0}")]
    Malformed(#[from] mqtt::Error),
    #[error("the remote broke the protocol: its first packet, and only that, must be a CONNACK")]
    MisplacedConnAck,
    #[error("the remote has stopped answering: the keep-alive ran out")]
    Silent,
    #[error("the remote answers pings, but does not confirm a message (is a queue there full?)")]
    Unconfirmed,
}

impl Ending {
    /// Whether it may be the remote's way to refuse what it was sent last.
    pub fn may_be_refusal(&self) -> bool {
        use ReasonCode::*;
        match *self {
            Self::Closed | Self::Io(_) => true,
            Self::Disconnected(reason) => {
                is_for_good(reason)
                    || matches!(
                        reason,
                        UnspecifiedError | MalformedPacket | ProtocolError | ImplementationSpecificError
                    )
            }
            _ => false,
        }
    }
}

/// Whether a message that is refused for this reason would be refused again.
pub(super) fn is_for_good(reason: ReasonCode) -> bool {
    use ReasonCode::*;
    matches!(
        reason,
        NotAuthorized | TopicNameInvalid | PayloadFormatInvalid | PacketTooLarge | RetainNotSupported | QoSNotSupported
    )
}

fn advice_on(reason: ReasonCode) -> &'static str {
    match reason {
        ReasonCode::BadUserNameOrPassword => " (check `username` and `password`)",
        ReasonCode::NotAuthorized => " (check `username`, `password` and what that user may do)",
        ReasonCode::UnsupportedProtocolVersion => " (try another `mqtt_version`)",
        ReasonCode::ClientIdentifierNotValid => " (set another `client_id`)",
        ReasonCode::SessionTakenOver => " (does another client have the same `client_id`?)",
        _ => "",
    }
}
