//! All that the threads of a run share: one clock, their running totals, and credit for each other's publishers.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use mio::{Poll, Token, Waker};

use super::Schedule;
use super::audit::Credit;
use crate::workload::Workload;

pub const WAKE_TOKEN: Token = Token(usize::MAX);

pub struct Board {
    started: Instant,
    pub measure_from_ns: u64,
    pub publish_until_ns: u64,
    /// Publishing goes on past its time while this is set.
    prolonged: AtomicBool,
    stopped: AtomicBool,
    desks: Vec<Desk>,
}

/// One thread's part. Each lock is taken once per turn of a loop, not per message.
#[repr(align(128))]
struct Desk {
    totals: Mutex<Totals>,
    credits: Mutex<Vec<Credit>>,
    waker: Waker,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub published: u64,
    /// At QoS 0 a message counts as acknowledged once it is published.
    pub acknowledged: u64,
    pub delivered: u64,
    pub publishing_is_over: bool,
}

impl Totals {
    pub fn owed(&self, workload: &Workload) -> u64 {
        self.published * u64::from(workload.copies())
    }

    pub fn undelivered(&self, workload: &Workload) -> u64 {
        self.owed(workload).saturating_sub(self.delivered)
    }

    pub fn unacknowledged(&self) -> u64 {
        self.published.saturating_sub(self.acknowledged)
    }
}

impl Board {
    /// Starts the clock.
    pub fn new(polls: &[Poll], schedule: Schedule) -> io::Result<Self> {
        let desk = |poll: &Poll| {
            let waker = Waker::new(poll.registry(), WAKE_TOKEN)?;
            Ok(Desk { totals: Mutex::default(), credits: Mutex::default(), waker })
        };
        Ok(Self {
            desks: polls.iter().map(desk).collect::<io::Result<_>>()?,
            started: Instant::now(),
            measure_from_ns: schedule.warmup.as_nanos() as u64,
            publish_until_ns: (schedule.warmup + schedule.duration).as_nanos() as u64,
            prolonged: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        })
    }

    pub fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    pub fn threads(&self) -> usize {
        self.desks.len()
    }

    pub fn prolong(&self, prolonged: bool) {
        self.prolonged.store(prolonged, Ordering::Relaxed);
    }

    pub fn is_prolonged(&self) -> bool {
        self.prolonged.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub fn post_totals(&self, thread: usize, totals: Totals) {
        *lock(&self.desks[thread].totals) = totals;
    }

    pub fn totals(&self) -> Totals {
        let mut sum = Totals { publishing_is_over: true, ..Totals::default() };
        for totals in self.desks.iter().map(|desk| *lock(&desk.totals)) {
            sum.published += totals.published;
            sum.acknowledged += totals.acknowledged;
            sum.delivered += totals.delivered;
            sum.publishing_is_over &= totals.publishing_is_over;
        }
        sum
    }

    pub fn send_credits(&self, thread: usize, credits: &mut Vec<Credit>) -> io::Result<()> {
        let desk = &self.desks[thread];
        let mut waiting = lock(&desk.credits);
        let was_woken = !waiting.is_empty();
        waiting.append(credits);
        drop(waiting);
        if was_woken { Ok(()) } else { desk.waker.wake() }
    }

    pub fn take_credits(&self, thread: usize, credits: &mut Vec<Credit>) {
        credits.append(&mut lock(&self.desks[thread].credits));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
