//! The errors that end a channel or a connection.

use std::fmt::Display;

use corelane_wire::amqp::types::ShortString;
use corelane_wire::amqp::{self, ReplyCode};

/// A class id and a method id.
pub type MethodIds = (u16, u16);

pub type Outcome<T = ()> = Result<T, Fault>;

/// Boxed, so that an outcome on the message path is one word.
#[derive(Debug)]
pub struct Fault(Box<CloseFields>);

/// What a `channel.close` or a `connection.close` says.
#[derive(Debug)]
pub struct CloseFields {
    pub code: ReplyCode,
    pub text: ShortString,
    pub cause: MethodIds,
}

impl Fault {
    #[cold]
    pub fn new(code: ReplyCode, detail: impl Display) -> Self {
        Self(Box::new(CloseFields { code, text: code.text(detail), cause: (0, 0) }))
    }

    /// Names the method that the close will blame.
    pub fn caused_by(mut self, method: MethodIds) -> Self {
        self.0.cause = method;
        self
    }

    pub fn ends_connection(&self) -> bool {
        self.0.code.is_connection_error()
    }

    pub fn into_fields(self) -> CloseFields {
        *self.0
    }
}

impl From<amqp::Error> for Fault {
    fn from(error: amqp::Error) -> Self {
        Self::new(error.reply_code(), error)
    }
}

/// Makes a [`Fault`] from the name of a reply code and a format string.
macro_rules! fault {
    ($code:ident, $($detail:tt)+) => {
        $crate::fault::Fault::new(corelane_wire::amqp::ReplyCode::$code, format_args!($($detail)+))
    };
}

pub(crate) use fault;
