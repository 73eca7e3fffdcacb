//! The memory for requests, and the queues in which connections wait for it.
//!
//! A request that does not arrive in one read gets a buffer for all of it at once, so half-read
//! requests cannot block each other. Large ones have a pool of their own, so they cannot block the
//! ordinary ones either. Each resource has its own queue, because a connection that waits for one
//! resource may hold another.

use std::collections::VecDeque;

use super::{Lane, LongJob, Reports};
use crate::base::budget::{Budget, Usage};
use crate::base::limits::{BLOCK_BYTES, Limits, RECEIVE_BYTES};
use crate::io::DirectBuffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Buffer,
    LargeBuffer,
    Call(Lane),
    Report,
    /// The connection that is first in one of these queues runs its [`LongJob`].
    RequestCheck,
    ReplyBuilding(Lane),
}

impl Need {
    pub fn of_job(job: LongJob, lane: Lane) -> Self {
        match job {
            LongJob::CheckRequest => Self::RequestCheck,
            LongJob::BuildReply => Self::ReplyBuilding(lane),
        }
    }

    /// As the metrics name it. A long job waits for its turn, and not for memory.
    pub fn budget(self) -> Option<&'static str> {
        match self {
            Self::Buffer => Some("requests"),
            Self::LargeBuffer => Some("large_requests"),
            Self::Call(Lane::Data) => Some("calls"),
            Self::Call(Lane::Admin) => Some("admin_calls"),
            Self::Call(Lane::Reserve) => Some("reserve_calls"),
            Self::Report => Some("reports"),
            Self::RequestCheck | Self::ReplyBuilding(_) => None,
        }
    }

    #[inline]
    fn queue(self) -> usize {
        match self {
            Self::Buffer => 0,
            Self::LargeBuffer => 1,
            Self::Report => 2,
            Self::RequestCheck => 3,
            Self::Call(lane) => 4 + lane as usize,
            Self::ReplyBuilding(lane) => 4 + LANES + lane as usize,
        }
    }
}

const LANES: usize = 3;
const QUEUES: usize = 4 + 2 * LANES;
/// The needs that this shard itself ends, most urgent first.
pub const MEMORY_NEEDS: [Need; 5] = [
    Need::Call(Lane::Reserve),
    Need::Buffer,
    Need::LargeBuffer,
    Need::Call(Lane::Data),
    Need::Call(Lane::Admin),
];
pub const LONG_JOBS: [Need; 4] = [
    Need::RequestCheck,
    Need::ReplyBuilding(Lane::Data),
    Need::ReplyBuilding(Lane::Admin),
    Need::ReplyBuilding(Lane::Reserve),
];

pub struct Admission {
    pools: [Pool; 2],
    max_ordinary_bytes: usize,
    lanes: [Budget; LANES],
    /// For each lane, how many connections have a large reply that their client has yet to take.
    large_replies: [usize; LANES],
    reports: Reports,
    shards: usize,
    /// For bytes that a waiting connection has received already.
    pub inboxes: Budget,
    queues: [VecDeque<usize>; QUEUES],
    /// In all the queues together.
    waiters: usize,
}

