//! Keeps the bucket's copy of the topics, users, ACLs and quotas up to date, and deletes the objects of deleted topics.
//!
//! Only the logs that the metadata lists as deleted lose their objects. A topic that the bucket has and the
//! metadata has never heard of stays in the copy, so that a restore still finds it.
//!
//! In a cluster the metadata's leader does this at once, and any other node now and then. The copy's sequence says how
//! far its writer had got in the metadata's log, so no node replaces a newer one.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use super::claim::claim;
use super::ownership::Ownership;
use crate::base::ids::{Epoch, LogId};
use crate::base::time::{Backoff, Moment};
use crate::format::access;
use crate::format::bucket::{LOGS_KEY, Owner, index_key, log_key};
use crate::format::envelope::FormatError;
use crate::format::layout::{METADATA, parse_log};
use crate::format::metadata::{self, Damage, Snapshot, Topic};
use crate::format::queue::GroupSettings;
use crate::io::ObjectOp;
use crate::job::{Bucket, JobHandle, JobSender, Lane};
use crate::storage::Failure;

const MIN_GAP: Duration = Duration::from_secs(1);
/// An upload may land after its topic's objects have been deleted, so they are deleted again this much later.
const MAX_GAP: Duration = Duration::from_secs(3600);
/// A round ends after this many, so that no new topic waits long behind a large deletion.
const MAX_DELETIONS: usize = if cfg!(test) { 4 } else { 1000 };

/// The durable metadata.
pub struct Contents {
    pub sequence: u64,
    pub topics: Vec<Topic>,
    pub access: Vec<access::Change>,
    pub share_groups: Vec<GroupSettings>,
    pub dynamic_settings: metadata::DynamicSettings,
    pub configured_settings: metadata::GivenSettings,
    pub last_id_block: Option<Epoch>,
}

struct Round {
    /// Says whether all the deleted logs' objects are gone.
    job_handle: JobHandle<bool>,
    _lease: Arc<()>,
    began: Moment,
}

pub struct Mirror {
    job_sender: JobSender,
    /// At the start.
    has_objects: bool,
    /// Of the metadata that it last looked at, and of the last that the bucket is known to have.
    version: u64,
    mirrored_version: Option<u64>,
    round: Option<Round>,
    /// For each deleted log that a round has seen, when no upload of it can land any more.
    quiet_at: BTreeMap<LogId, Moment>,
    due: Option<Moment>,
    rested_at: Moment,
    backoff: Backoff,
    /// The backup waits for the copy, so a failed round is tried again as often as the backup's are.
    max_pause: Duration,
}

impl Mirror {
    /// `deleted_logs` are the logs that were deleted before this start.
    pub fn new(
        job_sender: JobSender,
        has_objects: bool,
        deleted_logs: &BTreeSet<LogId>,
        max_pause: Duration,
    ) -> Self {
        Self {
            job_sender,
            has_objects,
            version: 0,
            mirrored_version: None,
            round: None,
            quiet_at: deleted_logs.iter().map(|&log| (log, Moment::default())).collect(),
            due: Some(Moment::default()),
            rested_at: Moment::default(),
            backoff: Backoff::default(),
            max_pause,
        }
    }

