//! MQTT 3.1, 3.1.1 and 5: parses what clients send, and encodes the answers. [`client`] has the other side.
//!
//! ```
//! use corelane_wire::mqtt::{self, Publish, Version};
//!
//! let bytes = b"\x30\x07\x00\x03a/bhi";
//! let frame = mqtt::frame(bytes)?.expect("the fixed header is whole");
//! let body = frame.body(bytes).expect("so is the packet");
//! let publish = Publish::parse(Version::V311, frame.first_byte, body)?;
//! assert_eq!((publish.topic, publish.payload), (&b"a/b"[..], &b"hi"[..]));
//! # Ok::<(), mqtt::Error>(())
//! ```

pub mod client;
mod connect;
mod error;
mod frame;
mod packet;
mod property;
mod publish;
mod reason;
mod reply;
mod subscribe;
mod text;
mod varint;

pub use connect::{Connect, ConnectError, Will};
pub use error::Error;
pub use frame::{Frame, MAX_PACKET_BYTES, frame};
pub use packet::{Ack, Auth, Disconnect, Packet};
pub use property::{Properties, Property, PropertyIter};
pub use publish::{Publish, PublishHead};
pub use reason::ReasonCode;
pub use reply::{
    write_connack, write_disconnect, write_pingresp, write_puback, write_pubcomp, write_pubrec, write_pubrel,
    write_suback, write_unsuback,
};
pub use subscribe::{RetainHandling, Subscribe, SubscribeOptions, Unsubscribe};
pub use text::{is_text, is_topic_name};

/// The protocol version. Its number is the level that CONNECT carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Version {
    V31 = 3,
    V311 = 4,
    V5 = 5,
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::V31 => "3.1",
            Self::V311 => "3.1.1",
            Self::V5 => "5",
        })
    }
}

/// Quality of service, ordered from weakest to strongest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum QoS {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl TryFrom<u8> for QoS {
    type Error = Error;

    #[inline]
    fn try_from(level: u8) -> Result<Self, Error> {
        match level {
            0 => Ok(Self::AtMostOnce),
            1 => Ok(Self::AtLeastOnce),
            2 => Ok(Self::ExactlyOnce),
            _ => Err(Error::InvalidQoS),
        }
    }
}
