//! Maintenance: removing and rewriting old records, away from the shards.
//!
//! Each shard's [`Scheduler`] decides when a log needs a [`job`], and hands a snapshot of the log to
//! the one [`MaintenanceWorker`], which does the I/O on a thread of its own. The jobs are:
//!
//! - A [`survey`] raises the partitions' starts, drops the files that are wholly before them, and
//!   saves the manifest. Nothing else writes one, so this is the commit of every change.
//! - A [`sweep`] removes the files that the durable manifest has no use for.
//! - A rewrite copies what is left of the first segments into packs, to [`reclaim`] the space that
//!   a slow partition pins, or to [`compact`]. It yields a *draft* for the next survey to save.
//! - An [`upload`] is a rewrite into the bucket. Its segment stays until a survey drops it.
//! - To [`publish`] is to the bucket what a sweep is to the disk.
//!
//! No job changes a file that a manifest names, so a crash at any point leaves only strays. While a
//! log is being rewritten its surveys drop nothing, and while it has a draft it is not swept.

mod age;
mod compact;
mod files;
mod job;
mod packer;
mod publish;
mod reader;
mod reclaim;
mod schedule;
mod scheduler;
mod sort;
mod survey;
mod sweep;
mod upload;
mod worker;

pub use self::files::Files;
pub use self::job::Failure;
pub use self::publish::fetch_footers;
pub use self::schedule::Schedule;
pub use self::scheduler::{Parts, Scheduler};
pub use self::sweep::obsolete;
pub use self::worker::{JobHandle, JobQueue, JobSender, Lane, MaintenanceWorker};
