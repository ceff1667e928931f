//! Deliveries to another router's link, which carry their trail as a header.

use corelane_core::Message;
use corelane_core::trail::{self, Mark};
use corelane_wire::amqp::Properties;

/// Gives the mark of the place that a message was published to, in the virtual host with that name.
pub type PlaceMarker = Box<dyn FnMut(&str, &Message<'_>) -> Mark + Send>;

#[derive(Default)]
pub struct Trails {
    /// A router with no routes has none.
    pub marker: Option<PlaceMarker>,
    trail: Vec<u8>,
    properties: Vec<u8>,
}

impl Trails {
    /// A message leaves this way through no route, so only here can it be marked as having been where it was published.
    #[cold]
    pub fn add<'a>(&'a mut self, properties: &'a [u8], message: &Message<'_>, vhost: &str) -> &'a [u8] {
        message.trail.clone_into(&mut self.trail);
        if let Some(marker) = &mut self.marker {
            trail::add_place(&mut self.trail, marker(vhost, message));
        }
        match Properties::parse(properties) {
            Ok(parsed) if !self.trail.is_empty() => {
                trail::in_amqp_properties(parsed, &self.trail, &mut self.properties)
            }
            _ => properties,
        }
    }
}
