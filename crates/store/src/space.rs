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
