//! How close the store is to running out of disk.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    #[default]
    Ample,
    /// Two bands or less are left above the reserve.
    Near,
    /// One band or less is left above the reserve.
    Full,
    /// Only the reserve is left. Settling, reading and maintenance still work.
    Exhausted,
}

/// What the store takes, and what it may.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub space: Space,
    /// The size of the store's files, without its reserve.
    pub used_bytes: u64,
    /// On the file system, when it was last looked at.
    pub free_bytes: u64,
    pub reserve_bytes: u64,
    pub limit_bytes: Option<u64>,
}

impl Space {
    /// The level that follows `self` when `headroom` bytes are left above the reserve.
    /// It falls only a quarter of a band past the point where it rose, so that it does not flap.
    pub(crate) fn next(self, headroom: u64, band: u64) -> Self {
        let level = |headroom: u64| match headroom {
            0 => Space::Exhausted,
            _ if headroom <= band => Space::Full,
            _ if headroom <= 2 * band => Space::Near,
            _ => Space::Ample,
        };
        self.clamp(level(headroom), level(headroom.saturating_sub(band / 4)))
    }
}
