//! The kinds of fault that a trial can have.

use crate::io::sim::IoFault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    PowerCut,
    Kill,
    /// SIGTERM, and then a power cut.
    Stop,
    Disk(IoFault),
    FullDisk,
    UnreliableSyncfs,
    StalledDisk,
    /// One thread's files hang, so the shards' commits are far apart.
    StalledFiles,
    /// Any operation may take long, and so be overtaken.
    Delays,
    StalledThread,
    /// SIGSTOP.
    StalledProcess,
    DroppedConnections,
    BucketOutage,
    ClockJump,
    /// No fault, but it lets time pass: the clients rest.
    Lull,
}

impl Fault {
    pub const ALL: [Self; 19] = [
        Self::PowerCut,
        Self::Kill,
        Self::Stop,
        Self::Disk(IoFault::ReadError),
        Self::Disk(IoFault::ShortWrite),
        Self::Disk(IoFault::FailedSync),
        Self::Disk(IoFault::NameError),
        Self::Disk(IoFault::NoDescriptors),
        Self::FullDisk,
        Self::UnreliableSyncfs,
        Self::StalledDisk,
        Self::StalledFiles,
        Self::Delays,
        Self::StalledThread,
        Self::StalledProcess,
        Self::DroppedConnections,
        Self::BucketOutage,
        Self::ClockJump,
        Self::Lull,
    ];
}
