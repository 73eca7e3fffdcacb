//! Sizes that everything agrees on, and how a shard divides its memory.

use std::time::Duration;

use super::units::{KIB, MIB};

/// The unit and alignment of all disk I/O.
pub const BLOCK_BYTES: usize = 4 * KIB;
/// The unit of the page cache.
pub const PAGE_BYTES: usize = 16 * KIB;
/// The most that one read from a socket yields before the size of a request is known.
pub const RECEIVE_BYTES: usize = 16 * KIB;
/// No request, and so no batch, is larger, whatever the memory. It is Kafka's default limit.
pub const MAX_REQUEST_BYTES: usize = 100 * MIB;

/// Code, stacks and the threads that are not shards: the part of `--memory` that no shard gets.
pub const PROCESS_BYTES: usize = 8 * MIB;
/// The part of that which is for the program's own pages.
pub const CODE_BYTES: usize = 6 * MIB;
pub const BACKUP_INTERVAL: Duration = Duration::from_secs(60);
/// What a tier adds to that: the code and the connections of its client.
pub const TIER_BYTES: usize = 6 * MIB;
/// What ports with TLS or SASL add: the threads that receive clients, and those not yet let in.
pub const HANDSHAKE_BYTES: usize = 8 * MIB;
/// What a peer port adds: the thread that makes connections, and the code of replication.
pub const PEERS_BYTES: usize = 4 * MIB;
/// About the most that an encrypted connection holds between requests: its keys and one record.
pub const TUNNEL_BYTES: usize = 24 * KIB;
pub const MIN_SHARD_BYTES: usize = 16 * MIB;
/// About what an idle log and each of its partitions take, in all parts of their shard.
pub const LOG_BYTES: usize = 2560;
pub const PARTITION_BYTES: usize = 640;
/// About what a share group's progress in one partition takes while it is idle.
pub const QUEUE_BYTES: usize = 2560;
/// What a log's Raft group adds to that.
pub const GROUP_BYTES: usize = 3584;

/// One shard's bounds. The simulator shrinks them, to reach every limit with little data.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The pool of pages, which the next four share with the cache.
    pub pool_bytes: usize,
    /// Pages that hold bytes not yet in their segment. Appends wait beyond it.
    pub tail_bytes: usize,
    /// What followers' tails may take beyond that, so that they never wait behind clients.
    pub follower_bytes: usize,
    /// Bytes on their way to and from other nodes.
    pub peer_bytes: usize,
    /// Records on their way to consumers.
    pub reply_bytes: usize,
    /// Pages being read from disk.
    pub load_bytes: usize,
    /// Pages being read from the bucket.
    pub remote_bytes: usize,
    /// Buffers that the driver receives into, each of [`RECEIVE_BYTES`].
    pub receive_buffers: usize,
    /// Requests that arrive in more than one read. Also the size of the largest request.
    pub request_bytes: usize,
    /// The state of requests in progress, and their encoded replies, in each of the two main lanes.
    pub call_bytes: usize,
    /// What requests, connections, logs and rewrites may hold together before the pool shrinks.
    pub heap_bytes: usize,
    /// What logs may hold outside the pool before they start to save memory at the cost of time.
    pub log_bytes: usize,
    /// The last blocks of logs that have no page. Beyond it they are padded and written.
    pub parked_bytes: usize,
    /// The largest zstd window or snappy block. A power of two.
    pub window_bytes: usize,
    /// For sorting a compacted topic's keys.
    pub sort_bytes: usize,
    /// How many parts of an upload may be on their way at once.
    pub upload_parts: usize,
    /// With a tier, all that has been acknowledged is in the bucket within this.
    pub backup_interval: Duration,
    /// The log of a cluster's metadata is trimmed about this many records at a time.
    pub metadata_trim_records: usize,
    /// The key index's unsealed files: their slots, and the items that are not yet written.
    pub key_bytes: usize,
    /// The items of an unsealed file. They are sorted in memory.
    pub keys_per_file: usize,
    /// How far ahead of a reader pages are loaded.
    pub ahead_bytes: usize,
    /// A page far from its log's tail is as cold as a near one that has been idle this many times
    /// longer. At 1, eviction is plain LRU.
    pub far_weight: u64,
    /// Pairs of idempotent producer and partition, beyond which the longest idle are forgotten. At
    /// twice as many, new ones are refused.
    pub producers: usize,
    /// The members and committed offsets of the groups that it coordinates.
    pub group_bytes: usize,
    /// For the messages that share groups have in flight or delayed in memory, and again for those about to come due.
    pub queue_bytes: usize,
    /// The transactional ids that it coordinates, beyond which new ones are refused.
    pub transaction_bytes: usize,
    /// Topics, users, ACLs, quotas, groups and transactional ids together. All shards pool their shares.
    pub state_bytes: usize,
    /// What is set aside for the program's own pages. The pools make room for any more. It is `None` where
    /// the program is somebody else's.
    pub code_bytes: Option<usize>,
    pub partitions: usize,
    pub connections: usize,
    /// A connection that has been idle for this long is closed.
    pub max_idle: Option<Duration>,
    pub open_files: usize,
    /// The journal's ring. It also bounds what a restart replays from segments.
    pub journal_bytes: usize,
    /// The largest single write to the journal.
    pub round_bytes: usize,
    /// A log with this much to commit writes to its own segment instead of the journal.
    pub direct_bytes: usize,
    /// More files than this are synced with one call for the whole file system.
    pub single_syncs: usize,
    /// Appends are refused while the disk has less than this free.
    pub disk_reserve_bytes: u64,
    /// How many shards share the disk.
    pub shards: usize,
    /// The file system honours `RWF_DSYNC`, so the journal may commit with one operation.
    pub has_durable_writes: bool,
}

