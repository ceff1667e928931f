//! AMQP's reply codes, and what each one closes.

use super::short_string;
use super::types::ShortString;

#[derive(PartialEq)]
enum Closes {
    Nothing,
    Channel,
    Connection,
}

macro_rules! reply_codes {
    ($($variant:ident = $code:literal, $name:literal, $closes:ident;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u16)]
        pub enum ReplyCode {
            $($variant = $code,)*
        }

        impl ReplyCode {
            pub fn from_code(code: u16) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn closes(self) -> Closes {
                match self {
                    $(Self::$variant => Closes::$closes,)*
                }
            }
        }
    };
}

reply_codes! {
    Success = 200, "REPLY_SUCCESS", Nothing;
    ContentTooLarge = 311, "CONTENT_TOO_LARGE", Channel;
    NoRoute = 312, "NO_ROUTE", Channel;
    NoConsumers = 313, "NO_CONSUMERS", Channel;
    ConnectionForced = 320, "CONNECTION_FORCED", Connection;
    InvalidPath = 402, "INVALID_PATH", Connection;
    AccessRefused = 403, "ACCESS_REFUSED", Channel;
    NotFound = 404, "NOT_FOUND", Channel;
    ResourceLocked = 405, "RESOURCE_LOCKED", Channel;
    PreconditionFailed = 406, "PRECONDITION_FAILED", Channel;
    FrameError = 501, "FRAME_ERROR", Connection;
    SyntaxError = 502, "SYNTAX_ERROR", Connection;
    CommandInvalid = 503, "COMMAND_INVALID", Connection;
    ChannelError = 504, "CHANNEL_ERROR", Connection;
    UnexpectedFrame = 505, "UNEXPECTED_FRAME", Connection;
    ResourceError = 506, "RESOURCE_ERROR", Connection;
    NotAllowed = 530, "NOT_ALLOWED", Connection;
    NotImplemented = 540, "NOT_IMPLEMENTED", Connection;
    InternalError = 541, "INTERNAL_ERROR", Connection;
}

impl ReplyCode {
    pub fn code(self) -> u16 {
        self as u16
    }

    pub fn is_connection_error(self) -> bool {
        self.closes() == Closes::Connection
    }

    pub fn is_channel_error(self) -> bool {
        self.closes() == Closes::Channel
    }

    /// A reply text in RabbitMQ's form, `NOT_FOUND - no queue 'jobs' in vhost '/'`, cut to fit.
    pub fn text(self, detail: impl std::fmt::Display) -> ShortString {
        short_string(&format!("{self} - {detail}"))
    }
}

impl std::fmt::Display for ReplyCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
