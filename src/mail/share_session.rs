//! A worker's share session: the partitions that it fetches from this node.
//!
//! It belongs to the worker's connection, so it moves with that from shard to shard, and ends with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::queue::{Holder, Worker};
use crate::base::budget::Permit;
use crate::base::ids::TopicPartition;

#[derive(Debug)]
pub struct ShareSession {
    pub group: String,
    pub holder: Holder,
    /// That of its next request.
    pub epoch: i32,
    pub partitions: BTreeSet<TopicPartition>,
    pub permit: Permit,
    /// The queues release the worker's messages once this is gone.
    pub life: Arc<()>,
}

impl ShareSession {
    pub fn worker(&self) -> Worker {
        Worker { holder: self.holder, session: Arc::downgrade(&self.life) }
    }
}
