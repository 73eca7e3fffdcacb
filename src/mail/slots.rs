//! How many connections each shard has, and so where a connection may go.
//!
//! A connection does best on the shard that owns its traffic, where no request crosses a mailbox.
//! But most of a small request's cost is its socket's, so connections must also stay spread out:
//! one hot topic should not draw them all to one core.
//!
//! A connection whose requests all go to another shard moves there, unless that would unbalance the
//! shards by more than a quarter.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::ids::ShardId;

/// This many requests in a row for one shard make a connection want to move there.
const STREAK: u32 = 16;
/// How many connections each shard takes from administrators beyond its limit.
pub const ADMIN_SLOTS: usize = 4;

#[derive(Clone)]
pub struct ConnectionSlots {
    taken: Arc<[AtomicUsize]>,
    per_shard: usize,
}

impl ConnectionSlots {
    pub fn new(shards: usize, per_shard: usize) -> Self {
        Self { taken: (0..shards).map(|_| 0.into()).collect(), per_shard }
    }

    /// A slot on the shard that has the fewest connections, unless all are full.
    pub fn take(&self, is_admin: bool) -> Option<ConnectionSlot> {
        let shard =
            (0..self.taken.len() as u16).map(ShardId).min_by_key(|&shard| self.count(shard))?;
        let reserve = if is_admin { ADMIN_SLOTS } else { 0 };
        (self.count(shard) < self.per_shard + reserve).then(|| {
            self.taken[shard.index()].fetch_add(1, Relaxed);
            ConnectionSlot { slots: self.clone(), shard, streak: None }
        })
    }

    fn count(&self, shard: ShardId) -> usize {
        self.taken[shard.index()].load(Relaxed)
    }
}

/// A connection's place. It is given up on drop.
pub struct ConnectionSlot {
    slots: ConnectionSlots,
    shard: ShardId,
    streak: Option<(ShardId, u32)>,
}

impl ConnectionSlot {
    /// Where the connection belongs. It moves there as soon as it has nothing in progress.
    pub fn shard(&self) -> ShardId {
        self.shard
    }

    /// Notes a request whose work is all on `owner`, or on several shards.
    pub fn note(&mut self, owner: Option<ShardId>) {
        let length =
            |owner| self.streak.filter(|streak| streak.0 == owner).map_or(1, |streak| streak.1 + 1);
        self.streak =
            owner.filter(|&owner| owner != self.shard).map(|owner| (owner, length(owner)));
        if let Some((owner, _)) = self.streak.take_if(|streak| streak.1 >= STREAK) {
            let (here, there) = (self.slots.count(self.shard), self.slots.count(owner));
            if there <= here + here / 4 && there < self.slots.per_shard {
                self.slots.taken[owner.index()].fetch_add(1, Relaxed);
                self.slots.taken[self.shard.index()].fetch_sub(1, Relaxed);
                self.shard = owner;
            }
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.taken[self.shard.index()].fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 64 connections end up on the shard that `owner` names for each.
    fn at_home(owner: impl Fn(u16) -> u16) -> usize {
        let slots = ConnectionSlots::new(2, 100);
        let mut taken: Vec<_> =
            (0..64).map(|n| (slots.take(false).unwrap(), ShardId(owner(n)))).collect();
        for _ in 0..20 * STREAK {
            taken.iter_mut().for_each(|(slot, owner)| slot.note(Some(*owner)));
        }
        taken.iter().filter(|(slot, owner)| slot.shard() == *owner).count()
    }

    #[test]
    fn connections_follow_their_traffic_but_do_not_crowd_one_shard() {
        assert_eq!(at_home(|n| n / 32), 64);
        assert_eq!(at_home(|_| 0), 36);
    }

    #[test]
    fn a_full_broker_has_a_slot_again_when_one_is_given_up() {
        let slots = ConnectionSlots::new(2, 1);
        let (_first, second) = (slots.take(false).unwrap(), slots.take(false).unwrap());
        assert!(slots.take(false).is_none());
        drop(second);
        assert_eq!(slots.take(false).unwrap().shard(), ShardId(1));
    }
}
