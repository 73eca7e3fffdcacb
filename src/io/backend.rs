//! Chooses, once for a data directory, the driver and the kind of file I/O that all its threads use.

use std::fs::File;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, io};

use super::blocking_pool::BlockingPool;
use super::common::Common;
use super::epoll::Epoll;
use super::lock::retry_while_held;
use super::pool::Pool;
use super::uring::Uring;
use super::{Caching, Io, Notifier, Refusal, device};

/// The maintenance worker's, and the one to boot with or the background thread's.
const RINGS_BESIDE_SHARDS: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DriverChoice {
    /// io_uring if the system allows it, and otherwise epoll.
    #[default]
    Auto,
    Uring,
    /// It makes no call of io_uring's, so it also suits a filter that kills.
    Epoll,
}

impl DriverChoice {
    /// What `KEELMQ_IO` says, for those who have no flag.
    pub fn from_environment() -> Result<Self, String> {
        match env::var_os("KEELMQ_IO").filter(|text| !text.is_empty()) {
            None => Ok(Self::Auto),
            Some(text) => text.to_string_lossy().parse().map_err(|why| format!("KEELMQ_IO: {why}")),
        }
    }
}

impl FromStr for DriverChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            "uring" => Ok(Self::Uring),
            "epoll" => Ok(Self::Epoll),
            _ => Err(format!("{text:?} is not a driver; choose auto, uring or epoll")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Uring,
    Epoll,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "io_uring",
            Self::Epoll => "epoll",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot use io_uring, because {}; {}, or choose the epoll driver", .0.cause, .0.remedy)]
    Uring(Refusal),
    #[error("cannot set up a driver: {0}; raise the limits on open files and on threads")]
    Resources(#[from] io::Error),
}

/// It shows as in "epoll, direct I/O".
#[derive(Clone, Debug)]
pub struct Backend {
    pub driver: Driver,
    pub caching: Caching,
    /// Whether a commit may be one write with `RWF_DSYNC`. That saves the shard a turn, and a flush where the device has FUA.
    pub has_durable_writes: bool,
    /// Why the driver is epoll, unless that was asked for.
    pub refusal: Option<Refusal>,
}

impl Backend {
    /// Finds out what the system allows `shards` shards, in a directory that the caller has locked.
    pub fn choose(
        choice: DriverChoice,
        directory: &Path,
        shards: usize,
    ) -> Result<Self, SetupError> {
        // All of them, because the limit on locked memory may allow only some.
        let probe = || Uring::probe(shards + RINGS_BESIDE_SHARDS);
        let refusal = (choice != DriverChoice::Epoll).then(probe).and_then(Result::err);
        let (driver, refusal) = match (choice, refusal.as_ref().map(Refusal::diagnose)) {
            (DriverChoice::Uring, Some(refusal)) => return Err(SetupError::Uring(refusal)),
            (DriverChoice::Auto | DriverChoice::Uring, None) => (Driver::Uring, None),
            (_, refusal) => (Driver::Epoll, refusal),
        };
        let caching = Caching::of_directory(directory);
        let has_durable_writes = caching == Caching::Direct && device::is_local(directory);
        Ok(Self { driver, caching, has_durable_writes, refusal })
    }

    /// Logs one line for each thing that it does without.
    pub fn log_fallbacks(&self) {
        if let Some(Refusal { cause, remedy }) = &self.refusal {
            tracing::warn!(
                "using epoll instead of io_uring, because {cause}; to have it, {remedy}"
            );
        }
        if self.caching == Caching::Buffered {
            tracing::warn!(
                "using buffered I/O, which is as durable but slower, because the data directory's file system refuses O_DIRECT; prefer ext4 or XFS"
            );
        }
    }

    pub fn log_commit_method(&self) {
        tracing::info!(
            "{}",
            match self.has_durable_writes {
                true => "a small commit is one write with RWF_DSYNC",
                false =>
                    "a commit is a write and an fdatasync, since this is not direct I/O on a block device",
            }
        );
    }

    /// A driver for the calling thread, with `receive_buffers` buffers, a power of two. Whatever works
    /// for it runs on `cpus`. It keeps `lock` open for as long as any of its writes is in flight.
    pub fn driver(
        &self,
        receive_buffers: usize,
        cpus: &[usize],
        notifier: &Arc<Notifier>,
        blocking_pool: &BlockingPool,
        lock: Option<&Arc<File>>,
    ) -> Result<Box<dyn Io>, SetupError> {
        let common = || Common::new(Arc::clone(notifier), blocking_pool.clone(), lock.cloned());
        let pool = || Pool::new(cpus, self.caching, Arc::clone(notifier).into());
        match self.driver {
            Driver::Epoll => Ok(Box::new(Epoll::new(receive_buffers, pool()?, common())?)),
            Driver::Uring => {
                // The probe's rings count as locked memory for a moment after they are closed.
                let ring = retry_while_held(
                    Duration::from_secs(2),
                    || {
                        let pool = (self.caching == Caching::Buffered).then(pool).transpose()?;
                        Uring::new(receive_buffers, cpus, pool, common())
                    },
                    |error| error.raw_os_error() == Some(libc::ENOMEM),
                );
                Ok(Box::new(ring.map_err(|error| SetupError::Uring(Refusal::diagnose(&error)))?))
            }
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} I/O", self.driver.name(), self.caching.name())
    }
}
