//! A consistent cut: where every partition ends, at a moment when no transaction has reached only some of them.
//!
//! The coordinators hold their commits while the shards are surveyed. A leader's word counts only if a quorum of its
//! replicas have answered, and none of them knows of a later epoch. So it has all that was committed before the hold.
//!
//! The state of share groups comes from an earlier survey, so that no message counts as dead-lettered without its copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::nodes::{BackupError, Nodes};
use crate::base::ids::{LeaderEpoch, LogId, NodeId};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::format::backup::Bounds;
use crate::format::queue::is_hidden;
use crate::mail::backup::{LogState, Survey};
use crate::mail::remote::RemoteTask;
use crate::meta::{Catalog, Internal};

pub struct Cut {
    pub began: Moment,
    /// The age, when the cut began, of the oldest record that `acks=1` has acknowledged and that it lacks for want of a sync.
    pub lag: Duration,
    /// It has all that was acknowledged before this time, which is that of its first survey, or of that record.
    pub unix_ms: i64,
    /// When the logs' ends were taken.
    pub surveyed_unix_ms: i64,
    /// Of a catalog that has all of its logs.
    pub catalog_version: u64,
    pub transaction_records: u64,
    pub logs: BTreeMap<LogId, (NodeId, LogState)>,
    /// The logs that have no leader to answer for them.
    pub missing: BTreeSet<LogId>,
}

#[derive(Default)]
struct Reports {
    count: usize,
    epoch: LeaderEpoch,
    leader: Option<(NodeId, LogState)>,
}

/// `number` is new for each cut.
pub async fn take(nodes: &Nodes, number: u64) -> Result<Cut, BackupError> {
    let began = nodes.now();
    let (coordinators, mut wanted, running) =
        nodes.look(|it| (coordinators(it), backed_up_logs(it), running_nodes(it))).await?;
    let leaders = coordinators
        .iter()
        .map(|it| it.1)
        .collect::<Option<Vec<_>>>()
        .ok_or(BackupError::Commits)?;
    let has_queues = nodes.look(|it| it.topics().any(|it| it.stored.queues.is_some())).await?;
    let earlier = if has_queues { Some(survey(nodes, &running).await?) } else { None };
    let earlier_unix_ms = earlier.as_ref().and_then(|it| Some(it.first()?.1.unix_ms));
    let earlier = earlier.map(leaders_of);
    let ask_all = async |releases| {
        let hold = |(partition, &node)| {
            (node, RemoteTask::HoldCommits { partition, hold: number, releases })
        };
        Ok::<_, BackupError>(
            nodes.ask((0..).zip(&leaders).map(hold)).await?.iter().all(|it| *it == Some(true)),
        )
    };
    let surveys = if ask_all(false).await? { Some(survey(nodes, &running).await?) } else { None };
    let (has_lasted, surveys) = (ask_all(true).await?, surveys.ok_or(BackupError::Commits)?);
    // A topic may have been created or deleted meanwhile.
    let (catalog_version, present, count) = nodes
        .look(|it| (it.stored_version(), backed_up_logs(it), self::coordinators(it).len()))
        .await?;
    if !has_lasted || count != coordinators.len() {
        return Err(BackupError::Commits);
    }
    let surveyed_unix_ms = surveys.first().ok_or(BackupError::Ended)?.1.unix_ms;
    let (mut logs, present) = (leaders_of(surveys), BTreeSet::from_iter(present));
    wanted.extend(logs.keys().copied());
    let mut transaction_records = 0;
    for (log, _) in &coordinators {
        let (_, state) = logs.remove(log).ok_or(BackupError::Commits)?;
        transaction_records +=
            state.partitions.iter().map(|it| it.bounds.end.0 as u64).sum::<u64>();
    }
    logs.retain(|log, (_, state)| {
        present.contains(log)
            && earlier.as_ref().is_none_or(|it| take_queues(state, it.get(log).map(|it| &it.1)))
    });
    let is_missing = |log: &LogId| {
        present.contains(log)
            && !logs.contains_key(log)
            && coordinators.iter().all(|it| it.0 != *log)
    };
    let missing = wanted.into_iter().filter(is_missing).collect();
    let unsynced = || logs.values().filter_map(|it| it.1.unsynced);
    let lag = unsynced().map(|(age, _)| age).max().unwrap_or_default();
    let first_survey = earlier_unix_ms.unwrap_or(surveyed_unix_ms);
    let unix_ms = unsynced().map(|(_, unix_ms)| unix_ms).fold(first_survey, i64::min);
    Ok(Cut {
        began,
        lag,
        unix_ms,
        surveyed_unix_ms,
        catalog_version,
        transaction_records,
        logs,
        missing,
    })
}

