//! What a node's first shard watches, so that the cluster can heal: its peers' absence, its disk and its replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Member, TICK, view};
use crate::base::ids::{LogId, NodeId, ReplicaId, Requester, ShardId, Ticket};
use crate::cluster::metadata::{Asker, Request};
use crate::engine::Engine;
use crate::format::batch::numbered_marker;
use crate::format::cluster::Duty;
use crate::format::transaction::{Producer, Verdict};
use crate::mail::Turn;
use crate::meta::{Catalog, NodeCommand, Observed, OrphanTimer};
use crate::replica::{Append, Replica};

/// The disk is measured, and a replacement that had to wait is asked for again, every so many ticks.
const SLOW_TICKS: usize = 50;
/// A node that is being removed goes on for so many ticks after it has given everything away, and tells its clients
/// where that is. librdkafka can wait for ever for a coordinator that has left the list of brokers.
const LINGER_TICKS: usize = 30;

pub struct Upkeep {
    rebuild_after: Option<Duration>,
    ticks: usize,
    damaged: BTreeSet<(LogId, ReplicaId)>,
    /// Some of them have not been asked about yet.
    has_new_damage: bool,
    has_replicas_in_sync: bool,
    orphans: OrphanTimer,
    /// For each node that is being removed, for how many ticks it has had no replica and no vote.
    vacated_ticks: BTreeMap<NodeId, usize>,
}

impl Upkeep {
    pub fn new(rebuild_after: Option<Duration>) -> Self {
        Self {
            rebuild_after,
            ticks: 0,
            damaged: BTreeSet::new(),
            has_new_damage: false,
            has_replicas_in_sync: false,
            orphans: OrphanTimer::default(),
            vacated_ticks: BTreeMap::new(),
        }
    }

    pub fn note_damage(&mut self, log: LogId, replica: ReplicaId) {
        self.has_new_damage |= self.damaged.insert((log, replica));
    }
}

impl Member {
    pub fn has_replicas_in_sync(&self) -> bool {
        self.upkeep.has_replicas_in_sync
    }

    pub(super) fn tick_upkeep(&mut self, is_applying: bool, engine: &mut Engine, turn: &mut Turn) {
        let observed = self.observe(engine, turn.catalog);
        self.metadata().tick(is_applying, observed, turn);
        let (catalog, cluster, upkeep) = (turn.catalog, view(turn.catalog), &mut self.upkeep);
        upkeep.has_replicas_in_sync =
            upkeep.has_replicas_in_sync || (cluster.has_caught_up && is_in_sync(catalog));
        upkeep.ticks += 1;
        let is_due =
            upkeep.ticks.is_multiple_of(SLOW_TICKS) || std::mem::take(&mut upkeep.has_new_damage);
        if !is_due || !cluster.has_caught_up || !cluster.has_quorum() {
            return;
        }
        upkeep.damaged.retain(|&(log, replica)| {
            catalog.find_log(log).is_some_and(|(topic, group)| {
                topic.stored.assignments[group].replicas.contains(&replica)
            })
        });
        let mut commands =
            Vec::from_iter(upkeep.damaged.iter().map(|&(log, it)| NodeCommand::Replace(log, it)));
        let is_short = engine.is_short_of_space(turn.now.moment);
        commands.extend(
            (is_short != cluster.own().is_short_of_space)
                .then_some(NodeCommand::ReportSpace(is_short)),
        );
        commands
            .into_iter()
            .for_each(|it| self.metadata().submit(Request::Node(Asker::ThisNode, it)));
    }

    /// Each shard does this for its own partitions. A marker that fails is sent again next time.
    pub(super) fn abort_orphans(&mut self, engine: &mut Engine, turn: &Turn) {
        let Some(first_id) = self.upkeep.orphans.poll(turn.catalog, turn.now.moment) else {
            return;
        };
        let ticket = Ticket {
            shard: ShardId(self.greeting.shard),
            requester: Requester::Nobody,
            round: 0,
            part: 0,
        };
        for (log, partition, id) in engine.open_transactions(first_id) {
            let marker = numbered_marker(
                Producer { id, epoch: 0 },
                Verdict::Abort,
                i32::MAX as u32,
                turn.now.unix_ms,
            );
            engine.submit(
                ticket,
                log,
                partition,
                crate::replica::Request::Append(Append::own(&marker)),
                turn.now,
            );
        }
    }

    fn observe(&mut self, engine: &Engine, catalog: &Catalog) -> Observed {
        let (cluster, upkeep) = (view(catalog), &mut self.upkeep);
        let is_away =
            |ticks: usize| upkeep.rebuild_after.is_some_and(|it| TICK.mul_f64(ticks as f64) >= it);
        let away =
            self.outgoing.iter().filter(|(_, it)| it.down_ticks() > 0 && is_away(it.down_ticks()));
        let away = away.map(|(&node, _)| node).collect();
        let members =
            engine.replica(cluster.log).and_then(Replica::replication).map(|it| it.members());
        let votes = |node| {
            members
                .iter()
                .flat_map(|it| it.voters.iter().chain(&it.outgoing))
                .any(|it| it.node == node)
        };
        let holds = |node| catalog.assignments().any(|it| it.0.replica_on(node).is_some());
        let vacated = cluster
            .members()
            .filter(|it| it.duty == Duty::Removing && !votes(it.id) && !holds(it.id));
        upkeep.vacated_ticks = vacated
            .map(|it| (it.id, upkeep.vacated_ticks.get(&it.id).map_or(0, |ticks| ticks + 1)))
            .collect();
        let vacated = upkeep
            .vacated_ticks
            .iter()
            .filter(|it| *it.1 >= LINGER_TICKS)
            .map(|it| *it.0)
            .collect();
        Observed { up: cluster.up.clone(), away, vacated }
    }
}

/// A replica that is only moving here is not needed yet.
fn is_in_sync(catalog: &Catalog) -> bool {
    let own = catalog.own_node();
    catalog.assignments().all(|(assignment, leader)| {
        let is_arriving = !assignment.former.is_empty() && !assignment.former.contains(&own);
        let at = assignment.wanted().iter().position(|it| it.node == own).filter(|_| !is_arriving);
        at.is_none_or(|at| leader.node.is_some() && leader.in_sync >> at & 1 == 1)
    })
}
