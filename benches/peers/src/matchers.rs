//! Each matcher behind one interface, called as its own broker or documentation calls it.

use corelane_matcher::{Mqtt, Trie};
use quill::{Pattern, Registry};
use rmqtt::trie::TopicTree;

/// Every method starts from bytes, as they are in a packet.
pub trait Matcher: Default {
    const NAME: &str;

    fn add(&mut self, filter: &[u8], value: u32);
    fn take(&mut self, filter: &[u8], value: u32) -> bool;
    fn visit(&self, topic: &[u8], visit: impl FnMut(u32));
}

pub type Corelane = Trie<Mqtt, u32>;
pub type Rmqtt = TopicTree<u32>;
pub type Quill = Registry<u32>;

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

impl Matcher for Corelane {
    const NAME: &str = "corelane-matcher";

    fn add(&mut self, filter: &[u8], value: u32) {
        self.insert(filter, value).unwrap();
    }

    fn take(&mut self, filter: &[u8], value: u32) -> bool {
        self.remove(filter, &value).is_some()
    }

    fn visit(&self, topic: &[u8], mut visit: impl FnMut(u32)) {
        // The trie does not need it, but a broker does, and the others pay for it.
        self.for_each_match(text(topic).as_bytes(), |&value| visit(value));
    }
}

impl Matcher for Rmqtt {
    const NAME: &str = "rmqtt";

    fn add(&mut self, filter: &[u8], value: u32) {
        self.insert(&text(filter).parse().unwrap(), value);
    }

    fn take(&mut self, filter: &[u8], value: u32) -> bool {
        self.remove(&text(filter).parse().unwrap(), &value)
    }

    fn visit(&self, topic: &[u8], visit: impl FnMut(u32)) {
        self.matches(&text(topic).parse().unwrap()).iter().flat_map(|(_, values)| values).copied().for_each(visit);
    }
}

impl Matcher for Quill {
    const NAME: &str = "quill-pubsub";

    fn add(&mut self, filter: &[u8], value: u32) {
        self.subscribe(Pattern::parse(text(filter)).unwrap(), value);
    }

    fn take(&mut self, filter: &[u8], value: u32) -> bool {
        self.unsubscribe(&Pattern::parse(text(filter)).unwrap(), &value)
    }

    fn visit(&self, topic: &[u8], visit: impl FnMut(u32)) {
        self.matching(&quill::Topic::parse(text(topic)).unwrap()).into_iter().for_each(visit);
    }
}
