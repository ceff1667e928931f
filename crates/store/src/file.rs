//! The names of the files in a data directory.

use std::fmt;

/// The manifest and the key runs are written twice, so that no single damaged file loses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Twin {
    A,
    B,
}

pub(crate) const TWINS: [Twin; 2] = [Twin::A, Twin::B];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum File {
    Format,
    Journal,
    Reserve,
    Manifest(Twin),
    NextManifest(Twin),
    Logs(u64),
    Keys(u64, Twin),
}

impl File {
    pub fn parse(name: &str) -> Option<Self> {
        let number = name.split(['-', '.']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(0);
        let twinned = TWINS
            .into_iter()
            .flat_map(|twin| [Self::Manifest(twin), Self::NextManifest(twin), Self::Keys(number, twin)]);
        let single = [Self::Logs(number), Self::Format, Self::Journal, Self::Reserve];
        single.into_iter().chain(twinned).find(|file| file.to_string() == name)
    }

    /// Immutable files are numbered, and a number is never reused.
    pub fn number(self) -> Option<u64> {
        match self {
            Self::Logs(number) | Self::Keys(number, _) => Some(number),
            _ => None,
        }
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |twin: &Twin| if *twin == Twin::A { 'a' } else { 'b' };
        match self {
            Self::Format => write!(f, "format"),
            Self::Journal => write!(f, "journal"),
            Self::Reserve => write!(f, "reserve"),
            Self::Manifest(twin) => write!(f, "manifest.{}", letter(twin)),
            Self::NextManifest(twin) => write!(f, "manifest.{}.next", letter(twin)),
            Self::Logs(number) => write!(f, "logs-{number:010}"),
            Self::Keys(number, twin) => write!(f, "keys-{number:010}.{}", letter(twin)),
        }
    }
}
