//! Maintenance: removing and rewriting old records, away from the shards.
//!
//! Each shard's [`Scheduler`] decides when a log needs a [`job`], and hands a snapshot of the log to
//! the maintenance worker, which does the I/O on a thread of its own. The jobs are:
//!
//! - A [`retention`] pass raises the partitions' starts, drops the files that are wholly before them, and
//!   saves the manifest. Nothing else writes a manifest, so every change takes effect through this job.
//! - A [`sweep`] removes the files that the durable manifest has no use for.
//! - A [`rewrite`] copies what is left of the first segments into packs, to [`reclaim`] the space that a
//!   slow partition pins, or to [`compact`]. It yields a *draft* manifest for the next retention pass to save.
//! - An [upload](crate::tier::upload) is a rewrite into the bucket. Its segment stays until a retention
//!   pass drops it.
//! - A [publish](crate::tier::publish) removes the objects that the durable manifest has no use for.
//!
//! No job changes a file that a manifest names, so a crash at any point leaves only obsolete files. While a
//! log is being rewritten its retention passes drop nothing, and while it has a draft it is not swept.
//!
//! The worker's thread is named `janitor`, and has a low priority. It runs one job of each kind at
//! a time, so that a long rewrite never holds up a removal. A rewrite or an upload waits until its
//! segments' transactions have ended, and then marks each aborted batch in its frame.

mod compact;
mod due;
mod job;
mod lanes;
mod packer;
mod reclaim;
mod retention;
mod rewrite;
mod schedule;
mod scheduler;
mod sort;
mod sweep;

pub use self::packer::Packer;
pub use self::scheduler::Scheduler;
