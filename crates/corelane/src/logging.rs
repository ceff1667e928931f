//! The log: on standard error, written by a thread of its own, and limited so that no client can flood it.

use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

const LINES_PER_SECOND: u32 = 50;

/// Errors and warnings are rare and may be the last that the process says, so they are written at once. The rest goes
/// through a bounded channel, so that a blocked terminal cannot stall a shard.
struct Log {
    lines: SyncSender<Vec<u8>>,
    window: Mutex<Window>,
}

struct Window {
    began: Instant,
    lines: u32,
}

struct Line<'a>(Option<&'a Log>);

impl<'a> MakeWriter<'a> for Log {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line(Some(self))
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Line<'a> {
        Line((*event.level() > Level::WARN).then_some(self))
    }
}

impl Write for Line<'_> {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let Some((log, Ok(mut window))) = self.0.map(|log| (log, log.window.lock())) else {
            return std::io::stderr().write_all(line).map(|()| line.len());
        };
        if window.began.elapsed() >= Duration::from_secs(1) {
            if window.lines > LINES_PER_SECOND {
                _ = log.lines.try_send(format!("({} lines left out)\n", window.lines - LINES_PER_SECOND).into_bytes());
            }
            *window = Window { began: Instant::now(), lines: 0 };
        }
        window.lines += 1;
        if window.lines <= LINES_PER_SECOND {
            _ = log.lines.try_send(line.to_vec());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start(level: Level) {
    let (lines, queued) = sync_channel::<Vec<u8>>(256);
    std::thread::spawn(move || queued.iter().for_each(|line| _ = std::io::stderr().write_all(&line)));
    let log = Log { lines, window: Mutex::new(Window { began: Instant::now(), lines: 0 }) };
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(log).init();
}
