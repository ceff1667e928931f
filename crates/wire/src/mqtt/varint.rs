//! The variable byte integer (MQTT 5 section 1.5.5).

use super::Error;
use crate::reader::Reader;

pub(super) const MAX: usize = (1 << 28) - 1;

#[inline]
pub(super) fn read(reader: &mut Reader) -> Result<u32, Error> {
    let first = reader.u8()?;
    if first < 0x80 {
        return Ok(first.into());
    }
    let mut value = u32::from(first & 0x7F);
    for shift in [7, 14, 21] {
        let byte = reader.u8()?;
        value |= u32::from(byte & 0x7F) << shift;
        match byte {
            0 => return Err(Error::VarIntNotMinimal),
            1..0x80 => return Ok(value),
            _ => {}
        }
    }
    Err(Error::VarIntTooLong)
}

#[inline]
pub(super) fn len(value: usize) -> usize {
    1 + usize::from(value >= 1 << 7) + usize::from(value >= 1 << 14) + usize::from(value >= 1 << 21)
}

#[inline]
pub(super) fn write(out: &mut Vec<u8>, mut value: usize) {
    debug_assert!(value <= MAX);
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
