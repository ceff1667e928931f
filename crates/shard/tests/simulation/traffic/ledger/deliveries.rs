//! What each delivery must be: owed, whole, in order, and no second copy unless the protocol allows one.

use super::{Answer, Entry, Ledger, MessageId};
use crate::traffic::routes::{Moment, Request};
use crate::traffic::sink::{Kind, Limit, Newest, Seen, Sink, SinkId};

/// One delivery.
pub struct Sighting<'a> {
    pub body: &'a str,
    /// It says DUP, or redelivered.
    pub is_marked: bool,
    /// `None` over AMQP.
    pub qos: Option<u8>,
}

/// One consumer, on one connection.
pub struct Viewer {
    sink: SinkId,
    since: Moment,
    newest: Newest,
    newest_values: Newest,
    /// What it has given back, and so may get again behind later messages.
    pub requeued: Vec<MessageId>,
}

impl Ledger {
    pub fn attend(&mut self, sink: SinkId) -> Viewer {
        let since = self.tick(format_args!("sink {sink} has a new consumer"));
        self.sinks[sink].attended_at = Some(since);
        Viewer { sink, since, newest: Newest::new(), newest_values: Newest::new(), requeued: Vec::new() }
    }

    pub fn note_delivery(&mut self, viewer: &mut Viewer, sighting: &Sighting<'_>) -> MessageId {
        let (sink, id) = (viewer.sink, self.identify(viewer.sink, sighting));
        self.count_delivery(sink, id, sighting);
        self.judge(sink, id, self.may_have(sink, id), "was never owed");
        let Entry { span, answer, .. } = &self.entries[id];
        let is_wiped =
            *answer == Some(Answer::Accepted) && self.sinks[sink].history.has_emptied(&(span.end..viewer.since));
        self.judge(sink, id, !is_wiped, "was emptied, and still got");
        self.check_repeat(sink, id, sighting);
        if !viewer.requeued.contains(&id) {
            self.check_order(sink, id, &mut viewer.newest);
        }
        self.check_value(viewer, id);
        id
    }

    /// A retained message has come because of a SUBSCRIBE.
    pub fn note_replay(&mut self, viewer: &mut Viewer, sighting: &Sighting<'_>) {
        let (sink, id) = (viewer.sink, self.identify(viewer.sink, sighting));
        self.note("retained replay");
        let message = self.entries[id].message;
        let asked_at = self.sinks[sink].history.additions(message.topic).map(|(added, _)| added.span.start).next();
        self.judge(sink, id, message.is_retained && asked_at.is_some(), "was never owed a replay of");
        let is_stale = self.values(message.topic, asked_at.unwrap_or(0)).any(|other| self.precedes(id, other));
        self.judge(sink, id, !is_stale, "got a value that had been replaced, in");
        self.check_value(viewer, id);
    }

    /// The retained messages of a topic that had been accepted by this moment.
    pub(super) fn values(&self, topic: usize, by: Moment) -> impl Iterator<Item = MessageId> {
        (0..self.entries.len()).filter(move |&id| {
            let Entry { message, span, answer, .. } = &self.entries[id];
            message.is_retained && message.topic == topic && *answer == Some(Answer::Accepted) && span.end < by
        })
    }

    fn precedes(&self, id: MessageId, other: MessageId) -> bool {
        let (first, second) = (&self.entries[id], &self.entries[other]);
        first.span.end < second.span.start
            || (first.message.stream == second.message.stream && id < other && !first.is_resent)
    }

    fn identify(&mut self, sink: SinkId, &Sighting { body, is_marked, qos }: &Sighting<'_>) -> MessageId {
        let id: MessageId = body.split_once(':').and_then(|(id, _)| id.parse().ok()).expect("a body starts with an id");
        self.tick(format_args!("sink {sink} gets message {id} at QoS {qos:?}, marked: {is_marked}"));
        self.judge(sink, id, body == self.body(id), "got another body for");
        if let Kind::Session { max_qos, .. } = self.sinks[sink].kind {
            self.judge(sink, id, qos == Some(self.entries[id].message.qos.min(max_qos)), "got the wrong QoS for");
        }
        id
    }

    fn count_delivery(&mut self, sink: SinkId, id: MessageId, sighting: &Sighting<'_>) {
        let place = match self.sinks[sink].kind {
            Kind::Session { is_kept: true, .. } => "delivery to a kept session",
            Kind::Session { .. } => "delivery to a clean session",
            Kind::Group => "delivery to a group",
            Kind::Queue(_) => "delivery to a queue",
            Kind::DeadLetters { .. } => "delivery of a dead letter",
        };
        let qos =
            sighting.qos.map(|qos| ["delivery at QoS 0", "delivery at QoS 1", "delivery at QoS 2"][usize::from(qos)]);
        qos.into_iter().chain([place]).for_each(|event| self.tally.note_many(event, 1));
        self.tally.note_if(sighting.is_marked, "redelivery");
        self.tally.note_if(self.has_met_restart(id), "delivery after a restart");
    }

