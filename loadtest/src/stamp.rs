//! The first bytes of every payload: who sent it, its place in their order, and when it was due.

const JSON_HEAD: &[u8] = br#"{"stamp":""#;
const JSON_FIELDS: &[u8] = concat!(
    r#"","deviceId":"press-017","state":"running","cycle":184467,"ok":true,"#,
    r#""motor":{"temperature":91.5,"rpm":1480,"current":12.75},"vibration":[0.12,0.31,0.27,0.08],"#,
    r#""order":{"id":"A-20931","part":"bracket"},"note":""#
)
.as_bytes();
const JSON_TAIL: &[u8] = br#""}"#;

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

    /// A JSON payload has at least this size.
    pub const JSON_BYTES: usize = JSON_HEAD.len() + 2 * Self::BYTES + JSON_FIELDS.len() + JSON_TAIL.len();

    /// Appends a payload, or the first part of one, of `bytes` in all.
    #[inline]
    pub fn write_padded(self, bytes: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.pack());
        pad(bytes - Self::BYTES, out);
    }

    /// Appends a machine's reading as a JSON object of `bytes` in all.
    pub fn write_json(self, bytes: usize, out: &mut Vec<u8>) {
        let mut digits = [0; 2 * Self::BYTES];
        hex::encode_to_slice(self.pack(), &mut digits).expect("there are two digits for each byte");
        [JSON_HEAD, &digits, JSON_FIELDS].iter().for_each(|part| out.extend_from_slice(part));
        pad(bytes - Self::JSON_BYTES, out);
        out.extend_from_slice(JSON_TAIL);
    }

    /// Reads either form. A binary stamp that began like JSON would be due a year into its run.
    #[inline]
    pub fn read(payload: &[u8]) -> Option<Self> {
        let mut packed = *payload.first_chunk()?;
        if let Some(digits) = payload.strip_prefix(JSON_HEAD) {
            hex::decode_to_slice(digits.get(..2 * Self::BYTES)?, &mut packed).ok()?;
        }
        let packed = u128::from_le_bytes(packed);
        Some(Self {
            publisher: (packed >> 104) as u32,
            sequence: (packed >> 56) as u64 & ((1 << 48) - 1),
            due_ns: packed as u64 & ((1 << 56) - 1),
        })
    }

    #[inline]
    fn pack(self) -> [u8; Self::BYTES] {
        (u128::from(self.publisher) << 104 | u128::from(self.sequence) << 56 | u128::from(self.due_ns)).to_le_bytes()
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

        payload.clear();
        stamp.write_json(300, &mut payload);
        assert_eq!((Stamp::read(&payload), payload.len()), (Some(stamp), 300));
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&payload).unwrap()["motor"]["temperature"], 91.5);
    }
}
