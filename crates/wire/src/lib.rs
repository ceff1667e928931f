//! The MQTT and AMQP 0-9-1 codecs, over borrowed bytes.

mod out;

pub use out::OutBuf;
