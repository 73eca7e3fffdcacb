//! What recovery reports: errors that stop a start, and damage that does not.

use std::path::{Path, PathBuf};

use crate::base::position::Offset;
use crate::base::units::{MIB, format_bytes};
use crate::format::envelope::FormatError;
use crate::format::mirrored::{Mirrored, MirroredValue, Names};
use crate::io::DiskError;
use crate::storage::failure::Failure;

/// What keeps a broker from starting. Damage to one log does not.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{path:?} cannot be opened: {cause}")]
    Newer { path: PathBuf, cause: FormatError },
    #[error(
        "{path:?} is damaged at byte {at}: {cause}; nothing was cut or deleted, so see `keelmq check`"
    )]
    Damaged { path: PathBuf, at: u64, cause: FormatError },
    #[error("{0:?} is missing; nothing was cut or deleted, so put it back, or see `keelmq check`")]
    Missing(PathBuf),
    #[error(
        "{0:?} and its copy are those of different clusters; nothing was changed, so take away the one that is not this directory's"
    )]
    Foreign(PathBuf),
    /// `needed_bytes` is for all shards together.
    #[error(
        "the {topics} topics that are stored do not fit the memory; nothing was changed, so give it {}", format_bytes(needed_bytes.next_multiple_of(MIB) as u64)
    )]
    TooLittleMemory { topics: usize, needed_bytes: usize },
    #[error(transparent)]
    Tier(#[from] Failure),
    #[error(
        "{0:?} has data of its own; a restore or a drill needs an empty --data-dir, and --restore is not needed again once it has run"
    )]
    NotEmpty(PathBuf),
    #[error("{0:?} holds a restore that was interrupted; run it again with --restore")]
    Restoring(PathBuf),
    #[error("{0:?} holds a repair that was interrupted; run `keelmq check --repair` again")]
    Repairing(PathBuf),
    #[error("{0:?} belongs to a cluster, so it needs --peer-listen")]
    NeedsPeers(PathBuf),
    #[error(
        "{0:?} holds a single node's data; found a cluster on it with `keelmq cluster init`, or join one with an empty --data-dir"
    )]
    NotAMember(PathBuf),
    #[error("{0:?} belongs to a cluster already")]
    AlreadyAMember(PathBuf),

    #[error(
        "{0:?} is this node's copy of the cluster's metadata log, and cannot be used; if the disk is sound, start from an empty --data-dir at the same peer address, and the new node takes over from this one"
    )]
    MetadataLog(PathBuf),
}

impl RecoveryError {
    pub fn unreadable(path: &Path, at: u64, cause: FormatError) -> Self {
        match cause {
            FormatError::Newer(_) => Self::Newer { path: path.into(), cause },
            _ => Self::Damaged { path: path.into(), at, cause },
        }
    }
}

/// Damage that the broker starts in spite of.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Finding {
    #[error(
        "{path:?} of topic {topic} is damaged or missing at byte {at}, so the records that lay from there on are not served, nor any of {}; nothing was cut, and the log takes no writes until it is restored or repaired with `keelmq check`", unserved(.ends)
    )]
    Damaged { topic: String, path: PathBuf, at: u64, ends: Vec<(u32, Offset)> },
    #[error(
        "{path:?} cannot be used: {cause}; nothing was deleted, and partitions {partitions:?} of topic {topic} are out of use; see `keelmq check`"
    )]
    Unusable { topic: String, partitions: Vec<u32>, path: PathBuf, cause: FormatError },
    #[error("{path:?} has been made again from its other copy, because {cause}")]
    Restored { path: PathBuf, cause: FormatError },
    #[error("{path:?} of topic {topic} is missing; the records in it are not served")]
    MissingSegment { topic: String, path: PathBuf },
    #[error("{error}; a log of topic {topic} is out of use until then")]
    Unreadable { topic: String, error: String },
    #[error("{0:?} holds records but belongs to no topic; it is left as it is")]
    Orphan(PathBuf),
    #[error("topic {0} has records in a bucket, which are not served without --tier")]
    NeedsTier(String),
    #[error("{0}; the broker serves what is local, and keeps trying")]
    Unreachable(String),
}

impl Finding {
    /// For a mirrored file in `directory` that is about to be saved again.
    pub fn restored<T: MirroredValue>(
        directory: &Path,
        names: Names,
        mirrored: &Mirrored<T>,
    ) -> Option<Self> {
        let (which, damage) = mirrored.damaged_copy()?;
        Some(Self::Restored { path: directory.join(names[which]), cause: damage.cause })
    }
}

/// `ends` has each partition of a log with the offset that it is taken to end at.
fn unserved(ends: &[(u32, Offset)]) -> String {
    let ends = ends.iter().map(|(number, end)| format!("partition {number} from offset {}", end.0));
    Vec::from_iter(ends).join(", ")
}