    /// `version` changes whenever the `contents` do. It is `None` while
    /// another node follows them. A log leaves `deleted_logs` once its
    /// objects are gone for good. One that is still among the topics is not deleted durably yet.
    pub fn poll(
        &mut self,
        version: Option<u64>,
        contents: impl FnOnce() -> Contents,
        deleted_logs: &mut BTreeSet<LogId>,
        now: Moment,
    ) {
        if let Some(round) = &self.round
            && let Some(outcome) = round.job_handle.outcome()
        {
            match outcome {
                Ok(is_done) => {
                    self.backoff.succeed();
                    self.mirrored_version = Some(self.version);
                    let gone = self.quiet_at.extract_if(.., |_, at| is_done && *at <= round.began);
                    gone.for_each(|(log, _)| _ = deleted_logs.remove(&log));
                    self.due = if is_done { None } else { Some(now) };
                }
                Err(failure) if self.backoff.fail(now) => {
                    tracing::error!(
                        "{failure}; the bucket's list of topics is out of date for now"
                    );
                }
                Err(_) => {}
            }
            self.backoff.until = self.backoff.until.min(now + self.max_pause);
            (self.round, self.rested_at) = (None, now + MIN_GAP);
        }
        let version = version.unwrap_or(self.version);
        if version != self.version {
            self.due = Some(self.due.map_or(now, |it| it.min(now)));
        } else if self.due.is_none() && !deleted_logs.is_empty() {
            self.due = Some(now + MAX_GAP);
        }
        if self.deadline().is_some_and(|due| due <= now) {
            self.version = version;
            self.begin(contents(), deleted_logs, now);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.due
            .filter(|_| self.round.is_none())
            .map(|it| it.max(self.rested_at).max(self.backoff.until))
    }

    pub fn mirrored_version(&self) -> Option<u64> {
        self.mirrored_version
    }

    fn begin(&mut self, mut contents: Contents, deleted_logs: &BTreeSet<LogId>, now: Moment) {
        // A restore makes a single node.
        contents
            .topics
            .iter_mut()
            .for_each(|it| (it.assignments, it.replication_factor) = Default::default());
        let live =
            BTreeSet::from_iter(contents.topics.iter().flat_map(|it| it.logs.iter().copied()));
        let (deleted_logs, has_objects, lease) =
            (deleted_logs - &live, self.has_objects, Arc::new(()));
        deleted_logs.iter().for_each(|&log| _ = self.quiet_at.entry(log).or_insert(now + MAX_GAP));
        let job =
            async move |bucket: &Bucket| mirror(bucket, has_objects, contents, deleted_logs).await;
        let job_handle =
            self.job_sender.submit_on_bucket(Lane::Mirror, Arc::downgrade(&lease), job);
        self.round = Some(Round { job_handle, _lease: lease, began: now });
    }
}

async fn mirror(
    bucket: &Bucket,
    has_objects: bool,
    Contents {
        sequence,
        topics,
        access,
        share_groups,
        dynamic_settings,
        configured_settings,
        last_id_block,
    }: Contents,
    deleted_logs: BTreeSet<LogId>,
) -> Result<bool, Failure> {
    let mut is_claimed = false;
    let mut claim = async || match replace(&mut is_claimed, true) {
        true => Ok(()),
        false => claim(bucket, has_objects).await,
    };
    let change = async |bytes: Option<&[u8]>| {
        let found = match bytes.map(metadata::decode) {
            Some(Ok((found, _))) => Some(found),
            Some(Err(Damage { cause: cause @ FormatError::Newer(_), .. })) => {
                return Err(bucket.refusal("read", METADATA, cause.to_string()));
            }
            _ => None,
        };
        let copy = Snapshot {
            sequence,
            access: access.clone(),
            share_groups: share_groups.clone(),
            dynamic_settings: dynamic_settings.clone(),
            configured_settings: configured_settings.clone(),
            last_id_block: last_id_block.max(found.as_ref().and_then(|it| it.last_id_block)),
            ..merge(bucket.owner(), &topics, &deleted_logs, found.as_ref())
        };
        match found {
            Some(found) if found.epoch > copy.epoch => Err(Ownership(bucket).behind(METADATA)),
            Some(found) if found.epoch == copy.epoch && found.sequence > sequence => Ok(None),
            Some(found) if Snapshot { epoch: copy.epoch, ..found.clone() } == copy => Ok(None),
            _ => claim().await.map(|()| Some(copy.encode())),
        }
    };
    bucket.update(METADATA, change).await?;

    let entries = if deleted_logs.is_empty() { Vec::new() } else { bucket.list(LOGS_KEY).await? };
    let listed = entries.iter().filter_map(|it| parse_log(it.name.strip_suffix('/')?));
    let mut deletions = 0;
    for log in listed.filter(|log| deleted_logs.contains(log)) {
        claim().await?;
        bucket.perform(&log_key(log), ObjectOp::Abandon).await?;
        for key in [index_key(log), log_key(log)] {
            for entry in bucket.list(&key).await?.iter().filter(|it| !it.name.ends_with('/')) {
                if deletions == MAX_DELETIONS {
                    return Ok(false);
                }
                bucket.delete(&format!("{key}{}", entry.name)).await?;
                deletions += 1;
            }
        }
    }
    Ok(true)
}

/// The broker's topics, and those of the copy that was `found` which it has neither replaced nor deleted.
fn merge(
    Owner { cluster, epoch, .. }: Owner,
    topics: &[Topic],
    deleted_logs: &BTreeSet<LogId>,
    found: Option<&Snapshot>,
) -> Snapshot {
    let names = BTreeSet::from_iter(topics.iter().map(|topic| &topic.name));
    let unknown = found.iter().flat_map(|it| &it.topics).filter(|topic| {
        !names.contains(&topic.name) && !topic.logs.iter().any(|log| deleted_logs.contains(log))
    });
    let topics = topics.iter().chain(unknown).cloned().collect();
    let deleted_in_bucket = deleted_logs.iter().copied().collect();
    Snapshot { cluster, epoch, topics, deleted_in_bucket, ..Snapshot::default() }
}
