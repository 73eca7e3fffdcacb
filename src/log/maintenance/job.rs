//! What a shard can ask of the maintenance worker, and what comes of it.

use super::files::Files;
use super::survey::{Findings, Survey};
use super::worker::Lane;
use super::{compact, publish, reclaim, survey, sweep, upload};
use crate::base::ids::FileId;
use crate::base::limits::Limits;
use crate::base::position::Offset;
use crate::base::units::MIB;
use crate::format::batch::BatchError;
use crate::format::checkpoint::{Marks, Totals};
use crate::format::manifest::Manifest;
use crate::io::DiskError;
use crate::log::index::Index;
use crate::log::state::Log;
use crate::log::{LogError, LogSpec, RetainSet, Upload};

/// A log as it was when a job was ordered.
pub struct Snapshot {
    pub spec: LogSpec,
    pub manifest: Manifest,
    /// Each with what consumers may see of it.
    pub partitions: Vec<(Index, Totals)>,
    pub marks: Vec<Marks>,
    /// For each partition, where its first open transaction begins, or the retain set ends.
    pub unstable: Vec<Option<Offset>>,
    pub retain_set: Option<RetainSet>,
    pub damaged_footers: Vec<u32>,
    /// The segments before this one are sealed, and no recovery has to read them again.
    pub settled_segment: u32,
    pub unix_ms: i64,
}

impl Snapshot {
    pub fn of(log: &Log, manifest: Manifest, unix_ms: i64) -> Self {
        let partition = |slot: usize| (log.partitions[slot].index.clone(), log.visible(slot));
        let retain_set = log.schedule.retain_set.clone();
        let unstable = |slot| {
            let open = Some(log.stable(slot)).filter(|it| *it != log.visible(slot));
            open.map(|it| it.next_offset)
                .into_iter()
                .chain(retain_set.as_ref().map(|it| it.before))
                .min()
        };
        Self {
            spec: log.spec.clone(),
            manifest,
            partitions: (0..log.partitions.len()).map(partition).collect(),
            marks: log.partitions.iter().map(|partition| partition.marks).collect(),
            unstable: (0..log.partitions.len()).map(unstable).collect(),
            retain_set,
            damaged_footers: log.schedule.damaged_footers.clone(),
            settled_segment: log.saved.end.segment(),
            unix_ms,
        }
    }

    pub fn slots(&self) -> std::ops::Range<usize> {
        0..self.partitions.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let indexes = self.partitions.iter().map(|(it, _)| size_of::<Index>() + it.memory_bytes());
        // A job makes a manifest of its own, and encodes it.
        indexes.sum::<usize>() + 3 * self.manifest.memory_bytes()
    }
}

pub enum Job {
    Survey(Survey),
    Sweep,
    Rewrite(Rewrite),
    Publish,
}

/// The first two are of the segments before `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    Reclaim { until: u32 },
    Compact { until: u32 },
    Upload,
}

pub enum Outcome {
    Surveyed(Findings),
    Swept { is_done: bool },
    Drafted(Manifest),
    Published,
}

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

impl Job {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Survey(_) | Self::Sweep => Lane::Quick,
            Self::Rewrite(Rewrite::Reclaim { .. }) => Lane::Reclaim,
            Self::Rewrite(Rewrite::Compact { .. }) => Lane::Compact,
            Self::Rewrite(Rewrite::Upload) | Self::Publish => Lane::Upload,
        }
    }

    /// About what it takes beside its snapshot: pages, batches, a pack's entries, and the codecs.
    pub fn memory_bytes(&self, spec: &LogSpec, limits: &Limits) -> usize {
        let batch_bytes = spec.max_batch_bytes.min(limits.request_bytes);
        match self {
            // The one that runs is in the process's own share.
            Self::Survey(_) | Self::Sweep => 0,
            Self::Publish => MIB,
            Self::Rewrite(Rewrite::Upload) => {
                2 * MIB + 2 * batch_bytes + Upload::memory_bytes(limits.upload_parts)
            }
            Self::Rewrite(Rewrite::Reclaim { .. }) => 3 * MIB + 2 * batch_bytes,
            Self::Rewrite(Rewrite::Compact { .. }) => {
                5 * MIB + 4 * batch_bytes + limits.sort_bytes + limits.window_bytes
            }
        }
    }

    pub async fn run(
        self,
        files: &Files,
        snapshot: &Snapshot,
        limits: &Limits,
    ) -> Result<Outcome, Failure> {
        Ok(match self {
            Self::Survey(survey) => Outcome::Surveyed(survey::run(files, snapshot, survey).await?),
            Self::Sweep => Outcome::Swept { is_done: sweep::run(files, snapshot).await? },
            Self::Rewrite(Rewrite::Reclaim { until }) => {
                Outcome::Drafted(reclaim::run(files, snapshot, until).await?)
            }
            Self::Rewrite(Rewrite::Compact { until }) => {
                Outcome::Drafted(compact::run(files, snapshot, until, limits.sort_bytes).await?)
            }
            Self::Rewrite(Rewrite::Upload) => {
                Outcome::Drafted(upload::run(files, snapshot, limits.upload_parts).await?)
            }
            Self::Publish => publish::run(files, snapshot).await.map(|()| Outcome::Published)?,
        })
    }
}
