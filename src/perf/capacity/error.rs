//! Why a test did not begin, or did not finish.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::units::format_bytes;
use crate::client::ClientError;
use crate::io::SetupError;
use crate::perf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot make scratch files in {dir:?}: {source}; name a writable directory on the disk to be tested"
    )]
    Directory { dir: PathBuf, source: io::Error },
    #[error(
        "{dir:?} has {} free, and the test needs {}; free some space, or lower --space or --shards",
        format_bytes(*free_bytes),
        format_bytes(*needed_bytes)
    )]
    NoSpace { dir: PathBuf, free_bytes: u64, needed_bytes: u64 },
    #[error("--space must be at least {} for these shards, replicas and readers", format_bytes(*least_bytes))]
    SpaceTooSmall { least_bytes: u64 },
    #[error("{0}")]
    Unfit(String),
    #[error("{0} during a search; start the test again when the cluster is steady")]
    MembersChanged(String),
    #[error("the cluster keeps listing a node that it cannot reach; it may have no quorum")]
    NoQuorum,
    #[error("no node went down within {0:?}; --wait sets how long to wait")]
    NoNodeStopped(Duration),
    #[error("{0}")]
    TopicsLeft(String),
    #[error("a broker cannot run here: {0}")]
    Blocked(String),
    #[error("cannot {verb} {path:?}: {source}")]
    Disk { verb: &'static str, path: PathBuf, source: io::Error },
    #[error("the broker refused requests with {}", .0.join(", "))]
    Refused(Vec<String>),
    #[error("the broker left a request unanswered for {0} s; the disk may have stalled")]
    Stalled(u64),
    #[error("the broker did not free the space of a deleted topic")]
    NotFreed,
    #[error(transparent)]
    Driver(#[from] SetupError),
    #[error(transparent)]
    Load(perf::Error),
}

impl Error {
    /// Names the file operation that failed.
    pub(super) fn disk(
        verb: &'static str,
        path: impl Into<PathBuf>,
    ) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Disk { verb, path: path.into(), source }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        Self::Load(error.into())
    }
}

impl From<perf::Error> for Error {
    /// Rewords the errors whose advice names a flag of `keelmq bench`.
    fn from(error: perf::Error) -> Self {
        match error {
            perf::Error::Scratch { dir, source } => Self::Directory { dir, source },
            perf::Error::DiskFull { dir, free_bytes, needed_bytes } => {
                Self::NoSpace { dir, free_bytes, needed_bytes }
            }
            perf::Error::Silent(timeout) => Self::Stalled(timeout.as_secs()),
            other => Self::Load(other),
        }
    }
}
