//! What the whole test process has logged.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Mutex;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Sink;

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.lock().unwrap().push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn capture() {
    let _ = tracing_subscriber::fmt().with_writer(|| Sink).try_init();
}

pub fn mentions(client: &TcpStream, words: &str) -> bool {
    let peer = format!("peer={}\n", client.local_addr().unwrap());
    LINES.lock().unwrap().iter().any(|line| line.ends_with(&peer) && line.contains(words))
}
