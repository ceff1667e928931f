//! One `[remote_control]` table at work: who is heard on its topics, and the thread that answers them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use corelane_core::{Message, Protocol, Stored};
use corelane_rules::{RemoteControlSpec, Side};
use corelane_wire::mqtt::QoS;
use serde::Serialize;

use super::mailbox::{Mailbox, Slot, mailbox};
use super::tasks::Tasks;
use super::{Director, twin_topic};
use crate::switchboard::{News, Switchboard, Watch};

/// It leaves room for a whole reported document that is sent back.
pub(super) const MOST_MESSAGE_BYTES: usize = 1 << 20;
/// As much as the main thread has, which checks the same conditions when they are in the file.
const STACK_BYTES: usize = 8 << 20;

/// Dropping it ends the listening, and the thread.
pub(super) struct Session {
    line: Arc<Line>,
    _watches: Vec<Watch>,
}

/// The way back to whoever is in control.
pub(super) struct Line {
    pub spec: RemoteControlSpec,
    switchboard: Switchboard,
    is_open: AtomicBool,
}

enum Event {
    Connected,
    Desire(Vec<u8>),
    Task(Vec<u8>),
    TooLarge,
}

impl Session {
    pub fn open(director: &Director, spec: RemoteControlSpec) -> Result<Self, String> {
        let switchboard = &director.0.switchboard;
        let line = Arc::new(Line { spec, switchboard: switchboard.clone(), is_open: AtomicBool::new(true) });
        let (slot, events) = mailbox();
        let (served, its_line) = (director.clone(), line.clone());
        std::thread::Builder::new()
            .name("remote-control".into())
            .stack_size(STACK_BYTES)
            .spawn(move || serve(&served, &its_line, &events))
            .map_err(|cause| format!("cannot start remote control: {cause}"))?;

        let RemoteControlSpec { side, twin_topic, task_topics, .. } = &line.spec;
        let ear = Ear { slot, is_local: matches!(side, Side::Local { .. }) };
        // No route can have these names.
        let mut watches = Vec::new();
        if let Some((requests, _)) = task_topics {
            let ear = ear.clone();
            watches.push(switchboard.watch(side, "(tasks)", vec![requests.clone()], move |news| ear.hear_task(news)));
        }
        watches.push(switchboard.watch(side, "(twin)", vec![twin_topic.clone()], move |news| ear.hear_twin(news)));
        Ok(Self { line, _watches: watches })
    }

    pub fn spec(&self) -> &RemoteControlSpec {
        &self.line.spec
    }

    pub fn line(&self) -> &Line {
        &self.line
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.line.is_open.store(false, Ordering::Relaxed);
    }
}

impl Line {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    pub fn publish(&self, topic: &str, content: &impl Serialize) {
        let body = serde_json::to_vec(content).expect("every key is a text");
        let mut message = Message::new(Protocol::Mqtt, topic.as_bytes(), &body);
        message.meta.qos = QoS::AtLeastOnce;
        self.switchboard.send(&self.spec.side, Stored::new(&message));
    }
}

/// The part that runs where messages arrive, so it only sorts them.
#[derive(Clone)]
struct Ear {
    slot: Arc<Slot<Event>>,
    is_local: bool,
}

impl Ear {
    fn hear_twin(&self, news: News<'_>) {
        match news {
            News::Connected => self.pass_on(0, || Event::Connected),
            News::Message { message, .. } if twin_topic::is_from_a_router(message.body) => {}
            News::Message { message, is_from_administrator } => {
                self.admit(message.body, is_from_administrator, Event::Desire)
            }
        }
    }

    fn hear_task(&self, news: News<'_>) {
        match news {
            News::Message { message, is_from_administrator } if !message.meta.retain => {
                self.admit(message.body, is_from_administrator, Event::Task)
            }
            News::Message { .. } => tracing::info!("remote control ignores a retained task"),
            News::Connected => {}
        }
    }

    fn admit(&self, body: &[u8], is_from_administrator: bool, event: fn(Vec<u8>) -> Event) {
        if self.is_local && !is_from_administrator {
            tracing::warn!("remote control ignores a message that is not from an administrator");
        } else if body.len() > MOST_MESSAGE_BYTES {
            self.pass_on(0, || Event::TooLarge);
        } else if !body.is_empty() {
            self.pass_on(body.len(), || event(body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body).into()));
        }
    }

    fn pass_on(&self, bytes: usize, event: impl FnOnce() -> Event) {
        if !self.slot.post(bytes, event) {
            tracing::warn!("remote control is behind, and drops a message (wait for each answer before the next)");
        }
    }
}

fn serve(director: &Director, line: &Arc<Line>, events: &Mailbox<Event>) {
    let mut tasks = Tasks::new(director, line);
    while let Some(event) = events.take() {
        // The session may belong to a change of the file that is still being made, and may fail.
        drop(director.0.state.lock());
        match event {
            _ if !line.is_open() => return,
            Event::Connected => director.0.state.lock().report(),
            Event::Desire(body) => twin_topic::obey(director, line, &body),
            Event::Task(body) => tasks.answer(&body),
            Event::TooLarge => {
                twin_topic::refuse(line, &format!("a message is over {} KiB (split it)", MOST_MESSAGE_BYTES >> 10));
            }
        }
    }
}
