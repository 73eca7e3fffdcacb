//! What one user has, on all shards together, and the user's limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Key, Limit, Quotas};
use crate::base::ids::ShardId;

const UNLIMITED: u64 = u64::MAX;

/// How often each limit has refused something, for any user.
pub(super) type Refusals = [AtomicU64; Limit::ALL.len()];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("user {user:?} has reached its quota {}={value}", Key::Limit(*limit))]
pub struct LimitReached {
    user: Arc<str>,
    limit: Limit,
    value: u64,
}

#[derive(Debug)]
pub struct Account {
    user: Arc<str>,
    limits: [AtomicU64; Limit::ALL.len()],
    /// Connections, partitions and groups.
    counts: [AtomicU64; Limit::StoredBytes as usize],
    /// On each shard. They are kept up only while they are limited.
    stored_bytes: Box<[AtomicU64]>,
    refusals: Arc<Refusals>,
}

/// One connection or group that counts towards its user's limit until it is dropped.
#[derive(Debug)]
pub struct Claim(Arc<Account>, Limit);

impl Account {
    pub(super) fn new(user: Arc<str>, shards: usize, refusals: Arc<Refusals>) -> Self {
        let (limits, counts) = Default::default();
        let stored_bytes = (0..shards).map(|_| 0.into()).collect();
        Self { user, limits, counts, stored_bytes, refusals }
    }

    pub fn user(&self) -> &Arc<str> {
        &self.user
    }

    pub(super) fn take_limits(&self, quotas: &Quotas) {
        for limit in Limit::ALL {
            let value = quotas.of_user(limit, &self.user).map_or(UNLIMITED, |it| it as u64);
            self.limits[limit as usize].store(value, Relaxed);
        }
    }

    /// Counts one more, if the limit allows that.
    pub fn claim(self: &Arc<Self>, limit: Limit) -> Result<Claim, LimitReached> {
        let had = self.counts[limit as usize].fetch_add(1, Relaxed);
        let claim = Claim(Arc::clone(self), limit);
        self.check(limit, had + 1).map(|()| claim)
    }

    /// Counts one more, whatever the limit.
    pub fn claim_anyway(self: &Arc<Self>, limit: Limit) -> Claim {
        self.counts[limit as usize].fetch_add(1, Relaxed);
        Claim(Arc::clone(self), limit)
    }

    /// Only the metadata's writer calls this and [`Self::add_partitions`].
    pub fn admit_partitions(&self, more: usize) -> Result<(), LimitReached> {
        let had = self.counts[Limit::Partitions as usize].load(Relaxed);
        self.check(Limit::Partitions, had + more as u64)
    }

    pub fn add_partitions(&self, count: i64) {
        self.counts[Limit::Partitions as usize].fetch_add(count as u64, Relaxed);
    }

    #[inline]
    pub fn has_storage_limit(&self) -> bool {
        self.limits[Limit::StoredBytes as usize].load(Relaxed) != UNLIMITED
    }

    /// For a user who has a storage limit. Counts a batch for a log on `shard`, if the limit allows that.
    pub fn admit_bytes(&self, shard: ShardId, bytes: usize) -> Result<(), LimitReached> {
        let had: u64 = self.stored_bytes.iter().map(|it| it.load(Relaxed)).sum();
        self.check(Limit::StoredBytes, had + bytes as u64)?;
        self.stored_bytes[shard.index()].fetch_add(bytes as u64, Relaxed);
        Ok(())
    }

    /// Takes back what [`Self::admit_bytes`] has counted, unless a measurement has done so meanwhile.
    pub fn refund_bytes(&self, shard: ShardId, bytes: usize) {
        let refund = |it: u64| it.checked_sub(bytes as u64);
        _ = self.stored_bytes[shard.index()].fetch_update(Relaxed, Relaxed, refund);
    }

    pub fn stored_bytes_on(&self, shard: ShardId) -> u64 {
        self.stored_bytes[shard.index()].load(Relaxed)
    }

    /// Replaces what was `counted` for a shard with what it has measured, and keeps what has come since.
    pub fn correct_stored_bytes(&self, shard: ShardId, counted: u64, measured: u64) {
        self.stored_bytes[shard.index()].fetch_add(measured.wrapping_sub(counted), Relaxed);
    }

    fn check(&self, limit: Limit, wanted: u64) -> Result<(), LimitReached> {
        let value = self.limits[limit as usize].load(Relaxed);
        if wanted <= value {
            return Ok(());
        }
        self.refusals[limit as usize].fetch_add(1, Relaxed);
        Err(LimitReached { user: Arc::clone(&self.user), limit, value })
    }
}

impl Claim {
    pub fn account(&self) -> &Arc<Account> {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.counts[self.1 as usize].fetch_sub(1, Relaxed);
    }
}
