//! What a start does about its bucket, before any shard runs.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{check_unowned, claim};
use super::on_bucket;
use super::ownership::Ownership;
use crate::base::ids::{Epoch, LogId};
use crate::format::bucket::{Baseline, Claims, LOGS_KEY};
use crate::format::layout::{Layout, parse_log};
use crate::io::{Blocking, DiskError, ObjectOp};
use crate::job::Bucket;
use crate::storage::recovery::{Finding, RecoveryError, read_progress};
use crate::storage::{Failure, LogSpec, OpenLog};

/// It inspects the bucket before the directory is changed, and claims it once the logs are recovered.
pub struct Claimant<'a, 'io> {
    io: &'a Blocking<'io>,
    /// Of the last start, and zero in a new directory.
    epoch: Epoch,
    deleted_logs: BTreeSet<LogId>,
    /// As the file has them, and as they are now.
    saved: Option<Claims>,
    claims: Option<Claims>,
    outage: Option<Finding>,
    /// It has joined a cluster, and so has never had a bucket of its own.
    has_joined: bool,
}

impl<'a, 'io> Claimant<'a, 'io> {
    /// `deleted_logs` are the logs of deleted topics that may still have objects.
    pub fn new(
        io: &'a Blocking<'io>,
        layout: &Layout,
        epoch: Epoch,
        deleted_logs: BTreeSet<LogId>,
        has_joined: bool,
    ) -> Result<Self, RecoveryError> {
        let saved = on_bucket(io, layout, async |it| Ownership(it).read_claims().await)
            .map_err(to_recovery_error)?;
        Ok(Self { io, epoch, deleted_logs, claims: saved.clone(), saved, outage: None, has_joined })
    }

    pub fn has_had_tier(&self) -> bool {
        self.claims.is_some()
    }

    /// Fails if the prefix cannot become this broker's.
    pub fn inspect(&mut self, layout: &Layout, specs: &[LogSpec]) -> Result<(), RecoveryError> {
        if !layout.may_upload() {
            return Ok(());
        }
        let claims = match self.claims.take() {
            Some(claims) => claims,
            None if self.has_joined => Claims::default(),
            None => baseline(self.io, layout, self.epoch, specs.iter(), &self.deleted_logs)?,
        };
        let known = claims.clone();
        let found = self.ask(layout, async move |bucket| {
            match Ownership(bucket).inspect(&known).await? {
                None => check_unowned(bucket).await.map(|()| None),
                found => Ok(found),
            }
        })?;
        // A baseline that has passed need not be compared again.
        self.claims =
            Some(found.flatten().filter(|_| claims.baseline.is_some()).map_or(claims, Claims::of));
        Ok(())
    }

    /// Call it before recovery changes any log.
    pub fn save(&mut self, layout: &Layout) -> Result<(), RecoveryError> {
        let Some(claims) = self.claims.clone().filter(|it| self.saved.as_ref() != Some(it)) else {
            return Ok(());
        };
        self.saved = Some(claims.clone());
        on_bucket(self.io, layout, async move |it| Ownership(it).save_claims(&claims).await)
            .map_err(to_recovery_error)
    }

    /// Returns what the operator has to be told.
    pub fn claim(
        mut self,
        layout: &Layout,
        logs: &[OpenLog],
    ) -> Result<Vec<Finding>, RecoveryError> {
        let remote = logs.iter().filter(|log| log.has_objects());
        let topics = BTreeSet::from_iter(remote.map(|log| log.spec.topic.clone()));
        let has_objects = !topics.is_empty();
        if layout.tier().is_none() {
            if has_objects && self.claims.is_none() && !self.has_joined {
                let specs = logs.iter().map(|log| &log.spec);
                self.claims =
                    Some(baseline(self.io, layout, self.epoch, specs, &self.deleted_logs)?);
                self.save(layout)?;
            }
            return Ok(topics.into_iter().map(Finding::NeedsTier).collect());
        }
        if self.outage.is_none() && layout.may_upload() {
            self.ask(layout, async move |bucket| {
                claim(bucket, has_objects).await?;
                // Other nodes may be in the middle of theirs.
                if bucket.is_shared() {
                    return Ok(());
                }
                bucket.perform(LOGS_KEY, ObjectOp::Abandon).await.map(drop)
            })?;
        }
        Ok(self.outage.into_iter().collect())
    }

    /// A store that does not answer keeps only a new broker from starting: a wrong address looks the same,
    /// and nobody depends on that broker yet.
    fn ask<T: 'static>(
        &mut self,
        layout: &Layout,
        job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + 'static,
    ) -> Result<Option<T>, RecoveryError> {
        match on_bucket(self.io, layout, job) {
            Err(Failure::Bucket(error)) if self.epoch > Epoch(0) && !error.needs_operator() => {
                self.outage = Some(Finding::Unreachable(error.to_string()));
                Ok(None)
            }
            outcome => outcome.map(Some).map_err(to_recovery_error),
        }
    }
}

fn to_recovery_error(failure: Failure) -> RecoveryError {
    match failure {
        Failure::Disk(error) => error.into(),
        failure => failure.into(),
    }
}

/// The claims of a directory that has none.
fn baseline<'a>(
    io: &Blocking,
    layout: &Layout,
    epoch: Epoch,
    specs: impl Iterator<Item = &'a LogSpec>,
    deleted_logs: &BTreeSet<LogId>,
) -> Result<Claims, DiskError> {
    // Among the directories are those that the metadata has lost, which recovery reports.
    let present = io.list(&layout.logs())?.into_iter().filter_map(|entry| parse_log(&entry.name));
    let mut logs =
        BTreeMap::from_iter(present.chain(deleted_logs.iter().copied()).map(|log| (log, None)));
    for spec in specs {
        let progress = match read_progress(io, layout, spec) {
            Err(error) if error.verb == "read" => None,
            progress => progress?,
        };
        logs.insert(spec.id, progress);
    }
    Ok(Claims { owners: Vec::new(), baseline: Some(Baseline { epoch, logs }) })
}
