//! Bytes: a shard's logs on disk, its journal, reading both back, and recovery.
//!
//! A [`Log`] is a stream of frames. It ends in a tail in memory, and reaches its segments in whole
//! blocks, each written once. It syncs either *directly*, by padding the tail to a block and syncing its
//! own segment, or through the shard's [`Journal`], which gives all quiet logs one shared write and sync.
//! A checkpoint moves what only the journal holds into the segments.
//!
//! What always holds:
//!
//! - A log has one contiguous synced prefix, and only the log can make the [`Synced`] that says so.
//! - Every synced byte is in a synced segment, or in the live journal along with the rest of its
//!   block. So no write can tear the only copy of anything acknowledged.
//! - After a failed write or sync, a log takes no more entries until it has been recovered.
//! - No file is removed before a durable manifest has no use for it.
//! - Nothing here knows of clients: what is acknowledged and what is visible is the replica's to say.

mod disk;
mod entries;
mod failure;
mod index_writer;
mod journal;
mod log;
mod obsolete;
mod open;
pub mod recovery;
mod scheduler;
mod space;
mod spec;
mod view;

pub use self::disk::{Disk, Done, Purpose};
pub use self::entries::Entries;
pub use self::failure::Failure;
pub use self::index_writer::IndexWriter;
pub use self::journal::{Journal, RoundEvent};
pub use self::log::{Advance, CommitPath, Log, Synced};
pub use self::obsolete::obsolete;
pub use self::open::{OpenLog, Standing};
pub use self::scheduler::SmallCommits;
pub use self::space::FreeSpace;
pub use self::spec::{Compaction, Lifecycle, LogSpec, ReplicaSpec, Tiering};
pub use self::view::{AbortLookup, Cursor, Extent, FrameParts, Interrupt, PassedNodes, View};
