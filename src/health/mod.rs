//! What is wrong with a node, in words for its operator. HTTP and `keelmq health` both give these problems.

mod partitions;
mod trace;
mod transactions;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::partitions::PartitionCounts;
pub use self::trace::TraceRequest;
pub use self::transactions::{Oldest, OpenTransaction, OpenTransactions};
use crate::auth::{Kind, Operation, Principal};
use crate::base::ids::ShardId;
use crate::base::units::format_bytes;
use crate::coordinator::group::{self, GroupError, ScanPage, ScanRange};
use crate::engine::{DiskReport, LogTotals};
use crate::format::metadata::GivenSettings;
use crate::mail::backup::Status;
use crate::mail::queue::QueueReport;
use crate::mail::{
    FIRST_SHARD, Outcomes, Reported, ShardStats, StatsRequest, Task, TaskHandle, Tasks,
};
use crate::meta::{Catalog, Internal};

/// A transaction that has been open for so long is taken for hung.
const LONG_TRANSACTION: Duration = Duration::from_secs(300);
/// So many queues and transactions are named.
const NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    /// For programs, and the heading of its runbook.
    pub kind: String,
    pub message: String,
    /// `None` if it is the whole cluster's, so that other nodes may report it too.
    pub node: Option<u16>,
}

impl Problem {
    /// The same whoever finds it, so that it is listed once.
    pub fn node_down(node: impl std::fmt::Display) -> Self {
        Self {
            kind: "node_down".into(),
            message: format!("node {node} cannot be reached"),
            node: None,
        }
    }
}

type Asked<T> = TaskHandle<Reported<T>>;

struct OfShard {
    disk: Asked<DiskReport>,
    stats: Asked<ShardStats>,
    totals: Asked<LogTotals>,
    queues: Asked<Vec<QueueReport>>,
}

/// One round of tasks, none of which leaves this node.
pub struct Inspection {
    shards: Vec<OfShard>,
    backup: Asked<Option<Status>>,
    transactions: OpenTransactions,
    groups: Vec<TaskHandle<Result<ScanPage, GroupError>>>,
}

impl Inspection {
    pub fn ask(catalog: &Catalog, tasks: &mut Tasks) -> Self {
        let shards = (0..catalog.shards as u16).map(ShardId).map(|shard| OfShard {
            disk: tasks.push(Task::stats(shard, StatsRequest::disk())),
            stats: tasks.push(Task::stats(shard, StatsRequest::shard())),
            totals: tasks.push(Task::stats(shard, StatsRequest::totals())),
            queues: tasks.push(Task::stats(shard, StatsRequest::all_queues())),
        });
        Self {
            shards: shards.collect(),
            backup: tasks.push(Task::stats(FIRST_SHARD, StatsRequest::backup())),
            transactions: OpenTransactions::ask_own(catalog, tasks),
            groups: catalog
                .coordinators(Internal::Groups)
                .map(|route| {
                    let range = ScanRange { from: None, has_offsets: false, is_single: false };
                    tasks.push(group::task(route, String::new(), group::Ask::scan(range)))
                })
                .collect(),
        }
    }

