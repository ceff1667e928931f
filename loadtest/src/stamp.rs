//! The first bytes of every payload: who sent it, its place in their order, and when it was due.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// 24 bits on the wire.
    pub publisher: u32,
    /// 48 bits on the wire, counting from zero.
    pub sequence: u64,
    /// 56 bits on the wire, from the start of the run.
    pub due_ns: u64,
}

impl Stamp {
    pub const BYTES: usize = 16;

    /// Appends a payload, or the first part of one, of `bytes` in all.
    #[inline]
    pub fn write_padded(self, bytes: usize, out: &mut Vec<u8>) {
        let packed = u128::from(self.publisher) << 104 | u128::from(self.sequence) << 56 | u128::from(self.due_ns);
        out.extend_from_slice(&packed.to_le_bytes());
        pad(bytes - Self::BYTES, out);
    }

    #[inline]
    pub fn read(payload: &[u8]) -> Option<Self> {
        let packed = u128::from_le_bytes(*payload.first_chunk()?);
        Some(Self {
            publisher: (packed >> 104) as u32,
            sequence: (packed >> 56) as u64 & ((1 << 48) - 1),
            due_ns: packed as u64 & ((1 << 56) - 1),
        })
    }
}

#[inline]
pub fn pad(bytes: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + bytes, b'.');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_do_not_overlap() {
        let stamp = Stamp { publisher: (1 << 24) - 2, sequence: (1 << 48) - 2, due_ns: (1 << 56) - 2 };
        let mut payload = Vec::new();
        stamp.write_padded(20, &mut payload);
        assert_eq!((Stamp::read(&payload), payload.len()), (Some(stamp), 20));
    }
}