impl Limits {
    /// Divides a shard's memory and file descriptors.
    pub fn new(memory_bytes: usize, descriptors: usize) -> Self {
        let pool_bytes = memory_bytes / 2 / PAGE_BYTES * PAGE_BYTES;
        let open_files = (descriptors / 4).clamp(4, 8192);
        let load_bytes = (pool_bytes / 16).min(4 * MIB);
        let receive_buffers = 1 << (memory_bytes / 32 / RECEIVE_BYTES).clamp(8, 1024).ilog2();
        let window_bytes = 1 << (memory_bytes / 8).clamp(2 * MIB, 8 * MIB).ilog2();
        let round_bytes = MIB;
        // The last share is for a checkpoint's copies, and for the allocator's slack.
        let uncounted_bytes = receive_buffers * RECEIVE_BYTES
            + (window_bytes + 2 * MIB)
            + round_bytes
            + memory_bytes / 8;
        Self {
            pool_bytes,
            tail_bytes: pool_bytes / 8 * 5,
            follower_bytes: 0,
            peer_bytes: 0,
            reply_bytes: pool_bytes / 4,
            load_bytes,
            remote_bytes: load_bytes,
            receive_buffers,
            request_bytes: (memory_bytes / 8).min(MAX_REQUEST_BYTES),
            call_bytes: memory_bytes / 16,
            heap_bytes: memory_bytes.saturating_sub(pool_bytes + uncounted_bytes),
            log_bytes: memory_bytes / 16,
            parked_bytes: pool_bytes / 4,
            window_bytes,
            sort_bytes: (memory_bytes / 8).min(64 * MIB),
            upload_parts: (memory_bytes / (64 * MIB)).clamp(1, 8),
            backup_interval: BACKUP_INTERVAL,
            metadata_trim_records: 1024,
            key_bytes: memory_bytes / 16,
            keys_per_file: 1 << (memory_bytes / 256).min(256 * KIB).ilog2(),
            ahead_bytes: load_bytes,
            far_weight: 32,
            producers: memory_bytes / 16 / 256,
            group_bytes: memory_bytes / 4,
            queue_bytes: memory_bytes / 16,
            transaction_bytes: memory_bytes / 16,
            state_bytes: memory_bytes / 8 * 5,
            code_bytes: None,
            max_idle: None,
            partitions: memory_bytes / (8 * KIB),
            connections: descriptors.saturating_sub(open_files).min(memory_bytes / (4 * KIB)),
            open_files,
            journal_bytes: (memory_bytes / 2).next_power_of_two().clamp(16 * MIB, 128 * MIB),
            round_bytes,
            direct_bytes: 128 * KIB,
            single_syncs: 16,
            disk_reserve_bytes: 0,
            shards: 1,
            has_durable_writes: false,
        }
    }

    /// Encrypted connections are larger. Together they may take what the pool can give up.
    pub fn with_tls(self) -> Self {
        Self { connections: self.connections.min(self.pool_bytes / 4 * 3 / TUNNEL_BYTES), ..self }
    }

    /// A member of a cluster gives its peers a quarter of the pool's share for tails.
    pub fn with_peers(self) -> Self {
        let share_bytes = self.tail_bytes / 8;
        Self {
            tail_bytes: self.tail_bytes - 2 * share_bytes,
            follower_bytes: share_bytes,
            peer_bytes: share_bytes,
            ..self
        }
    }

    /// A bucket is slow to answer and quick to send, so much has to be on its way at once.
    pub fn with_tier(self) -> Self {
        let remote_bytes = (self.pool_bytes / 4).min(64 * MIB);
        Self {
            remote_bytes,
            tail_bytes: self.tail_bytes + self.remote_bytes - remote_bytes,
            ..self
        }
    }
}
