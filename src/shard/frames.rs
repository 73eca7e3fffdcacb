//! Received bytes, until they are whole requests.
//!
//! A request that arrives in one read is used where the driver put it. Any other gets a buffer for
//! all of it at once, from a bounded [`Pool`], so that half-read requests cannot block each other.

use crate::base::budget::{Budget, Permit};
use crate::base::limits::{BLOCK_BYTES, RECEIVE_BYTES};
use crate::io::{DirectBuffer, Slice};

const PREFIX_BYTES: usize = 4;

pub enum Head {
    Nothing,
    /// The frame's size with its prefix, or just the prefix's while that is incomplete.
    Partial {
        total_bytes: usize,
    },
    Whole {
        total_bytes: usize,
    },
    Unacceptable {
        claimed_bytes: i32,
    },
}

pub fn head(bytes: &[u8], max_bytes: usize) -> Head {
    let total_bytes = match bytes.first_chunk().map(|prefix| i32::from_be_bytes(*prefix)) {
        None if bytes.is_empty() => return Head::Nothing,
        None => PREFIX_BYTES,
        Some(size) if size > 0 && size as usize <= max_bytes => PREFIX_BYTES + size as usize,
        Some(claimed_bytes) => return Head::Unacceptable { claimed_bytes },
    };
    if bytes.len() < total_bytes {
        Head::Partial { total_bytes }
    } else {
        Head::Whole { total_bytes }
    }
}

/// What a connection has received and not yet acted on.
#[derive(Default)]
pub enum Inbox {
    #[default]
    Empty,
    /// In one of the driver's buffers.
    Borrowed(Slice),
    /// In one of the pool's.
    Pooled(Slice),
    Copied {
        bytes: Slice,
        _permit: Permit,
    },
}

impl Inbox {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Empty => &[],
            Self::Borrowed(bytes) | Self::Pooled(bytes) | Self::Copied { bytes, .. } => bytes,
        }
    }

    /// The first frame without its prefix, given its [`Head::Whole`] size.
    pub fn peek(&self, total_bytes: usize) -> &[u8] {
        &self.bytes()[PREFIX_BYTES..total_bytes]
    }

    pub fn pop(&mut self, total_bytes: usize) -> Slice {
        let (Self::Borrowed(bytes) | Self::Pooled(bytes) | Self::Copied { bytes, .. }) = self
        else {
            unreachable!("the frame is here");
        };
        let frame = bytes.slice(PREFIX_BYTES..total_bytes);
        bytes.skip(total_bytes);
        if bytes.is_empty() {
            *self = Self::Empty;
        }
        frame
    }

    /// Lets go of a shared buffer while the connection waits. The pool's is given up even without
    /// room in `budget`, since what the connection waits for may be the pool.
    pub fn set_aside(&mut self, budget: &Budget) {
        let mut permit = budget.permit();
        match self {
            Self::Borrowed(bytes) if permit.try_grow(bytes.len()) => {}
            Self::Pooled(bytes) if bytes.len() <= 2 * RECEIVE_BYTES => permit.resize(bytes.len()),
            _ => return,
        }
        *self = Self::Copied { bytes: Slice::copy_of(self.bytes()), _permit: permit };
    }
}

pub struct Pool {
    limit_bytes: usize,
    /// Of all its buffers, wherever they are.
    total_bytes: usize,
    /// Returned. One is free once its frames have been dropped.
    returned: Vec<DirectBuffer>,
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, total_bytes: 0, returned: Vec::new() }
    }

    /// An empty buffer for at least `bytes`, if the limit allows.
    pub fn take(&mut self, bytes: usize) -> Option<DirectBuffer> {
        // Sizes come in steps of an eighth to a quarter, so that buffers can be used again.
        let capacity = bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(BLOCK_BYTES));
        let fits = |buffer: &DirectBuffer| buffer.capacity() == capacity && !buffer.is_pinned();
        if let Some(at) = self.returned.iter().rposition(fits) {
            let mut buffer = self.returned.remove(at);
            buffer.truncate(0);
            return Some(buffer);
        }
        self.trim(self.limit_bytes.saturating_sub(capacity));
        (self.total_bytes == 0 || self.total_bytes + capacity <= self.limit_bytes).then(|| {
            self.total_bytes += capacity;
            DirectBuffer::new(capacity)
        })
    }

    pub fn give_back(&mut self, buffer: DirectBuffer) {
        self.returned.push(buffer);
    }

    /// Frees buffers, the longest unused first, until at most `bytes` are left or none is free.
    fn trim(&mut self, bytes: usize) {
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

    #[test]
    fn a_buffer_counts_against_the_limit_until_its_frames_are_dropped() {
        let mut pool = Pool::new(3 * BLOCK_BYTES);
        let buffer = pool.take(2 * BLOCK_BYTES).unwrap();
        let frame = buffer.whole();
        pool.give_back(buffer);
        assert!(pool.take(2 * BLOCK_BYTES).is_none());
        drop(frame);
        assert!(pool.take(3 * BLOCK_BYTES).is_some());
        assert!(pool.take(1).is_none());
    }
}
