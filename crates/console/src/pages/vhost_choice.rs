//! The one virtual host that a page about topics looks at.

use corelane_admin::Tag;
use maud::{Markup, html};

use crate::failure::Answer;
use crate::view;
use crate::visit::Visit;

pub struct VhostChoice {
    all: Vec<String>,
    pub chosen: String,
}

impl VhostChoice {
    /// That of the address. Without one it is MQTT's, unless the user has permissions only elsewhere.
    pub async fn of(visit: &Visit) -> Answer<Self> {
        let mut all = visit.vhosts().await?;
        all.retain(|vhost| visit.has(Tag::Administrator) || visit.has_permissions_in(vhost));
        let mqtt = visit.mqtt_vhost();
        let usable = |vhost: &&str| visit.has_permissions_in(vhost);
        let default = [mqtt].into_iter().chain(all.iter().map(String::as_str)).find(usable).unwrap_or(mqtt);
        Ok(Self { chosen: visit.here.get("vhost").unwrap_or(default).into(), all })
    }

    /// Nothing, if there is no other.
    pub fn select(&self) -> Option<Markup> {
        let options = self.all.iter().map(|name| (name.as_str(), name.as_str()));
        self.all.iter().any(|name| *name != self.chosen).then(|| view::select("vhost", &self.chosen, options))
    }

    pub fn in_toolbar(&self) -> Markup {
        html! { @if let Some(select) = self.select() { label { "Virtual host" (select) } } }
    }
}
