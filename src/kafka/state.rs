//! What the handlers on one shard keep from request to request.

use std::rc::Rc;

use super::Identity;
use super::activity::Recorder;
use super::check::Checker;
use super::pending::SpareProduces;
use super::sessions::Sessions;
use super::wire::ELEMENT_BYTES;
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, ShardId};
use crate::base::limits::Limits;
use crate::meta::Catalog;

/// One shard's side of the protocol.
pub struct Kafka {
    pub(super) identity: Rc<Identity>,
    pub(super) limits: Limits,
    pub(super) shards: usize,
    pub(super) checker: Checker,
    pub(super) producer_ids: ProducerIds,
    pub(super) spare_produces: SpareProduces,
    pub(super) fetch_rotation: u32,
    pub(super) sessions: Sessions,
    /// For the share sessions that have been opened on this shard.
    pub(super) share_sessions: Budget,
    pub(super) recorder: Recorder,
}

impl Kafka {
    pub fn new(
        identity: Identity,
        limits: Limits,
        epoch: Epoch,
        shard: ShardId,
        shards: usize,
    ) -> Self {
        let producer_ids = ProducerIds::new(epoch, shard, shards);
        Self {
            identity: identity.into(),
            limits,
            shards,
            checker: Checker::new(&limits),
            producer_ids,
            spare_produces: Vec::new(),
            fetch_rotation: 0,
            recorder: Recorder::default(),
            share_sessions: Budget::new(limits.call_bytes),
            sessions: Sessions::new(
                limits.call_bytes / ELEMENT_BYTES,
                epoch.0 << 10 | u32::from(shard.0),
            ),
        }
    }

    /// A request for more is refused, so no more are charged to a quota.
    pub(super) fn max_partitions(&self) -> usize {
        self.shards * self.limits.partitions
    }

    /// The most topics, partitions and other array elements that one request may have.
    pub(super) fn max_elements(&self) -> usize {
        self.limits.call_bytes / ELEMENT_BYTES
    }
}

/// Ids that never repeat, without a write. Their high bits are a *block*, which no other start has had: a single
/// node's epoch, or what a member has registered. A single node's shards interleave in the low bits.
pub struct ProducerIds {
    epoch: Epoch,
    next: i64,
    step: i64,
}

impl ProducerIds {
    pub fn new(epoch: Epoch, shard: ShardId, shards: usize) -> Self {
        Self { epoch, next: shard.0.into(), step: shards as i64 }
    }

    /// `None` until the cluster has registered this start.
    pub fn take(&mut self, catalog: &Catalog) -> Option<i64> {
        let Some(cluster) = &catalog.cluster else {
            self.next += self.step;
            return Some(self.epoch.first_producer_id() + self.next);
        };
        let registration =
            cluster.own().registration.as_ref().filter(|it| it.start.epoch == self.epoch)?;
        Some(
            registration.id_block.first_producer_id()
                + cluster.producer_ids.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
        )
    }
}