impl Admission {
    pub fn new(limits: &Limits, reports: Reports) -> Self {
        Self {
            pools: [limits.request_bytes / 2, limits.request_bytes].map(Pool::new),
            max_ordinary_bytes: (limits.request_bytes / 16).max(RECEIVE_BYTES),
            lanes: [1, 1, 4].map(|part| Budget::new(limits.call_bytes / part)),
            large_replies: [0; LANES],
            reports,
            shards: limits.shards,
            inboxes: Budget::new(limits.request_bytes / 4),
            queues: Default::default(),
            waiters: 0,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let lane_bytes: usize = self.lanes.iter().map(Budget::used_bytes).sum();
        let report_bytes = self.reports.used_bytes() / self.shards;
        self.buffer_bytes() + lane_bytes + report_bytes + self.inboxes.used_bytes()
    }

    pub fn buffer_bytes(&self) -> usize {
        self.pools.iter().map(|pool| pool.total_bytes).sum()
    }

    pub fn budgets(&self) -> [(&'static str, Usage); 6] {
        let [ordinary, large] = self.pools.each_ref().map(|pool| {
            let free = pool.returned.iter().filter(|buffer| !buffer.is_pinned());
            let free_bytes: usize = free.map(DirectBuffer::capacity).sum();
            Usage { used_bytes: pool.total_bytes - free_bytes, limit_bytes: pool.limit_bytes }
        });
        let [data, admin, reserve] = self.lanes.each_ref().map(Budget::usage);
        let Usage { used_bytes, limit_bytes } = self.reports.common.usage();
        let reports =
            Usage { used_bytes: used_bytes / self.shards, limit_bytes: limit_bytes / self.shards };
        [
            ("requests", ordinary),
            ("large_requests", large),
            ("calls", data),
            ("admin_calls", admin),
            ("reserve_calls", reserve),
            ("reports", reports),
        ]
    }

    #[inline]
    pub fn lane(&self, lane: Lane) -> &Budget {
        &self.lanes[lane as usize]
    }

    /// The lane that has room for a call.
    #[inline]
    pub fn choose_lane(&self, own: Lane, may_use_reserve: bool) -> Result<Lane, Need> {
        let last = if may_use_reserve { Lane::Reserve } else { own };
        [own, last].into_iter().find(|&lane| !self.lane(lane).is_spent()).ok_or(Need::Call(last))
    }

    /// The budgets for reports, and whether it is this connection's turn at the common one.
    #[inline]
    pub fn reports_for(&self, connection: usize) -> (&Reports, bool) {
        (&self.reports, self.is_next(connection, Need::Report))
    }

    pub fn has_room_for_report(&self) -> bool {
        !self.reports.common.is_spent()
    }

    /// Counts a connection's large reply in the lane `to`, and no longer in `from`.
    #[inline]
    pub fn move_large_reply(&mut self, from: Option<Lane>, to: Option<Lane>) {
        from.into_iter().for_each(|lane| self.large_replies[lane as usize] -= 1);
        to.into_iter().for_each(|lane| self.large_replies[lane as usize] += 1);
    }

    /// Whether replies that are still to be taken fill the lane, so that no other is built.
    #[inline]
    pub fn is_short_of_memory(&self, lane: Lane) -> bool {
        self.large_replies[lane as usize] > 0 && self.lane(lane).is_spent()
    }

    /// Whether any connection waits for the memory of this lane.
    pub fn is_contended(&self, lane: Lane) -> bool {
        self.first_waiter(Need::Call(lane)).is_some()
            || (self.first_waiter(Need::ReplyBuilding(lane)).is_some()
                && self.lane(lane).is_spent())
    }

    /// Gives the system the free buffers of each pool that has not been used since the last call.
    pub fn release_unused_buffers(&mut self) {
        for pool in &mut self.pools {
            if !std::mem::take(&mut pool.is_in_use) {
                pool.release_down_to(0);
            }
        }
    }

    /// Gives the system all free buffers, for a shard that has no memory to spare.
    pub fn release_free_buffers(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.release_down_to(0));
    }

    /// The pool that a buffer of this capacity belongs to.
    pub fn pool_of(&self, capacity: usize) -> Need {
        if capacity <= self.max_ordinary_bytes { Need::Buffer } else { Need::LargeBuffer }
    }

    /// An empty buffer for a request of `bytes`, if there is one and it is this connection's turn.
    pub fn take_buffer(&mut self, connection: usize, bytes: usize) -> Result<DirectBuffer, Need> {
        // Sizes come in steps of an eighth to a quarter, so that buffers can be used again.
        let capacity = bytes
            .max(RECEIVE_BYTES)
            .next_multiple_of((bytes.next_power_of_two() / 8).max(BLOCK_BYTES));
        let need = self.pool_of(capacity);
        let is_next = self.is_next(connection, need);
        is_next.then(|| self.pools[need.queue()].take(capacity)).flatten().ok_or(need)
    }

    /// The buffer is used again once the frames in it have been dropped.
    pub fn give_back(&mut self, buffer: DirectBuffer) {
        self.pools[self.pool_of(buffer.capacity()).queue()].returned.push(buffer);
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.waiters > 0
    }

    /// Whether a connection waits for memory that another shard may free.
    #[inline]
    pub fn awaits_other_shards(&self) -> bool {
        let needs = [Need::Report, Need::Buffer, Need::LargeBuffer];
        self.has_waiters() && needs.into_iter().any(|need| self.first_waiter(need).is_some())
    }

    #[inline]
    pub fn first_waiter(&self, need: Need) -> Option<usize> {
        self.queues[need.queue()].front().copied()
    }

    #[inline]
    fn is_next(&self, connection: usize, need: Need) -> bool {
        self.first_waiter(need).is_none_or(|first| first == connection)
    }

    /// A connection keeps its place for as long as its need is the same.
    #[inline]
    pub fn change_queue(&mut self, connection: usize, from: Option<Need>, to: Option<Need>) {
        if from == to {
            return;
        }
        self.waiters = self.waiters + usize::from(to.is_some()) - usize::from(from.is_some());
        if let Some(queue) = from.map(|need| &mut self.queues[need.queue()]) {
            queue.iter().position(|&other| other == connection).and_then(|at| queue.remove(at));
        }
        if let Some(need) = to {
            self.queues[need.queue()].push_back(connection);
        }
    }
}

struct Pool {
    limit_bytes: usize,
    /// The size of all the pool's buffers, in use or returned.
    total_bytes: usize,
    returned: Vec<DirectBuffer>,
    is_in_use: bool,
}

impl Pool {
    fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, total_bytes: 0, returned: Vec::new(), is_in_use: false }
    }

    fn take(&mut self, capacity: usize) -> Option<DirectBuffer> {
        self.is_in_use = true;
        let fits = |buffer: &DirectBuffer| buffer.capacity() == capacity && !buffer.is_pinned();
        if let Some(at) = self.returned.iter().rposition(fits) {
            let mut buffer = self.returned.remove(at);
            buffer.truncate(0);
            return Some(buffer);
        }
        // Free buffers of other sizes make room.
        self.release_down_to(self.limit_bytes.saturating_sub(capacity));
        (self.total_bytes == 0 || self.total_bytes + capacity <= self.limit_bytes).then(|| {
            self.total_bytes += capacity;
            DirectBuffer::new(capacity)
        })
    }

    /// Drops free buffers, the longest unused first.
    fn release_down_to(&mut self, bytes: usize) {
        self.returned.retain(|buffer| {
            let is_kept = self.total_bytes <= bytes || buffer.is_pinned();
            self.total_bytes -= if is_kept { 0 } else { buffer.capacity() };
            is_kept
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::MIB;

    #[test]
    fn a_buffer_counts_against_its_own_pool_until_its_frames_are_dropped() {
        let mut admission = Admission::new(
            &Limits { request_bytes: 4 * MIB, ..Limits::new(MIB, 0) },
            Reports::new(0),
        );
        let buffer = admission.take_buffer(0, 3 * MIB).unwrap();
        let frame = buffer.whole();
        admission.give_back(buffer);
        assert_eq!(admission.take_buffer(1, 2 * MIB).err(), Some(Need::LargeBuffer));
        admission.change_queue(1, None, Some(Need::LargeBuffer));
        assert!(admission.take_buffer(2, 1000).is_ok());
        drop(frame);
        assert!(admission.take_buffer(3, MIB).is_err(), "another connection is first in the queue");
        assert!(admission.take_buffer(1, 2 * MIB).is_ok());
    }
}
