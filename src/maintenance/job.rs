//! What a shard can ask of the maintenance worker, and what comes of it.

use super::retention::{Retention, RetentionReport};
use super::rewrite::Rewrite;
use super::{compact, reclaim, retention, sweep};
use crate::base::limits::Limits;
use crate::base::units::MIB;
use crate::format::manifest::Manifest;
use crate::format::uploaded::Uploaded;
use crate::job::{Files, Lane, Snapshot, Upload};
use crate::storage::{Failure, LogSpec};
use crate::tier::publish::{self, Publish};
use crate::tier::{replicated, upload};

pub enum Job {
    Retention(Retention),
    Sweep,
    Rewrite(Rewrite),
    Publish(Publish),
}

pub enum Outcome {
    Retained(RetentionReport),
    Swept {
        is_done: bool,
    },
    Drafted(Manifest),
    /// For a replicated log, whose group has yet to commit it.
    Uploaded(Option<Uploaded>),
    Published,
}

impl Job {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Retention(_) | Self::Sweep => Lane::Quick,
            Self::Rewrite(rewrite) => rewrite.lane(),
            Self::Publish(_) => Lane::Upload,
        }
    }

    /// About what it takes beside its snapshot: pages, batches, a pack's entries, and the codecs.
    pub fn memory_bytes(&self, spec: &LogSpec, limits: &Limits) -> usize {
        let batch_bytes = spec.max_batch_bytes.min(limits.request_bytes);
        match self {
            // The one that runs is in the process's own share.
            Self::Retention(_) | Self::Sweep => 0,
            Self::Publish(_) | Self::Rewrite(Rewrite::Adopt) => MIB,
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
            Self::Retention(pass) => {
                Outcome::Retained(retention::run(files, snapshot, pass, limits).await?)
            }
            Self::Sweep => Outcome::Swept { is_done: sweep::run(files, snapshot).await? },
            Self::Rewrite(Rewrite::Reclaim { until }) => {
                Outcome::Drafted(reclaim::run(files, snapshot, until).await?)
            }
            Self::Rewrite(Rewrite::Compact { until }) => {
                Outcome::Drafted(compact::run(files, snapshot, until, limits.sort_bytes).await?)
            }
            Self::Rewrite(Rewrite::Adopt) => {
                Outcome::Drafted(replicated::adopt(files, snapshot).await?)
            }
            Self::Rewrite(Rewrite::Upload) if snapshot.spec.replica.is_some() => {
                Outcome::Uploaded(replicated::upload(files, snapshot, limits.upload_parts).await?)
            }
            Self::Rewrite(Rewrite::Upload) => {
                Outcome::Drafted(upload::run(files, snapshot, limits.upload_parts).await?)
            }
            Self::Publish(work) => {
                publish::run(files, snapshot, work).await.map(|()| Outcome::Published)?
            }
        })
    }
}
