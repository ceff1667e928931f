//! Replaces what the file says about this machine with what is found there.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::entry::Entry;
use super::{Document, LINK, spelling};
use crate::{Mistake, Plan, TlsSpec};

/// The keys of a link that may be `{ env = … }` or `{ file = … }`.
pub(crate) const REFERRING_KEYS: [&str; 4] = ["url", "username", "password", "client_id"];
/// The keys of `tls` that name files.
pub(crate) const TLS_FILES: [&str; 3] = ["ca", "cert", "key"];

/// The machine that the configuration file is on.
pub trait Machine {
    /// Where relative paths start.
    fn directory(&self) -> &Path;
    fn variable(&self, name: &str) -> Option<String>;
    fn read(&self, path: &Path) -> io::Result<String>;
    /// Whether the files can be used, or else the cause and the fix.
    fn check_tls(&self, tls: &TlsSpec) -> Result<(), String>;
}

pub(super) fn resolve(document: &mut Document, machine: &dyn Machine) -> Vec<Mistake> {
    spelling::links_mut(document).filter_map(|(name, link)| resolve_link(name, link, machine).err()).collect()
}

pub(super) fn check_tls(plan: &Plan, machine: &dyn Machine) -> Vec<Mistake> {
    let mistakes = plan.links.iter().filter_map(|(name, link)| {
        let text = machine.check_tls(link.tls.as_ref()?).err()?;
        Some(Mistake::at([LINK, name, "tls"], text))
    });
    mistakes.collect()
}

fn resolve_link(name: &str, link: &mut Document, machine: &dyn Machine) -> Result<(), Mistake> {
    let within =
        |mistake: Mistake| Mistake { path: [vec![LINK.into(), name.into()], mistake.path].concat(), ..mistake };
    for key in REFERRING_KEYS {
        if let Some(value) = link.get_mut(key).filter(|value| value.is_object()) {
            *value = look_up(&Entry::section(key, value), machine).map_err(within)?.into();
        }
    }
    for key in TLS_FILES {
        if let Some(Value::String(path)) = link.get_mut("tls").and_then(|tls| tls.get_mut(key))
            && !path.is_empty()
        {
            *path = locate(path, machine).to_string_lossy().into();
        }
    }
    spelling::move_login_out_of_url(name, link)
}

fn look_up(reference: &Entry<'_>, machine: &dyn Machine) -> Result<String, Mistake> {
    const KINDS: [&str; 2] = ["env", "file"];
    let Some(entry) = reference.table(&KINDS)?.one_of(&KINDS)? else {
        return Err(reference.mistake("give a text, { env = \"NAME\" } or { file = \"PATH\" }"));
    };
    let name = entry.filled_text()?;
    if entry.key() == "env" {
        return machine.variable(&name).ok_or_else(|| {
            entry.mistake(format!("the environment variable {name} is not set (set it where the router starts)"))
        });
    }
    let path = locate(&name, machine);
    let text = machine.read(&path).map_err(|cause| {
        entry.mistake(format!("cannot read {}: {cause} (give a file of UTF-8 text)", path.display()))
    })?;
    // Editors add these.
    Ok(text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']).into())
}

fn locate(path: &str, machine: &dyn Machine) -> PathBuf {
    machine.directory().join(path)
}
