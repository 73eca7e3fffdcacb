//! What the recorder keeps. These types are also the reply to keelmq's request for a trace.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::micros;
use super::path::{Path, Stage};
use crate::base::ids::{LogId, NodeId};
use crate::base::time::Moment;

/// One node's events. Times are microseconds on that node's own clock, until they are [shifted](Self::shift).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub node: u16,
    pub now_us: i64,
    /// About the median time of a request, on the shard where that is longest.
    pub usual_us: u32,
    pub events: Vec<Event>,
}

impl Trace {
    /// Adds another shard's.
    pub fn add(&mut self, other: Self) {
        (self.node, self.now_us) = (other.node, self.now_us.max(other.now_us));
        self.usual_us = self.usual_us.max(other.usual_us);
        self.events.extend(other.events);
    }

    /// Puts it on a clock that showed `now_us` when it was taken.
    pub fn shift(&mut self, now_us: i64) {
        let by = now_us.saturating_sub(std::mem::replace(&mut self.now_us, now_us));
        self.events.iter_mut().for_each(|it| it.start_us = it.start_us.saturating_add(by));
    }

    pub fn clients_mut(&mut self) -> impl Iterator<Item = &mut Client> {
        self.events.iter_mut().filter_map(|event| match &mut event.what {
            What::Request(request) => Some(&mut request.client),
            What::Throttled(client) | What::Send(client) => Some(&mut **client),
            What::Stall(thread) | What::Load(thread) => match &mut thread.owner {
                Some(Owner::Client(client)) => Some(client),
                _ => None,
            },
            _ => None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub shard: u16,
    pub start_us: i64,
    pub length_us: u32,
    /// It stands for so many of its kind, and was the longest of them.
    pub count: u32,
    pub what: What,
}

impl Event {
    /// Its shard is set when it is copied out.
    pub fn new(start: Moment, end: Moment, what: What) -> Self {
        Self { shard: 0, start_us: start.micros(), length_us: micros(end - start), count: 1, what }
    }

    pub fn end_us(&self) -> i64 {
        self.start_us.saturating_add(self.length_us.into())
    }

    /// For how long it went on within `time`.
    pub fn overlap_us(&self, time: &Range<i64>) -> i64 {
        self.end_us().min(time.end).saturating_sub(self.start_us.max(time.start)).max(0)
    }

    /// The client whose work has filled a stall, or a time of heavy load.
    pub fn busy_client(&self) -> Option<&Client> {
        match &self.what {
            What::Stall(thread) | What::Load(thread) => match &thread.owner {
                Some(Owner::Client(client)) => Some(client),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn request(&self) -> Option<&Request> {
        if let What::Request(request) = &self.what { Some(request) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum What {
    Request(Box<Request>),
    /// The shard's loop did not come round: one turn lasted this long, or the shard woke late.
    Stall(Box<ThreadUse>),
    /// The loop came round, but the shard was busy nearly all the time, or waited much for its CPU.
    Load(Box<ThreadUse>),
    /// A round of the journal, from its write to the end of its sync.
    Commit {
        write_us: u32,
    },
    /// A connection or an append waited for the budget of this name.
    Memory(Box<str>),
    Throttled(Box<Client>),
    /// Replies waited for their client to take them.
    Send(Box<Client>),
    /// A log had no leader that took appends, until this node was known to lead it.
    Election {
        leader: NodeId,
        topic: Box<str>,
    },
    /// The pacer kept an interval between commits.
    Paced,
    Checkpoint,
    /// A job of retention, compaction or uploading ran for the shard.
    Maintenance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub api: Box<str>,
    pub client: Client,
    /// That of its first partition.
    pub log_shard: u16,
    pub follower: Option<NodeId>,
    pub path: Path,
}

impl Request {
    /// The stage in which it was so long after its start, with the length of that.
    pub fn stage_at(&self, mut after_us: i64) -> Option<(Stage, u32)> {
        self.path.iter().copied().find(|&(_, length_us)| {
            after_us -= i64::from(length_us);
            after_us < 0
        })
    }

    pub fn time_in(&self, stage: Stage) -> u64 {
        self.path.iter().filter(|it| it.0 == stage).map(|it| u64::from(it.1)).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Client {
    pub user: Arc<str>,
    pub id: Box<str>,
    /// A shard notes the log, and whoever answers for the node looks up its topic.
    #[serde(skip)]
    pub log: Option<LogId>,
    pub topic: Option<Box<str>>,
}

impl Client {
    /// Whatever their topics are.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.user, &self.id) == (&other.user, &other.id)
    }
}

/// What the kernel has counted for a shard's thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadUse {
    pub cpu_us: u32,
    /// It could have run, and another thread had its CPU.
    pub run_queue_us: u32,
    pub minor_faults: u32,
    pub major_faults: u32,
    /// Whose work took at least half of the time in turns.
    pub owner: Option<Owner>,
    /// Only of a stall that was spent off the CPU, and only a moment after it.
    pub host: Option<HostUse>,
}

/// What the kernel has counted from shortly before a stall until shortly after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUse {
    /// Of the process's control groups, summed over the CPUs.
    pub throttled_us: u32,
    /// Of the shard's CPU.
    pub steal_us: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    Client(Client),
    Part(Part),
}

/// The parts of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Completions,
    Connections,
    /// Appends, reads and whatever else comes by mail.
    Tasks,
    Storage,
    /// Maintenance, the key index and the cluster.
    Background,
}
