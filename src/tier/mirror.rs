//! Keeps the bucket's copy of the topics up to date, and deletes the objects of deleted topics.
//!
//! A round lists the logs in the bucket, and only then looks at the topics. So a log that is listed
//! and belongs to none has been deleted, and is not merely new.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::claim;
use crate::base::ids::LogId;
use crate::base::time::{Backoff, Moment};
use crate::format::bucket::{LOGS_KEY, Owner, index_key, log_key};
use crate::format::layout::{METADATA, parse_log};
use crate::format::metadata::{Snapshot, Topic};
use crate::io::ObjectOp;
use crate::log::{Bucket, Desk, Failure, Lane, Receipt};

const MIN_GAP: Duration = Duration::from_secs(1);
/// An upload may land after its topic's objects have been deleted.
const MAX_GAP: Duration = Duration::from_secs(3600);
/// A round ends after this many, so that no new topic waits long behind a large deletion.
const MAX_DELETIONS: usize = if cfg!(test) { 4 } else { 1000 };

enum Step {
    Listed(Vec<LogId>),
    Mirrored { is_done: bool },
}

pub struct Mirror {
    desk: Desk,
    /// At the start.
    has_objects: bool,
    /// Logs that the metadata has lost rather than deleted, since they still have a directory.
    orphans: Vec<LogId>,
    /// Of the topics that it last looked at.
    version: u64,
    /// With its lease.
    job: Option<(Receipt<Step>, Arc<()>)>,
    due: Moment,
    rested_at: Moment,
    backoff: Backoff,
}

impl Mirror {
    pub fn new(desk: Desk, has_objects: bool, orphans: Vec<LogId>) -> Self {
        Self {
            desk,
            has_objects,
            orphans,
            version: 0,
            job: None,
            due: Moment::default(),
            rested_at: Moment::default(),
            backoff: Backoff::default(),
        }
    }

    /// `version` changes whenever the durable `topics` do.
    pub fn poll(&mut self, version: u64, topics: impl FnOnce() -> Vec<Topic>, now: Moment) {
        if let Some(outcome) = self.job.as_ref().and_then(|(receipt, _)| receipt.outcome()) {
            (self.job, self.rested_at) = (None, now + MIN_GAP);
            match outcome {
                Ok(Step::Listed(mut logs)) => {
                    logs.retain(|log| !self.orphans.contains(log));
                    let topics = topics();
                    self.version = version;
                    self.order(async |bucket| mirror(bucket, topics, logs).await);
                }
                Ok(Step::Mirrored { is_done }) => {
                    self.backoff.succeed();
                    self.due = if is_done { now + MAX_GAP } else { now };
                }
                Err(failure) if self.backoff.fail(now) => {
                    tracing::error!(
                        "{failure}; the bucket's list of topics is out of date for now"
                    );
                }
                Err(_) => {}
            }
        }
        if version != self.version {
            self.due = self.due.min(now);
        }
        if self.deadline().is_some_and(|due| due <= now) {
            let has_objects = self.has_objects;
            self.order(async move |bucket| list(bucket, has_objects).await);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.job.is_none().then(|| self.due.max(self.rested_at).max(self.backoff.until))
    }

    fn order(&mut self, job: impl AsyncFnOnce(&Bucket) -> Result<Step, Failure> + Send + 'static) {
        let lease = Arc::new(());
        self.job =
            Some((self.desk.order_on_bucket(Lane::Mirror, Arc::downgrade(&lease), job), lease));
    }
}

async fn list(bucket: &Bucket, has_objects: bool) -> Result<Step, Failure> {
    claim(bucket, has_objects).await?;
    let entries = bucket.list(LOGS_KEY).await?;
    Ok(Step::Listed(
        entries.iter().filter_map(|it| parse_log(it.name.strip_suffix('/')?)).collect(),
    ))
}

async fn mirror(bucket: &Bucket, topics: Vec<Topic>, listed: Vec<LogId>) -> Result<Step, Failure> {
    let known: BTreeSet<_> = topics.iter().flat_map(|topic| topic.logs.iter().copied()).collect();
    let Owner { cluster, epoch } = bucket.owner();
    bucket
        .put(METADATA, &Snapshot { cluster, epoch, topics, ..Snapshot::default() }.encode())
        .await?;
    let mut deletions = 0;
    for log in listed.into_iter().filter(|log| !known.contains(log)) {
        bucket.perform(&log_key(log), ObjectOp::Abandon).await?;
        for key in [index_key(log), log_key(log)] {
            for entry in bucket.list(&key).await?.iter().filter(|it| !it.name.ends_with('/')) {
                if deletions == MAX_DELETIONS {
                    return Ok(Step::Mirrored { is_done: false });
                }
                bucket.delete(&format!("{key}{}", entry.name)).await?;
                deletions += 1;
            }
        }
    }
    Ok(Step::Mirrored { is_done: true })
}
