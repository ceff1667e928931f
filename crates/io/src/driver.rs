//! The drivers by name, and what each must get from the kernel before a shard can run on it.

use std::str::FromStr;
use std::{fmt, io};

use crate::Engine;
use crate::epoll::Epoll;
use crate::mailbox::Neighbours;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Needs Linux 6.12.
    Uring,
    Epoll,
    /// Needs Linux, and the cargo feature `glommio`.
    Glommio,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no I/O driver named `{0}` (the drivers are uring, epoll and glommio)")]
pub struct UnknownDriver(String);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the {driver} driver: {reason}")]
pub struct DriverUnavailable {
    pub driver: Driver,
    pub reason: io::Error,
}

impl Driver {
    pub const ALL: [Self; 3] = [Self::Uring, Self::Epoll, Self::Glommio];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
            Self::Glommio => "glommio",
        }
    }

    /// Takes what every shard needs, and keeps it: a trial with one ring says nothing about the limit on locked
    /// memory, and the kernel frees a trial's memory only some time later.
    pub(crate) fn prepare(self, shard_count: usize) -> Result<Vec<Prepared>, DriverUnavailable> {
        let prepared = match self {
            Self::Epoll => (0..shard_count).map(|_| Epoll::new().map(Prepared::Epoll)).collect(),
            #[cfg(target_os = "linux")]
            Self::Uring => {
                (0..shard_count).map(|_| crate::uring::Uring::new().map(Box::new).map(Prepared::Uring)).collect()
            }
            #[cfg(all(target_os = "linux", feature = "glommio"))]
            Self::Glommio => crate::glommio::probe().map(|()| (0..shard_count).map(|_| Prepared::Glommio).collect()),
            #[cfg(all(target_os = "linux", not(feature = "glommio")))]
            Self::Glommio => Err(io::Error::other("it is not in this build (build with `--features glommio`)")),
            #[cfg(not(target_os = "linux"))]
            Self::Uring | Self::Glommio => Err(io::Error::other("it needs Linux")),
        };
        prepared.map_err(|reason| DriverUnavailable { driver: self, reason })
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Driver {
    type Err = UnknownDriver;

    fn from_str(name: &str) -> Result<Self, UnknownDriver> {
        Self::ALL.into_iter().find(|driver| driver.name() == name).ok_or_else(|| UnknownDriver(name.into()))
    }
}

/// One shard's driver, on its way to that shard's thread.
pub(crate) enum Prepared {
    Epoll(Epoll),
    #[cfg(target_os = "linux")]
    Uring(Box<crate::uring::Uring>),
    #[cfg(all(target_os = "linux", feature = "glommio"))]
    Glommio,
}

impl Prepared {
    /// Finishes setting up on this thread, and then runs the engine that `start` gives, if it gives one.
    pub fn run<E: Engine>(
        self,
        neighbours: Neighbours<E::Parcel>,
        start: impl FnOnce() -> Option<E>,
    ) -> io::Result<()> {
        match self {
            Self::Epoll(epoll) => {
                epoll.connect(&neighbours.doorbell)?;
                start().map_or(Ok(()), |engine| epoll.run(engine, neighbours))
            }
            #[cfg(target_os = "linux")]
            Self::Uring(mut uring) => {
                uring.connect(&neighbours.doorbell)?;
                start().map_or(Ok(()), |engine| uring.run(engine, neighbours))
            }
            #[cfg(all(target_os = "linux", feature = "glommio"))]
            Self::Glommio => crate::glommio::run(neighbours, start),
        }
    }
}
