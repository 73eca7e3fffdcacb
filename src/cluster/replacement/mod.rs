//! Whole replacement: a replica that is new, damaged or too far behind gets a copy of the leader's files.
//!
//! The files are copied as they are, so compaction and retention need not leave anything behind for it. The
//! [`Donor`] verifies every checksum before it sends, and so spreads no damage. The receiver's [`Install`] keeps
//! its old log until the copy is whole and durable. Each step is answered before the next, and is followed by a
//! pause, so that all of a shard's copies together work for a quarter of the time.
//!
//! A leader that cannot read what a follower lacks hands over or steps down.

mod donor;
mod files;
mod install;
mod transfers;

pub use self::transfers::Transfers;
