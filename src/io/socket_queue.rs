//! The order in which a driver starts its operations on sockets.
//!
//! The kernel copies a socket's bytes on the shard's time. So operations start a few at a time, small
//! ones first, and an acknowledgement or a finished write does not wait behind megabytes of others.

use std::collections::VecDeque;

use super::SocketOp;
use super::arguments::wanted_bytes;
use crate::base::units::KIB;

const OPS_PER_CALL: usize = 32;
const BULK_BYTES_PER_CALL: usize = 256 * KIB;
const MIN_BULK_BYTES: usize = 32 * KIB;

/// Keys of operations.
#[derive(Default)]
pub struct SocketQueue {
    small: VecDeque<usize>,
    /// Each with the most that it copies.
    bulk: VecDeque<(usize, usize)>,
}

/// What has been started since the driver last returned to its caller.
#[derive(Default)]
pub struct Started {
    small_ops: usize,
    bulk_bytes: usize,
}

impl SocketQueue {
    pub fn push(&mut self, key: usize, op: &SocketOp) {
        let bytes = match op {
            SocketOp::Send(message) => message.len() - message.sent_bytes,
            SocketOp::ReceiveInto { buffer, up_to_bytes } => wanted_bytes(buffer, *up_to_bytes),
            _ => 0,
        };
        match bytes {
            MIN_BULK_BYTES.. => self.bulk.push_back((key, bytes)),
            _ => self.small.push_back(key),
        }
    }

    /// Puts a receive into one of the driver's buffers before all others.
    pub fn push_front(&mut self, key: usize) {
        self.small.push_front(key);
    }

    /// The next to start, unless enough have been. Each call of the driver starts some of both sizes.
    pub fn pop(&mut self, started: &mut Started) -> Option<usize> {
        if let Some(key) = self.small.pop_front_if(|_| started.small_ops < OPS_PER_CALL) {
            started.small_ops += 1;
            return Some(key);
        }
        let (key, bytes) = self.bulk.pop_front_if(|_| started.bulk_bytes < BULK_BYTES_PER_CALL)?;
        started.bulk_bytes += bytes;
        Some(key)
    }

    pub fn len(&self) -> usize {
        self.small.len() + self.bulk.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::Message;

    fn send(bytes: usize) -> SocketOp {
        let mut message = Message::default();
        message.bytes.resize(bytes, 0);
        SocketOp::Send(message)
    }

    #[test]
    fn small_operations_go_first_and_each_call_starts_some_of_both_sizes() {
        let mut queue = SocketQueue::default();
        (0..3).for_each(|key| queue.push(key, &send(200 * KIB)));
        (100..140).for_each(|key| queue.push(key, &send(50)));
        let mut call = || {
            let mut started = Started::default();
            Vec::from_iter(std::iter::from_fn(|| queue.pop(&mut started)))
        };
        assert_eq!(call(), Vec::from_iter((100..132).chain(0..2)));
        assert_eq!(call(), Vec::from_iter((132..140).chain([2])));
    }
}
