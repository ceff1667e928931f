//! The memory that multishot receives fill.
//!
//! The kernel consumes each buffer incrementally: one receive starts where the last ended, whatever its socket. So a
//! few buffers serve both thousands of tiny inputs and a few large ones, and little memory ever becomes resident.

use std::{io, slice};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use memmap2::{MmapOptions, MmapRaw};

use crate::sockets::POISON;

pub(super) const GROUP: u16 = 0;
/// A power of two, as the kernel demands of the table.
const BUFFER_COUNT: u16 = 4;
const BUFFER_BYTES: usize = 128 * 1024;
/// Light traffic goes round only this much of each buffer, so the rest is never resident.
const FIRST_OFFER_BYTES: usize = 8 * 1024;
/// `IOU_PBUF_RING_INC`, from Linux 6.12.
const CONSUME_INCREMENTALLY: u16 = 2;

pub(super) struct Buffers {
    /// The ring of entries through which buffers are offered.
    table: MmapRaw,
    memory: MmapRaw,
    /// How much of each buffer has been reported by completions.
    taken_bytes: [usize; BUFFER_COUNT as usize],
    /// How much of each the kernel was given, and how much it will be given next.
    offered_bytes: [usize; BUFFER_COUNT as usize],
    next_offer_bytes: usize,
    tail: u16,
}

impl Buffers {
    pub fn new() -> io::Result<Self> {
        let map = |bytes| MmapOptions::new().len(bytes).map_anon().map(MmapRaw::from);
        let count = usize::from(BUFFER_COUNT);
        let (table, memory) = (map(count * size_of::<BufRingEntry>())?, map(count * BUFFER_BYTES)?);
        let (taken_bytes, offered_bytes) = Default::default();
        let mut buffers =
            Self { table, memory, taken_bytes, offered_bytes, next_offer_bytes: FIRST_OFFER_BYTES, tail: 0 };
        (0..BUFFER_COUNT).for_each(|id| buffers.offer(id));
        Ok(buffers)
    }

    /// # Safety
    ///
    /// The buffers must not be dropped while the ring can still receive into them.
    pub unsafe fn register(&self, submitter: &Submitter<'_>) -> io::Result<()> {
        let address = self.table.as_ptr() as u64;
        // SAFETY: the table is page-aligned and has that many entries, and the caller keeps it alive.
        unsafe { submitter.register_buf_ring_with_flags(address, BUFFER_COUNT, GROUP, CONSUME_INCREMENTALLY) }
    }

    /// Lends out the next `length` bytes of a buffer, and offers the buffer again once it is used up.
    ///
    /// # Safety
    ///
    /// `id` and `length` must be those of a completion, and every completion must come here once, in order.
    pub unsafe fn take(&mut self, id: u16, length: usize, read: impl FnOnce(&[u8])) {
        let (start, end) = (self.taken_bytes[usize::from(id)], self.offered_bytes[usize::from(id)]);
        assert!(start + length <= end, "a receive overran its buffer");
        // SAFETY: the range is in the mapping, and the kernel has finished with it until it is offered again.
        read(unsafe { slice::from_raw_parts(self.address(id).add(start), length) });
        if cfg!(debug_assertions) {
            // SAFETY: the same range, whose loan has ended.
            unsafe { self.address(id).add(start).write_bytes(POISON, length) };
        }
        self.taken_bytes[usize::from(id)] += length;
        if start + length == end {
            self.offer(id);
        }
    }

    /// A receive has found no room.
    pub fn grow(&mut self) {
        self.next_offer_bytes = BUFFER_BYTES.min(2 * self.next_offer_bytes);
    }

    fn address(&self, id: u16) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(usize::from(id) * BUFFER_BYTES)
    }

    fn offer(&mut self, id: u16) {
        self.taken_bytes[usize::from(id)] = 0;
        self.offered_bytes[usize::from(id)] = self.next_offer_bytes;
        let table = self.table.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is in the table, which has an entry for every buffer, so the one at the tail is ours.
        let entry = unsafe { &mut *table.add(usize::from(self.tail % BUFFER_COUNT)) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(self.next_offer_bytes as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `table` is the first entry, and all of them are initialised.
        unsafe { BufRingEntry::publish_tail(table, self.tail) };
    }
}
