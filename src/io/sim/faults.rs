//! Faults that are injected into operations at random, for as long as a test lets them.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::Disk;
use crate::io::{FileOp, Op, PathOp, SocketOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IoFault {
    ReadError,
    /// Some of its blocks are written first.
    ShortWrite,
    /// What it should have made durable is kept, dropped or torn, and a second sync succeeds.
    FailedSync,
    /// A name cannot be made, changed or removed.
    NameError,
    NoDescriptors,
}

#[derive(Default)]
pub struct Faults {
    /// It fails one in so many of the operations that it can.
    pub io_fault: Option<(IoFault, u32)>,
    /// One in so many operations is put off, for up to two seconds.
    pub delay_odds: Option<u32>,
    /// Its operations on files do not complete.
    pub stalled_driver: Option<usize>,
    pub injected: BTreeMap<IoFault, u64>,
}

impl IoFault {
    fn applies_to(self, op: &Op) -> bool {
        match (self, op) {
            (Self::ReadError, Op::File(_, op)) => matches!(op, FileOp::Read(_)),
            (Self::ShortWrite, Op::File(_, op)) => {
                matches!(
                    op,
                    FileOp::Write { .. }
                        | FileOp::DurableWrite { .. }
                        | FileOp::Allocate { .. }
                        | FileOp::Truncate { .. }
                )
            }
            (Self::FailedSync, Op::File(_, op)) => {
                matches!(op, FileOp::Sync | FileOp::SyncFileSystem)
            }
            (Self::FailedSync, Op::Path(_, op)) => matches!(op, PathOp::SyncDirectory),
            (Self::NameError, Op::Path(_, op)) => matches!(
                op,
                PathOp::Open { create: true }
                    | PathOp::MakeDirectory
                    | PathOp::Rename { .. }
                    | PathOp::Remove
            ),
            (Self::NoDescriptors, Op::Path(_, op)) => {
                matches!(op, PathOp::Open { .. } | PathOp::List | PathOp::SyncDirectory)
            }
            (Self::NoDescriptors, Op::Socket(_, op)) => matches!(op, SocketOp::Accept),
            _ => false,
        }
    }
}

impl Faults {
    pub(super) fn delay(&self, random: &mut SmallRng) -> Option<Duration> {
        let is_hit = random.random_ratio(1, self.delay_odds?);
        is_hit.then(|| Duration::from_micros(1 << random.random_range(7..22)))
    }

    /// The error, if the operation is to fail. The disk then has what the failure leaves behind.
    pub(super) fn inject(
        &mut self,
        op: &Op,
        disk: &mut Disk,
        random: &mut SmallRng,
    ) -> Option<io::Error> {
        let injected =
            |&(it, odds): &(IoFault, u32)| it.applies_to(op) && random.random_ratio(1, odds);
        let (io_fault, _) = self.io_fault.filter(injected)?;
        *self.injected.entry(io_fault).or_default() += 1;
        match op {
            Op::File(file, FileOp::Write { at, from } | FileOp::DurableWrite { at, from }) => {
                disk.interrupt_write(*file, *at, from, random)
            }
            Op::File(file, FileOp::Sync) => disk.fail_sync(*file, random),
            _ => {}
        }
        let code = if io_fault == IoFault::NoDescriptors { libc::EMFILE } else { libc::EIO };
        Some(io::Error::from_raw_os_error(code))
    }
}
