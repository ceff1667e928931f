//! The ways in which a peer's bytes can break the protocol.

use super::ReasonCode;
use crate::reader::Truncated;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the packet ends inside a field")]
    Truncated,
    #[error("the packet has bytes after its last field")]
    TrailingBytes,
    #[error("a variable byte integer is longer than four bytes")]
    VarIntTooLong,
    #[error("a variable byte integer is not in its shortest form")]
    VarIntNotMinimal,
    #[error("packet type {0} is reserved")]
    ReservedPacketType(u8),
    #[error("packet type {0} is sent only by servers")]
    ServerOnlyPacket(u8),
    #[error("packet type {0} is not expected from a server")]
    NotFromServer(u8),
    #[error("a PINGRESP, which only servers send and which is always empty, has a body")]
    PingResponseWithBody,
    #[error("the fixed header has the wrong flags for its packet type")]
    ReservedFlags,
    #[error("a string is not UTF-8, or holds a control character or a non-character")]
    InvalidText,
    #[error("the QoS is not 0, 1 or 2")]
    InvalidQoS,
    #[error("the packet identifier is 0")]
    ZeroPacketId,
    #[error("reason code {0:#04x} is not allowed in this packet")]
    InvalidReasonCode(u8),

    #[error("the first packet is not CONNECT")]
    ExpectedConnect,
    #[error("a second CONNECT arrived")]
    SecondConnect,
    #[error("the protocol name is neither MQTT nor MQIsdp")]
    UnknownProtocolName,
    #[error("protocol level {0} is not supported (use MQTT 3.1, 3.1.1 or 5)")]
    UnsupportedVersion(u8),
    #[error("the reserved CONNECT flag is set")]
    ReservedConnectFlag,
    #[error("a will QoS or will retain is set without a will")]
    WillFlagsWithoutWill,
    #[error("there is a password but no user name")]
    PasswordWithoutUsername,
    #[error("the client identifier may be empty only on MQTT 5, or on 3.1.1 with a clean session")]
    EmptyClientId,
    #[error("there is no authentication method")]
    MissingAuthenticationMethod,

    #[error("the topic name is empty")]
    EmptyTopic,
    #[error("the topic name holds a wildcard")]
    WildcardInTopic,
    #[error("DUP is set at QoS 0")]
    DupAtQoS0,
    #[error("the topic alias is 0")]
    ZeroTopicAlias,

    #[error("the packet has no topic filter")]
    NoFilters,
    #[error("a topic filter is empty")]
    EmptyFilter,
    #[error("a reserved subscription option is set")]
    ReservedSubscribeOptions,
    #[error("retain handling is not 0, 1 or 2")]
    InvalidRetainHandling,

    #[error("property {0:#04x} is unknown")]
    UnknownProperty(u8),
    #[error("property {0:#04x} is not allowed in this packet")]
    MisplacedProperty(u8),
    #[error("property {0:#04x} appears twice")]
    DuplicateProperty(u8),
    #[error("property {0:#04x} has a value that is not allowed")]
    InvalidPropertyValue(u8),
}

impl Error {
    /// What to tell an MQTT 5 client before closing.
    pub fn reason_code(self) -> ReasonCode {
        match self {
            Self::Truncated
            | Self::TrailingBytes
            | Self::PingResponseWithBody
            | Self::VarIntTooLong
            | Self::VarIntNotMinimal
            | Self::ReservedFlags
            | Self::InvalidText
            | Self::InvalidQoS
            | Self::ReservedConnectFlag
            | Self::WillFlagsWithoutWill
            | Self::PasswordWithoutUsername
            | Self::DupAtQoS0
            | Self::EmptyFilter
            | Self::ReservedSubscribeOptions
            | Self::UnknownProperty(_)
            | Self::MisplacedProperty(_) => ReasonCode::MalformedPacket,
            Self::ReservedPacketType(_)
            | Self::ServerOnlyPacket(_)
            | Self::NotFromServer(_)
            | Self::ZeroPacketId
            | Self::InvalidReasonCode(_)
            | Self::ExpectedConnect
            | Self::SecondConnect
            | Self::MissingAuthenticationMethod
            | Self::EmptyTopic
            | Self::WildcardInTopic
            | Self::NoFilters
            | Self::InvalidRetainHandling
            | Self::DuplicateProperty(_)
            | Self::InvalidPropertyValue(_) => ReasonCode::ProtocolError,
            Self::UnknownProtocolName | Self::UnsupportedVersion(_) => ReasonCode::UnsupportedProtocolVersion,
            Self::EmptyClientId => ReasonCode::ClientIdentifierNotValid,
            Self::ZeroTopicAlias => ReasonCode::TopicAliasInvalid,
        }
    }
}

impl From<Truncated> for Error {
    #[inline]
    fn from(_: Truncated) -> Self {
        Self::Truncated
    }
}
