//! What every step of a run shares, and the checks that stop a run early.
//!
//! A run stops when free space falls to 512 MiB plus two seconds of writing.

use std::sync::atomic::AtomicBool;

use super::generator::Slice;
use super::workload::Neighbour;
use super::{Error, Progress, Settings, check_interrupt, host};

/// The run stops when free space falls to this, plus what [`RESERVE_SLICES`] slices write.
pub const RESERVE_BYTES: u64 = 512 << 20;
const RESERVE_SLICES: u64 = 8;
/// Stands for what a bulk neighbour writes in those slices, which nothing counts until the end.
const BULK_RESERVE_BYTES: u64 = 2 << 30;

pub struct Run<'a> {
    pub(super) settings: &'a Settings,
    pub(super) interrupt: &'a AtomicBool,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
}

impl Run<'_> {
    /// Shows a slice, and decides whether the run may go on.
    pub fn watch(&self, slice: &Slice) -> Result<(), Error> {
        check_interrupt(self.interrupt)?;
        (self.progress)(Progress::of(slice));
        // Small messages take more room for their framing than for themselves.
        let message_bytes = u64::from(self.settings.workload.size_bytes) + 128;
        let neighbour_bytes = if self.settings.workload.neighbour == Some(Neighbour::Bulk) {
            BULK_RESERVE_BYTES
        } else {
            0
        };
        self.check_space(
            RESERVE_SLICES * slice.tally.produced.messages * message_bytes + neighbour_bytes,
        )
    }

    /// `more_bytes` is what one replica is about to write.
    pub fn check_space(&self, more_bytes: u64) -> Result<(), Error> {
        let Some(dir) = self.settings.target.dir() else { return Ok(()) };
        let free_bytes =
            host::free_bytes(dir).map_err(|source| Error::Scratch { dir: dir.into(), source })?;
        let needed_bytes =
            RESERVE_BYTES.saturating_add(more_bytes.saturating_mul(self.settings.local_copies()));
        if free_bytes < needed_bytes {
            return Err(Error::DiskFull { dir: dir.into(), free_bytes, needed_bytes });
        }
        Ok(())
    }
}
