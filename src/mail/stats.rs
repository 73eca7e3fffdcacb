//! What a shard reports to an operator about itself. A request for statistics is a task like any
//! other, and is answered at once from memory, so the shard's counters need no lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Traffic;
use super::activity::Activity;
use super::backup::{Status, Survey};
use super::queue::QueueReport;
use crate::base::budget::Usage;
use crate::base::ids::{LogId, Route};
use crate::base::position::Offset;
use crate::base::stages::STAGES;
use crate::base::tally::{Tally, Times};
use crate::base::typed::{Typed, unpack};
use crate::engine::{DiskReport, LogTotals};
use crate::replica::{Holdings, Quorum};
use crate::trace::Trace;

/// Its constructors say what each is answered with.
#[derive(Debug)]
pub enum StatsRequest {
    Shard,
    Totals,
    LogTotals(Vec<LogId>),
    Ends(Vec<Route>),
    Quorum(LogId),
    Holdings,
    Survey(Option<LogId>),
    Backup,
    Clients,
    Activity,
    Disk,
    Busiest(usize),
    Bounds(Vec<Route>),
    AllQueues,
    Queues(LogId, String),
    Trace(i64),
}

impl StatsRequest {
    pub fn shard() -> Typed<Self, ShardStats> {
        Typed::new(Self::Shard)
    }

    pub fn clients() -> Typed<Self, Vec<ClientStats>> {
        Typed::new(Self::Clients)
    }

    pub fn activity() -> Typed<Self, Activity> {
        Typed::new(Self::Activity)
    }

    /// The flight recorder's events that have ended at `since_us` or later.
    pub fn trace(since_us: i64) -> Typed<Self, Trace> {
        Typed::new(Self::Trace(since_us))
    }

    /// It alone is not answered at once, since the space is measured first.
    pub fn disk() -> Typed<Self, DiskReport> {
        Typed::new(Self::Disk)
    }

    /// See [`Engine::busiest`](crate::engine::Engine::busiest).
    pub fn busiest(count: usize) -> Typed<Self, Vec<(u64, String)>> {
        Typed::new(Self::Busiest(count))
    }

    /// See [`Engine::bounds_of`](crate::engine::Engine::bounds_of).
    pub fn bounds(routes: Vec<Route>) -> Typed<Self, Vec<Option<[Offset; 3]>>> {
        Typed::new(Self::Bounds(routes))
    }

    /// Those that the shard has loaded.
    pub fn all_queues() -> Typed<Self, Vec<QueueReport>> {
        Typed::new(Self::AllQueues)
    }

    /// Those of one group. `None` unless the shard has loaded the log's.
    pub fn queues(log: LogId, group: String) -> Typed<Self, Option<Vec<QueueReport>>> {
        Typed::new(Self::Queues(log, group))
    }

    /// The sum over all the shard's logs.
    pub fn totals() -> Typed<Self, LogTotals> {
        Typed::new(Self::Totals)
    }

    pub fn logs(logs: Vec<LogId>) -> Typed<Self, Vec<LogTotals>> {
        Typed::new(Self::LogTotals(logs))
    }

    /// `None` unless the shard leads the log.
    pub fn quorum(log: LogId) -> Typed<Self, Option<Quorum>> {
        Typed::new(Self::Quorum(log))
    }

    pub fn holdings() -> Typed<Self, Holdings> {
        Typed::new(Self::Holdings)
    }

    /// Of one log that is backed up, or of all.
    pub fn survey(log: Option<LogId>) -> Typed<Self, Survey> {
        Typed::new(Self::Survey(log))
    }

    /// `None` unless the shard leads the backup.
    pub fn backup() -> Typed<Self, Option<Status>> {
        Typed::new(Self::Backup)
    }

    /// The end offset of each partition that the shard still has.
    pub fn ends(routes: Vec<Route>) -> Typed<Self, Vec<Option<Offset>>> {
        Typed::new(Self::Ends(routes))
    }
}

#[derive(Debug)]
pub enum Stats {
    Shard(Box<ShardStats>),
    Totals(LogTotals),
    LogTotals(Vec<LogTotals>),
    Ends(Vec<Option<Offset>>),
    Quorum(Option<Quorum>),
    Holdings(Holdings),
    Survey(Survey),
    Backup(Option<Status>),
    Clients(Vec<ClientStats>),
    Activity(Activity),
    Disk(DiskReport),
    Busiest(Vec<(u64, String)>),
    Bounds(Vec<Option<[Offset; 3]>>),
    AllQueues(Vec<QueueReport>),
    Queues(Option<Vec<QueueReport>>),
    Trace(Trace),
}

unpack!(Stats {
    ShardStats: Stats::Shard(stats) => *stats,
    LogTotals: Stats::Totals(totals) => totals,
    Vec<LogTotals>: Stats::LogTotals(logs) => logs,
    Vec<Option<Offset>>: Stats::Ends(ends) => ends,
    Option<Quorum>: Stats::Quorum(quorum) => quorum,
    Option<Status>: Stats::Backup(status) => status,
    Activity: Stats::Activity(activity) => activity,
    DiskReport: Stats::Disk(report) => report,
    Vec<(u64, String)>: Stats::Busiest(topics) => topics,
    Vec<Option<[Offset; 3]>>: Stats::Bounds(bounds) => bounds,
    Trace: Stats::Trace(trace) => trace,
    Survey: Stats::Survey(survey) => survey,
    Holdings: Stats::Holdings(holdings) => holdings,
    Vec<ClientStats>: Stats::Clients(clients) => clients,
    Vec<QueueReport>: Stats::AllQueues(queues) => queues,
    Option<Vec<QueueReport>>: Stats::Queues(queues) => queues,
});

/// One connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientStats {
    pub number: u64,
    pub user: Arc<str>,
    pub client_id: String,
    pub host: Option<IpAddr>,
    pub age: Duration,
    /// Since it last began a request or took a reply.
    pub idle: Duration,
    pub throttled: Duration,
    pub traffic: Traffic,
}

#[derive(Debug)]
pub struct ShardStats {
    /// Its thread's, in the kernel too, where much of a shard's work is done.
    pub cpu: Duration,
    pub turns: Times,
    pub longest_turn: Duration,
    pub commit_interval: Duration,
    pub connections: usize,
    pub connection_limit: usize,
    pub tally: Tally,
    pub stages: [Times; STAGES.len()],
    pub disk_reads: u64,
    pub remote_reads: u64,
    pub budgets: Vec<(&'static str, Usage)>,
    pub journal: Usage,
    pub journal_has_failed: bool,
    pub disk_is_full: bool,
    /// All that is older is in the bucket. Only the shard that leads the backup knows it.
    pub backup_age: Option<Duration>,
}
