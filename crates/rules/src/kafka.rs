//! A Kafka record as a message: it has AMQP's form, its name is the Kafka topic, and its headers are the record's.
//!
//! A header's value is a string, or void if it is null. These headers hold what a message has no place for.

/// The record's key, if it has one.
pub const KEY: &[u8] = b"x-kafka-key";
/// Present if the record's value is null, and not merely empty.
pub const TOMBSTONE: &[u8] = b"x-kafka-tombstone";

const MOST_TOPIC_BYTES: usize = 249;

pub fn is_topic_name(name: &[u8]) -> bool {
    let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    !matches!(name, b"" | b"." | b"..") && name.len() <= MOST_TOPIC_BYTES && name.iter().all(is_legal)
}
