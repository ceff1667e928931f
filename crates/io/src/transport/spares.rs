//! Output buffers between two sends. They belong to the shard, so an idle connection has none.

use corelane_wire::OutBuf;

const MAX_SPARE_BYTES: usize = 4 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Spares {
    buffers: Vec<OutBuf>,
    capacity_bytes: usize,
}

impl Spares {
    pub fn take(&mut self) -> OutBuf {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.capacity_bytes -= buffer.capacity();
        buffer
    }

    pub fn give(&mut self, mut buffer: OutBuf) {
        if buffer.capacity() > 0 && self.capacity_bytes + buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            self.capacity_bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}
