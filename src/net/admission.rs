//! The memory for requests, and the queues in which connections wait for it.
//!
//! A request that does not arrive in one read gets a buffer for all of it at once, so half-read
//! requests cannot block each other. Large ones have a pool of their own, so they cannot block the
//! ordinary ones either. Each resource has its own queue, because a connection that waits for one
//! resource may hold another.

use std::collections::VecDeque;

use super::LongJob;
use crate::base::budget::{Budget, Usage};
use crate::base::limits::{BLOCK_BYTES, Limits, RECEIVE_BYTES};
use crate::io::DirectBuffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Buffer,
    LargeBuffer,
    Call,
    /// The connection that is first in one of these queues runs its [`LongJob`].
    RequestCheck,
    ReplyBuilding,
}

impl From<LongJob> for Need {
    fn from(job: LongJob) -> Self {
        match job {
            LongJob::CheckRequest => Self::RequestCheck,
            LongJob::BuildReply => Self::ReplyBuilding,
        }
    }
}

pub const MEMORY_NEEDS: [Need; 3] = [Need::Buffer, Need::LargeBuffer, Need::Call];
pub const LONG_JOBS: [Need; 2] = [Need::RequestCheck, Need::ReplyBuilding];

pub struct Admission {
    pools: [Pool; 2],
    max_ordinary_bytes: usize,
    pub calls: Budget,
    /// For bytes that a waiting connection has received already.
    pub inboxes: Budget,
    queues: [VecDeque<usize>; MEMORY_NEEDS.len() + LONG_JOBS.len()],
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        Self {
            pools: [limits.request_bytes / 2, limits.request_bytes].map(Pool::new),
            max_ordinary_bytes: (limits.request_bytes / 16).max(RECEIVE_BYTES),
            calls: Budget::new(limits.call_bytes),
            inboxes: Budget::new(limits.request_bytes / 4),
            queues: Default::default(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let pool_bytes: usize = self.pools.iter().map(|pool| pool.total_bytes).sum();
        pool_bytes + self.calls.used_bytes() + self.inboxes.used_bytes()
    }

    pub fn budgets(&self) -> [(&'static str, Usage); 3] {
        let [ordinary, large] = self.pools.each_ref().map(|pool| {
            let free = pool.returned.iter().filter(|buffer| !buffer.is_pinned());
            let free_bytes: usize = free.map(DirectBuffer::capacity).sum();
            Usage { used_bytes: pool.total_bytes - free_bytes, limit_bytes: pool.limit_bytes }
        });
        [("requests", ordinary), ("large_requests", large), ("calls", self.calls.usage())]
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
        let is_next = self.first_waiter(need).is_none_or(|first| first == connection);
        is_next.then(|| self.pools[need as usize].take(capacity)).flatten().ok_or(need)
    }

    /// The buffer is used again once the frames in it have been dropped.
    pub fn give_back(&mut self, buffer: DirectBuffer) {
        self.pools[self.pool_of(buffer.capacity()) as usize].returned.push(buffer);
    }

    pub fn first_waiter(&self, need: Need) -> Option<usize> {
        self.queues[need as usize].front().copied()
    }

    /// A connection keeps its place for as long as its need is the same.
    pub fn change_queue(&mut self, connection: usize, from: Option<Need>, to: Option<Need>) {
        if from == to {
            return;
        }
        if let Some(queue) = from.map(|need| &mut self.queues[need as usize]) {
            queue.iter().position(|&other| other == connection).and_then(|at| queue.remove(at));
        }
        if let Some(need) = to {
            self.queues[need as usize].push_back(connection);
        }
    }
}

struct Pool {
    limit_bytes: usize,
    /// The size of all the pool's buffers, in use or returned.
    total_bytes: usize,
    returned: Vec<DirectBuffer>,
}

impl Pool {
    fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, total_bytes: 0, returned: Vec::new() }
    }

    fn take(&mut self, capacity: usize) -> Option<DirectBuffer> {
        let fits = |buffer: &DirectBuffer| buffer.capacity() == capacity && !buffer.is_pinned();
        if let Some(at) = self.returned.iter().rposition(fits) {
            let mut buffer = self.returned.remove(at);
            buffer.truncate(0);
            return Some(buffer);
        }
        // Free buffers of other sizes make room, the longest unused first.
        self.returned.retain(|buffer| {
            let is_kept = self.total_bytes + capacity <= self.limit_bytes || buffer.is_pinned();
            self.total_bytes -= if is_kept { 0 } else { buffer.capacity() };
            is_kept
        });
        (self.total_bytes == 0 || self.total_bytes + capacity <= self.limit_bytes).then(|| {
            self.total_bytes += capacity;
            DirectBuffer::new(capacity)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::MIB;

    #[test]
    fn a_buffer_counts_against_its_own_pool_until_its_frames_are_dropped() {
        let mut admission =
            Admission::new(&Limits { request_bytes: 4 * MIB, ..Limits::new(MIB, 0) });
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
