//! What one route does to one message. `docs/rules.md` is the reference.

mod condition;
mod field;
mod json;
mod naming;
mod output;
mod reading;
mod renaming;
mod reshape;
mod signals;
mod template;
mod value;
mod wildcards;

use std::fmt;

use corelane_core::translate::Translator;
use corelane_core::{Message, Millis, Protocol, dots};

use self::condition::Condition;
use self::field::Vocabulary;
use self::output::Output;
pub use self::reading::{Reading, Workbench};
pub use self::renaming::Renaming;
use self::reshape::Assignments;
use self::signals::{Latest, Signals};
use self::wildcards::Wildcards;
use crate::{Mistake, RouteSpec, Side, SourceKind, Target};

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
    form: Form,
    /// The filters of a local source whose dots an AMQP message's topic gets back.
    dotted_filters: Vec<String>,
    wildcards: Wildcards,
    reads_payload: bool,
    reshapes: bool,
    splits: bool,
    condition: Option<Condition>,
    signals: Option<Signals>,
    /// Only with `every`.
    latest: Option<Latest>,
    flattens: bool,
    set: Assignments,
    to: Output,
    otherwise: Option<Output>,
    renaming: Option<Renaming>,
}

/// What the name of a message is to the route's source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Topic,
    RemoteTopic,
    RoutingKey,
    KafkaRecord,
}

impl Rule {
    /// A mistake's path starts inside the route.
    pub fn compile(spec: &RouteSpec) -> Result<Self, Mistake> {
        let topic_form = if matches!(spec.from.side, Side::Link(_)) { Form::RemoteTopic } else { Form::Topic };
        let (mut signals, mut latest) = (None, None);
        let (form, (wildcards, intake)) = match &spec.from.kind {
            SourceKind::Topic(filter) => (topic_form, Wildcards::of_filter(filter).map_err(at(&["from", "topic"]))?),
            SourceKind::Exchange { name, binding_key } => {
                (Form::RoutingKey, Wildcards::of_binding(name, binding_key).map_err(at(&["from", "binding_key"]))?)
            }
            SourceKind::Queue(name) => (Form::RoutingKey, (Wildcards::default(), Intake::Queue(name.clone()))),
            SourceKind::KafkaTopic(name) => {
                (Form::KafkaRecord, (Wildcards::default(), Intake::KafkaTopic(name.clone())))
            }
            SourceKind::KafkaPattern(pattern) => {
                (Form::KafkaRecord, Wildcards::of_kafka_pattern(pattern).map_err(at(&["from", "pattern"]))?)
            }
            SourceKind::Signals { signals: specs, every } => {
                let (compiled, intake) = Signals::compile(specs).map_err(at(&["from", "signals"]))?;
                (signals, latest) = (Some(compiled), every.map(|_| Latest::default()));
                (topic_form, (Wildcards::default(), intake))
            }
        };

        let mut vocabulary = Vocabulary::new(&wildcards.named);
        let condition = spec.condition.as_ref().map(|sql| Condition::compile(sql, &mut vocabulary));
        let condition = condition.transpose().map_err(at(&["where"]))?;
        let set = Assignments::compile(&spec.set, &mut vocabulary)?;
        let mut output = |key: &str, target: &Target, default_topic| {
            Output::compile(target, default_topic, &mut vocabulary).map_err(|mut mistake| {
                mistake.path.insert(0, key.into());
                mistake
            })
        };
        let to = output("to", &spec.to, signals.is_some().then_some(signals::DEFAULT_TOPIC))?;
        let otherwise = spec.otherwise.as_ref().map(|target| output("otherwise", target, None)).transpose()?;

        let reshapes = spec.split || spec.flatten || !set.is_empty() || signals.is_some() || spec.batch.is_some();
        let reads_payload = reshapes || vocabulary.reads_payload;
        let only_renames = form == Form::Topic && !reads_payload && condition.is_none() && spec.to.priority.is_none();
        let renaming =
            to.local_topic().filter(|_| only_renames).and_then(|topic| Renaming::of(topic, &wildcards.named));
        let dotted_filters = match (&intake, form) {
            (Intake::Filters(all), Form::Topic) => all.iter().filter(|filter| filter.contains('.')).cloned().collect(),
            _ => Vec::new(),
        };
        let (splits, flattens) = (spec.split, spec.flatten);
        Ok(Self {
            intake,
            form,
            dotted_filters,
            wildcards,
            reads_payload,
            reshapes,
            splits,
            condition,
            signals,
            latest,
            flattens,
            set,
            to,
            otherwise,
            renaming,
        })
    }

    pub fn intake(&self) -> &Intake {
        &self.intake
    }

    /// The topic of an AMQP message with the dots of the source's filter, if it has come through one with a dot.
    #[inline]
    pub fn dotted_topic<'a>(
        &self,
        message: &Message<'_>,
        translator: &mut Translator,
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if self.dotted_filters.is_empty() || message.meta.origin != Protocol::Amqp {
            return None;
        }
        let topic = translator.topic(message);
        let fits = |filter: &String| dots::restore(filter.as_bytes(), topic, buffer).is_some();
        self.dotted_filters.iter().any(fits).then_some(buffer)
    }

    /// The short way, if all that the rule does is to give a local topic another name.
    #[inline]
    pub fn renaming(&self) -> Option<&Renaming> {
        self.renaming.as_ref()
    }

    /// Whether what goes to `to` has another payload than the source.
    pub fn reshapes(&self) -> bool {
        self.reshapes
    }

    /// For a route with `every`: the latest value of each signal, once there is one.
    pub fn sample(&self, bench: &mut Workbench, now: Millis, emit: &mut dyn FnMut(Outcome<'_>)) {
        let Some(object) = self.latest.as_ref().and_then(|latest| latest.lock().as_object()) else { return };
        let message = Message::new(Protocol::Mqtt, signals::DEFAULT_TOPIC.as_bytes(), &object);
        bench.read(&message, now).send_sample(self, emit);
    }

    /// Sends to `otherwise` a message that `to` has refused for good. False if it cannot go there.
    pub fn divert(
        &self,
        refused: &Message<'_>,
        bench: &mut Workbench,
        now: Millis,
        emit: &mut dyn FnMut(&Message<'_>),
    ) -> bool {
        bench.read(refused, now).divert(self, emit)
    }
}

/// Why a message cannot be reshaped, as the two halves of a sentence. Neither quotes the message.
#[derive(Clone, Copy)]
struct Fault<'a> {
    subject: &'a str,
    predicate: &'static str,
}

impl Fault<'_> {
    const NOT_JSON: Fault<'static> = Fault { subject: "the payload", predicate: "is not JSON" };
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.predicate)
    }
}

/// Makes a cause into a mistake at these keys.
fn at(path: &[&str]) -> impl FnOnce(String) -> Mistake {
    move |text| Mistake { path: path.iter().map(|&key| key.into()).collect(), text }
}
