//! What one route does to one message.

use corelane_core::{Message, Millis};

use crate::{Mistake, RouteSpec};

/// What a route takes from its source, with the names of its wildcards removed.
#[derive(Clone, Debug, PartialEq)]
pub enum Intake {
    /// MQTT filters. A message may match several.
    Filters(Vec<String>),
    Exchange {
        name: String,
        binding_key: String,
    },
    Queue(String),
    KafkaTopic(String),
    KafkaPattern(String),
}

/// Why a message does not go to a route's `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss<'a> {
    /// The condition is not true, or the message holds none of the signals.
    Filtered,
    /// With the cause, which quotes no payload.
    CannotReshape(&'a str),
}

/// One result of a rule. A message that is split has one for each element.
#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    To(&'a Message<'a>),
    Otherwise(&'a Message<'a>, Miss<'a>),
    /// There is no `otherwise`, or the message has no legal name there.
    Dropped(Miss<'a>),
}

pub struct Rule {
    intake: Intake,
}

impl Rule {
    /// A mistake's path starts inside the route.
    pub fn compile(_spec: &RouteSpec) -> Result<Self, Mistake> {
        unimplemented!()
    }

    pub fn intake(&self) -> &Intake {
        &self.intake
    }

    /// Whether what goes to `to` has another payload than the source.
    pub fn reshapes(&self) -> bool {
        unimplemented!()
    }

    /// For a route with `every`: the latest value of each signal, once there is one.
    pub fn sample(&self, _bench: &mut Workbench, _now: Millis, _emit: &mut dyn FnMut(Outcome<'_>)) {
        unimplemented!()
    }

    /// Sends to `otherwise` a message that `to` has refused for good. False if it cannot go there.
    pub fn divert(
        &self,
        _refused: &Message<'_>,
        _bench: &mut Workbench,
        _now: Millis,
        _emit: &mut dyn FnMut(&Message<'_>),
    ) -> bool {
        unimplemented!()
    }
}

/// Buffers that the next message uses again.
#[derive(Default)]
pub struct Workbench {}

impl Workbench {
    pub fn read<'a>(&'a mut self, message: &'a Message<'a>, now: Millis) -> Reading<'a> {
        Reading { _bench: self, _message: message, _now: now }
    }
}

/// One message before any number of rules. Its payload is parsed when the first of them needs that.
pub struct Reading<'a> {
    _bench: &'a mut Workbench,
    _message: &'a Message<'a>,
    _now: Millis,
}

impl Reading<'_> {
    pub fn apply(&mut self, _rule: &Rule, _emit: &mut dyn FnMut(Outcome<'_>)) {
        unimplemented!()
    }
}
