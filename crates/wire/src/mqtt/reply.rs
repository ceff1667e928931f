//! Encoders for everything that a server sends, but PUBLISH.

use super::frame::{kind, write_fixed_header};
use super::text::{MAX_STRING_BYTES, is_allowed};
use super::{Property, ReasonCode, Version, varint};

/// Before MQTT 5, `reason` becomes the nearest return code and `properties` are left out.
pub fn write_connack(
    out: &mut Vec<u8>,
    version: Version,
    session_present: bool,
    reason: ReasonCode,
    properties: &[Property],
) {
    // MQTT 3.1 has no such flag, and a refusal never sets it [MQTT-3.2.2-6].
    let flags = u8::from(session_present && version != Version::V31 && !reason.is_error());
    match version {
        Version::V5 => write_with_properties(out, kind::CONNACK, &[flags, reason.code()], properties),
        _ => out.extend_from_slice(&[kind::CONNACK << 4, 2, flags, reason.v3_connack_code()]),
    }
}

#[inline]
pub fn write_puback(out: &mut Vec<u8>, version: Version, packet_id: u16, reason: ReasonCode) {
    write_ack(out, kind::PUBACK << 4, version, packet_id, reason);
}

#[inline]
pub fn write_pubrec(out: &mut Vec<u8>, version: Version, packet_id: u16, reason: ReasonCode) {
    write_ack(out, kind::PUBREC << 4, version, packet_id, reason);
}

#[inline]
pub fn write_pubrel(out: &mut Vec<u8>, version: Version, packet_id: u16, reason: ReasonCode) {
    write_ack(out, kind::PUBREL << 4 | 0b0010, version, packet_id, reason);
}

#[inline]
pub fn write_pubcomp(out: &mut Vec<u8>, version: Version, packet_id: u16, reason: ReasonCode) {
    write_ack(out, kind::PUBCOMP << 4, version, packet_id, reason);
}

/// Takes one code for each filter ([`ReasonCode::granted`], or an error). Before MQTT 5 every error is 0x80.
pub fn write_suback(out: &mut Vec<u8>, version: Version, packet_id: u16, reasons: &[ReasonCode]) {
    write_reason_list(out, kind::SUBACK, version, packet_id, reasons);
}

/// Takes one code for each filter. Before MQTT 5 they are left out.
pub fn write_unsuback(out: &mut Vec<u8>, version: Version, packet_id: u16, reasons: &[ReasonCode]) {
    write_reason_list(out, kind::UNSUBACK, version, packet_id, if version == Version::V5 { reasons } else { &[] });
}

#[inline]
pub fn write_pingresp(out: &mut Vec<u8>) {
    out.extend_from_slice(&[kind::PINGRESP << 4, 0]);
}

/// MQTT 5 only. Any text will do: what a string may not hold is left out of it.
pub fn write_disconnect(out: &mut Vec<u8>, reason: ReasonCode, reason_string: Option<&str>) {
    let Some(text) = reason_string else {
        return out.extend_from_slice(&[kind::DISCONNECT << 4, 1, reason.code()]);
    };
    let text = text[..text.floor_char_boundary(MAX_STRING_BYTES)].replace(|character| !is_allowed(character), "");
    write_with_properties(out, kind::DISCONNECT, &[reason.code()], &[Property::ReasonString(text.as_bytes())]);
}

#[inline]
fn write_ack(out: &mut Vec<u8>, first_byte: u8, version: Version, packet_id: u16, reason: ReasonCode) {
    let [high, low] = packet_id.to_be_bytes();
    if version == Version::V5 && reason != ReasonCode::Success {
        out.extend_from_slice(&[first_byte, 3, high, low, reason.code()]);
    } else {
        out.extend_from_slice(&[first_byte, 2, high, low]);
    }
}

fn write_reason_list(out: &mut Vec<u8>, kind: u8, version: Version, packet_id: u16, reasons: &[ReasonCode]) {
    let (no_properties, highest_code): (&[u8], u8) = if version == Version::V5 { (&[0], 0xFF) } else { (&[], 0x80) };
    write_fixed_header(out, kind << 4, 2 + no_properties.len() + reasons.len());
    out.extend_from_slice(&packet_id.to_be_bytes());
    out.extend_from_slice(no_properties);
    out.extend(reasons.iter().map(|reason| reason.code().min(highest_code)));
}

fn write_with_properties(out: &mut Vec<u8>, kind: u8, fields: &[u8], properties: &[Property]) {
    let block_len = properties.iter().map(Property::encoded_len).sum();
    write_fixed_header(out, kind << 4, fields.len() + varint::len(block_len) + block_len);
    out.extend_from_slice(fields);
    varint::write(out, block_len);
    properties.iter().for_each(|property| property.write(out));
}
