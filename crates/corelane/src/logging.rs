//! The log: on standard error, written by a thread of its own, and limited so that no client can flood it.

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, reload};

/// For each statement that logs, so that a flood of one kind does not hide the rest.
const LINES_PER_WINDOW: u32 = 50;
const WINDOW: Duration = Duration::from_secs(1);
const QUEUED_LINES: usize = 1024;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Dropping it waits for the lines that are queued.
pub struct Log {
    level: reload::Handle<LevelFilter, Registry>,
    queue: SyncSender<Job>,
}

impl Log {
    pub fn start(level: Level, format: Format) -> Self {
        let (queue, jobs) = sync_channel(QUEUED_LINES);
        thread::spawn(move || {
            for job in jobs {
                match job {
                    Job::Write(line) => _ = std::io::stderr().write_all(&line),
                    Job::Answer(caller) => _ = caller.send(()),
                }
            }
        });
        let left_out = LeftOut::start();
        let lines =
            fmt::layer().with_target(false).with_writer(Output { queue: queue.clone(), left_out: left_out.clone() });
        let lines = match format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        let (filter, level) = reload::Layer::new(LevelFilter::from_level(level));
        Registry::default().with(filter).with(RateLimit { windows: Mutex::default(), left_out }).with(lines).init();
        Self { level, queue }
    }

    pub fn set_level(&self, level: Level) {
        _ = self.level.reload(level);
    }

    /// Gives up if nothing reads standard error.
    pub fn flush(&self) {
        let (caller, answer) = sync_channel(1);
        if self.queue.try_send(Job::Answer(caller)).is_ok() {
            _ = answer.recv_timeout(Duration::from_secs(2));
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}

enum Job {
    Write(Vec<u8>),
    Answer(SyncSender<()>),
}

/// Counts the lines that were not written, and logs the count a moment later.
#[derive(Clone)]
struct LeftOut {
    count: Arc<AtomicU64>,
    reporter: Thread,
}

impl LeftOut {
    fn start() -> Self {
        let count = Arc::new(AtomicU64::new(0));
        let shared = count.clone();
        let reporter = thread::spawn(move || {
            loop {
                thread::park();
                thread::sleep(WINDOW);
                if let lines @ 1.. = shared.swap(0, Ordering::Relaxed) {
                    tracing::warn!(lines, "lines were left out of the log, because they came too fast");
                }
            }
        });
        Self { count, reporter: reporter.thread().clone() }
    }

    fn add_one(&self) {
        if self.count.fetch_add(1, Ordering::Relaxed) == 0 {
            self.reporter.unpark();
        }
    }
}

/// Errors are about the router itself: no client can provoke one, and each may be the last that the process says.
fn is_urgent(event: &Metadata<'_>) -> bool {
    *event.level() == Level::ERROR
}

/// Decides before a line is formatted, so one that is left out costs little.
struct RateLimit {
    windows: Mutex<HashMap<Identifier, Window>>,
    left_out: LeftOut,
}

struct Window {
    began: Instant,
    lines: u32,
}

impl Window {
    fn admits(&mut self, now: Instant) -> bool {
        if now.duration_since(self.began) >= WINDOW {
            *self = Self { began: now, lines: 0 };
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= LINES_PER_WINDOW
    }
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let now = Instant::now();
        let mut windows = self.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let window = windows.entry(event.metadata().callsite()).or_insert(Window { began: now, lines: 0 });
        let is_admitted = is_urgent(event.metadata()) || window.admits(now);
        if !is_admitted {
            self.left_out.add_one();
        }
        is_admitted
    }
}

/// All but urgent lines go through a bounded queue, so that a blocked terminal cannot stall a shard.
struct Output {
    queue: SyncSender<Job>,
    left_out: LeftOut,
}

struct Line<'a> {
    queued_by: Option<&'a Output>,
}

impl<'a> MakeWriter<'a> for Output {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line { queued_by: Some(self) }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Line<'a> {
        Line { queued_by: (!is_urgent(event)).then_some(self) }
    }
}

impl Write for Line<'_> {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        // A name with a line break in it must not forge a line.
        let unbroken = text.trim_ascii_end().iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte });
        let line: Vec<u8> = unbroken.chain([b'\n']).collect();
        match self.queued_by {
            Some(output) => output.queue.try_send(Job::Write(line)).unwrap_or_else(|_| output.left_out.add_one()),
            None => std::io::stderr().write_all(&line)?,
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_until_the_next_window() {
        let began = Instant::now();
        let mut window = Window { began, lines: 0 };
        assert_eq!((0..1000).filter(|_| window.admits(began)).count(), LINES_PER_WINDOW as usize);
        assert!(window.admits(began + WINDOW));
    }
}
