//! Keeps this machine's secrets from whoever controls the twin.

use std::mem::discriminant;

use serde_json::Value;

use super::patch;
use crate::plan::{LINK, REFERRING_KEYS, TLS_FILES, spelling, without_query};
use crate::{Document, LinkKind, LinkSpec, Mistake, Plan};

const PASSWORD: &str = "password";

/// What is left out stays as it is when the rest is sent back.
pub(super) fn without_secrets(mut document: Document) -> Document {
    for (_, link) in spelling::links_mut(&mut document) {
        link.retain(|key, value| key != PASSWORD || value.is_null());
        if let Some(Value::String(url)) = link.get_mut("url") {
            url.truncate(without_query(url).len());
        }
        if let Some(Value::Object(tls)) = link.get_mut("tls") {
            tls.retain(|key, value| !TLS_FILES.contains(&key.as_str()) || value.is_null());
        }
    }
    document
}

pub(super) fn check_nothing_local(patch: &Document) -> Result<(), Vec<Mistake>> {
    const CAUSE: &str = "only the configuration file can name local files and environment variables";
    let mut mistakes = Vec::new();
    for (name, link) in links(patch) {
        let references = REFERRING_KEYS.into_iter().filter(|key| link[key].is_object());
        mistakes.extend(references.map(|key| Mistake::at([LINK, name, key], format!("{CAUSE} (give the text)"))));
        let files = TLS_FILES.into_iter().filter(|key| !link["tls"][key].is_null());
        mistakes.extend(files.map(|key| Mistake::at([LINK, name, "tls", key], format!("{CAUSE} (remove it)"))));
    }
    if mistakes.is_empty() { Ok(()) } else { Err(mistakes) }
}

/// A password from afar stays in the overlay even if the file has the same. That shows later who has given it.
pub(super) fn keep_given_passwords(overlay: &mut Document, document: &Document, patches: [&Document; 2]) {
    for (name, link) in links(document).filter(|(_, link)| !link[PASSWORD].is_null()) {
        if patches.iter().any(|patch| gives(patch, name, PASSWORD)) {
            let kept = serde_json::json!({ name: { PASSWORD: link[PASSWORD] } });
            patch::merge(overlay, &Document::from_iter([(LINK.into(), kept)]));
        }
    }
}

/// A secret that `patch` does not itself give must go where it went `before`, as well protected.
pub(super) fn check_kept_at_home(before: &Plan, after: &Plan, patch: &Document) -> Result<(), Vec<Mistake>> {
    let leaks = after.links.iter().filter_map(|(name, new)| {
        let change = exposure(before.links.get(name)?, new)?;
        let (secret, cure) = if new.password.is_some() && !gives(patch, name, PASSWORD) {
            ("password", "give `password` in the same patch, or set it to null")
        } else if new.tls.as_ref().is_some_and(|tls| tls.identity.is_some()) {
            ("client certificate", "set `tls.cert` and `tls.key` to null, or change the file")
        } else if has_query(new) && !gives(patch, name, "url") {
            ("URL's query", "give `url` in the same patch")
        } else {
            return None;
        };
        Some(Mistake::at([LINK, name], format!("its existing {secret} would be sent {change} ({cure})")))
    });
    let leaks: Vec<_> = leaks.collect();
    if leaks.is_empty() { Ok(()) } else { Err(leaks) }
}

/// How the change would let someone else see the login.
fn exposure(old: &LinkSpec, new: &LinkSpec) -> Option<&'static str> {
    let is_same_service = match (&old.kind, &new.kind) {
        (LinkKind::Mqtt { websocket_path: old, .. }, LinkKind::Mqtt { websocket_path: new, .. }) => old == new,
        (LinkKind::Kafka(old), LinkKind::Kafka(new)) if old.sasl != new.sasl => return Some("by another mechanism"),
        (old, new) => discriminant(old) == discriminant(new),
    };
    if !is_same_service || new.servers.iter().any(|server| !old.servers.contains(server)) {
        return Some("to a new address");
    }
    match (old.tls.as_ref()?, &new.tls) {
        (_, None) => Some("without TLS"),
        (old, Some(new)) if old.verify && !new.verify => Some("to a server that is not verified"),
        (old, Some(new)) if old.ca != new.ca || old.server_name != new.server_name => {
            Some("to a server with another certificate")
        }
        _ => None,
    }
}

fn has_query(link: &LinkSpec) -> bool {
    matches!(&link.kind, LinkKind::Mqtt { websocket_path: Some(path), .. } if path.contains('?'))
}

fn gives(patch: &Document, link: &str, key: &str) -> bool {
    patch.get(LINK).is_some_and(|links| !links[link][key].is_null())
}

fn links(document: &Document) -> impl Iterator<Item = (&str, &Value)> {
    document.get(LINK).and_then(Value::as_object).into_iter().flatten().map(|(name, link)| (name.as_str(), link))
}