/// Has the log's hidden partitions start and end where they did `earlier`. Returns false if that is not known.
fn take_queues(state: &mut LogState, earlier: Option<&LogState>) -> bool {
    state.partitions.iter_mut().filter(|it| is_hidden(it.number)).all(|partition| {
        let Some(earlier) = earlier else { return false };
        let before = earlier.partitions.iter().find(|it| it.number == partition.number);
        let empty = Bounds { start: Offset(0), uploaded: None, end: Offset(0) };
        partition.bounds = before.map_or(empty, |it| it.bounds);
        partition.stable = partition.bounds.end;
        true
    })
}

/// The first is this node's.
async fn survey(nodes: &Nodes, running: &[NodeId]) -> Result<Vec<(NodeId, Survey)>, BackupError> {
    let ask = async |shards: Vec<(NodeId, u16)>| {
        let answers = nodes
            .ask::<Survey>(shards.iter().map(|&(node, shard)| (node, RemoteTask::Survey(shard))))
            .await?;
        Ok::<_, BackupError>(Vec::from_iter(
            shards.into_iter().zip(answers).filter_map(|((node, _), it)| Some((node, it?))),
        ))
    };
    let mut surveys = ask(running.iter().map(|&node| (node, 0)).collect()).await?;
    let further = surveys.iter().flat_map(|(node, it)| (1..it.shards).map(|shard| (*node, shard)));
    surveys.extend(ask(further.collect()).await?);
    Ok(surveys)
}

fn leaders_of(surveys: Vec<(NodeId, Survey)>) -> BTreeMap<LogId, (NodeId, LogState)> {
    let mut all = BTreeMap::<_, Reports>::new();
    for (node, survey) in surveys {
        for log in survey.logs {
            let reports = all.entry(log.id).or_default();
            reports.count += 1;
            if log.epoch > reports.epoch {
                (reports.epoch, reports.leader) = (log.epoch, None);
            }
            if let Some(state) = log.state.filter(|_| log.epoch == reports.epoch) {
                reports.leader = Some((node, state));
            }
        }
    }
    let is_confirmed = |(log, it): (LogId, Reports)| {
        Some((log, it.leader.filter(|(_, state)| it.count >= state.quorum)?))
    };
    all.into_iter().filter_map(is_confirmed).collect()
}

fn coordinators(catalog: &Catalog) -> Vec<(LogId, Option<NodeId>)> {
    catalog
        .all_coordinators(Internal::Transactions)
        .map(|(route, node)| (route.log, node))
        .collect()
}

fn backed_up_logs(catalog: &Catalog) -> Vec<LogId> {
    let topics = catalog.stored_topics().filter(|it| it.settings.lifecycle().is_backed_up);
    topics.flat_map(|it| it.stored.logs.iter().copied()).collect()
}

fn running_nodes(catalog: &Catalog) -> Vec<NodeId> {
    let others =
        catalog.cluster.iter().flat_map(|it| it.up.iter().copied().filter(|&node| node != it.node));
    [catalog.own_node()].into_iter().chain(others).collect()
}
