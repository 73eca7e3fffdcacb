//! How far the metadata file reaches, and how it is extended.

use crate::base::position::Offset;

/// What has to reach the metadata file before updates are published.
pub enum Persist {
    Append { at: u64, bytes: Vec<u8> },
    Replace(Vec<u8>),
}

/// How far the metadata file reaches, in whole blocks.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub(super) snapshot_bytes: usize,
    pub(super) file_bytes: usize,
    /// And how far it has the metadata group's records.
    pub(super) applied: Offset,
}
