//! What a call on the store can fail with.

use std::io;
use std::path::PathBuf;

use super::{EntryId, Kind, MAX_NAME_BYTES};
use crate::io::DiskError;
use crate::meta::MetaError;
use crate::partition::LogError;
use crate::storage::Failure;
use crate::storage::recovery::RecoveryError;

/// The result of a call on the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a [`Codec`](super::Codec) could not do its work.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call has failed. It has changed nothing, unless the error is [`Error::Storage`] or the call
/// was an `extend`.
///
/// Its message includes its cause. The wording may change in any release.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another store or broker has the directory open, in this process or another.
    #[error("{0:?} is in use by another store or broker")]
    Locked(PathBuf),
    /// The builder's settings cannot be met, or the machine lacks something.
    #[error(transparent)]
    Setup(io::Error),
    /// A container's name is empty, or longer than 255 bytes.
    #[error("a container's name is 1 to {MAX_NAME_BYTES} bytes")]
    InvalidName,
    /// The name belongs to a container of another kind.
    #[error("{name:?} is a {actual:?}, and cannot be opened as anything else")]
    #[non_exhaustive]
    WrongKind {
        /// The container's name.
        name: String,
        /// What it is.
        actual: Kind,
    },
    /// The store's memory has no room for another container.
    #[error("the store has no room for another container; drop one, or give it more memory")]
    TooManyContainers,
    /// The handle's container has been dropped.
    #[error("the container has been dropped")]
    Dropped,
    /// The codec has refused a key or a value.
    #[error("cannot encode a key or a value: {0}")]
    Encode(CodecError),
    /// Stored bytes are not what the codec expects. They stay, and [`Raw`](super::Raw) reads them.
    #[error("cannot decode a stored key or value: {cause}")]
    #[non_exhaustive]
    Decode {
        /// Set in a list, where [`List::remove`](super::List::remove) takes it.
        entry: Option<EntryId>,
        /// What the codec said.
        cause: CodecError,
    },
    /// An encoded key or value is over its limit.
    #[error("a key or a value takes {bytes} bytes, and may take at most {limit_bytes}")]
    #[non_exhaustive]
    TooLarge {
        /// What it takes.
        bytes: usize,
        /// [`MAX_KEY_BYTES`](super::MAX_KEY_BYTES) or [`MAX_VALUE_BYTES`](super::MAX_VALUE_BYTES).
        limit_bytes: usize,
    },
    /// An open transaction has written the key or removed the entry, or the key has changed since
    /// this transaction read it. Drop the transaction, if any, and try again.
    #[error("another transaction or write has got there first; try again")]
    Conflict,
    /// The transaction cannot take more. What it has so far can still be committed.
    #[error("the transaction is too large; commit in smaller parts, or give the store more memory")]
    TransactionTooLarge,
    /// The handle is enlisted in a transaction that has ended, or that is another store's.
    #[error("the handle's transaction is not open in this store")]
    TransactionNotOpen,
    /// Pops and removals still work, and make room.
    #[error("the disk is full; remove entries, or free some space")]
    DiskFull,
    /// A file could not be read or written, or is damaged. A write that fails so may or may not have
    /// happened, and its container is out of use until the store is opened again.
    ///
    /// Its [kind](io::Error::kind) is the operating system's where that is known, and otherwise `Other`.
    #[error(transparent)]
    Storage(io::Error),
    /// [`Store::close`](super::Store::close) has been called.
    #[error("the store is closed")]
    Closed,
}

impl Error {
    pub(super) fn storage(cause: impl ToString) -> Self {
        Self::Storage(io::Error::other(cause.to_string()))
    }

    pub(super) fn setup(cause: impl ToString) -> Self {
        Self::Setup(io::Error::other(cause.to_string()))
    }

    pub(super) fn lost(offset: u64) -> Self {
        Self::storage(format!("entry {offset} is missing from its container's files"))
    }

    pub(super) fn of_meta(error: MetaError) -> Self {
        match error {
            MetaError::TooManyPartitions(_) => Self::TooManyContainers,
            _ => Self::storage("cannot store the list of containers; a `tracing` event says why"),
        }
    }

    pub(super) fn of_disk(error: DiskError) -> Self {
        Self::Storage(io::Error::new(error.cause.kind(), error.to_string()))
    }

    pub(super) fn of_recovery(error: RecoveryError) -> Self {
        match error {
            RecoveryError::Disk(error) => Self::of_disk(error),
            error => Self::storage(error),
        }
    }

    pub(super) fn of_files(failure: Failure) -> Self {
        match failure {
            Failure::Disk(error) if error.is_out_of_space() => Self::DiskFull,
            Failure::Disk(error) => Self::of_disk(error),
            failure => Self::storage(failure),
        }
    }

    pub(super) fn of_log(error: LogError) -> Self {
        match error {
            LogError::UnknownPartition => Self::Dropped,
            LogError::DiskFull => Self::DiskFull,
            LogError::Stopping => Self::Closed,
            LogError::Storage => {
                Self::storage("a file has failed or is damaged; a `tracing` event names it")
            }
            other => Self::storage(other),
        }
    }
}
