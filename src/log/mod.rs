//! A shard's logs: appending, committing, reading and recovering them.
//!
//! A log is a stream of frames. It ends in a [`tail`] in memory and reaches its [`segments`] in
//! whole blocks, each written once. It commits either *directly*, by padding the tail to a block
//! and syncing its own segment, or through the shard's [`journal`], which gives every quiet log one
//! shared write and sync. A [`checkpoint`] moves what only the journal holds into the segments.
//!
//! What always holds:
//!
//! - A log has one contiguous durable prefix, and acknowledgements follow it.
//! - Every durable byte is in a synced segment, or in the live journal along with the rest of its
//!   block. So no write can tear the only copy of anything acknowledged.
//! - After a failed write or sync a log takes no more appends until it has been recovered.
//! - No file is removed before a durable manifest has no use for it. That is [`maintenance`]'s work.
//! - Indexes, producer tables and open transactions are functions of the frames, saved only at checkpoints.
//!
//! [`Engine`] is the way in at run time, and [`recovery`] at start-up.

mod aborts;
mod array;
mod bucket;
mod checkpoint;
mod commit;
mod disk;
mod engine;
mod feed;
mod index;
mod index_writer;
mod journal;
mod logs;
mod maintenance;
mod memory;
mod open;
mod partition;
mod producers;
mod query;
pub mod recovery;
mod request;
mod segments;
mod space;
mod state;
mod tail;
mod timeline;
mod transactions;
mod view;

pub use bucket::{Bucket, Upload};
pub use engine::{Engine, Holdings};
pub use feed::{Indexable, LogSummary, News};
pub use journal::Journal;
pub use maintenance::{
    Failure, Files, JobHandle, JobQueue, JobSender, Lane, MaintenanceWorker, fetch_footers,
};
pub use open::OpenLog;
pub use request::{
    Answer, Append, Appended, Backlog, BlockRead, Compaction, Durability, Isolation, Lifecycle,
    LogError, LogSpec, Placement, Question, Records, Request, RetainSet, Seek, Tiering,
};
pub use {array::Place, index::Index, partition::UNSYNCED_OFFSETS};
