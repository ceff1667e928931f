//! What was published, acknowledged and delivered, and which promises that breaks.

use std::collections::{BTreeMap, BTreeSet};

use super::TOPICS;

pub type MessageId = usize;
pub type SinkId = usize;

#[derive(Clone, Copy, Debug, Default)]
pub struct Message {
    /// Order is promised within a stream: an MQTT client, or an AMQP connection.
    pub stream: usize,
    pub topic: usize,
    /// A persistent AMQP message is 1, and a transient one 0.
    pub qos: u8,
    pub priority: u8,
    pub padding: usize,
}

#[derive(Debug)]
struct Entry {
    message: Message,
    /// The sinks that had their SUBACK or bind-ok before it was sent.
    routes: Vec<SinkId>,
    restarts: usize,
    is_accepted: bool,
    /// It was sent again at QoS 2, so it may arrive after later ones.
    is_resent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    KeptSession {
        max_qos: u8,
    },
    CleanSession {
        max_qos: u8,
    },
    Group,
    /// It is ordered if it has one consumer at a time, and sheds if messages die in it without being delivered.
    Queue {
        is_ordered: bool,
        has_priorities: bool,
        sheds: bool,
    },
    /// What arrives here is no longer owed to that queue.
    DeadLetters {
        of: SinkId,
    },
}

struct Sink {
    name: String,
    kind: Kind,
    topics: [bool; TOPICS],
    has_ended: bool,
    seen: BTreeMap<MessageId, Seen>,
    consumed: BTreeSet<MessageId>,
    newest: Newest,
}

/// The ways in which a message has arrived.
#[derive(Clone, Copy)]
struct Seen {
    at_qos2: bool,
    unmarked: bool,
}

/// The latest message of each stream and priority.
#[derive(Default)]
pub struct Newest(BTreeMap<(usize, u8), MessageId>);

/// One delivery.
pub struct Sighting<'a> {
    pub body: &'a str,
    /// It says DUP, or redelivered.
    pub is_marked: bool,
    /// `None` over AMQP.
    pub qos: Option<u8>,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    sinks: Vec<Sink>,
    streams: usize,
    restarts: usize,
    /// Publishes whose acknowledgement a client is still waiting for.
    pub awaited: usize,
    /// Rises with everything that a client sees.
    pub events: usize,
    breaches: Vec<String>,
}

impl Ledger {
    pub fn expect(&mut self, holds: bool, breach: impl FnOnce() -> String) {
        if !holds && self.breaches.len() < 100 {
            self.breaches.push(breach());
        }
    }

    pub fn add_stream(&mut self) -> usize {
        self.streams += 1;
        self.streams
    }

    pub fn add_sink(&mut self, name: &str, kind: Kind) -> SinkId {
        let (topics, has_ended, seen, consumed, newest) = Default::default();
        self.sinks.push(Sink { name: name.into(), kind, topics, has_ended, seen, consumed, newest });
        self.sinks.len() - 1
    }

    /// The router has confirmed a route from one topic, or from all.
    pub fn add_route(&mut self, sink: SinkId, topic: Option<usize>) {
        self.sinks[sink].topics[topic.map_or(0..TOPICS, |topic| topic..topic + 1)].fill(true);
    }

    pub fn end_sink(&mut self, sink: SinkId) {
        self.sinks[sink].has_ended = true;
    }

    pub fn note_restart(&mut self) {
        self.restarts += 1;
    }

    pub fn add_message(&mut self, message: Message) -> MessageId {
        let routes = (0..self.sinks.len()).filter(|&sink| self.sinks[sink].topics[message.topic]).collect();
        self.entries.push(Entry { message, routes, restarts: self.restarts, is_accepted: false, is_resent: false });
        self.entries.len() - 1
    }

    pub fn body(&self, id: MessageId) -> String {
        format!("{id}:{}", char::from(b'a' + (id % 26) as u8).to_string().repeat(self.entries[id].message.padding))
    }

    pub fn note_resent(&mut self, id: MessageId) {
        self.entries[id].is_resent = true;
    }

    pub fn note_accepted(&mut self, id: MessageId) {
        self.entries[id].is_accepted = true;
    }

    /// The consumer has acknowledged it, so the router may forget it.
    pub fn note_consumed(&mut self, sink: SinkId, id: MessageId) {
        self.sinks[sink].consumed.insert(id);
    }

