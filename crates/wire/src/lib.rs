//! The MQTT and AMQP 0-9-1 codecs, over borrowed bytes.
//!
//! Parsers borrow their input and never panic on it. Encoders append to the caller's buffer.

pub mod amqp;
pub mod mqtt;
mod out;
mod reader;

pub use out::OutBuf;
