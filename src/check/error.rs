//! The errors that end a check.

use std::path::PathBuf;

use crate::io::DiskError;
use crate::storage::recovery::RecoveryError;

/// What ends a check early. Damage does not.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error("{0:?} is not a data directory: it has neither metadata nor logs")]
    NoData(PathBuf),
    #[error(
        "{0:?} did not read the same twice, so nothing was changed; copy the directory to a sound disk"
    )]
    Unsteady(PathBuf),
    #[error("a finding could not be shown, so nothing was changed: {0}")]
    Unseen(String),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
}
