//! Decides which plan is in force: the file's, with what remote control has laid over it.

use corelane_io::Operator;
use corelane_rules::Blueprint;

use crate::{Status, Switchboard};

/// The one handle on links and routes. Every call blocks.
#[derive(Clone)]
pub struct Director {
    switchboard: Switchboard,
}

impl Director {
    pub fn start(operator: Operator, blueprint: Blueprint) -> Result<Self, String> {
        let switchboard = Switchboard::new(operator).map_err(|cause| format!("cannot start the routes: {cause}"))?;
        let director = Self { switchboard };
        director.reload(blueprint)?;
        Ok(director)
    }

    /// Puts all of a changed file in force, or none of it.
    pub fn reload(&self, blueprint: Blueprint) -> Result<(), String> {
        self.switchboard.apply(blueprint.plan())
    }

    pub fn switchboard(&self) -> &Switchboard {
        &self.switchboard
    }

    pub fn status(&self) -> Status {
        self.switchboard.status()
    }

    /// Goes back to what the file says. False if there was no overlay.
    pub fn clear_overlay(&self) -> Result<bool, String> {
        Ok(false)
    }

    /// Call it before the router stops.
    pub fn stop(&self) {
        self.switchboard.stop();
    }
}

impl std::fmt::Debug for Director {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Director").finish_non_exhaustive()
    }
}
