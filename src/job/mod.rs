//! Slow work on files and objects, away from the shards: the worker that runs it, and what a job works with.
//!
//! A shard sends a job through its [`JobSender`], and polls the [`JobHandle`] for the outcome. The one
//! [`MaintenanceWorker`] runs the jobs of all shards, on a thread and a driver of its own. A job reaches
//! its log's directory through [`Files`] and the bucket through [`Bucket`], and reads the records of a
//! [`Snapshot`] through a [`Reader`].

mod age;
mod bucket;
mod chains;
mod files;
mod reader;
mod snapshot;
mod worker;

pub use self::age::Ages;
pub use self::bucket::{Bucket, Upload};
pub use self::files::Files;
pub use self::reader::Reader;
pub use self::snapshot::Snapshot;
pub use self::worker::{JobHandle, JobQueue, JobSender, Lane, MaintenanceWorker};
