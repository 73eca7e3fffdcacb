//! What can be asked of a queue, which is one share group's progress in one partition, and what it answers.

use std::ops::Range;
use std::sync::Weak;

use serde::{Deserialize, Serialize};

use crate::base::budget::Permit;
use crate::base::ids::TopicId;
use crate::base::position::Offset;
use crate::format::queue::{QueueId, Totals};
use crate::io::Slice;
use crate::partition::LogError;
use crate::replica::Reader;

#[derive(Debug)]
pub enum QueueRequest {
    Visit(Box<Visit>),
    Acquire(Box<Acquire>),
    /// Is answered once messages are ready. Watchers take turns, so that one message does not wake them all.
    Watch(QueueId),
    /// Withdraws the watch that had the same ticket. It has no answer.
    Unwatch,
}

impl QueueRequest {
    pub fn queue(&self) -> Option<QueueId> {
        match self {
            Self::Visit(visit) => Some(visit.queue),
            Self::Acquire(acquire) => Some(acquire.queue),
            Self::Watch(queue) => Some(*queue),
            Self::Unwatch => None,
        }
    }
}

#[derive(Debug)]
pub enum QueueReply {
    Visited(Visited),
    Delivery(Delivery),
    Ready,
}

/// A member of a share group, as the partition's leader knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder(pub u128);

#[derive(Clone, Debug)]
pub struct Worker {
    pub holder: Holder,
    /// Its locks end once nobody holds this any more.
    pub session: Weak<()>,
}

/// Takes a worker's answers, and says how much there is to acquire. It is answered once they are committed.
#[derive(Debug)]
pub struct Visit {
    pub queue: QueueId,
    pub worker: Worker,
    pub answers: Vec<(Range<Offset>, Answer)>,
    /// The worker's session ends, so it releases all that it still holds.
    pub is_last: bool,
}

#[derive(Debug)]
pub struct Visited {
    pub answered: Result<(), AckError>,
    /// At most so many messages can be acquired. They have about so many bytes.
    pub messages: u64,
    pub bytes: u64,
    /// The log's replicas have confirmed since the visit began that this is their leader.
    pub is_confirmed: bool,
}

/// Locks messages that are ready, the lowest offsets first. It may find none.
#[derive(Debug)]
pub struct Acquire {
    pub queue: QueueId,
    pub worker: Worker,
    pub max_messages: u64,
    /// Otherwise the last batch is taken to its end.
    pub is_strict: bool,
    /// The first batch goes whatever its size.
    pub max_bytes: usize,
    pub reader: Reader,
    /// As in [`Visited`], of a visit by the same request.
    pub is_confirmed: bool,
}

#[derive(Debug, Default)]
pub struct Delivery {
    /// They ascend.
    pub acquired: Vec<Acquired>,
    /// Whole batches. They have all the acquired records, and may have others.
    pub slices: Vec<Slice>,
    pub bytes: usize,
    pub permits: Vec<Permit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The offset had no record.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AckError {
    #[error("the acknowledged offsets are not ascending")]
    Disordered,
    #[error("offset {} has not been delivered", .0.0)]
    NeverDelivered(Offset),
    #[error("this member does not hold offset {}; its lock may have expired", .0.0)]
    NotHeld(Offset),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<Offset>,
    /// This one counts.
    pub deliveries: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub ready: u64,
    pub in_flight: u64,
    pub delayed: u64,
    /// They wait for their copy in the dead-letter topic.
    pub failed: u64,
    pub totals: Totals,
}

/// What an operator sees of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueReport {
    pub group: String,
    pub topic: TopicId,
    pub partition: u32,
    /// All messages before it are finished.
    pub start: Offset,
    pub counts: Counts,
    /// Of the oldest message that is neither finished nor delayed. One that was delayed counts from its time.
    pub oldest_age_ms: Option<u64>,
    /// How many headers `deliver-at` could not be read, since this node has led the partition.
    pub unreadable_delays: u64,
    /// Why its dead letters wait.
    pub problem: Option<String>,
}

/// The sum of some [`QueueReport`]s, as commands and metrics show it.
#[derive(Default, Serialize)]
pub struct QueueFigures {
    pub ready: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub awaiting_dead_letter: u64,
    pub accepted: u64,
    pub dead: u64,
    /// Rejected or exhausted, without a dead-letter topic.
    pub dropped: u64,
    pub oldest_age_ms: Option<u64>,
    pub unreadable_delays: u64,
    pub problem: Option<String>,
}

impl QueueFigures {
    pub fn of<'a>(reports: impl IntoIterator<Item = &'a QueueReport>) -> Self {
        reports.into_iter().fold(Self::default(), |sum, it @ QueueReport { counts, .. }| Self {
            ready: sum.ready + counts.ready,
            in_flight: sum.in_flight + counts.in_flight,
            delayed: sum.delayed + counts.delayed,
            awaiting_dead_letter: sum.awaiting_dead_letter + counts.failed,
            accepted: sum.accepted + counts.totals.accepted,
            dead: sum.dead + counts.totals.dead_lettered,
            dropped: sum.dropped + counts.totals.rejected + counts.totals.exhausted,
            oldest_age_ms: sum.oldest_age_ms.max(it.oldest_age_ms),
            unreadable_delays: sum.unreadable_delays + it.unreadable_delays,
            problem: sum.problem.or_else(|| it.problem.clone()),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueueError {
    #[error("the share group's state in this partition is not loaded")]
    Unknown,
    #[error(transparent)]
    Log(#[from] LogError),
}
