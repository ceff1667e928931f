//! MQTT 3.1.1 and 5. `mqttbytes` encodes set-up packets; messages are written and read in place.

mod packet;
mod publisher;
mod session;
mod subscriber;

pub use publisher::Publisher;
pub use session::Session;
pub use subscriber::Subscriber;
