//! The device twin: the file's links and routes with an overlay on them, and what a patch may do to that.
//!
//! The overlay is always the difference between the file and the document in force, never a pile of patches. So a link
//! that is deleted and made again inherits nothing from the file.

mod discovery;
mod patch;
mod rights;
mod secrets;

use std::sync::Arc;

use serde_json::Value;

pub use self::discovery::Sightings;
pub use self::rights::Rights;
use crate::plan::{self, LINK, REMOTE_CONTROL, ROUTE, spelling};
use crate::{Blueprint, Document, Mistake, Plan, RouteSpec, Side};

const MOST_OVERLAY_BYTES: usize = 512 << 10;

/// Each section that a patch may change, and how many of its entries the overlay may touch.
const OPEN_SECTIONS: [(&str, usize); 2] = [(LINK, 100), (ROUTE, 1000)];

#[derive(Clone)]
pub struct Twin {
    file: Arc<Blueprint>,
    overlay: Document,
    /// The file's, with the overlay merged in.
    document: Document,
    plan: Plan,
}

impl Twin {
    pub fn without_overlay(file: Arc<Blueprint>) -> Self {
        Self { overlay: Document::new(), document: file.document.clone(), plan: file.plan.clone(), file }
    }

    /// Lays a stored overlay over a file that may have changed. What no longer fits is left out, for the causes given.
    pub fn restore(file: Arc<Blueprint>, mut overlay: Document) -> (Self, Vec<Mistake>) {
        let mut misfits = Vec::new();
        while !overlay.is_empty() {
            let mistakes = match Self::lay(&file, overlay.clone()) {
                Ok(twin) => return (twin, misfits),
                Err(mistakes) => mistakes,
            };
            let left_out = mistakes.iter().filter(|mistake| leave_out(&mut overlay, &mistake.path)).count();
            // Otherwise the overlay has changed a link that the file needs.
            if left_out == 0 && overlay.remove(LINK).is_none() {
                overlay.clear();
            }
            misfits.extend(mistakes);
        }
        (Self::without_overlay(file), misfits)
    }

    /// The twin as it would be after a `DeviceTwinDesired`.
    pub fn patched(&self, mut patch: Document) -> Result<Self, Vec<Mistake>> {
        patch = spelling::make_uniform(patch).map_err(|mistake| vec![mistake])?;
        patch::remove_idle(&mut patch, &self.reported());
        check_reach(&patch, &self.file.plan)?;

        let mut document = self.document.clone();
        patch::merge(&mut document, &patch);
        // Deleting every route is no verdict on those that the file gets later.
        for (section, _) in OPEN_SECTIONS.iter().filter(|(section, _)| self.file.document.contains_key(*section)) {
            document.entry(*section).or_insert_with(|| Document::new().into());
        }
        let mut overlay = patch::difference(&self.file.document, &document);
        secrets::keep_given_passwords(&mut overlay, &document, [&self.overlay, &patch]);
        overlay.retain(|_, section| section.as_object().is_none_or(|entries| !entries.is_empty()));
        check_size(&overlay).map_err(|mistake| vec![mistake])?;

        let twin = Self::lay(&self.file, overlay)?;
        secrets::check_kept_at_home(&self.plan, &twin.plan, &patch)?;
        Ok(twin)
    }

    fn lay(file: &Arc<Blueprint>, overlay: Document) -> Result<Self, Vec<Mistake>> {
        check_reach(&overlay, &file.plan)?;
        let mut document = file.document.clone();
        patch::merge(&mut document, &overlay);
        let mut plan = plan::build(&document, &file.surroundings)?;
        secrets::check_kept_at_home(&file.plan, &plan, &overlay)?;
        if let Some(control) = &plan.remote_control {
            if let Side::Link(name) = &control.side
                && !plan.links[name].enabled
                && file.plan.links[name].enabled
            {
                return Err(vec![Mistake::at([LINK, name, "enabled"], "remote control cannot pause its own link")]);
            }
            for (name, route) in &mut plan.routes {
                if !file.plan.routes.get(name).is_some_and(|own| is_same_work(own, route)) {
                    route.user = Some(control.user.clone());
                }
            }
        }
        Ok(Self { file: file.clone(), overlay, document, plan })
    }

    pub fn file(&self) -> &Arc<Blueprint> {
        &self.file
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// For the store only: it has the passwords that came from afar.
    pub fn overlay(&self) -> &Document {
        &self.overlay
    }

    pub fn shown_overlay(&self) -> Option<Document> {
        (!self.overlay.is_empty()).then(|| secrets::without_secrets(self.overlay.clone()))
    }

    /// The content of `DeviceTwinReported`.
    pub fn reported(&self) -> Document {
        let section = |name: &str| self.document.get(name).cloned().unwrap_or_else(|| Document::new().into());
        secrets::without_secrets(OPEN_SECTIONS.iter().map(|&(name, _)| (name.into(), section(name))).collect())
    }

    /// The routes that would do something which they did not do `before`.
    pub fn routes_started_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a String, &'a RouteSpec)> {
        self.plan.routes.iter().filter(|(name, route)| {
            !before.plan.routes.get(*name).is_some_and(|old| is_same_work(old, route) && old.enabled >= route.enabled)
        })
    }
}

fn is_same_work(old: &RouteSpec, new: &RouteSpec) -> bool {
    *old == RouteSpec { enabled: old.enabled, ..new.clone() }
}

/// Whether a patch stays within what remote control may change.
fn check_reach(patch: &Document, file: &Plan) -> Result<(), Vec<Mistake>> {
    let refuse = |key: &str, text: &str| Err(vec![Mistake::at([key], text)]);
    let Some(control) = &file.remote_control else {
        return refuse(REMOTE_CONTROL, "remote control is off (add this table to the file)");
    };
    for key in patch.keys() {
        match key.as_str() {
            ROUTE => {}
            LINK if control.allow_links => secrets::check_nothing_local(patch)?,
            LINK => return refuse(key, "links cannot be changed from afar (the file would need allow_links = true)"),
            REMOTE_CONTROL => return refuse(key, "only the file can change this"),
            _ => return refuse(key, "unknown key (the twin has `link` and `route`)"),
        }
    }
    Ok(())
}

fn check_size(overlay: &Document) -> Result<(), Mistake> {
    for (section, most) in OPEN_SECTIONS {
        if overlay.get(section).and_then(Value::as_object).is_some_and(|entries| entries.len() > most) {
            return Err(Mistake::at([section], format!("at most {most} can be set from afar (delete some)")));
        }
    }
    if Value::from(overlay.clone()).to_string().len() > MOST_OVERLAY_BYTES {
        let text = format!("the changes from afar would pass {} KiB (delete some)", MOST_OVERLAY_BYTES >> 10);
        return Err(Mistake::at([ROUTE], text));
    }
    Ok(())
}

/// Removes the link, route or section that `path` leads into. False if the overlay does not have it.
fn leave_out(overlay: &mut Document, path: &[String]) -> bool {
    let [section, name, ..] = path else { return path.first().and_then(|key| overlay.remove(key)).is_some() };
    let Some(entries) = overlay.get_mut(section).and_then(Value::as_object_mut) else { return false };
    let was_there = entries.remove(name).is_some();
    if entries.is_empty() {
        overlay.remove(section);
    }
    was_there
}