    fn may_have(&self, sink: SinkId, id: MessageId) -> bool {
        let (Entry { message, span, .. }, sink) = (&self.entries[id], &self.sinks[sink]);
        let Kind::DeadLetters { of } = sink.kind else { return sink.history.may_route(message.topic, span) };
        self.may_have(of, id) && (self.sinks[of].rules().sheds() || self.sinks[of].rejected.contains(&id))
    }

    fn check_repeat(&mut self, sink: SinkId, id: MessageId, sighting: &Sighting<'_>) {
        let now = Seen { at_qos2: sighting.qos == Some(2), unmarked: !sighting.is_marked };
        let Some(before) = self.sinks[sink].seen.get(&id).copied() else {
            self.sinks[sink].seen.insert(id, now);
            return self.check_first_order(sink, id);
        };
        let both = Seen { at_qos2: before.at_qos2 || now.at_qos2, unmarked: before.unmarked || now.unmarked };
        self.sinks[sink].seen.insert(id, both);
        if self.may_land_twice(sink, id) {
            return;
        }
        self.judge(sink, id, !(before.at_qos2 && now.at_qos2), "got a second QoS 2 delivery of");
        let has_met_restart = self.has_met_restart(id);
        let may_repeat = match self.sinks[sink].kind {
            Kind::Session { is_kept: false, .. } => false,
            // Below QoS 2 a delivery does not wait for the disk, so a crash can make the router route it again.
            Kind::Session { .. } => sighting.is_marked || (self.entries[id].is_resent && has_met_restart),
            Kind::Group => true,
            // One worker may read its first copy after another has read the second.
            Kind::Queue(_) => sighting.is_marked || !before.unmarked,
            Kind::DeadLetters { .. } => sighting.is_marked || !before.unmarked || has_met_restart,
        };
        self.judge(sink, id, may_repeat, "got an unmarked second copy of");
    }

    /// A publisher's repeat is routed again after a refusal, and finds a queue that is new since the first time.
    fn may_land_twice(&self, sink: SinkId, id: MessageId) -> bool {
        let (Entry { message, span, is_resent, may_be_new_again, .. }, sink) = (&self.entries[id], &self.sinks[sink]);
        *may_be_new_again
            || (*is_resent
                && match sink.kind {
                    Kind::Session { .. } => false,
                    Kind::Group => !sink.history.must_route(message.topic, span),
                    Kind::Queue(_) => sink.history.may_have_done(Request::Delete, span.start),
                    // Each repeat that the queue refuses dies too.
                    Kind::DeadLetters { of } => {
                        self.sinks[of].rules().limit == Some(Limit::RejectAndDeadLetter) || self.may_land_twice(of, id)
                    }
                })
    }

    /// First deliveries are in order over all connections, unless a crash may have undone a message's removal, or a
    /// worker may still be reading what a deleted queue had sent.
    fn check_first_order(&mut self, sink: SinkId, id: MessageId) {
        let (Sink { history, .. }, sent_at) = (&self.sinks[sink], self.entries[id].span.start);
        let may_be_wiped =
            [Request::Purge, Request::Delete].into_iter().any(|wipe| history.may_have_done(wipe, sent_at));
        if !may_be_wiped && !self.sinks[sink].rules().sheds() {
            let mut newest = std::mem::take(&mut self.sinks[sink].newest);
            self.check_order(sink, id, &mut newest);
            self.sinks[sink].newest = newest;
        }
    }

    fn check_order(&mut self, sink: SinkId, id: MessageId, newest: &mut Newest) {
        let Entry { message, is_resent, .. } = self.entries[id];
        let priority = match self.sinks[sink].kind {
            _ if is_resent => return,
            Kind::Session { .. } => 0,
            Kind::Queue(rules) if rules.is_ordered => message.priority * u8::from(rules.has_priorities),
            _ => return,
        };
        let before = newest.insert((message.stream, priority.into()), id);
        self.judge(sink, id, before < Some(id), "got a later message before");
    }

    /// A subscriber never gets an older retained value after a newer one, unless a crash took the newer one back.
    fn check_value(&mut self, viewer: &mut Viewer, id: MessageId) {
        let Entry { message, is_resent, answer, .. } = self.entries[id];
        if !message.is_retained || !matches!(self.sinks[viewer.sink].kind, Kind::Session { .. }) {
            return;
        }
        self.sinks[viewer.sink].has_value[message.topic] = true;
        let key = (message.stream, message.topic);
        let is_in_order = is_resent || viewer.newest_values.get(&key) <= Some(&id);
        self.judge(viewer.sink, id, is_in_order, "got a newer value before");
        if !is_resent && (answer == Some(Answer::Accepted) || !self.has_met_restart(id)) {
            viewer.newest_values.insert(key, id);
        }
    }
}