    /// It names only what the `user` may describe.
    pub fn problems(
        self,
        outcomes: &mut Outcomes,
        catalog: &Catalog,
        user: &Principal,
        unix_ms: i64,
    ) -> Vec<Problem> {
        let name =
            |kind, name: &str| match catalog.access.allows(user, Operation::Describe, kind, name) {
                true => format!("{name:?}"),
                false => "(hidden)".into(),
            };
        let mut own = Vec::new();
        let (mut full, mut failed_logs, mut blocked) = (None, 0, Vec::new());
        for (number, shard) in self.shards.into_iter().enumerate() {
            let stats = outcomes.take(shard.stats).0;
            full = full.or(Some(outcomes.take(shard.disk).0).filter(|it| it.is_full));
            failed_logs += outcomes.take(shard.totals).0.failed_logs;
            blocked.extend(
                outcomes.take(shard.queues).0.into_iter().filter(|it| it.problem.is_some()),
            );
            if stats.journal_has_failed {
                own.push(("journal_failed", format!("the journal of shard {number} has had a disk error; see the log, and restart")));
            }
            if stats.connections >= stats.connection_limit {
                own.push(("connections_full", format!("shard {number} has its {} connections, and takes no more; raise --memory or ulimit -n", stats.connection_limit)));
            }
        }
        if let Some(DiskReport { space, reserve_bytes, .. }) = full {
            let [free, reserve] =
                [space.map_or(0, |it| it.free_bytes), reserve_bytes].map(format_bytes);
            own.push(("disk_full", format!("the disk is full, so produces are refused: {free} is free, and the reserve is {reserve}")));
        }
        if failed_logs > 0 {
            own.push(("failed_logs", format!("{failed_logs} log(s) take no writes after a disk error; see the log, and restart")));
        }
        if let Some(status) = outcomes.take(self.backup).0.filter(|it| it.age_ms > it.interval_ms) {
            let cause = status.problem.map(|it| format!(": {it}")).unwrap_or_default();
            own.push((
                "backup_behind",
                format!("the bucket lacks the last {} s{cause}", status.age_ms / 1000),
            ));
        }
        blocked.dedup_by(|a, b| a.group == b.group);
        for QueueReport { group, .. } in blocked.iter().take(NAMED) {
            own.push((
                "dead_letters_blocked",
                format!(
                    "the dead letters of group {} cannot be written; `keelmq queue` says why",
                    name(Kind::Group, group)
                ),
            ));
        }
        let Oldest { open, is_complete, .. } = self.transactions.gather(outcomes);
        for it in open.iter().take(NAMED).filter(|it| it.age(unix_ms) >= LONG_TRANSACTION) {
            let (id, minutes) =
                (name(Kind::TransactionalId, &it.id), it.age(unix_ms).as_secs() / 60);
            own.push(("long_transaction", format!("transaction {id} has held readers back for {minutes} minutes; `keelmq txn abort` ends it")));
        }
        if !is_complete || self.groups.into_iter().any(|it| outcomes.take(it).is_err()) {
            own.push((
                "coordinator_unavailable",
                "a coordinator of groups or transactions is loading, or has failed".into(),
            ));
        }
        let own = own.into_iter().map(|it| (it, Some(catalog.own_node().0)));
        let all = own.chain(of_cluster(catalog).into_iter().map(|it| (it, None)));
        let down =
            catalog.cluster.iter().flat_map(|all| all.members().filter(|it| !all.is_up(it.id)));
        let all = all.map(|((kind, message), node)| Problem { kind: kind.into(), message, node });
        down.map(|it| Problem::node_down(it.id)).chain(all).collect()
    }
}

fn of_cluster(catalog: &Catalog) -> Vec<(&'static str, String)> {
    let (Some(cluster), Some(counts)) = (&catalog.cluster, PartitionCounts::of(catalog)) else {
        return Vec::new();
    };
    let present = &*catalog.broker_settings;
    let agrees =
        |flags: &GivenSettings| present.with_configured(flags.clone()).as_ref() == Ok(present);
    let differing = cluster.brokers().filter(|it| !agrees(&it.1.settings)).map(|(node, _)| {
        ("settings_differ", format!("node {node} has another --topic-default, --offsets-retention or --transaction-max-timeout than the cluster; they count once all nodes have the same"))
    });
    let PartitionCounts { leaderless, under_replicated, .. } = counts;
    let others = [
        (!cluster.has_quorum()).then(|| {
            ("no_quorum", format!("node {} reaches no majority of the cluster", cluster.node))
        }),
        (leaderless > 0).then(|| {
            (
                "leaderless_partitions",
                format!(
                    "{leaderless} partition(s) have no leader, and can be neither written nor read"
                ),
            )
        }),
        (under_replicated > leaderless).then(|| {
            (
                "under_replicated_partitions",
                format!(
                    "{} partition(s) have a replica that is out of sync",
                    under_replicated - leaderless
                ),
            )
        }),
    ];
    differing.chain(others.into_iter().flatten()).collect()
}
