//! Bytes on their way to one socket.

use bytes::Bytes;

/// Output for one socket: bytes written in place, with shared payloads spliced between them.
#[derive(Debug, Default)]
pub struct OutBuf {
    own: Vec<u8>,
    /// Each payload, and the length that `own` had when it was added.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl OutBuf {
    /// The end of the output, for an encoder to append to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Appends a payload without copying it.
    pub fn share(&mut self, payload: Bytes) {
        self.shared_len += payload.len();
        self.shared.push((self.own.len(), payload));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.own.len() + self.shared_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that the buffer keeps after [`clear`](Self::clear).
    #[inline]
    pub fn capacity(&self) -> usize {
        self.own.capacity()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.own.clear();
        self.shared.clear();
        self.shared_len = 0;
    }

    /// The whole output, if it is one run of bytes.
    #[inline]
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.own)
    }

    /// The output in order, less its first `skip` bytes. No slice is empty.
    pub fn slices(&self, mut skip: usize) -> impl Iterator<Item = &[u8]> {
        let mut from = 0;
        let last = self.shared.last().map_or(0, |(at, _)| *at);
        let spliced = self.shared.iter().flat_map(move |(at, payload)| {
            let before = &self.own[from..*at];
            from = *at;
            [before, &payload[..]]
        });
        spliced.chain([&self.own[last..]]).filter_map(move |slice| {
            let skipped = skip.min(slice.len());
            skip -= skipped;
            (skipped < slice.len()).then(|| &slice[skipped..])
        })
    }
}
