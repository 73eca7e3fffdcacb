//! Every byte layout on disk, and the record batch. Pure functions: no I/O and no clock.

pub mod access;
pub mod batch;
pub mod bucket;
pub mod checkpoint;
pub mod checksum;
pub mod envelope;
pub mod group;
pub mod index;
pub mod journal;
pub mod keys;
pub mod layout;
pub mod manifest;
pub mod metadata;
pub mod mirrored;
pub mod pack;
pub mod scratch;
pub mod segment;
pub mod store;
pub mod time;
pub mod transaction;
mod v1;
mod validation;
