//! What the rounds and the upkeep share while this node leads the backup.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::Duration;

use tokio::sync::Notify;

use super::catalog::{Catalog, Parts, Rank};
use super::nodes::{BackupError, Nodes};
use crate::base::ids::{NodeId, Uploader};
use crate::base::time::Moment;
use crate::format::backup::{Extent, Key, Object, ObjectId};
use crate::format::time::Arrival;
use crate::job::Bucket;
use crate::mail::backup::{Order, Part};
use crate::meta;

/// What the first shard and the maintenance worker tell each other.
#[derive(Default)]
pub struct Shared {
    /// The bucket has the catalog's versions before this one.
    pub unmirrored_version: AtomicU64,
    covered_at_ms: AtomicI64,
    /// Until the bucket has been compared with the logs, the age counts only from when this node began to lead.
    is_age_known: AtomicBool,
    /// A stopping broker signals this, so that the next round starts at once.
    pub hurry: Notify,
    pub catalog_bytes: AtomicUsize,
    pub merge_bytes: AtomicUsize,
}

impl Shared {
    pub fn new(now: Moment) -> Self {
        Self { covered_at_ms: millis(now - Moment::default()).into(), ..Self::default() }
    }

    /// All that was acknowledged longer ago than this is in the bucket.
    pub fn age(&self, now: Moment) -> Duration {
        Duration::from_millis(
            (millis(now - Moment::default()) - self.covered_at_ms.load(Relaxed)).max(0) as u64,
        )
    }

    pub fn set_age(&self, age: Duration, at: Moment) {
        self.covered_at_ms.store(millis(at - Moment::default()) - millis(age), Relaxed);
        self.is_age_known.store(true, Relaxed);
    }

    pub fn is_age_known(&self) -> bool {
        self.is_age_known.load(Relaxed)
    }

    /// Whether all that was acknowledged until then is in the bucket.
    pub fn covers(&self, moment: Moment) -> bool {
        self.covered_at_ms.load(Relaxed) > millis(moment - Moment::default())
    }

    pub fn memory_bytes(&self) -> usize {
        self.catalog_bytes.load(Relaxed) + self.merge_bytes.load(Relaxed)
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

/// Full extents that are to replace a compacted log's others.
pub struct Refresh {
    pub rank: Rank,
    pub node: NodeId,
    pub arrival: Arrival,
    pub parts: Parts,
}

pub struct Session<'a> {
    pub bucket: &'a Bucket,
    pub nodes: &'a Nodes,
    pub shared: &'a Shared,
    pub own: Uploader,
    pub interval: Duration,
    pub catalog: RefCell<Catalog>,
    /// Raised when the catalog is read anew or cleared, so that no late object joins the wrong one.
    pub loads: Cell<u32>,
    /// It has written a restore point since then, so no earlier owner can.
    pub has_taken_over: Cell<bool>,
    pub refresh: RefCell<Option<Refresh>>,
    pub is_refreshing: Cell<bool>,
    /// Objects that no restore point names, each with when to delete it.
    pub retired: RefCell<VecDeque<(Moment, ObjectId)>>,
    /// Wakes the upkeep.
    pub has_news: Notify,
    pub last_number: Cell<u64>,
}

/// An object that a node has written, and the partitions that it has failed to read.
pub struct Uploaded {
    pub object: Object,
    pub extents: Vec<Extent>,
    pub unread: Vec<(Key, String)>,
}

impl Session<'_> {
    pub fn next_id(&self) -> ObjectId {
        self.last_number.update(|it| it + 1);
        ObjectId { owner: self.own, number: self.last_number.get() }
    }

    /// A drill or a verification may be reading it, so it stays for ten intervals.
    pub fn retire(&self, object: ObjectId) {
        self.retired.borrow_mut().push_back((self.nodes.now() + 10 * self.interval, object));
    }

    pub async fn upload(
        &self,
        node: NodeId,
        parts: Vec<Part>,
        arrival: Arrival,
        is_background: bool,
    ) -> Result<Uploaded, BackupError> {
        let object = self.next_id();
        let registered = move |it: &meta::Catalog| {
            Some(it.cluster.as_ref()?.find(node)?.registration.as_ref()?.start.epoch)
        };
        let start = self.nodes.look(registered).await?;
        let order = Order { object, start, is_background, arrival, parts: parts.clone() };
        let written =
            self.nodes.carry_out(node, order).await.inspect_err(|_| self.retire(object))?;
        let (mut extents, mut unread) = (Vec::new(), Vec::new());
        for (Part { key, is_full, .. }, outcome) in parts.into_iter().zip(written.extents) {
            match outcome {
                Ok((bounds, bytes)) => extents.push(Extent {
                    key,
                    bounds,
                    is_full,
                    has_undecided: false,
                    at: 0,
                    bytes,
                }),
                Err(reason) => unread.push((key, reason)),
            }
        }
        Ok(Uploaded { object: written.object, extents, unread })
    }
}
