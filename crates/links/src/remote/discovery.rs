//! `StartDiscovery`: listens for a while, on a thread of its own, and reports the signals that it saw.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use corelane_core::translate::Translator;
use corelane_core::{Message, Stored};
use corelane_io::Operator;
use corelane_rules::{DiscoverySpec, Rights, Side, Sightings};

use super::mailbox::{Mailbox, mailbox};
use super::reserved::is_same_topic;
use super::session::{Line, MOST_MESSAGE_BYTES};
use super::{Director, twin_topic};
use crate::link::TEMPORARY_PREFIX;
use crate::switchboard::News;

struct Discovery {
    operator: Operator,
    line: Arc<Line>,
    sources: Vec<(Side, Sightings)>,
    local_rights: Option<Rights>,
    translator: Translator,
    has_missed_messages: Arc<AtomicBool>,
}

pub(super) fn name_of(side: &Side) -> &str {
    match side {
        Side::Local { .. } => "local",
        Side::Link(name) => name,
    }
}

/// It is listening when this returns.
pub(super) fn start(director: &Director, line: &Arc<Line>, spec: DiscoverySpec) -> io::Result<JoinHandle<()>> {
    let (slot, heard) = mailbox();
    let has_missed_messages = Arc::new(AtomicBool::new(false));
    let name = format!("{TEMPORARY_PREFIX}{:08x})", fastrand::u32(..));
    let watch = |(source, side)| {
        let (slot, has_missed) = (slot.clone(), has_missed_messages.clone());
        director.0.switchboard.watch(side, &name, spec.topics.clone(), move |news| {
            let News::Message { message, .. } = news else { return };
            if message.size() > MOST_MESSAGE_BYTES || !slot.post(message.size(), || (source, Stored::new(message))) {
                has_missed.store(true, Ordering::Relaxed);
            }
        })
    };
    let watches: Vec<_> = spec.sides.iter().enumerate().map(watch).collect();
    let deadline = Instant::now() + spec.duration;
    let mut discovery = Discovery {
        operator: director.0.operator.clone(),
        line: line.clone(),
        sources: spec.sides.into_iter().map(|side| (side, Sightings::default())).collect(),
        local_rights: None,
        translator: Translator::default(),
        has_missed_messages,
    };
    std::thread::Builder::new().name("discovery".into()).spawn(move || {
        discovery.listen(&heard, deadline);
        drop(watches);
        discovery.report();
    })
}

impl Discovery {
    fn listen(&mut self, heard: &Mailbox<(usize, Stored)>, deadline: Instant) {
        while let Some((source, message)) = heard.take_before(deadline).filter(|_| self.line.is_open()) {
            self.note(source, &message.message());
        }
    }

    fn note(&mut self, source: usize, message: &Message<'_>) {
        let Ok(topic) = str::from_utf8(self.translator.topic(message)) else { return };
        let (control, (side, sightings)) = (&self.line.spec, &mut self.sources[source]);
        // A patch may hold a password.
        if control.topics().any(|own| is_same_topic(own.as_bytes(), topic.as_bytes())) {
            return;
        }
        if let Side::Local { vhost } = side {
            self.operator.topology(|topology| {
                if !self.local_rights.as_ref().is_some_and(|rights| rights.is_current(topology)) {
                    self.local_rights = Rights::of(&control.user, vhost, topology).ok();
                }
            });
            if !self.local_rights.as_ref().is_some_and(|rights| rights.may_read_topic(topic.as_bytes())) {
                return;
            }
        }
        sightings.note(topic, message.body);
    }

    fn report(mut self) {
        if !self.line.is_open() {
            return;
        }
        let is_incomplete = self.sources.iter().any(|(_, sightings)| sightings.is_incomplete());
        if is_incomplete || self.has_missed_messages.load(Ordering::Relaxed) {
            tracing::warn!("a discovery has heard more than it can report (give it narrower `topics`)");
        }
        self.sources.sort_by_key(|(_, sightings)| sightings.signals().is_empty());
        for (side, sightings) in &self.sources {
            twin_topic::report_signals(&self.line, name_of(side), sightings);
        }
    }
}
