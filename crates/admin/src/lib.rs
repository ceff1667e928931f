//! RabbitMQ's management HTTP API, on a thread of its own.
//!
//! `server` accepts, `visitor` judges where a request comes from, and `caller` who sent it. Then `resources` answers
//! for what is declared, and `live` for what is happening. The router is reached only through its `Operator`, and
//! links and routes through their `Director`. The console's pages share the server, and call the API through a `portal`.

mod amqp_client;
mod api;
mod backup;
mod caller;
pub mod definitions;
mod error;
mod fields;
mod form;
mod listing;
mod live;
mod portal;
mod request;
mod resources;
mod server;
mod visitor;

pub use api::Options;
pub use caller::{Caller, Tag};
pub use corelane_rules::parse_foreign_json;
pub use error::ApiError;
pub use portal::{Login, Portal};
pub use request::{SMALL_BODY_BYTES, Upload};
pub use server::{Handle, HttpListener, start};
pub use visitor::Visitor;
