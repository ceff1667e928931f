//! One publisher's window: how much it may send now.

use super::pacer::Timetable;
use crate::client::{BATCH_BYTES, Client, PublisherCodec};
use crate::connection::Reading;
use crate::error::{Error, Fault};
use crate::workload::Workload;

pub struct Publisher {
    pub client: Client<dyn PublisherCodec>,
    pub index: u32,
    window: u64,
    copies: u64,
    max_batch: u64,
    timetable: Option<Timetable>,
    /// Messages whose time has come, at a fixed rate.
    due: u64,
    published: u64,
    credited_copies: u64,
}

impl Publisher {
    pub fn new(client: Client<dyn PublisherCodec>, index: u32, workload: &Workload) -> Self {
        Self {
            client,
            index,
            window: workload.window.into(),
            copies: workload.copies().into(),
            max_batch: BATCH_BYTES.div_ceil(workload.payload_bytes) as u64,
            timetable: workload.rate.map(|rate| Timetable { rate, publishers: workload.publishers }),
            due: 0,
            published: 0,
            credited_copies: 0,
        }
    }

    pub fn credit(&mut self, copies: u64) {
        self.credited_copies += copies;
    }

    pub fn mark_one_due(&mut self) {
        self.due += 1;
    }

    pub fn acknowledged(&self) -> u64 {
        self.client.codec.acknowledged().unwrap_or(self.published)
    }

    /// How many messages it may send now.
    pub fn room(&self) -> u64 {
        let mut limit = self.credited_copies / self.copies + self.window;
        if let Some(acknowledged) = self.client.codec.acknowledged() {
            limit = limit.min(acknowledged + self.window.min(self.client.codec.max_unacknowledged().into()));
        }
        if self.timetable.is_some() {
            limit = limit.min(self.due);
        }
        limit.saturating_sub(self.published)
    }

    pub fn has_half_its_window_free(&self) -> bool {
        self.room() * 2 >= self.window
    }

    /// Encodes one batch, and returns how many messages that was.
    pub fn publish(&mut self, now_ns: u64) -> u64 {
        let count = self.room().min(self.max_batch);
        let sequences = self.published..self.published + count;
        self.published += count;
        let Client { codec, connection, .. } = &mut self.client;
        match self.timetable {
            None => codec.publish(sequences, now_ns, &mut connection.out),
            // A message that the window held back keeps its time, so the wait shows as latency.
            Some(timetable) => sequences.for_each(|sequence| {
                codec.publish(sequence..sequence + 1, timetable.due_ns(self.index, sequence), &mut connection.out);
            }),
        }
        count
    }

    pub fn read(&mut self, scratch: &mut [u8]) -> Result<Reading, Error> {
        let Client { codec, connection, .. } = &mut self.client;
        match connection.read(scratch, |input, out| codec.handle_input(input, out)) {
            Ok(_) if self.acknowledged() > self.published => {
                Err(self.client.blame(Fault::Unexpected("more acknowledgements than there were messages")))
            }
            reading => reading.map_err(|fault| self.client.blame(fault)),
        }
    }
}
