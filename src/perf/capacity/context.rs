//! What every measurement of a capacity test shares.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::scratch::Scratch;
use super::{Error, Settings, Trial};

/// How long a broker may take over anything.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_SETTLING: Duration = Duration::from_secs(2);

/// What the test is about to do, or has just done.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Probing {
        block_bytes: u64,
        depth: u32,
    },
    WritingBacklog {
        bytes: u64,
    },
    Trying {
        shards: usize,
        rate_per_s: u64,
    },
    Tried {
        shards: usize,
        trial: &'a Trial,
    },
    Sustaining {
        rate_per_s: u64,
        left: Duration,
        last: Option<&'a Trial>,
    },
    /// The operator has so long to stop a node.
    AskingForStop {
        wait: Duration,
    },
    AwaitingLoss,
}

pub struct Test<'a> {
    pub(super) settings: &'a Settings,
    /// Absent for a running cluster.
    pub(super) scratch: Option<&'a Scratch>,
    pub(super) space_bytes: u64,
    pub(super) replicas: u16,
    pub(super) interrupt: &'a AtomicBool,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
}

impl Test<'_> {
    /// Waits for the disk to finish discarding, before each measurement. Another machine's disks
    /// cannot be watched, so they get the whole time.
    pub fn settle(&self) -> Result<(), Error> {
        let wait = (self.settings.trial / 2).min(LONGEST_SETTLING);
        match self.scratch {
            Some(scratch) => scratch.settle(wait)?,
            None => std::thread::sleep(wait),
        }
        Ok(())
    }
}
