//! What every measurement of a capacity test shares.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::scratch::Scratch;
use super::{Error, Settings, Trial};

const LONGEST_SETTLING: Duration = Duration::from_secs(2);

/// What the test is about to do, or has just done.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Probing { block_bytes: u64, depth: u32 },
    Trying { shards: usize, rate_per_s: u64 },
    Tried { shards: usize, trial: &'a Trial },
    Sustaining { rate_per_s: u64, left: Duration, last: Option<&'a Trial> },
}

pub struct Test<'a> {
    pub(super) settings: &'a Settings,
    pub(super) scratch: &'a Scratch,
    pub(super) interrupt: &'a AtomicBool,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
}

impl Test<'_> {
    /// Waits for the disk to finish discarding, before each measurement.
    pub fn settle(&self) -> Result<(), Error> {
        self.scratch.settle((self.settings.trial / 2).min(LONGEST_SETTLING))
    }
}