    pub fn note_delivery(&mut self, sink: SinkId, Sighting { body, is_marked, qos }: Sighting<'_>) -> MessageId {
        let id: MessageId = body.split_once(':').and_then(|(id, _)| id.parse().ok()).expect("a body starts with an id");
        let (Entry { message, is_resent, .. }, kind) = (&self.entries[id], self.sinks[sink].kind);
        let (sent_qos, is_resent) = (message.qos, *is_resent);
        let now = Seen { at_qos2: qos == Some(2), unmarked: !is_marked };
        self.judge(sink, id, body == self.body(id), "got another body for");
        if let Kind::KeptSession { max_qos } | Kind::CleanSession { max_qos } = kind {
            self.judge(sink, id, qos == Some(sent_qos.min(max_qos)), "got the wrong QoS for");
        }
        let Some(seen) = self.sinks[sink].seen.get_mut(&id) else {
            self.sinks[sink].seen.insert(id, now);
            // A message may die on its way from one worker to the next, or come back from the dead after a crash.
            // Such a queue shows its order only within each connection.
            if !matches!(kind, Kind::Queue { sheds: true, .. }) {
                let mut newest = std::mem::take(&mut self.sinks[sink].newest);
                self.check_order(sink, id, &mut newest);
                self.sinks[sink].newest = newest;
            }
            return id;
        };
        let before = *seen;
        *seen = Seen { at_qos2: before.at_qos2 || now.at_qos2, unmarked: before.unmarked || now.unmarked };
        self.judge(sink, id, !(before.at_qos2 && now.at_qos2), "got a second QoS 2 delivery of");
        let may_repeat = match kind {
            Kind::CleanSession { .. } => false,
            // Below QoS 2 a delivery does not wait for the disk, so a crash can make the router route it again.
            Kind::KeptSession { .. } => is_marked || (is_resent && self.restarts > 0),
            Kind::Group => true,
            // One worker may read its first copy after another has read the second.
            Kind::Queue { .. } => is_marked || !before.unmarked,
            Kind::DeadLetters { .. } => is_marked || self.restarts > 0,
        };
        self.judge(sink, id, may_repeat, "got an unmarked second copy of");
        id
    }

    pub fn check_order(&mut self, sink: SinkId, id: MessageId, newest: &mut Newest) {
        let Entry { message, is_resent, .. } = self.entries[id];
        let priority = match self.sinks[sink].kind {
            _ if is_resent => return,
            Kind::Group | Kind::DeadLetters { .. } | Kind::Queue { is_ordered: false, .. } => return,
            Kind::Queue { has_priorities: true, .. } => message.priority,
            _ => 0,
        };
        let before = newest.0.insert((message.stream, priority), id);
        self.judge(sink, id, before < Some(id), "got a later message before");
    }

    fn judge(&mut self, sink: SinkId, id: MessageId, holds: bool, what: &str) {
        if !holds {
            let Sink { name, kind, .. } = &self.sinks[sink];
            let breach = format!("{name} ({kind:?}) {what} message {id}: {:?}", self.entries[id]);
            self.expect(false, || breach);
        }
    }

    fn is_owed(&self, id: MessageId, sink: &Sink) -> bool {
        let Entry { message, restarts, is_accepted, is_resent, .. } = self.entries[id];
        let is_overtaken = !is_resent && sink.newest.0.get(&(message.stream, 0)) > Some(&id);
        is_accepted
            && match sink.kind {
                Kind::CleanSession { .. } => !sink.has_ended || is_overtaken,
                Kind::KeptSession { .. } | Kind::Group => message.qos > 0,
                Kind::Queue { .. } | Kind::DeadLetters { .. } => message.qos > 0 || restarts == self.restarts,
            }
    }

    fn has_got(&self, sink: SinkId, id: MessageId) -> bool {
        let is_buried = |other: &Sink| other.kind == Kind::DeadLetters { of: sink } && other.consumed.contains(&id);
        match self.sinks[sink].kind {
            Kind::CleanSession { .. } => self.sinks[sink].seen.contains_key(&id),
            _ => self.sinks[sink].consumed.contains(&id) || self.sinks.iter().any(is_buried),
        }
    }

    /// Returns the promises that were broken.
    pub fn close(mut self) -> Vec<String> {
        for id in 0..self.entries.len() {
            for sink in self.entries[id].routes.clone() {
                self.judge(sink, id, self.has_got(sink, id) || !self.is_owed(id, &self.sinks[sink]), "never got");
            }
        }
        self.expect(self.awaited == 0, || "a publisher is still waiting for an acknowledgement".into());
        self.breaches
    }
}
