//! Why work on a log's files or objects has ended early.

use crate::base::ids::FileId;
use crate::format::batch::BatchError;
use crate::io::DiskError;
use crate::partition::LogError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it was called off")]
    Cancelled,
    #[error("the disk has too little room")]
    NoRoom,
    #[error("a file is damaged at byte {at}")]
    Damaged { file: FileId, at: u64 },
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Bucket(DiskError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] LogError),
}
