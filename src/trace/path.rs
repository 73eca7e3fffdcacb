//! The stages through which a request goes, from its first byte to its reply.

use serde::{Deserialize, Serialize};

use super::micros;
use crate::base::ids::NodeId;
use crate::base::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The rest of its bytes arrive.
    Socket,
    /// Its client has passed a quota.
    Throttle,
    /// It waits for its connection's turn, and is checked.
    Turn,
    /// It is on its way to the shard of its log, or back.
    Mailbox,
    /// It waits for memory, or for its log to take appends.
    Admission,
    /// It waits for its commit to start.
    Pacing,
    Write,
    Sync,
    /// It is synced here, and not yet on enough other nodes.
    Followers,
    /// Its records are read.
    Read,
    /// It waits for anything else, such as a coordinator.
    Tasks,
    /// It waits for its connection's turn and for the earlier replies.
    Reply,
}

impl Stage {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Stages in their order, each with its microseconds. One may occur twice.
pub type Path = Vec<(Stage, u32)>;

/// What an append has gone through on the shard of its log. It travels with the acknowledgement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AppendPath {
    pub arrived: Moment,
    /// When each of the stages ended, counted from the arrival.
    ends_us: [u32; AppendPath::STAGES.len()],
    /// The follower that the commit has waited for last.
    pub follower: Option<NodeId>,
}

impl AppendPath {
    const STAGES: [Stage; 5] =
        [Stage::Admission, Stage::Pacing, Stage::Write, Stage::Sync, Stage::Followers];

    #[inline]
    pub fn new(arrived: Moment, ends: [Moment; Self::STAGES.len()]) -> Self {
        Self { arrived, ends_us: ends.map(|it| micros(it - arrived)), follower: None }
    }

    /// Of one that is acknowledged as soon as it is admitted.
    #[inline]
    pub fn admitted(arrived: Moment, now: Moment) -> Self {
        let waited_us = if now == arrived { 0 } else { micros(now - arrived) };
        Self { arrived, ends_us: [waited_us; Self::STAGES.len()], follower: None }
    }

    #[inline]
    pub fn after(self, follower: Option<NodeId>) -> Self {
        Self { follower, ..self }
    }

    /// Each stage with its end.
    pub fn ends(&self) -> impl Iterator<Item = (Stage, Moment)> {
        let end = |us: u32| self.arrived + std::time::Duration::from_micros(us.into());
        Self::STAGES.into_iter().zip(self.ends_us.map(end))
    }
}
