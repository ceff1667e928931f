//! The messages on the twin topic.

use std::collections::BTreeMap;

use corelane_rules::{Document, Sightings, Twin, parse_foreign_json};
use serde_json::{Value, json};

use super::Director;
use super::session::Line;

const DESIRED: &str = "DeviceTwinDesired";
const REPORTED: &str = "DeviceTwinReported";
const ERROR: &str = "DeviceTwinError";
const DISCOVERED: &str = "DiscoveredSignals-";

/// A cause may quote a name of any length.
const MOST_CAUSE_BYTES: usize = 4096;

/// Whether it starts as only a router's own messages do. To answer one of those could go on for ever.
pub(super) fn is_from_a_router(body: &[u8]) -> bool {
    let starts_with = |key: &str| body.strip_prefix(b"{\"").is_some_and(|rest| rest.starts_with(key.as_bytes()));
    // A backend may add its patch to the report that it got.
    let has_patch = || str::from_utf8(body).is_ok_and(|text| text.contains(&format!("\"{DESIRED}\"")));
    starts_with(ERROR) || starts_with(DISCOVERED) || starts_with(REPORTED) && !has_patch()
}

pub(super) fn obey(director: &Director, line: &Line, body: &[u8]) {
    if let Err(cause) = read_patch(body).and_then(|patch| patch.map_or(Ok(()), |patch| director.patch(patch))) {
        refuse(line, &cause);
    }
}

/// Others may use the topic too, so a message without a patch is no mistake.
fn read_patch(body: &[u8]) -> Result<Option<Document>, String> {
    // Parsing into a value gives errors that quote nothing.
    let message = parse_foreign_json(body).map_err(|cause| format!("the message is not JSON: {cause}"))?;
    let Value::Object(members) = message else { return Err(format!("give an object: {{\"{DESIRED}\": {{…}}}}")) };
    match members.into_iter().find(|(key, _)| key.eq_ignore_ascii_case(DESIRED)) {
        Some((_, Value::Object(patch))) => Ok(Some(patch)),
        Some(_) => Err(format!("{DESIRED} is not an object (give {{\"route\": {{…}}}})")),
        None => Ok(None),
    }
}

pub(super) fn report(line: &Line, twin: &Twin) {
    line.publish(&line.spec.twin_topic, &json!({ REPORTED: twin.reported() }));
}

pub(super) fn refuse(line: &Line, cause: &str) {
    let cause = &cause[..cause.floor_char_boundary(MOST_CAUSE_BYTES)];
    tracing::warn!(cause, "remote control has refused a message");
    line.publish(&line.spec.twin_topic, &json!({ ERROR: { "message": cause } }));
}

pub(super) fn report_signals(line: &Line, source: &str, sightings: &Sightings) {
    line.publish(&line.spec.twin_topic, &BTreeMap::from([(format!("{DISCOVERED}{source}"), sightings.signals())]));
}
