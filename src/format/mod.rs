//! Every byte layout on disk, and the record batch. Pure functions: no I/O and no clock.

pub mod batch;
pub mod checksum;
