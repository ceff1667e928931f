//! The model: what the clients have asked for and been told. It knows nothing of how the router works.

mod deliveries;
mod losses;

use std::fmt::Arguments;

use super::routes::{Change, Moment, OPEN, Request, Span};
use super::sink::{Kind, Sink, SinkId, Storage};
use super::tally::Tally;
use crate::seeds::replayed_seed;
pub use deliveries::{Sighting, Viewer};

const MOST_BREACHES: usize = 10;

pub type MessageId = usize;
/// A change, by its sink and its place in that sink's history.
pub type ChangeId = (SinkId, usize);

#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Order is promised within a stream: an MQTT client, or an AMQP connection.
    pub stream: usize,
    pub topic: usize,
    /// A persistent AMQP message is 1, and a transient one 0.
    pub qos: u8,
    pub priority: u8,
    pub is_retained: bool,
    pub padding: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
    /// It is at QoS 0, and a later message on its connection has had an answer.
    Read,
}

#[derive(Debug)]
struct Entry {
    message: Message,
    span: Span,
    answer: Option<Answer>,
    /// It was sent again at QoS 2, so it may arrive after later ones.
    is_resent: bool,
    /// A refusal may have been lost on its way, and then the repeat is a new message [MQTT-4.3.3-9].
    may_be_new_again: bool,
}

#[derive(Default)]
pub struct Ledger {
    now: Moment,
    restarted_at: Moment,
    entries: Vec<Entry>,
    pub sinks: Vec<Sink>,
    streams: usize,
    pub may_lack_disk: bool,
    /// From here on the disk has room, and the router knows that.
    pub calm_since: Moment,
    /// A start has failed, and taken with it what it had counted.
    pub has_lost_counters: bool,
    pub tally: Tally,
    pub breaches: Vec<String>,
    is_traced: bool,
}

impl Ledger {
    pub fn new() -> Self {
        Self { is_traced: replayed_seed().is_some(), ..Self::default() }
    }

    /// Moves on to the next moment. A replay prints each.
    pub fn tick(&mut self, event: Arguments<'_>) -> Moment {
        self.now += 1;
        if self.is_traced {
            eprintln!("{:>6} {event}", self.now);
        }
        self.now
    }

    pub fn note(&mut self, event: &'static str) {
        self.tick(format_args!("{event}"));
        self.tally.note_many(event, 1);
    }

    pub fn expect(&mut self, holds: bool, breach: impl FnOnce() -> String) {
        if !holds && self.breaches.len() < MOST_BREACHES {
            let breach = format!("at {}: {}", self.now, breach());
            self.breaches.push(breach);
        }
    }

    fn judge(&mut self, sink: SinkId, id: MessageId, holds: bool, what: &str) {
        if !holds {
            let Sink { name, kind, .. } = &self.sinks[sink];
            let breach = format!("{name} (sink {sink}) {what} message {id}: {:?} {kind:?}", self.entries[id]);
            self.expect(false, || breach);
        }
    }

    /// The router has done all that it can, or has stopped.
    pub fn note_rest(&mut self) {
        let now = self.tick(format_args!("rest"));
        self.sinks.iter_mut().for_each(|sink| sink.history.close_spans(now));
    }

    pub fn note_restart(&mut self) {
        self.note_rest();
        for sink in 0..self.sinks.len() {
            self.sinks[sink].attended_at = None;
            if self.sinks[sink].rules().storage == Storage::Transient {
                let change = self.ask(sink, Request::Delete);
                self.confirm(change);
            }
        }
        self.restarted_at = self.tick(format_args!("restart"));
    }
}

/// Sinks.
impl Ledger {
    pub fn add_sink(&mut self, name: &str, kind: Kind) -> SinkId {
        let sink = self.sinks.len();
        self.tick(format_args!("sink {sink} is {name}: {kind:?}"));
        self.sinks.push(Sink::new(name, kind));
        sink
    }

    pub fn ask(&mut self, sink: SinkId, request: Request) -> ChangeId {
        let now = self.tick(format_args!("sink {sink} asks {request:?}"));
        let changes = &mut self.sinks[sink].history.0;
        changes.push(Change { request, span: now..OPEN, is_certain: false });
        (sink, changes.len() - 1)
    }

    /// The answer has come. `is_certain` is false if it promises nothing that the model could check.
    pub fn answer_change(&mut self, (sink, place): ChangeId, is_certain: bool) {
        let request = self.sinks[sink].history.0[place].request;
        let now = self.tick(format_args!("sink {sink} has done {request:?}"));
        let change = &mut self.sinks[sink].history.0[place];
        (change.span.end, change.is_certain) = (change.span.end.min(now), is_certain);
    }

    pub fn confirm(&mut self, change: ChangeId) {
        self.answer_change(change, true);
    }
}

/// Publishes.
impl Ledger {
    pub fn add_stream(&mut self) -> usize {
        self.streams += 1;
        self.streams
    }

    pub fn add_message(&mut self, message: Message) -> MessageId {
        let id = self.entries.len();
        let span = self.tick(format_args!("message {id} is sent: {message:?}"))..OPEN;
        self.entries.push(Entry { message, span, answer: None, is_resent: false, may_be_new_again: false });
        id
    }

    pub fn body(&self, id: MessageId) -> String {
        format!("{id}:{}", char::from(b'a' + (id % 26) as u8).to_string().repeat(self.entries[id].message.padding))
    }

    pub fn most_padding(&self) -> usize {
        self.entries.iter().map(|entry| entry.message.padding).max().unwrap_or(0)
    }

    pub fn note_resent(&mut self, id: MessageId, can_be_told_no: bool) {
        self.tick(format_args!("message {id} is sent again"));
        self.tally.note_many("resent at QoS 2", 1);
        self.entries[id].is_resent = true;
        self.entries[id].may_be_new_again = can_be_told_no && self.may_be_refused(id);
    }

    pub fn note_answer(&mut self, id: MessageId, answer: Answer) {
        self.entries[id].span.end = self.tick(format_args!("message {id} is {answer:?}"));
        self.entries[id].answer = Some(answer);
        self.tally.note_if(answer == Answer::Accepted, "accepted");
        self.tally.note_if(answer == Answer::Refused, "refused");
        let is_fair = answer != Answer::Refused || self.may_be_refused(id);
        self.expect(is_fair, || format!("message {id} was refused for no reason"));
    }

    fn may_be_refused(&self, id: MessageId) -> bool {
        let Entry { message, span, .. } = &self.entries[id];
        let may_refuse = |sink: &Sink| sink.rules().refuses() && sink.history.may_route(message.topic, span);
        self.may_lack_disk || self.sinks.iter().any(may_refuse)
    }

    fn has_met_restart(&self, id: MessageId) -> bool {
        self.entries[id].span.start < self.restarted_at
    }
}
