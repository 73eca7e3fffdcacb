//! Sizes that everything agrees on, and how a shard divides its memory.

use super::units::{KIB, MIB};

/// The unit and alignment of all disk I/O.
pub const BLOCK_BYTES: usize = 4 * KIB;
/// The unit of the page cache.
pub const PAGE_BYTES: usize = 16 * KIB;
/// The most that one read from a socket yields before the size of a request is known.
pub const RECEIVE_BYTES: usize = 16 * KIB;
/// No request, and so no batch, is larger, whatever the memory. It is Kafka's default limit.
pub const MAX_REQUEST_BYTES: usize = 100 * MIB;

/// Code, stacks and the background thread: the part of `--memory` that no shard gets.
pub const PROCESS_BYTES: usize = 8 * MIB;
pub const MIN_SHARD_BYTES: usize = 16 * MIB;

/// One shard's bounds. The simulator shrinks them, to reach every limit with little data.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The pool of pages, which the next three share with the cache.
    pub pool_bytes: usize,
    /// Pages that hold bytes not yet in their segment. Appends wait beyond it.
    pub tail_bytes: usize,
    /// Records on their way to consumers.
    pub reply_bytes: usize,
    /// Pages being read from disk.
    pub load_bytes: usize,
    /// Buffers that the driver receives into, each of [`RECEIVE_BYTES`].
    pub receive_buffers: usize,
    /// Requests that arrive in more than one read. Also the size of the largest request.
    pub request_bytes: usize,
    /// The state of requests in progress, and their encoded replies.
    pub call_bytes: usize,
    /// Index items in memory, beyond which each block is written as soon as it is full.
    pub index_bytes: usize,
    /// Pairs of idempotent producer and partition, beyond which the longest idle are forgotten.
    pub producers: usize,
    pub partitions: usize,
    pub connections: usize,
    pub open_files: usize,
    /// The journal's ring. It also bounds what a restart replays from segments.
    pub journal_bytes: usize,
    /// The largest single write to the journal.
    pub round_bytes: usize,
    /// A log with this much to commit writes to its own segment instead of the journal.
    pub direct_bytes: usize,
    /// More files than this are synced with one call for the whole file system.
    pub single_syncs: usize,
}

impl Limits {
    /// Divides a shard's memory and file descriptors. What the shares leave over is for
    /// decompression, the journal's buffer, checkpoints and the allocator's slack.
    pub fn new(memory_bytes: usize, descriptors: usize) -> Self {
        let pool_bytes = memory_bytes / 2 / PAGE_BYTES * PAGE_BYTES;
        let open_files = (descriptors / 4).clamp(4, 8192);
        Self {
            pool_bytes,
            tail_bytes: pool_bytes / 8 * 5,
            reply_bytes: pool_bytes / 4,
            load_bytes: (pool_bytes / 16).min(4 * MIB),
            receive_buffers: 1 << (memory_bytes / 32 / RECEIVE_BYTES).clamp(8, 1024).ilog2(),
            request_bytes: (memory_bytes / 8).min(MAX_REQUEST_BYTES),
            call_bytes: memory_bytes / 16,
            index_bytes: memory_bytes / 32,
            producers: memory_bytes / 16 / 256,
            partitions: memory_bytes / (8 * KIB),
            connections: descriptors.saturating_sub(open_files).min(memory_bytes / (4 * KIB)),
            open_files,
            journal_bytes: (memory_bytes / 2).next_power_of_two().clamp(16 * MIB, 128 * MIB),
            round_bytes: MIB,
            direct_bytes: 128 * KIB,
            single_syncs: 16,
        }
    }
}
