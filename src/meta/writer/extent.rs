//! How far the metadata file reaches, and how it is extended.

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
}
