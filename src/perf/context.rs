//! What every step of a run shares, and the checks that stop a run early.

use std::sync::atomic::AtomicBool;

use super::generator::Slice;
use super::{Error, Progress, Settings, check_interrupt, host};

/// The run stops when free space falls to this, plus what [`RESERVE_SLICES`] slices write.
pub const RESERVE_BYTES: u64 = 512 << 20;
const RESERVE_SLICES: u64 = 8;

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
        self.check_space(RESERVE_SLICES * slice.tally.produced.messages * message_bytes)
    }

    pub fn check_space(&self, more_bytes: u64) -> Result<(), Error> {
        let Some(dir) = self.settings.target.dir() else { return Ok(()) };
        let free_bytes =
            host::free_bytes(dir).map_err(|source| Error::Scratch { dir: dir.into(), source })?;
        let needed_bytes = RESERVE_BYTES.saturating_add(more_bytes);
        if free_bytes < needed_bytes {
            return Err(Error::DiskFull { dir: dir.into(), free_bytes, needed_bytes });
        }
        Ok(())
    }
}
