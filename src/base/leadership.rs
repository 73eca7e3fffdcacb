//! What a node knows of who leads a log. All of its shards share one word for each log, so any of them
//! answers a request for metadata without asking another.
//!
//! It only directs clients. Whether a replica may serve is for that replica to say.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ids::{LeaderEpoch, NodeId};

/// The bits of [`Leader::in_sync`].
pub const MAX_REPLICAS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leader {
    /// Of the latest leader that is known.
    pub epoch: LeaderEpoch,
    /// `None` once that leader is lost.
    pub node: Option<NodeId>,
    /// A bit for each replica, in the order of the log's placement.
    pub in_sync: u16,
}

#[derive(Debug, Default)]
pub struct Leadership(AtomicU64);

impl Leadership {
    #[inline]
    pub fn get(&self) -> Leader {
        unpack(self.0.load(Relaxed))
    }

    /// Takes what a leader says of itself, unless a later one is known.
    pub fn announce(&self, leader: Leader) {
        self.update(|known| (known.epoch <= leader.epoch).then_some(leader));
    }

    /// Like [`Self::announce`], from a follower, which does not know who is in sync.
    pub fn follow(&self, epoch: LeaderEpoch, node: NodeId) {
        self.update(|known| {
            (known.epoch <= epoch).then_some(Leader { epoch, node: Some(node), ..known })
        });
    }

    /// Forgets the leader of this epoch, or of an earlier one.
    pub fn lose(&self, epoch: LeaderEpoch) {
        self.update(|known| (known.epoch <= epoch).then_some(Leader { node: None, ..known }));
    }

    fn update(&self, change: impl Fn(Leader) -> Option<Leader>) {
        _ = self.0.fetch_update(Relaxed, Relaxed, |word| change(unpack(word)).map(pack));
    }
}

fn pack(Leader { epoch, node, in_sync }: Leader) -> u64 {
    u64::from(epoch.0) << 32 | node.map_or(0, |it| u64::from(it.0) << 16) | u64::from(in_sync)
}

fn unpack(word: u64) -> Leader {
    let node = Some(NodeId((word >> 16) as u16)).filter(|it| it.0 != 0);
    Leader { epoch: LeaderEpoch((word >> 32) as u32), node, in_sync: word as u16 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_of_an_earlier_leader_changes_nothing() {
        let leadership = Leadership::default();
        let latest = Leader { epoch: LeaderEpoch(7), node: Some(NodeId(u16::MAX)), in_sync: 0b101 };
        leadership.announce(latest);
        leadership.announce(Leader { epoch: LeaderEpoch(6), node: Some(NodeId(1)), in_sync: 1 });
        leadership.follow(LeaderEpoch(6), NodeId(1));
        leadership.lose(LeaderEpoch(6));
        assert_eq!(leadership.get(), latest);
        leadership.lose(LeaderEpoch(7));
        assert_eq!(leadership.get(), Leader { node: None, ..latest });
    }
}
