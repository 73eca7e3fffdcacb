//! Measures what the topics of each user with `max_stored_bytes` hold on this shard.
//!
//! Producers count their batches as they come, so a limit holds at once. This takes off what retention and
//! deletion have freed. It goes through the topics once a second, a few in each turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::ids::ShardId;
use crate::base::time::Moment;
use crate::engine::Engine;
use crate::meta::{Catalog, Topic};
use crate::quota::Account;

const INTERVAL: Duration = Duration::from_secs(1);
const TOPICS_PER_TURN: usize = 128;

struct Sum {
    account: Arc<Account>,
    /// What the account had for this shard when the pass began.
    counted: u64,
    measured: u64,
}

#[derive(Default)]
pub struct StoredBytes {
    /// Of the quotas for which the last pass began.
    version: u64,
    /// `None` while no user has a limit.
    due: Option<Moment>,
    /// The pass in progress, if there is one.
    sums: BTreeMap<Arc<str>, Sum>,
    last_topic: Option<Arc<Topic>>,
}

impl StoredBytes {
    pub fn deadline(&self) -> Option<Moment> {
        self.due
    }

    #[inline]
    pub fn poll(&mut self, shard: ShardId, catalog: &Catalog, engine: &Engine, now: Moment) {
        if self.version != catalog.access.quotas().version() || self.due.is_some_and(|it| it <= now)
        {
            self.measure(shard, catalog, engine, now);
        }
    }

    fn measure(&mut self, shard: ShardId, catalog: &Catalog, engine: &Engine, now: Moment) {
        if self.last_topic.is_none() {
            self.version = catalog.access.quotas().version();
            let begin = |account: Arc<Account>| {
                let counted = account.stored_bytes_on(shard);
                (Arc::clone(account.user()), Sum { account, counted, measured: 0 })
            };
            self.sums =
                catalog.registry.accounts_with_storage_limits().into_iter().map(begin).collect();
        }
        let after = self.last_topic.take();
        let topics = catalog.topics_after(after.as_ref().map_or("", |it| &it.stored.name));
        let count = if self.sums.is_empty() { 0 } else { TOPICS_PER_TURN };
        for topic in topics.take(count) {
            if let Some(sum) = topic.owner.as_ref().and_then(|it| self.sums.get_mut(it.user())) {
                let logs = topic.addresses().filter(|address| address.shard == shard);
                sum.measured += logs.map(|address| engine.stored_bytes(address.log)).sum::<u64>();
            }
            self.last_topic = Some(Arc::clone(topic));
        }
        if self.last_topic.is_some() {
            self.due = Some(now);
            return;
        }
        for Sum { account, counted, measured } in std::mem::take(&mut self.sums).into_values() {
            account.correct_stored_bytes(shard, counted, measured);
        }
        self.due = catalog.access.quotas().limits_storage().then_some(now + INTERVAL);
    }
}
