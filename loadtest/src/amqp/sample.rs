//! What `--properties` puts on an AMQP message: the same as on an MQTT one.

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::types::{AMQPValue, FieldTable};

/// A content header that holds the sample and nothing else.
pub const CONTENT_HEADER_BYTES: usize = 104;

pub fn properties() -> AMQPProperties {
    let mut headers = FieldTable::default();
    for (name, value) in [("site", "berlin"), ("unit", "celsius"), ("firmware", "7.1.0")] {
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    AMQPProperties::default()
        .with_content_type("application/json".into())
        .with_correlation_id("0123456789abcdef".into())
        .with_headers(headers)
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};

    use super::super::{Consumer, frame};
    use super::*;
    use crate::client::{Arrivals, SubscriberCodec};

    #[test]
    fn a_consumer_takes_the_sample_and_nothing_less() {
        let is_taken = |properties| {
            let header = AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size: 16, properties });
            let input = frame::encode(&header).unwrap();
            Consumer::new(false, true).handle_input(&input, &mut Vec::new(), &mut Arrivals::expecting(16)).is_ok()
        };
        assert!(is_taken(properties()));
        assert!(!is_taken(properties().with_correlation_id("0123456789abcde".into())));
    }
}
