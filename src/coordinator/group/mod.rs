//! Consumer groups: who is in one, who has which partition, and what it has committed.
//!
//! A [`Coordinator`] is a state machine without I/O. It takes [`Request`]s and the time, and yields
//! [`Effects`]: records to store, and replies. Whoever runs it keeps one rule: *a reply leaves only
//! when every record yielded so far is durable*. So no client ever sees what a crash could undo, and
//! a restart, which replays the records, loses no offset and disturbs no stable group.
//!
//! A group speaks one of two protocols, and may change when it is empty. In the [`classic`] one the
//! members assign the partitions, and in the [`consumer`] one (KIP-848) the broker does. A [`share`] group is a third
//! kind, which stays one until it is deleted, and has no offsets here.

mod assignors;
mod classic;
mod consumer;
mod coordinator;
mod ended;
mod kind;
mod offsets;
mod request;
mod scan;
mod share;
mod state;
mod state_machine;
#[cfg(test)]
mod tests;
mod timing;
mod typed;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use self::consumer::compile_pattern;
pub use self::coordinator::Coordinator;
pub use self::kind::GroupKind;
pub use self::request::*;
pub use self::scan::{GroupInfo, ScanEntry, ScanPage, ScanRange};
pub(super) use self::state_machine::Groups;
pub use self::state_machine::{settle, task, task_of};
pub use self::timing::{DEFAULT_HEARTBEAT_MS, DEFAULT_SESSION_MS, TimingChange};
pub use self::typed::{FetchedOffsets, JoinReply, SyncReply};
use crate::base::ids::{Ticket, TopicId};
use crate::base::time::Now;
use crate::base::units::MIB;
use crate::format::group::{Item, Timing};
use crate::quota::Account;

const MAX_CHANGE_BYTES: usize = 32 * MIB;

/// What a coordinator needs to know of the topics, and of the users.
pub trait Topics {
    /// It changes whenever they do.
    fn version(&self) -> u64;

    /// How many have been deleted.
    fn deletions(&self) -> u64;

    fn offsets_retention_ms(&self) -> i64;

    fn account(&self, user: &str) -> Arc<Account>;
    /// A topic's id and its number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, usize)>;
    fn name_of(&self, id: TopicId) -> Option<&str>;
    fn names(&self) -> Vec<&str>;
    /// A share group's interval between heartbeats in milliseconds, and the length of its sessions.
    fn share_timing(&self, group: &str) -> (u32, Duration);
}

/// The context of one step of one group.
struct Step<'a> {
    /// The group's.
    name: &'a str,
    now: Now,
    topics: &'a dyn Topics,
    timing: Timing,
    /// How much more memory groups may take.
    room_bytes: usize,
    /// No member has ever had this in its id.
    unique: (u32, u64),
    /// What has to be stored again, or removed.
    changed: BTreeSet<Item>,
    replies: &'a mut Vec<(Ticket, Result<Reply, GroupError>)>,
}

impl Step<'_> {
    fn new_member_id(&self, client_id: &str) -> String {
        let prefix = &client_id[..client_id.floor_char_boundary(128)];
        format!("{prefix}-{:08x}-{:016x}", self.unique.0, self.unique.1)
    }

    fn change_member(&mut self, id: &str) {
        self.changed.insert(Item::Member(id.into()));
    }

    /// Refuses to let something grow by more than there is room for, or beyond what a record holds.
    fn reserve(&mut self, before_bytes: usize, after_bytes: usize) -> Result<(), GroupError> {
        let left = self.room_bytes.checked_sub(after_bytes.saturating_sub(before_bytes));
        self.room_bytes =
            left.filter(|_| after_bytes <= MAX_CHANGE_BYTES).ok_or(GroupError::NoRoom)?;
        Ok(())
    }
}
