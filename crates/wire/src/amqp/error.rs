//! The ways in which a client's bytes can fail to be AMQP. Each one ends the connection.

use super::{MAX_TABLE_DEPTH, ReplyCode};
use crate::reader::{Reader, Truncated};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("frame type {0} is unknown")]
    UnknownFrameType(u8),
    #[error("a frame of {payload_len} bytes is over the frame_max of {frame_max}")]
    FrameTooLarge { payload_len: u32, frame_max: u32 },
    #[error("the frame ends with {0:#04x}, not 0xce")]
    BadFrameEnd(u8),
    #[error("the frame ends inside a field")]
    Truncated,
    #[error("the frame has bytes after its last field")]
    TrailingBytes,
    #[error("class {class_id} has no method {method_id}")]
    UnknownMethod { class_id: u16, method_id: u16 },
    #[error("a name in the method is not UTF-8, or holds a NUL")]
    InvalidText,
    #[error("the content header is for class {0}, not 60")]
    WrongContentClass(u16),
    #[error("the property flags {0:#06x} name a property that does not exist")]
    UnknownPropertyFlags(u16),
    #[error("field type {0:#04x} is unknown")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {MAX_TABLE_DEPTH} deep")]
    TableTooDeep,
}

impl Error {
    /// The code for `connection.close`. RabbitMQ calls bad fields a frame error too, not a syntax error.
    pub fn reply_code(self) -> ReplyCode {
        match self {
            Self::UnknownMethod { .. } => ReplyCode::NotImplemented,
            Self::WrongContentClass(_) => ReplyCode::UnexpectedFrame,
            _ => ReplyCode::FrameError,
        }
    }
}

impl From<Truncated> for Error {
    #[inline]
    fn from(_: Truncated) -> Self {
        Self::Truncated
    }
}

#[inline]
pub(super) fn expect_end(reader: &Reader) -> Result<(), Error> {
    if reader.is_empty() { Ok(()) } else { Err(Error::TrailingBytes) }
}
