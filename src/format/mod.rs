//! Every byte layout on disk, and the record batch. Pure functions: no I/O and no clock.
//!
//! A layout that format 1 stored differently has a module `v1`, which upgrades each value as it is read.
//! That is the whole migration. No file is converted ahead of its use: each is written in the current
//! format when it is next saved, and records, indexes and objects are read as they are. So a crash
//! during an upgrade is like any other. The metadata is saved first, which shuts out older releases.

pub mod access;
pub mod backup;
pub mod batch;
pub mod bucket;
pub mod chain;
pub mod checkpoint;
pub mod checksum;
pub mod cluster;
pub mod consensus;
pub mod envelope;
pub mod group;
pub mod index;
pub mod journal;
pub mod keys;
pub mod layout;
pub mod manifest;
pub mod metadata;
pub mod mirrored;
mod names;
pub mod objects;
pub mod pack;
pub mod peer;
pub mod queue;
pub mod quota;
pub mod scratch;
pub mod section;
pub mod segment;
pub mod store;
pub mod time;
mod totals;
pub mod transaction;
pub mod uploaded;
pub mod validation;
