//! AMQP 0-9-1, as RabbitMQ speaks it.
//!
//! What every message passes through is parsed in place: [`frame`], [`Method`] and [`ContentHeader`].
//! The remaining methods go through [`parse_method`] and [`write_method`], which allocate.
//!
//! ```
//! use corelane_wire::amqp::{self, Method};
//!
//! let bytes = b"\x01\x00\x01\x00\x00\x00\x0d\x00\x3c\x00\x28\x00\x00\x00\x04jobs\x00\xce";
//! let frame = amqp::frame(bytes, amqp::MIN_FRAME_MAX)?.expect("the frame is whole");
//! let Method::Publish(publish) = Method::parse(frame.payload)? else { unreachable!() };
//! assert_eq!(publish.routing_key, b"jobs");
//! # Ok::<(), amqp::Error>(())
//! ```

mod content;
mod control;
mod delivery;
mod error;
mod frame;
mod method;
mod properties;
mod reply_code;
mod string;
mod table;

pub use crate::amqp_method as method;
pub use amq_protocol::protocol::{self, AMQPClass};
pub use amq_protocol::types;
pub use content::{ContentHeader, max_body_chunk, write_body, write_body_end, write_body_head, write_content_header};
pub use control::{parse_method, qos_prefetch_size, raw_table, write_method};
pub use delivery::{Deliver, GetOk, Return, write_ack, write_nack};
pub use error::Error;
pub use frame::{FRAME_OVERHEAD, Frame, FrameKind, MIN_FRAME_MAX, PROTOCOL_HEADER, frame, write_heartbeat};
pub use method::{Ack, Method, Nack, Publish, Reject};
pub use properties::{NO_PROPERTIES, Properties, flag};
pub use reply_code::ReplyCode;
pub use string::{MAX_SHORT_STRING_BYTES, short_string};
pub use table::{Array, ArrayIter, MAX_TABLE_DEPTH, Table, TableIter, Value, write_field};
